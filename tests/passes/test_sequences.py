"""Fusions that pay where a dispatch costs more than arithmetic."""

import numpy as np
import pytest

import ridgefuse as rf
from tests.harness import assert_close, gpu_shaped, plan_of, run_plan
from tests.importer.harness import build, noise, reference


def weights(**shapes):
    return {
        name: noise(*shape, seed=seed) / np.float32(np.prod(shape[:1]) ** 0.5)
        for seed, (name, shape) in enumerate(shapes.items())
    }


CASES = {
    "norm after a product": (
        "p = MatMul(x, w) r = Add(p, x) y = LayerNormalization(r, g, b)",
        (2, 6, 70),
        weights(w=(70, 70), g=(70,), b=(70,)),
    ),
    "norm before a product": (
        "n = LayerNormalization(x, g, b) y = MatMul(n, w)",
        (3, 66),
        weights(w=(66, 52), g=(66,), b=(66,)),
    ),
    "two products": (
        "p = MatMul(x, w) a = Gelu(p) y = MatMul(a, v)",
        (8, 56),
        weights(w=(56, 130), v=(130, 21)),
    ),
    "gated": (
        "p = MatMul(x, w) s = Sigmoid(p) u = MatMul(x, g) a = Mul(s, u) y = MatMul(a, v)",
        (4, 64),
        weights(w=(64, 96), g=(64, 96), v=(96, 64)),
    ),
    "squeeze and excitation": (
        "m = GlobalAveragePool(x) p = Conv(m, w) a = Relu(p) q = Conv(a, v) y = Sigmoid(q)",
        (2, 120, 8, 9),
        weights(w=(52, 120, 1, 1), v=(120, 52, 1, 1)),
    ),
    "depthwise then pointwise": (
        "d = Conv<group=56, pads=[4,4,4,4]>(x, w) a = Relu(d) y = Conv(a, v)",
        (1, 56, 7, 4),
        weights(w=(56, 1, 9, 9), v=(24, 56, 1, 1)),
    ),
}


def model_of(case):
    body, shape, constants = CASES[case]
    feeds = {"x": noise(*shape)}
    return build(body, feeds, constants), feeds


@pytest.mark.device
@pytest.mark.parametrize("case", CASES)
def test_it_is_one_kernel_where_a_dispatch_is_dear(device, case):
    model, feeds = model_of(case)
    plan = plan_of(model, feeds, gpu_shaped(device.info, dispatch_us=1000))
    assert len(plan.kernels) == 1
    assert_close(run_plan(device, plan, feeds), reference(model, feeds))


def test_it_is_priced_and_explained_both_ways():
    model, _ = model_of("two products")
    [decision] = [each for each in rf.plan(model, "mali-g710").decisions if each.kind == "sequence"]
    assert decision.fused
    assert decision.fused_ms < decision.apart_ms
    assert len(rf.plan(model, "mali-g710", split=[f"{decision.first[0]},{decision.second[-1]}"]).kernels) == 2


def test_large_products_stay_apart():
    feeds = {"x": np.zeros((4096, 512), "float32")}
    model = build(CASES["two products"][0], feeds, weights(w=(512, 2048), v=(2048, 512)))
    assert "sequence" not in " ".join(kernel.schedule for kernel in rf.plan(model, "t4").kernels)
