import numpy as np
import pytest

from ridgefuse.errors import ModelError
from ridgefuse.importer.ops.reduce import REDUCTIONS
from tests.importer.harness import assert_same, build, check_text, noise, run


@pytest.mark.parametrize("name", REDUCTIONS)
def test_axes_are_an_attribute_and_later_an_input(name):
    feeds = {"x": np.abs(noise(2, 3, 4))}
    check_text(f"y = {name}<axes=[-1, 0], keepdims=0>(x)", feeds, opset=11)
    check_text(f"y = {name}(x, a)", feeds, {"a": np.int64([1])}, opset=18)
    check_text(f"y = {name}(x)", feeds, opset=18)


def test_reducing_no_axes_still_applies_the_function():
    feeds = {"x": np.float32([-3, 2])}
    assert run(build("y = ReduceSumSquare<noop_with_empty_axes=1>(x)", feeds), feeds)[0].tolist() == [9, 4]


def test_an_integer_mean_rounds_towards_zero():
    feeds = {"x": np.int32([-3, -4])}
    assert_same(run(build("y = ReduceMean(x)", feeds), feeds), [np.int32([-3])])


def test_log_sum_exp_survives_large_and_infinite_values():
    feeds = {"x": np.float32([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0]])}
    model = build("y = ReduceLogSumExp<keepdims=0>(x, a)", feeds, {"a": np.int64([1])})
    assert_same(run(model, feeds), [np.float32([1000 + np.log(2), -np.inf, np.inf])])


@pytest.mark.parametrize(
    ("node", "want"),
    [
        ("ArgMax<axis=1>", [1, 1, 0]),
        ("ArgMax<axis=1, select_last_index=1>", [2, 2, 2]),
        ("ArgMin<axis=1>", [0, 1, 0]),
    ],
)
def test_positions_of_ties_and_nans(node, want):
    feeds = {"x": np.float32([[1, 5, 5], [9, np.nan, np.nan], [-np.inf] * 3])}
    assert_same(run(build(f"y = {node}(x)", feeds), feeds), [np.int64(want)[:, None]])


@pytest.mark.parametrize("node", ["ArgMax<axis=1>", "ReduceMax<axes=[2]>", "ReduceMax<axes=[0, -3]>"])
def test_bad_axes_are_refused(node):
    feeds = {"x": noise(2, 0)}
    with pytest.raises(ModelError, match="axis"):
        run(build(f"y = {node}(x)", feeds, opset=13), feeds)
