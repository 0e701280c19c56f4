from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ridgefuse.costmodel.traffic import _footprint
from ridgefuse.ir.index import Var, weighted

small = st.integers(1, 5)


@given(rows=small, columns=small, taps=st.integers(2, 7), stride=st.sampled_from([1, 2]))
def test_a_sliding_window_touches_each_pixel_once(rows, columns, taps, stride):
    """Channels are last, so each pixel is a run of its own."""
    pixel, row = 64, 64 * 40
    moves = [(rows, stride * row), (taps, row), (columns, stride * pixel), (taps, pixel)]
    index = weighted([(Var(f"v{n}", extent), step) for n, (extent, step) in enumerate(moves)])
    words = {sum(at) for at in product(*(range(0, extent * step, step) for extent, step in moves))}
    assert _footprint(index, 1, {}) == (len(words), 64)


@pytest.mark.parametrize(("tile", "dilation"), [(4, 6), (2, 3), (4, 1)])
def test_a_tiled_and_dilated_window_touches_each_pixel_once(tile, dilation):
    pixel = 64
    moves = [(8, tile * pixel), (tile, pixel), (3, dilation * pixel)]
    index = weighted([(Var(f"v{n}", extent), step) for n, (extent, step) in enumerate(moves)])
    assert _footprint(index, 1, {}) == (8 * tile + 2 * dilation, 64)
