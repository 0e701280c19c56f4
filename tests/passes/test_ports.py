"""Inputs and outputs lie in their own width, whatever their shape and whoever writes them."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import ridgefuse as rf
from ridgefuse.importer import Dim, import_model, read_model
from ridgefuse.passes.options import Options
from ridgefuse.passes.pipeline import make_plan
from tests.harness import image_of, plan_of, poison, run_plan, target_named
from tests.importer.harness import assert_same, build, noise, reference

WRITERS = {
    "t": "Transpose(f)",
    "c": "Concat<axis=1>(f, f, m)",
    "m": "ReduceMax(f, one)",
    "s": "ReduceMax(f)",
    "p": "Slice(m, zero, two)",
}


@pytest.mark.device
@pytest.mark.parametrize(
    ("dtype", "target", "shape"),
    [
        ("uint8", "software", (3, 5)),
        ("int8", "tiny", (67, 131)),
        ("bool", "gpu", (67, 131)),
        ("int16", "minimum", (3, 5)),
        ("float16", "software", (67, 131)),
    ],
)
def test_small_types_in_odd_shapes(device, dtype, target, shape):
    feeds = {"x": (noise(*shape) * 40).astype("int8").astype(dtype)}
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    body = " ".join(f"{name} = {node} y{name} = Cast<to={to}>({name})" for name, node in WRITERS.items())
    body = f"f = Cast<to=1>(x) {body} j = Concat<axis=0>(yt, yt) same = Identity(x)"
    outputs = " ".join(f"y{name}" for name in WRITERS) + " j same"
    model = build(body, feeds, {"zero": [0], "one": [1], "two": [2]}, outputs)
    plan = plan_of(model, feeds, target_named(target, device.info))
    manifest = image_of(plan).manifest
    assert {port.element for port in (*manifest.inputs, *manifest.outputs)} == {dtype}
    assert_same(run_plan(device, plan, feeds), reference(model, feeds), 0, 0)


@pytest.mark.device
@pytest.mark.parametrize("dtype", ["uint8", "float16", "int64"])
def test_live_extents(device, dtype):
    x = (noise(3, 7) * 40).astype("int8").astype(dtype)
    model = build("t = Transpose(x) y = Concat<axis=1>(t, t) z = Max(x, x)", {"x": x}, outputs="y z")
    for dim, name in zip(model.graph.input[0].type.tensor_type.shape.dim, "hw", strict=True):
        dim.dim_param = name
    graph = import_model(read_model(model), dims={"h": Dim(max=3), "w": Dim(max=7)}).graph
    with device.load(image_of(make_plan(graph, target_named("software", device.info), Options()))) as loaded:
        for part in (x, x[:2, :5], x[:1, :6]):
            poison(loaded)
            assert_same(list(loaded.run({"x": part}).values()), [np.hstack([part.T] * 2), part], 0, 0)


@pytest.mark.device
def test_a_float16_output_overflows_to_infinity(device):
    feeds = {"x": np.float16([1, 300, -300])}
    plan = plan_of(build("a = Abs(x) y = Mul(a, x)", feeds), feeds, target_named("software", device.info))
    assert_same(run_plan(device, plan, feeds), [np.float16([1, np.inf, -np.inf])])


def test_a_frame_of_bytes_is_predicted_to_cross_the_bus_as_bytes():
    def planned(dtype, width):
        model = build("y = Neg(x)", {"x": np.zeros((1079, width), dtype)})
        return rf.plan(model, "t4")

    small, words, wide = planned("int8", 7676), planned("int32", 1919), planned("int64", 1919)
    assert small.transfer_ms == words.transfer_ms < wide.transfer_ms
    assert [kernel.bytes for kernel in small.kernels] == [2 * 1079 * 7676]


@pytest.mark.device
@pytest.mark.parametrize("dtype", ["uint8", "bool", "float16", "int64", "float64"])
def test_a_loop_carries_and_stacks_values_of_any_width(device, dtype):
    feeds = {"x": (noise(3, 3) * 40).astype("int8").astype(dtype)}
    kind = TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(np.dtype(dtype))).lower()
    body = f"""y, rows = Loop(trips, go, x) <body = b (int64 i, bool c, {kind}[3,3] s) =>
        (bool d, {kind}[3,3] t, {kind}[3] row) {{ d = Identity(c) t = Transpose(s) row = Gather(t, one) }}>"""
    model = build(body, feeds, {"trips": 41, "go": True, "one": 1}, "y rows")
    plan = plan_of(model, feeds, target_named("software", device.info))
    assert plan.flow
    assert_same(run_plan(device, plan, feeds), reference(model, feeds), 0, 0)
