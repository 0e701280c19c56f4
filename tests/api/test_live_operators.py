"""Operators that work out their coordinates from live sizes, beside ONNX Runtime."""

import numpy as np
import pytest

import ridgefuse as rf
from tests.api import tiny
from tests.harness import assert_close
from tests.importer.harness import reference

pytestmark = pytest.mark.device


def check(proto, dims, shapes, tolerance=1e-5):
    assert not rf.plan(proto, dims=dims).pins
    with rf.compile(proto, dims=dims) as model:
        for shape in shapes:
            x = {"x": np.random.default_rng(0).standard_normal(shape).astype(np.float32)}
            assert_close(list(model.run(x).values()), reference(proto, x), tolerance)


@pytest.mark.parametrize("transform", ["half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize("source", ["table", "x"])
def test_a_cubic_resize(transform, source):
    """As vision transformers stretch their table of positions to a picture's size."""
    sizes = "shape" if source == "table" else "fixed"
    resize = tiny.node("Resize", source, "y", mode="cubic", coordinate_transformation_mode=transform)
    resize.input.extend(["", "", sizes])
    proto = tiny.model(
        [tiny.node("Shape", "x", "shape"), resize],
        {"x": ("float32", [1, 2, "h", "w"])},
        {"y": ("float32", None)},
        table=np.random.default_rng(1).standard_normal((1, 2, 7, 7)).astype(np.float32),
        fixed=np.array([1, 2, 9, 5]),
    )
    dims = {"h": rf.Dim(max=24), "w": rf.Dim(max=24)}
    check(proto, dims, [(1, 2, 24, 24), (1, 2, 3, 17), (1, 2, 10, 2)])


@pytest.mark.parametrize(
    ("mode", "padding", "corners"),
    [
        ("bilinear", "zeros", 1),
        ("bilinear", "reflection", 1),
        ("bilinear", "border", 0),
        ("bicubic", "reflection", 0),
    ],
)
def test_a_picture_is_warped(mode, padding, corners):
    nodes = [
        tiny.node("Transpose", "x", "grid", perm=[0, 2, 3, 1]),
        tiny.node("GridSample", "x grid", "y", mode=mode, padding_mode=padding, align_corners=corners),
    ]
    proto = tiny.model(nodes, {"x": ("float32", ["n", 2, "h", "w"])}, {"y": ("float32", None)})
    dims = {"n": rf.Dim(max=2), "h": rf.Dim(max=24), "w": rf.Dim(max=24)}
    check(proto, dims, [(2, 2, 24, 24), (1, 2, 3, 17), (2, 2, 10, 2)])


def test_a_slice_that_is_usually_whole_is_scaled_by_a_window():
    nodes = [tiny.node("Slice", "x start end", "cut"), tiny.node("Mul", "cut window", "y")]
    constants = {"start": np.array([0]), "end": np.array([400]), "window": np.hanning(400).astype(np.float32)}
    proto = tiny.model(nodes, {"x": ("float32", ["n"])}, {"y": ("float32", None)}, **constants)
    check(proto, {"n": rf.Dim(max=2000)}, [(2000,), (400,), (777,), (1,)])


def test_a_long_sum_whose_index_is_divided_by_a_live_size():
    nodes = [
        tiny.node("Slice", "x start end axis", "cut"),
        tiny.node("Reshape", "cut flat", "row"),
        tiny.node("ReduceSum", "row", "y"),
    ]
    constants = {"start": [0], "end": [-1], "axis": [1], "flat": [-1]}
    proto = tiny.model(
        nodes,
        {"x": ("float32", ["b", "s"])},
        {"y": ("float32", None)},
        **{name: np.array(value) for name, value in constants.items()},
    )
    check(proto, {"b": rf.Dim(max=4), "s": rf.Dim(min=2, max=70)}, [(4, 70), (3, 44), (2, 2), (1, 33)])
