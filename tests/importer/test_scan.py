import math

import numpy as np
import pytest

from ridgefuse.errors import ModelError
from tests.importer.harness import build, check_text, lower, noise, run


@pytest.mark.parametrize("length", [1, 32, 33, 1100])
@pytest.mark.parametrize("reverse", [0, 1])
@pytest.mark.parametrize("exclusive", [0, 1])
def test_cumsum_across_blocks(exclusive, reverse, length):
    feeds = {"x": (100 * noise(2, length, 3)).astype("int32")}
    check_text(f"y = CumSum<exclusive={exclusive}, reverse={reverse}>(x, a)", feeds, {"a": np.int64(-2)})


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(("length", "k"), [(1, 1), (33, 1), (33, 33), (41, 10), (1000, 7), (5, 0)])
def test_top_k_keeps_the_order_of_ties(length, k, largest):
    x = (3 * noise(2, length, 3)).round()
    model = build(f"y, i = TopK<axis=1, largest={largest}>(x, k)", {"x": x}, {"k": np.int64([k])}, "y i")
    y, i = run(model, {"x": x})
    order = np.argsort(-x if largest else x, axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(i, order, strict=True)
    np.testing.assert_array_equal(y, np.take_along_axis(x, order, 1), strict=True)


def test_nan_is_the_greatest():
    feeds = {"x": np.float32([1, np.nan, np.inf, np.nan, -np.inf])}
    model = build("y, i = TopK<k=5>(x)", feeds, outputs="i", opset=9)
    assert run(model, feeds)[0].tolist() == [1, 3, 2, 0, 4]


@pytest.mark.parametrize("node", ["y, i = TopK(x, k)", "y = CumSum(x, a)"])
def test_work_is_linear_in_a_long_axis(node):
    feeds = {"x": noise(50_000)}
    graph = lower(build(node, feeds, {"k": np.int64([5]), "a": np.int64(0)}), feeds)
    assert (
        sum(math.prod(stage.shape) * getattr(stage.body, "length", 1) for stage in graph.stages) < 3_000_000
    )


def test_k_may_not_exceed_the_axis():
    feeds = {"x": noise(3)}
    with pytest.raises(ModelError, match="K is 4"):
        lower(build("y, i = TopK(x, k)", feeds, {"k": np.int64([4])}), feeds)
