"""Half precision leaves in float32 what float16 cannot hold."""

import numpy as np
import pytest

from ridgefuse.ir.softmax import LOWEST
from ridgefuse.target.builtin import builtin_target
from tests.harness import assert_close, plan_of, run_plan, target_named
from tests.importer.harness import build, noise, reference


def hidden_rows():
    mask = np.zeros((64, 64), np.float32)
    mask[:, :3] = mask[:3] = LOWEST
    feeds = {name: noise(1, 2, 64, 16, seed=seed) for seed, name in enumerate("qkv")} | {"mask": mask}
    body = (
        "t = Transpose<perm=[0,1,3,2]>(k) d = MatMul(q, t) s = Add(d, mask) p = Softmax(s) y = MatMul(p, v)"
    )
    return build(body, feeds), feeds


def scaled(factor):
    feeds, weights = {"x": noise(8, 64)}, {"w": noise(64, 64), "s": np.float32(factor)}
    return build("p = MatMul(x, w) q = Mul(p, s) y = Div(q, s)", feeds, weights), feeds


def squares():
    feeds = {"x": noise(64, 64)}
    body = "p = MatMul(x, w) q = Mul(p, p) m = ReduceMean<axes=[1]>(q) r = Sqrt(m) y = Div(p, r)"
    return build(body, feeds, {"w": 15 * noise(64, 64)}, opset=17), feeds


CASES = {"hidden rows": hidden_rows(), "tiny": scaled(1e-8), "huge": scaled(1e6), "squares": squares()}


@pytest.mark.device
@pytest.mark.parametrize("fusion", ["auto", "rules", "none"])
@pytest.mark.parametrize("case", CASES)
def test_values_beyond_its_range(device, case, fusion):
    model, feeds = CASES[case]
    plan = plan_of(model, feeds, target_named("software", device.info), precision="fp16", fusion=fusion)
    assert_close(run_plan(device, plan, feeds), reference(model, feeds), 5e-3)


def test_a_statistic_in_a_products_prologue_stays_whole():
    feeds = {"x": np.zeros((4096, 128), np.float32)}
    body = "s = Mul(x, x) m = ReduceMean<axes=[1]>(s) r = Sqrt(m) n = Div(x, r) y = MatMul(n, w)"
    model = build(body, feeds, {"w": noise(128, 128)}, opset=17)
    plan = plan_of(model, feeds, builtin_target("h100"), precision="fp16", fuse=("Div_1,MatMul_1",))
    stored = [tensor for kernel in plan.kernels for tensor in kernel.group.outputs]
    assert [tensor.dtype for tensor in stored if tensor.size == 4096] == ["float32"]
