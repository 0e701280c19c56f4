"""Half precision leaves in float32 what float16 cannot hold."""

import numpy as np
import pytest

from ridgefuse.ir.softmax import LOWEST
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
