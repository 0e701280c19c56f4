import numpy as np
import pytest

from ridgefuse.errors import ModelError
from tests.importer.harness import assert_same, build, check_text, noise, run


def test_grouped_heads_with_a_cache_and_a_mask():
    feeds = {"q": noise(2, 3, 16), "k": noise(2, 3, 8), "v": noise(2, 3, 6), "m": noise(3, 8)}
    feeds |= {"pk": noise(2, 2, 5, 4), "pv": noise(2, 2, 5, 3)}
    node = "y, nk, nv = Attention<q_num_heads=4, kv_num_heads=2>(q, k, v, m, pk, pv)"
    check_text(node, feeds, outputs="y nk nv", opset=23)


def test_a_query_that_sees_no_key_gives_zeros():
    feeds = {"q": np.zeros((1, 1, 3, 1), "float32"), "v": np.float32([2, 4, 9]).reshape(1, 1, 3, 1)}
    feeds["m"] = np.array([[0, 1, 1], [1, 1, 1], [0, 0, 1]], bool)
    (y,) = run(build("y = Attention<is_causal=1>(q, q, v, m)", feeds, opset=23), feeds)
    assert y.ravel().tolist() == [0, 3, 9]


def rotary(positions):
    angles = np.float32([[0], [np.pi / 2]])
    feeds = {"x": np.float32([[[[1, 2, 7], [3, 4, 8]]]]), "p": np.int64([positions])}
    node = "y = RotaryEmbedding<rotary_embedding_dim=2>(x, c, s, p)"
    return run(build(node, feeds, {"c": np.cos(angles), "s": np.sin(angles)}, opset=23), feeds)


def test_a_quarter_turn_of_some_features():
    assert_same(rotary([1, 0]), [np.float32([[[[-2, 1, 7], [3, 4, 8]]]])])


def test_a_position_past_the_cache_is_reported():
    with pytest.raises(ModelError, match="out of range"):
        rotary([0, 2])


def test_heads_that_cannot_be_shared_are_refused():
    feeds = {"q": noise(1, 3, 2, 4), "k": noise(1, 2, 2, 4)}
    with pytest.raises(ModelError, match="3 query heads"):
        run(build("y = Attention(q, k, k)", feeds, opset=23), feeds)
