import numpy as np
import pytest
from onnx import TensorProto

import ridgefuse as rf
from ridgefuse.errors import UnsupportedError
from tests.importer.harness import assert_same, check, noise
from tests.importer.microsoft import agree, node, ours, theirs, whole

X, W, BIAS = noise(2, 3, 6), noise(6, 24) / 2, noise(24)
Q, K, V = noise(2, 3, 8), noise(2, 5, 8), noise(2, 5, 12)
ANGLES = noise(16, 8) * 3
EVERYTHING = range(20)


def ints(*values):
    return np.array(values, "int32")


def masks(keys):
    flags = (noise(2, 3, keys) > -0.5).astype("int32")
    flags[..., 0] = 1
    return [None, ints(keys, 2), flags[:, 0].copy(), flags]


@pytest.mark.parametrize("form", range(4))
@pytest.mark.parametrize(("causal", "cached"), [(0, 0), (1, 0), (1, 2), (0, 2)])
def test_attention(form, causal, cached):
    past = noise(2, 2, 2, cached, 4) if cached else None
    inputs = X, W, BIAS, masks(3 + cached)[form], past
    outputs = "y,present" if cached else "y"
    agree("Attention", *inputs, outputs=outputs, fed=(0, 3, 4), num_heads=2, unidirectional=causal)


def test_a_sequence_that_is_all_padding():
    agree("Attention", X, W, BIAS, ints(0, 2), fed=(0, 3), num_heads=2, tolerance=1e-2)


def test_attention_is_recognised_as_one():
    x, w, bias = noise(1, 64, 32), noise(32, 96), noise(96)
    model, _ = node("Attention", x, w, bias, ints(50), fed=(0, 3), num_heads=2)
    plan = rf.plan(model, "t4")
    # Where the cost model keeps its parts apart, it says so.
    declined = any(fusion.kind == "attention" for fusion in plan._planned.plan.fusions)
    assert declined or any("attention" in kernel.schedule for kernel in plan.kernels)


def test_attention_with_every_setting():
    inputs = X, W, BIAS, ints(3, 2, 1, 0), None, noise(1, 2, 3, 3)
    settings = {"qkv_hidden_sizes": [6, 6, 12], "scale": 0.3, "mask_filter_value": -2.0}
    agree("Attention", *inputs, fed=EVERYTHING, num_heads=2, **settings)


@pytest.mark.parametrize("columns", [(), (24,)])
def test_quantised_attention(columns):
    scales = np.float32(0.01), np.abs(noise(*columns)) / 200
    zeros = np.uint8(120), whole(*columns, dtype="int8") // 16
    inputs = (
        whole(2, 3, 6),
        whole(6, 24, dtype="int8") // 2,
        BIAS,
        *scales,
        masks(5)[2],
        *zeros,
        noise(2, 2, 2, 2, 4),
    )
    agree("QAttention", *inputs, outputs="y,present", fed=(0, 3, 5, 6, 8), num_heads=2, unidirectional=1)


@pytest.mark.parametrize("form", range(4))
def test_cross_attention(form):
    inputs = Q, K, V, noise(28), masks(5)[form], noise(2, 1, 3, 5)
    agree("MultiHeadAttention", *inputs, fed=EVERYTHING, num_heads=2, scale=0.4, mask_filter_value=-3.0)


@pytest.mark.parametrize("causal", [0, 1])
def test_attention_with_a_cache(causal):
    inputs = Q, Q * 2, Q + 1, BIAS, None, None, noise(2, 2, 4, 4), noise(2, 2, 4, 4, seed=1)
    agree("MultiHeadAttention", *inputs, outputs="y,k,v", fed=EVERYTHING, num_heads=2, unidirectional=causal)


def test_the_scores_are_an_output():
    inputs = Q, K, V, None, masks(5)[2], noise(2, 1, 3, 5)
    model, feeds = node("MultiHeadAttention", *inputs, outputs="y,k,v,scores", fed=EVERYTHING, num_heads=2)
    model.graph.output[3].type.tensor_type.elem_type = TensorProto.FLOAT
    check(model, feeds)


def test_keys_that_are_split_into_heads_take_no_bias():
    agree("MultiHeadAttention", Q, noise(2, 2, 5, 4), noise(2, 2, 5, 4, seed=1), BIAS, num_heads=2)


