import ml_dtypes
import numpy as np
import pytest

from ridgefuse.errors import ModelError, UnsupportedError
from ridgefuse.passes.rewrite.int8_products import byte_products
from tests.importer.harness import assert_same, lower, noise
from tests.importer.microsoft import agree, node, ours, theirs, whole

BYTES = pytest.mark.parametrize("dtype", ["uint8", "int8"])


def grid(scale, zero, dtype):
    return np.float32(scale), np.array(zero + 128 * (dtype == "uint8"), dtype)


def nearly_agree(op, *inputs, **settings):
    """ONNX Runtime orders the arithmetic differently, so a value beside a tie may take the other level."""
    (got,), (want,) = ours(op, *inputs, **settings), theirs(op, *inputs, **settings)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert len(np.unique(want)) > 2
    levels = np.abs(got.astype(int) - want)
    assert levels.max() <= 1
    assert levels.mean() <= 0.02


@BYTES
@pytest.mark.parametrize("op", ["QLinearAdd", "QLinearMul"])
def test_binary(op, dtype):
    a, b = whole(2, 4, 9, dtype=dtype), whole(4, 1, dtype=dtype)
    grids = grid(0.03, -8, dtype), grid(0.0171, 5, dtype), grid(0.0713, 3, dtype)
    nearly_agree(op, a, *grids[0], b, *grids[1], *grids[2], fed=(0, 3))
    (a_scale, _), (b_scale, _), (y_scale, _), zero = *grids, np.zeros((), dtype)
    want = ours(op, a, a_scale, zero, b, b_scale, zero, y_scale, zero)
    assert_same(ours(op, a, a_scale, None, b, b_scale, None, y_scale), want)


@BYTES
@pytest.mark.parametrize(
    ("op", "scale", "settings"),
    [
        ("QLinearSigmoid", 0.0083, {}),
        ("QLinearLeakyRelu", 0.0413, {"alpha": 0.3}),
        ("QLinearSoftmax", 1 / 256, {"axis": 1, "opset": 13}),
        ("QLinearSoftmax", 1 / 256, {"axis": 2, "opset": 11}),
        ("QLinearGlobalAveragePool", 0.0113, {}),
        ("QLinearGlobalAveragePool", 0.0113, {"channels_last": 1}),
        ("QLinearAveragePool", 0.0213, {"kernel_shape": [3, 2], "pads": [1] * 4, "count_include_pad": 1}),
        ("QLinearAveragePool", 0.0213, {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}),
        (
            "QLinearAveragePool",
            0.0213,
            {"kernel_shape": [3, 3], "auto_pad": "SAME_UPPER", "channels_last": 1},
        ),
    ],
)
def test_unary(op, scale, settings, dtype):
    result = grid(scale, -128 if "Softmax" in op else -9, dtype)
    nearly_agree(op, whole(2, 4, 5, 6, dtype=dtype), *grid(0.03, 7, dtype), *result, **settings)


def test_reduce_mean():
    x = whole(2, 4, 5)
    mean = ((x - 135.0) * 0.03).mean((0, 2), keepdims=True)
    got = ours(
        "QLinearReduceMean", x, *grid(0.03, 7, "uint8"), *grid(0.0113, 0, "uint8"), axes=[-1, 0], keepdims=1
    )
    assert_same(got, [np.rint(mean / 0.0113 + 128).clip(0, 255).astype("uint8")])


@BYTES
def test_concat_and_where(dtype):
    same, other = grid(0.03, 7, dtype), grid(0.0413, -3, dtype)
    a, b = whole(3, 8, dtype=dtype), whole(3, 8, dtype=dtype, seed=1)
    nearly_agree("QLinearConcat", *same, a, *same, b[:, :5], *other, axis=-1, fed=(2, 5))
    nearly_agree("QLinearWhere", noise(3, 8) > 0, a, *same, b, *other, *same, fed=(0, 1, 4))


