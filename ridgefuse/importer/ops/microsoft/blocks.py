"""Weights of 2, 4 or 8 bits, with a scale for each block. They are lowered as DequantizeLinear is."""

from __future__ import annotations

import numpy as np

from ridgefuse.errors import ModelError, UnsupportedError
from ridgefuse.importer.context import Context
from ridgefuse.importer.extensions import extension
from ridgefuse.importer.ops.common import choice, known, normalize_axis, replaced, reshape, widened
from ridgefuse.importer.ops.gather import in_range, positions
from ridgefuse.importer.ops.microsoft.common import plus, refuse_given
from ridgefuse.importer.ops.reduce_rows import Indices, converted, need_shape
from ridgefuse.ir.expr import Expr, Tensor, as_result, cast, lookup, op, reduce, value_of
from ridgefuse.ir.index import Index


def _codes(context: Context, packed: Tensor, bits: int, length: int, *, signed: bool = False) -> Tensor:
    """The first values of each row of bytes, lowest bits first. If `signed`, less their range's middle."""
    count = 8 // bits

    def code(*i: Index) -> Expr:
        value = cast(packed[*i[:-1], i[-1] // count], "int32")
        value = op("and", op("shr", value, value_of(i[-1] % count * bits)), (1 << bits) - 1)
        return cast(value - (1 << bits - 1), f"int{bits}") if signed else cast(value, f"uint{bits}")

    return context.stage((*packed.shape[:-1], length), code)


def _centred(code: Expr, zero: Expr | None) -> Expr:
    return cast(code, "float32") - cast(zero, "float32") if zero else cast(code, "float32")


def _blocks(length: int, block_size: int) -> int:
    if block_size < 16 or block_size & (block_size - 1):
        raise ModelError(f"block_size must be a power of two from 16 up, but is {block_size}")
    return -(-length // block_size)


def _shuffled(context: Context, g_idx: Tensor | None, length: int, block_size: int) -> Tensor | None:
    """The block of each row of the weights, unless they simply follow one another."""
    if g_idx is None:
        return None
    blocks = _blocks(length, block_size)
    if g_idx.shape not in ((length,), (blocks * block_size,)):
        raise ModelError(f"g_idx must have the shape {[length]}, but has {list(g_idx.shape)}")
    if not context.is_constant(g_idx):
        raise UnsupportedError("its g_idx must be a constant")
    if (values := known(context, g_idx)) is None:
        return g_idx
    groups = positions(values[:length], blocks)
    return None if np.array_equal(groups, np.arange(length) // block_size) else context.constant(groups)


@extension("MatMulNBits", "TUTxIT")
def matmul_nbits(
    context: Context,
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Tensor:
    refuse_given(weight_prepacked=weight_prepacked)
    choice("accuracy_level", accuracy_level, 0, 1, 2, 3, 4)  # the least that will do; float32 meets them all
    per_byte, blocks = 8 // choice("bits", bits, 2, 4, 8), _blocks(K, block_size)
    need_shape("A", a, (*a.shape[:-1], K))
    need_shape("the bias", bias, [N])
    packed = reshape(context, b, (N, blocks * block_size // per_byte))
    codes = _codes(context, packed, bits, blocks * block_size, signed=zero_points is None)
    scale, groups = reshape(context, scales, (N, blocks)), _shuffled(context, g_idx, K, block_size)
    zero = None
    if zero_points is not None:
        is_packed = choice("the type of zero_points", zero_points.dtype, "uint8", a.dtype) == "uint8"
        zero = reshape(context, zero_points, (N, -(-blocks // per_byte) if is_packed else blocks))
        zero = _codes(context, zero, bits, blocks) if is_packed else zero

    def block(k: Index) -> Index:
        return k // block_size if groups is None else lookup(groups[k], blocks)

    steps = context.stage((N, K), lambda n, k: _centred(codes[n, k], zero[n, block(k)] if zero else None))
    weights = context.stage((N, K), lambda n, k: steps[n, k] * widened(scale[n, block(k)]))
    total = context.stage(
        (*a.shape[:-1], N),
        lambda *i: reduce("add", [K], lambda k: widened(a[*i[:-1], k]) * weights[i[-1], k]),
    )
    return plus(context, converted(context, total, a.dtype), bias)


@extension("GatherBlockQuantized", "NJTN")
def gather_block_quantized(
    context: Context,
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    axis, along = normalize_axis(gather_axis, data.rank), normalize_axis(quantize_axis, data.rank)
    in_bytes = choice("the type of data", data.dtype, "uint8", "int4", "uint4") == "uint8"
    if in_bytes:
        choice("quantize_axis", along, data.rank - 1)
    per_byte = 8 // choice("bits", bits, 2, 4, 8) if in_bytes else choice("bits", bits, 4) // 4
    shape = (*data.shape[:-1], data.shape[-1] * per_byte)
    blocks = replaced(shape, along, _blocks(shape[along], block_size))
    need_shape("the scales", scales, blocks)
    need_shape("the zero points", zero_points, (*blocks[:-1], -(-blocks[-1] // per_byte)))
    if in_bytes:
        data = _codes(context, data, bits, shape[-1], signed=zero_points is None)
        zero_points = zero_points and _codes(context, zero_points, bits, blocks[-1])
    end, extent = axis + indices.rank, shape[axis]

    def source(i: Indices) -> Indices:
        index = cast(indices[i[axis:end]], "int32")
        return (*i[:axis], lookup(op("where", op("lt", index, 0), index + extent, index), extent), *i[end:])

    def block(i: Indices) -> Indices:
        at = source(i)
        return replaced(at, along, at[along] // block_size)

    def centred(*i: Index) -> Expr:
        return _centred(data[source(i)], zero_points[block(i)] if zero_points else None)

    steps = context.stage((*shape[:axis], *indices.shape, *shape[axis + 1 :]), centred)

    def element(*i: Index) -> Expr:
        value = steps[i] * widened(scales[block(i)])
        return as_result(op("where", in_range(indices[i[axis:end]], extent), value, 0), scales.dtype)

    return context.stage(steps.shape, element)
