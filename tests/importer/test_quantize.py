from dataclasses import replace

import numpy as np
import pytest

from ridgefuse.errors import ModelError
from ridgefuse.ir.scalar import OPS
from ridgefuse.passes.rewrite.simplify import prune
from tests.importer.harness import assert_same, build, check, check_text, lower, noise, run


def bytes_of(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max, shape, dtype, endpoint=True)


@pytest.fixture(params=[0, -2, 2])
def loose_division(request, monkeypatch):
    """A reciprocal that is off by some ULP, as a device's may be."""

    def reciprocal(b):
        quotient = 1 / b
        return quotient + request.param * np.spacing(quotient) * (quotient != 0)

    monkeypatch.setitem(OPS, "reciprocal", replace(OPS["reciprocal"], numpy=reciprocal))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_values_at_and_beside_ties_round_as_exact_division_does(dtype, loose_division):
    limits, scales = np.iinfo(dtype), np.exp(4 * noise(40, 1))
    ties = (bytes_of(dtype, 40, 200).astype("float32") - 2.5) * scales
    x = np.hstack([ties + ulps * np.spacing(ties) for ulps in range(-2, 3)])
    feeds = {"x": x, "s": scales[:, 0], "z": np.full(40, 3, dtype)}
    want = np.clip(np.rint(x / scales) + 3, limits.min, limits.max).astype(dtype)
    assert_same(run(build("y = QuantizeLinear<axis=0>(x, s, z)", feeds), feeds), [want])


@pytest.mark.parametrize("seed", range(5))
def test_dynamic_quantisation_is_exact(seed, loose_division):
    feeds = {"x": noise(7, 90, seed=seed) + seed}
    check_text("y, s, z = DynamicQuantizeLinear(x)", feeds, outputs="y s z", rtol=0, atol=0)


def test_ties_go_to_even_before_the_zero_point_and_extremes_saturate():
    feeds = {"x": np.float32([1, 3, 5, -1, 1e30, np.inf, -np.inf])}
    model = build("y = QuantizeLinear(x, s, z)", feeds, {"s": np.float32(2), "z": np.int8(1)})
    assert run(model, feeds)[0].tolist() == [1, 3, 3, 1, 127, 127, -128]


def test_dequantising_does_not_wrap_and_a_last_block_may_be_short():
    feeds = {"x": np.int8([-128, 0, 127]), "s": np.float32([1, 2]), "z": np.int8([127, -128])}
    model = build("y = DequantizeLinear<axis=0, block_size=2>(x, s, z)", feeds)
    assert run(model, feeds)[0].tolist() == [-255, -127, 510]


@pytest.mark.parametrize(("a_zero", "b_zero"), [((), ()), ((4,), (4,)), ((2, 4, 1), (2, 1, 4))])
def test_zero_points_of_rows_and_columns(a_zero, b_zero):
    feeds = {"a": bytes_of("uint8", 2, 4, 4), "b": bytes_of("int8", 2, 4, 4)}
    feeds |= {"za": bytes_of("uint8", *a_zero), "zb": bytes_of("int8", *b_zero)}
    a, b, za, zb = (array.astype("int32") for array in feeds.values())
    want = (a - (za[:, None] if za.ndim == 1 else za)) @ (b - zb)
    assert_same(run(build("y = MatMulInteger(a, b, za, zb)", feeds), feeds), [want])


def test_qlinear_matmul_with_scales_of_rows_and_columns():
    feeds = {"a": np.int8([[1, 2], [3, 4]]), "sa": np.float32([1, 2]), "sb": np.float32([1, 10])}
    constants = {"b": np.eye(2, dtype="int8"), "z": np.int8(0), "s": np.float32(1)}
    model = build("y = QLinearMatMul(a, sa, z, b, sb, z, s, z)", feeds, constants)
    assert run(model, feeds)[0].tolist() == [[1, 20], [6, 80]]


def test_qlinear_conv_pads_with_the_zero_point_and_scales_each_channel():
    constants = {"sx": np.float32(0.02), "zx": np.uint8(100), "w": bytes_of("uint8", 4, 3, 3, 3)}
    constants |= {"sw": np.float32([0.01, 0.02, 0.03, 0.04]), "zw": np.uint8(128)}
    constants |= {"sy": np.float32(0.3), "zy": np.uint8(120), "b": np.int32([-900, 0, 50, 4000])}
    node = f"y = QLinearConv<pads=[1,1,1,1], group=2>(x, {', '.join(constants)})"
    check_text(node, {"x": bytes_of("uint8", 1, 6, 5, 5)}, constants)


def test_a_scale_for_the_wrong_axis_is_refused():
    feeds = {"x": noise(2, 3), "s": np.float32([1, 2])}
    with pytest.raises(ModelError, match="axis 1"):
        run(build("y = QuantizeLinear(x, s)", feeds), feeds)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16"])
@pytest.mark.parametrize(("scale", "zero", "folded"), [(0.037, 3, True), (0.05, 3, False), (0.037, 4, False)])
def test_quantising_what_was_just_dequantised_is_folded_where_that_is_exact(dtype, scale, zero, folded):
    limits = np.iinfo(dtype)
    feeds = {"x": np.arange(limits.min, limits.max + 1).astype(dtype)}
    weights = {
        "s": np.float32(0.037),
        "p": np.array(3, dtype),
        "t": np.float32(scale),
        "q": np.array(zero, dtype),
    }
    model = build("a = DequantizeLinear(x, s, p) y = QuantizeLinear(a, t, q)", feeds, weights)
    assert (not prune(lower(model, feeds)).stages) == folded
    check(model, feeds)