def test_channels_last():
    x, w = whole(1, 5, 6, 4), whole(3, 4, 3, 3, dtype="int8") // 2
    inputs = (
        x,
        *grid(0.03, 7, "uint8"),
        w,
        *grid(0.01, 0, "int8"),
        *grid(0.113, 1, "uint8"),
        whole(3).astype("int32"),
    )
    nearly_agree("QLinearConv", *inputs, channels_last=1, pads=[1] * 4)
    agree("NhwcMaxPool", x, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16"])
@pytest.mark.parametrize(("shape", "settings"), [((), {}), ((4,), {}), ((5,), {"axis": -1})])
def test_quantising(dtype, shape, settings):
    parameters = np.abs(noise(*shape)) / 50, whole(*shape, dtype=dtype)
    agree("QuantizeLinear", noise(3, 4, 5), *parameters, **settings)
    agree("DequantizeLinear", whole(3, 4, 5, dtype=dtype), *parameters, **settings)


def weights(columns, dtype):
    """Of seven bits, since ONNX Runtime's sums of pairs saturate on processors without VNNI."""
    return whole(8, 6, dtype=dtype) // 2, np.abs(noise(*columns)) / 50, whole(*columns, dtype=dtype) // 8


@BYTES
@pytest.mark.parametrize("columns", [(), (1,), (6,)])
def test_integer_products(columns, dtype):
    b, scale, zero = weights(columns, dtype)
    a_scale, a_zero = grid(0.03, 7, "uint8")
    agree("DynamicQuantizeMatMul", noise(2, 3, 8), b, scale, zero, noise(6))
    agree("DynamicQuantizeMatMul", noise(3, 8), b, scale)
    agree("MatMulIntegerToFloat", whole(2, 3, 8), b, a_scale, scale, a_zero, zero, noise(6), fed=(0, 2, 4))
    c = whole(6, dtype="int16").astype("int32")
    agree("QGemm", whole(8, 3), a_scale, a_zero, b, scale, zero, c, transA=1, alpha=0.5)
    nearly_agree(
        "QGemm", whole(9, 8), a_scale, a_zero, b.T, scale, zero, c, *grid(0.213, 2, "uint8"), transB=1
    )


def test_integer_products_can_become_dot_products():
    b, scale, zero = weights((6,), "int8")
    for made in (
        node("DynamicQuantizeMatMul", noise(3, 8), b, scale, zero * 0),
        node("MatMulIntegerToFloat", whole(3, 8), b, np.float32(1), scale, np.uint8(3), zero),
        node("QGemm", whole(3, 8), *grid(0.03, 7, "uint8"), b.T, scale, zero, transB=1),
    ):
        assert len(byte_products(lower(*made))) == 1


@pytest.mark.parametrize("per_column", [False, True])
@pytest.mark.parametrize(("direction", "count"), [("forward", 1), ("reverse", 1), ("bidirectional", 2)])
def test_dynamic_lstm(direction, count, per_column):
    shape = (count, 16) if per_column else (count,)
    w, r = whole(count, 5, 16, dtype="int8") // 2, whole(count, 4, 16, dtype="int8") // 2
    scales = [np.abs(noise(*shape, seed=seed)) / 80 for seed in (0, 1)]
    states = noise(count, 2, 4), noise(count, 2, 4, seed=1)
    zero = np.zeros(shape, "int8")
    inputs = (
        noise(3, 2, 5),
        w,
        r,
        noise(count, 32),
        None,
        *states,
        noise(count, 12),
        scales[0],
        zero,
        scales[1],
        zero,
    )
    agree("DynamicQuantizeLSTM", *inputs, outputs="y,h,c", hidden_size=4, direction=direction)


def nbits(bits, length=40, columns=5):
    blocks = -(-length // 16)
    inputs = [noise(2, 3, length), whole(columns, blocks, 2 * bits), noise(columns, blocks) / 2**bits]
    return inputs, {"K": length, "N": columns, "bits": bits, "block_size": 16}


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("length", [32, 40])
@pytest.mark.parametrize("packed_zeros", [False, True])
def test_matmul_nbits(bits, length, packed_zeros):
    inputs, settings = nbits(bits, length)
    zeros = whole(5, -(-inputs[1].shape[1] * bits // 8)) if packed_zeros else None
    agree("MatMulNBits", *inputs, zeros, None, noise(5), **settings)


@pytest.mark.parametrize("zeros", [None, whole(5, 2), noise(5, 3) + 8])
@pytest.mark.parametrize("order", [None, np.arange(48), np.random.default_rng(0).permutation(48)])
def test_matmul_nbits_with_groups_and_real_zero_points(zeros, order):
    inputs, settings = nbits(4, 48)
    groups = None if order is None else order.astype("int32") // 16
    got = ours("MatMulNBits", *inputs, zeros, groups, **settings)
    if zeros is not None and zeros.dtype == "uint8":  # which ONNX Runtime ignores beside g_idx
        zeros = np.stack([zeros & 15, zeros >> 4], -1).reshape(5, 4)[:, :3].astype("float32")
    assert_same(got, theirs("MatMulNBits", *inputs, zeros, groups, **settings), atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"bits": 3}, UnsupportedError, "bits=3"),
        ({"weight_prepacked": 1}, UnsupportedError, "weight_prepacked"),
        ({"block_size": 24}, ModelError, "power of two"),
        ({"K": 32}, ModelError, "A must have the shape"),
    ],
)
def test_matmul_nbits_refusals(settings, error, words):
    inputs, usual = nbits(4)
    with pytest.raises(error, match=words):
        ours("MatMulNBits", *inputs, **usual | settings)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("with_zeros", [False, True])
def test_gather_from_packed_bytes(bits, with_zeros):
    zeros = whole(7, -(-3 * bits // 8)) if with_zeros else None
    inputs = whole(7, 6 * bits), np.array([[6, -2], [0, 3]]), noise(7, 3), zeros
    agree("GatherBlockQuantized", *inputs, fed=(1,), bits=bits, block_size=16)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("axis", "along", "blocks"), [(0, 1, (20, 3)), (1, 0, (2, 40)), (0, 0, (2, 40))])
def test_gather_from_four_bit_types(dtype, axis, along, blocks):
    data, zeros = ((whole(*shape) % 16).astype(dtype) for shape in ((20, 40), blocks))
    inputs = data, np.array([19, -2, 0, 99], "int32"), noise(*blocks), zeros
    agree("GatherBlockQuantized", *inputs, fed=(1,), gather_axis=axis, quantize_axis=along, block_size=16)


@BYTES
def test_quantised_embeddings(dtype):
    ids, segments, mask = np.array(
        [[[5, 1, 0], [2, 2, 6]], [[0, 1, 1], [0, 0, 1]], [[1, 1, 0], [1, 0, 0]]], "int32"
    )
    tables = [
        whole(*shape, dtype=dtype, seed=seed)
        for seed, shape in enumerate([(7, 8), (4, 8), (2, 8), (8,), (8,)])
    ]
    scales, zeros = zip(*(grid(0.01 * n, n, dtype) for n in range(1, 6)), strict=True)
    inputs = ids, segments, *tables, mask, *scales, *zeros
    agree("QEmbedLayerNormalization", *inputs, outputs="y,lengths", fed=(0, 1, 7), epsilon=0.1)
