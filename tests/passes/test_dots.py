"""Quantised products by packed dot products."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from ridgefuse.codegen.glsl.support import compilable
from ridgefuse.target.builtin import builtin_target
from ridgefuse.target.device import DeviceInfo, Features, Identity, Limits
from ridgefuse.target.generic import software_target
from tests.harness import assert_close, favouring_dots, plan_of, run_plan
from tests.importer.harness import build, run
from tests.interpreter import interpret

WITH_DOTS = DeviceInfo(Identity("dots"), Limits(storage_bindings=16), Features(int8_dot=True))
BYTES = st.sampled_from(["int8", "uint8"])


def whole(dtype, *shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, 256, shape, np.uint8).view(dtype)


def scales(*shape):
    return np.random.default_rng(0).uniform(0.01, 0.1, shape).astype("float32")


def product(left, right, seed):
    feeds = {"a": whole(left, 2, 37, 48, seed=seed), "p": whole(left, seed=seed)}
    weights = {"b": whole(right, 48, 41), "q": whole(right, 41, seed=seed)}
    return build("y = MatMulInteger(a, b, p, q)", feeds, weights), feeds


def convolution(left, right, seed):
    feeds = {"x": whole(left, 1, 24, 9, 8, seed=seed)}
    weights = {"w": whole(right, 64, 12, 3, 2), "p": whole(left, seed=seed)}
    return build("y = ConvInteger<group=2, pads=[1,0,2,1], strides=[2,1]>(x, w, p)", feeds, weights), feeds


def dequantised(left, right, seed):
    feeds = {"x": whole(left, 1, 16, 7, 7, seed=seed)}
    weights = {"w": whole(right, 40, 16, 3, 3), "p": whole(left, seed=seed), "s": scales(), "t": scales(40)}
    body = (
        "a = DequantizeLinear(x, s, p) b = DequantizeLinear<axis=0>(w, t, q) y = Conv<pads=[1,1,1,1]>(a, b)"
    )
    return build(body, feeds, weights | {"q": whole(right, 40, seed=seed)}), feeds


def uses_dots(plan):
    return any({"dot", "matrix8"} & kernel.choice.counts.instructions.keys() for kernel in plan.kernels)


@given(st.sampled_from([product, convolution, dequantised]), BYTES, BYTES, st.integers(0, 9))
def test_the_rewrite_keeps_the_values(case, left, right, seed):
    model, feeds = case(left, right, seed)
    plan = plan_of(model, feeds, favouring_dots(WITH_DOTS), fusion="rules", layout="plain")
    assert uses_dots(plan)
    assert_close([interpret(plan.graph, feeds)[plan.graph.outputs["y"]]], run(model, feeds), 1e-6)


@pytest.mark.device
@pytest.mark.parametrize("case", [product, convolution, dequantised])
def test_on_the_device(device, case):
    target = compilable(favouring_dots(device.info))
    model, feeds = case("uint8", "int8", 3)
    plan = plan_of(model, feeds, target)
    assert uses_dots(plan) == target.device.features.int8_dot
    assert_close(run_plan(device, plan, feeds), run(model, feeds), 1e-6)


def test_a_scale_that_changes_along_the_sum_is_left_alone():
    feeds = {"x": whole("int8", 40, 32)}
    weights = {"w": whole("int8", 32, 40), "s": scales(), "t": scales(32)}
    body = "a = DequantizeLinear(x, s) b = DequantizeLinear<axis=0>(w, t) y = MatMul(a, b)"
    assert not uses_dots(plan_of(build(body, feeds, weights), feeds, favouring_dots(WITH_DOTS)))


def test_the_target_decides():
    feeds = {"a": whole("uint8", 1024, 1024)}
    model = build("y = MatMulInteger(a, b)", feeds, {"b": whole("int8", 1024, 1024)})
    assert uses_dots(plan_of(model, feeds, builtin_target("t4")))
    assert not uses_dots(plan_of(model, feeds, builtin_target("apple-m2")))
    emulated = software_target(WITH_DOTS)
    assert not uses_dots(plan_of(model, feeds, replace(emulated, costs_ns=emulated.costs_ns | {"dot": 40.0})))
