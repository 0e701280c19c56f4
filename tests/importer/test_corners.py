"""Empty lists, windows larger than their input, signed zeros and other corners, beside ONNX Runtime."""

import numpy as np
import pytest

from ridgefuse.errors import ModelError
from tests.importer.harness import build, check_text, noise, run

NONE = np.zeros(0, "int64")


@pytest.mark.parametrize(
    ("node", "axes", "opset"),
    [
        ("Squeeze<axes: ints=[]>(x)", NONE, 11),
        ("Unsqueeze<axes: ints=[]>(x)", NONE, 11),
        ("ReduceSum<axes: ints=[]>(x)", NONE, 11),
        ("Squeeze(x, a)", NONE, 13),
        ("Squeeze(x, a)", [0, -4], 13),
        ("Unsqueeze(x, a)", NONE, 13),
        ("ReduceSum(x, a)", NONE, 13),
        ("ReduceSum(x, a)", [1, 1], 13),
        ("ReduceL1<noop_with_empty_axes=1>(x, a)", NONE, 18),
        ("Slice(x, a, a)", NONE, 13),
        ("Pad(x, a, , a)", NONE, 18),
        ("Expand(x, a)", NONE, 13),
        ("GatherND(x, a)", np.zeros((2, 0), "int64"), 13),
    ],
)
def test_a_list_that_is_empty_or_repeats_itself(node, axes, opset):
    check_text(f"y = {node}", {"x": noise(1, 5, 1, 3)}, {"a": axes}, opset=opset)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_the_mean_of_nothing_is_zero(dtype):
    check_text("y = ReduceMean(x, a)", {"x": np.zeros((2, 0), dtype)}, {"a": [1]})


@pytest.mark.parametrize("opset", [18, 22])
@pytest.mark.parametrize("pool", ["MaxPool<", "LpPool<", "AveragePool<", "AveragePool<count_include_pad=1,"])
@pytest.mark.parametrize(
    "window",
    [
        "kernel_shape=[7,7], strides=[7,7]",
        "kernel_shape=[7,2], strides=[2,1]",
        "kernel_shape=[9,2], strides=[2,2]",
        "kernel_shape=[7,7], strides=[1,7], ceil_mode=1",
        "kernel_shape=[7,7], strides=[7,7], ceil_mode=1",
        "kernel_shape=[9,9], strides=[4,4], pads=[1,1,1,0]",
        'kernel_shape=[7,7], strides=[7,7], auto_pad="VALID"',
    ],
)
def test_a_pool_larger_than_its_input(pool, window, opset):
    check_text(f"y = {pool}{window}>(x)", {"x": noise(1, 2, 6, 6)}, opset=opset)


def test_a_pool_that_would_have_a_negative_size_is_refused():
    feeds = {"x": noise(1, 1, 6)}
    with pytest.raises(ModelError, match="a window of 9 does not fit"):
        run(build("y = MaxPool<kernel_shape=[9]>(x)", feeds), feeds)


@pytest.mark.parametrize("zero", [0.0, -0.0])
@pytest.mark.parametrize("node", ["Add(x, z)", "Add(z, x)", "Sub(x, z)"])
def test_adding_zero_gives_the_right_sign(node, zero):
    check_text(f"t = {node} y = Reciprocal(t)", {"x": np.float32([0.0, -0.0])}, {"z": np.float32(zero)})


@pytest.mark.parametrize(
    ("node", "weights"),
    [
        ("Clip(x)", {}),
        ("Clip(x, w)", {"w": np.float32(1)}),
        ("Clip(x, , w)", {"w": np.float32(1)}),
        ("Pow(x, w)", {"w": np.float32(0.5)}),
        ("Pow(x, w)", {"w": np.float32(-0.5)}),
        ("PRelu(x, w)", {"w": noise(2, 1)}),
        ("Compress(x, w)", {"w": np.arange(9) % 2 == 0}),
    ],
)
def test_operands_at_or_past_their_usual_range(node, weights):
    check_text(f"y = {node}", {"x": np.float32([-np.inf, -4, -0.0, 0, 9, np.inf])}, weights)
