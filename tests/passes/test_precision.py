"""Half precision leaves in float32 what float16 cannot hold."""

import numpy as np
import pytest

import ridgefuse as rf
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


@pytest.mark.device
def test_an_overflow_is_an_error_that_names_its_node(device):
    feeds, weights = {"x": 300 * np.abs(noise(64, 128))}, {"w": 10 * np.abs(noise(128, 128))}
    model = build("p = MatMul(x, w) y = MatMul(p, w)", feeds, weights)
    plan = rf.plan(model, precision="fp16", fusion="none")
    with pytest.raises(rf.RidgefuseError, match=r"too large for float16.*MatMul_1"):
        rf.compile(plan).run(feeds)


def block(dtype):
    feeds = {"x": np.zeros((512, 384), dtype)}
    weights = {"g": noise(384), "u": noise(384, 1536), "v": noise(1536, 384)}
    body = "n = LayerNormalization(x, g) a = MatMul(n, u) b = Gelu(a) c = MatMul(b, v) y = Add(c, x)"
    return build(body, feeds, {name: array.astype(dtype) for name, array in weights.items()})


def test_a_float16_files_first_convolution_has_the_choices_of_a_float32_one():
    def planned(dtype):
        weights = {"w": noise(64, 3, 7, 7).astype(dtype), "b": noise(64).astype(dtype)}
        body = "y = Conv<pads=[3,3,3,3], strides=[2,2]>(x, w, b)"
        return rf.plan(build(body, {"x": np.zeros((1, 3, 224, 224), dtype)}, weights), "iris-xe")

    assert planned("float16").predicted_ms <= 1.01 * planned("float32").predicted_ms


@pytest.mark.parametrize("name", ["t4", "rx7900xtx", "adreno-740", "mali-g710", "portable"])
def test_neither_the_flag_nor_a_float16_file_is_slower_than_float32(name):
    full, flag, file = (
        rf.plan(block(dtype), name, precision=precision)
        for dtype, precision in [("float32", "fp32"), ("float32", "fp16"), ("float16", "fp32")]
    )
    assert max(flag.predicted_ms, file.predicted_ms) <= full.predicted_ms
    assert not any("float16 pairs" in kernel.schedule for kernel in file.kernels)
    if builtin_target(name).device.features.matrices:
        assert file.predicted_ms == pytest.approx(flag.predicted_ms, rel=0.1)
        assert all(k.precision == "matrix" for k in (*flag.kernels, *file.kernels) if k.flops > 1e8)
