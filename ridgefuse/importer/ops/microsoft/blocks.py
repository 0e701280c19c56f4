"""Weights of 2, 4 or 8 bits, with a scale for each block. They are unpacked as they are read."""

from __future__ import annotations

import numpy as np

from ridgefuse.errors import ModelError, UnsupportedError
from ridgefuse.importer.context import Context
from ridgefuse.importer.extensions import extension
from ridgefuse.importer.ops.common import choice, known, normalize_axis, replaced, reshape, widened
from ridgefuse.importer.ops.gather import in_range, positions
from ridgefuse.importer.ops.microsoft.common import plus, refuse_given
from ridgefuse.importer.ops.reduce_rows import Indices, converted, need_shape
from ridgefuse.ir.expr import Expr, Tensor, as_result, cast, guard, lookup, op, reduce, value_of
from ridgefuse.ir.index import Index


def _code(packed: Tensor, at: Indices, bits: int) -> Expr:
    """An element of a tensor whose last axis is packed into its integers, lowest bits first."""
    count = np.iinfo(packed.dtype).bits // bits
    unit = cast(packed[*at[:-1], at[-1] // count], "int32")
    if count == 1:
        return unit
    return op("and", op("shr", unit, value_of(at[-1] % count * bits)), (1 << bits) - 1)


def _units(context: Context, packed: Tensor, size: int) -> Tensor:
    """Rows of bytes as rows of integers of `size` bytes, from which one shift takes any element."""

    def unit(n: Index, u: Index) -> Expr:
        value = cast(packed[n, size * u], "int32")
        for place in range(1, size):
            value = op("or", value, op("shl", cast(packed[n, size * u + place], "int32"), 8 * place))
        return cast(value, {2: "uint16", 4: "int32"}[size])

    return packed if size == 1 else context.stage((packed.shape[0], packed.shape[1] // size), unit)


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
    # A tile of several rows fetches four steps at once, and would store a wider unit once for each fetch.
    unit_bytes = 4 if a.size == K else 4 // per_byte
    packed = _units(context, reshape(context, b, (N, blocks * block_size // per_byte)), unit_bytes)
    scale = reshape(context, scales, (N, blocks))
    groups = _shuffled(context, g_idx, K, block_size)
    table = None
    if zero_points is not None:
        is_packed = choice("the type of zero_points", zero_points.dtype, "uint8", a.dtype) == "uint8"
        zero = reshape(context, zero_points, (N, -(-blocks // per_byte) if is_packed else blocks))

        def parameter(n: Index, block: Index, which: Index) -> Expr:
            offset = cast(_code(zero, [n, block], bits), a.dtype) if is_packed else zero[n, block]
            return guard(which, 1, scale[n, block], offset)

        # One table holds both, since a stage should read at most three tensors.
        table = context.stage((N, blocks, 2), parameter)

    def weight(n: Index, k: Index) -> Expr:
        code = cast(_code(packed, [n, k], bits), "float32")
        block = k // block_size if groups is None else lookup(groups[k], blocks)
        if table is None:
            return (code - (1 << bits - 1)) * widened(scale[n, block])
        return (code - widened(table[n, block, 1])) * widened(table[n, block, 0])

    total = context.stage(
        (*a.shape[:-1], N), lambda *i: reduce("add", [K], lambda k: widened(a[*i[:-1], k]) * weight(i[-1], k))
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
    if choice("the type of data", data.dtype, "uint8", "int4", "uint4") == "uint8":
        choice("quantize_axis", along, data.rank - 1)
        middle = 1 << choice("bits", bits, 2, 4, 8) - 1
    else:
        choice("bits", bits, 4)
        bits, middle = 8, 0
        data, zero_points = (
            converted(context, data, "int8"),
            zero_points and converted(context, zero_points, "int8"),
        )
    per_byte = 8 // bits
    shape = (*data.shape[:-1], data.shape[-1] * per_byte)
    blocks = replaced(shape, along, _blocks(shape[along], block_size))
    need_shape("the scales", scales, blocks)
    need_shape("the zero points", zero_points, (*blocks[:-1], -(-blocks[-1] // per_byte)))
    end, extent = axis + indices.rank, shape[axis]

    def source(i: Indices) -> Indices:
        index = cast(indices[i[axis:end]], "int32")
        return (*i[:axis], lookup(op("where", op("lt", index, 0), index + extent, index), extent), *i[end:])

    def block(i: Indices) -> Indices:
        at = source(i)
        return replaced(at, along, at[along] // block_size)

    def centred(*i: Index) -> Expr:
        return _code(data, source(i), bits) - (_code(zero_points, block(i), bits) if zero_points else middle)

    steps = context.stage((*shape[:axis], *indices.shape, *shape[axis + 1 :]), centred)

    def element(*i: Index) -> Expr:
        value = cast(steps[i], "float32") * widened(scales[block(i)])
        return as_result(op("where", in_range(indices[i[axis:end]], extent), value, 0), scales.dtype)

    return context.stage(steps.shape, element)