def test_packed_inputs():
    packed = noise(2, 3, 2, 3, 4)
    q, k, v = (packed[:, :, :, part].reshape(2, 3, 8) for part in range(3))
    want = theirs("MultiHeadAttention", q, k, v, BIAS, num_heads=2)
    assert_same(ours("MultiHeadAttention", packed, None, None, BIAS, num_heads=2), want)
    assert_same(ours("MultiHeadAttention", q, packed[:, :, :, 1:], None, BIAS, num_heads=2), want)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [[4], [[0, 5, 2], [7, 1, 1]]])
@pytest.mark.parametrize(
    ("shape", "pairs", "settings"),
    [
        ((2, 3, 16), 4, {}),
        ((2, 2, 3, 8), 4, {}),
        ((2, 3, 16), 2, {"num_heads": 2, "rotary_embedding_dim": 4}),
    ],
)
def test_rotary_embedding(shape, pairs, settings, positions, interleaved):
    inputs = noise(*shape), np.array(positions), np.cos(ANGLES[:, :pairs]), np.sin(ANGLES[:, :pairs])
    agree("RotaryEmbedding", *inputs, fed=(0, 1), interleaved=interleaved, **settings)


def grouped(tokens, cached, lengths, total):
    batch = len(lengths)
    new = noise(batch, tokens, 64), noise(batch, tokens, 32), noise(batch, tokens, 32, seed=1)
    past = [noise(batch, 2, cached, 16, seed=seed) if cached else None for seed in (0, 1)]
    return [*new, *past, ints(*lengths) - 1, np.int32(total), np.cos(ANGLES), np.sin(ANGLES)]


GROUPED = {"outputs": "y,k,v", "fed": range(7), "num_heads": 4, "kv_num_heads": 2}


@pytest.mark.parametrize(
    "sizes", [(4, 0, [4, 4], 4), (1, 5, [6, 3], 6), (1, 9, [6, 4], 6), (3, 4, [7], 7), (3, 8, [3], 3)]
)
@pytest.mark.parametrize(
    "settings",
    [
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 2},
        {"scale": 0.4, "softcap": 1.5},
        {"causal": 0},
    ],
)
def test_group_query_attention(sizes, settings):
    inputs = grouped(*sizes)[: 9 if "do_rotary" in settings else 7]
    agree("GroupQueryAttention", *inputs, **GROUPED, **settings)


@pytest.mark.parametrize(
    ("sizes", "positions"), [((1, 5, [6, 3], 6), [[9], [2]]), ((3, 0, [3], 3), [[2, 3, 4]])]
)
def test_group_query_attention_packed_with_positions_and_a_bias(sizes, positions):
    q, k, v, *rest = grouped(*sizes)
    inputs = (
        np.concatenate([q, k, v], -1),
        None,
        None,
        *rest,
        np.array(positions),
        noise(1, 4, sizes[0], sizes[3]),
    )
    agree("GroupQueryAttention", *inputs, **GROUPED, do_rotary=1)


def test_group_query_attention_normalises_each_head():
    q, k, *rest = grouped(1, 5, [6, 3], 6)
    weights = noise(16), noise(16, seed=1)

    def normal(x, weight, epsilon):
        heads = x.reshape(2, 1, -1, 16)
        return (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + epsilon) * weight).reshape(x.shape)

    settings = {**GROUPED, "do_rotary": 1}
    want = theirs(
        "GroupQueryAttention", normal(q, weights[0], 0.5), normal(k, weights[1], 0.25), *rest, **settings
    )
    settings |= {"qk_norm_epsilon": 0.5, "k_norm_epsilon": 0.25}
    assert_same(ours("GroupQueryAttention", q, k, *rest, *[None] * 5, *weights, **settings), want)


@pytest.mark.parametrize(
    ("op", "inputs", "settings", "words"),
    [
        ("Attention", [X, W, BIAS], {"do_rotary": 1}, "do_rotary"),
        ("Attention", [X, W, BIAS], {"past_present_share_buffer": 1}, "past_present_share_buffer"),
        ("Attention", [X, W, BIAS, np.ones(8, "int32")], {}, r"a mask of the shape \[8\]"),
        ("MultiHeadAttention", [Q, K, V, *[None] * 6, ints(0)], {}, "cache_indirection"),
        ("RotaryEmbedding", [Q, np.array([0]), ANGLES, ANGLES], {"scale": 2.0}, "scale=2.0"),
        (
            "GroupQueryAttention",
            [*grouped(1, 0, [1], 1), None, None, noise(4)],
            {"kv_num_heads": 2},
            "head_sink",
        ),
    ],
)
def test_refusals(op, inputs, settings, words):
    with pytest.raises(UnsupportedError, match=words):
        ours(op, *inputs, num_heads=2, **settings)
