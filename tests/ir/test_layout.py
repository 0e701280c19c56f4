import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ridgefuse.ir.evaluate import evaluate_index
from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.layout import WIDEST_WORDS, Layout, blocked, innermost, plain
from ridgefuse.ir.stage import axes


@given(st.lists(st.integers(1, 9), min_size=1, max_size=4).map(tuple), st.data())
def test_decoding_finds_each_element_at_its_position(shape, data):
    order = tuple(data.draw(st.permutations(range(len(shape)))))
    layout = Layout(order, data.draw(st.sampled_from(order)), data.draw(st.sampled_from([1, 4, 8])))
    tensor, variables = Tensor("t", shape, "int32"), axes(shape)
    position = layout.position([var.index for var in variables], shape)
    positions = evaluate_index(position, dict(zip(variables, np.indices(shape), strict=True)))
    decoded = layout.decode(np.arange(layout.bytes(tensor) // 4, dtype=np.int32).tobytes(), tensor)
    assert np.all(decoded == positions)
    assert np.unique(decoded).size == tensor.size
    assert layout.bytes(tensor) % (4 * WIDEST_WORDS) == 0


def test_text():
    layouts = plain(0), innermost(4, 1), blocked(4, 1, 8), Layout((0, 1), packed=True)
    assert list(map(str, layouts)) == ["scalar", "n,h,w,c", "n,c/8,h,w,c%8", "d0,d1 packed"]
