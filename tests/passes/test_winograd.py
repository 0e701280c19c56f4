import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ridgefuse as rf
from benchmarks.common import relative_l2
from benchmarks.planner.exhaustive import small_model
from ridgefuse.importer import import_model, read_model
from ridgefuse.ir.evaluate import evaluate
from ridgefuse.passes.rewrite.winograd import winograd_stages
from tests.interpreter import interpret


def convolution(shape, weights, attributes):
    inputs = f"float{list(shape)} x, float{list(weights)} w"
    return import_model(read_model(small_model(inputs, f"y = Conv<{attributes}>(x, w)"))).graph


@settings(max_examples=20)
@given(
    tile=st.sampled_from([2, 4]),
    shape=st.tuples(st.integers(1, 2), st.sampled_from([16, 20]), st.integers(4, 11), st.integers(4, 11)),
    pads=st.lists(st.integers(0, 2), min_size=4, max_size=4),
)
def test_it_gives_the_direct_sum(tile, shape, pads):
    graph = convolution(shape, (24, shape[1], 3, 3), f"pads={pads}")
    (stage,) = graph.stages
    values = interpret(graph, {"x": np.random.default_rng(0).standard_normal(shape, np.float32)})
    expected, found = values[stage.output], winograd_stages(stage, graph.constants, tile)
    values |= found.tables
    for part in (found.weights, *found.stages):
        values[part.output] = evaluate(part, values)
    assert values[stage.output] is not expected
    assert relative_l2(values[stage.output], expected) < 5e-6


@pytest.mark.parametrize(
    ("weights", "attributes"),
    [
        ((32, 32, 3, 3), "strides=[2,1]"),
        ((32, 32, 3, 3), "dilations=[1,2]"),
        ((32, 16, 3, 3), "group=2"),
        ((32, 32, 3, 5), "group=1"),
    ],
)
def test_other_convolutions_are_left_alone(weights, attributes):
    graph = convolution((1, 32, 12, 12), weights, attributes)
    assert winograd_stages(graph.stages[0], graph.constants, 4) is None


@pytest.mark.device
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 5e-6), ("fp16", 3e-3)])
def test_on_a_device_with_ragged_tiles_and_an_epilogue(device, precision, tolerance):
    body = "a = Conv<pads=[1,1,1,1]>(x, w) b = Relu(a) y = MaxPool<kernel_shape=[2,2]>(b)"
    model = small_model("float[1,96,30,22] x, float[96,96,3,3] w", body)
    inputs = {"x": np.random.default_rng(0).standard_normal((1, 96, 30, 22), np.float32)}
    plan = rf.plan(model, precision=precision)
    graph = import_model(read_model(model)).graph
    assert (
        relative_l2(rf.compile(plan).run(inputs)["y"], interpret(graph, inputs)[graph.outputs["y"]])
        < tolerance
    )
    if device.info.identity.kind == "software":
        assert any(name.endswith(":products") for kernel in plan.kernels for name in kernel.outputs)


def by_tiles(x, w, tile):
    graph = convolution(x.shape, w.shape, "pads=[1,1,1,1]")
    (stage,) = graph.stages
    values = interpret(graph, {"x": x})
    values |= (
        dict.fromkeys(graph.constants, w) | (found := winograd_stages(stage, graph.constants, tile)).tables
    )
    direct = evaluate(stage, values)
    for part in (found.weights, *found.stages):
        values[part.output] = evaluate(part, values)
    return values[stage.output], direct


@pytest.mark.parametrize("outlier", [1e30, np.inf, np.nan])
def test_in_small_tiles_an_input_reaches_only_its_own_windows_and_whole_numbers_are_exact(outlier):
    random = np.random.default_rng(0)
    x, w = (random.integers(-9, 10, shape).astype("float32") for shape in [(1, 16, 9, 10), (16, 16, 3, 3)])
    x[0, 3, 4, 5] = outlier
    with np.errstate(invalid="ignore"):
        got, direct = by_tiles(x, w, 2)
    got[..., 3:6, 4:7] = direct[..., 3:6, 4:7] = 0
    np.testing.assert_array_equal(got, direct)


@pytest.mark.parametrize(("fast_math", "span"), [(False, 4), (True, 6)])
def test_large_tiles_need_fast_math(fast_math, span):
    model = small_model("float[1,128,56,56] x, float[128,128,3,3] w", "y = Conv<pads=[1,1,1,1]>(x, w)")
    plan = rf.plan(model, "t4", fast_math=fast_math)._planned.plan
    (products,) = (stage.output for stage in plan.graph.stages if stage.output.name.endswith(":products"))
    assert products.shape[:2] == (span, span)
