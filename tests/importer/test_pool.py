import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ridgefuse.errors import ModelError, UnsupportedError
from tests.importer.harness import build, check_text, noise, run

seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)


@st.composite
def windows(draw, most_dilation=2):
    """An input and the attributes of a window that fits it."""
    rank = draw(st.integers(1, 3))
    extents, kernel, dilations = (
        [draw(st.integers(*bounds)) for _ in range(rank)] for bounds in ((5, 8), (1, 3), (1, most_dilation))
    )
    auto_pad = draw(st.sampled_from(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    if auto_pad == "NOTSET":
        pads = [draw(st.integers(0, taps - 1)) for taps in kernel * 2]
        strides = [draw(st.integers(1, 3)) for _ in kernel]
        rest = f"pads={pads}, dilations={dilations}, ceil_mode={draw(st.integers(0, 1))}"
    else:
        # ONNX Runtime pads by a negative amount where a stride exceeds the kernel.
        strides, rest = [draw(st.integers(1, taps)) for taps in kernel], f'auto_pad="{auto_pad}"'
    return {"x": noise(2, 2, *extents)}, f"kernel_shape={kernel}, strides={strides}, {rest}"


@seeded
@given(windows(), st.integers(0, 1))
def test_max_pool_and_its_indices_match_onnx_runtime(window, order):
    feeds = {"x": window[0]["x"].round()}  # so that there are ties
    check_text(f"y, i = MaxPool<{window[1]}, storage_order={order}>(x)", feeds, outputs="y i")


@seeded
@given(windows())
def test_average_pool_matches_onnx_runtime(window):
    check_text(f"y = AveragePool<{window[1]}>(x)", window[0])


@seeded
@given(windows(most_dilation=1))
def test_average_pool_with_its_padding_matches_onnx_runtime(window):
    check_text(f"y = AveragePool<{window[1]}, count_include_pad=1>(x)", window[0])


@seeded
@given(windows(), st.integers(1, 3))
def test_lp_pool_matches_onnx_runtime(window, p):
    check_text(f"y = LpPool<{window[1]}, p={p}>(x)", window[0])


@pytest.mark.parametrize("node", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool<p=3>"])
def test_global_pools(node):
    check_text(f"y = {node}(x)", {"x": noise(2, 3, 4, 5)})


def test_what_ceil_mode_adds_is_not_counted_as_padding():
    feeds = {"x": np.arange(1, 17, dtype="float32").reshape(1, 1, 4, 4)}
    attributes = "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1, count_include_pad=1"
    (y,) = run(build(f"y = AveragePool<{attributes}>(x)", feeds), feeds)
    np.testing.assert_allclose(y[0, 0], [[14 / 9, 30 / 9, 2], [57 / 9, 11, 6], [4.5, 7.5, 4]], rtol=1e-6)


def test_padding_at_the_end_is_counted():
    feeds = {"x": np.ones((1, 1, 2, 2), "float32")}
    model = build("y = AveragePool<kernel_shape=[2,2], pads=[0,0,1,1], count_include_pad=1>(x)", feeds)
    assert run(model, feeds)[0][0, 0].tolist() == [[1, 0.5], [0.5, 0.25]]


def test_padding_never_wins_a_maximum():
    feeds = {"x": np.int8([[[-128, -128, -5]]])}
    y, i = run(build("y, i = MaxPool<kernel_shape=[2], pads=[1,1]>(x)", feeds, outputs="y i"), feeds)
    assert y.tolist() == [[[-128, -128, -5, -5]]]
    assert i.tolist() == [[[0, 0, 2, 2]]]


def test_a_divisor_that_references_dispute_is_refused():
    feeds = {"x": noise(1, 1, 6)}
    attributes = "kernel_shape=[2], dilations=[2], strides=[2], ceil_mode=1, count_include_pad=1"
    with pytest.raises(UnsupportedError, match="count_include_pad"):
        run(build(f"y = AveragePool<{attributes}>(x)", feeds), feeds)


@pytest.mark.parametrize("side", [5, 65])
@pytest.mark.parametrize(
    "window", ["kernel_shape=[2,2]", "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]"]
)
def test_unpooling_puts_maxima_back(window, side):
    check_text(f"p, i = MaxPool<{window}>(x) y = MaxUnpool<{window}>(p, i)", {"x": noise(2, 3, side, side)})


@pytest.mark.parametrize(("length", "index"), [(2, 4), (2, -1), (5000, 0)])
def test_an_index_that_unpooling_cannot_honour_is_reported(length, index):
    feeds = {"x": noise(1, 1, length), "i": np.full((1, 1, length), index)}
    with pytest.raises(ModelError, match="out of range"):
        run(build("y = MaxUnpool<kernel_shape=[2], strides=[2]>(x, i)", feeds), feeds)
