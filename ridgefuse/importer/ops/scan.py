"""CumSum and CumProd. They work on blocks of an axis, so that a long axis is not quadratic."""

from __future__ import annotations

from collections.abc import Callable

from ridgefuse.importer.context import Context, Lowering, lowers
from ridgefuse.importer.ops.common import normalize_axis, one_integer, replaced, widened
from ridgefuse.importer.ops.reduce_rows import Indices, converted, need_one_type
from ridgefuse.ir.expr import (
    Expr,
    Reducer,
    Tensor,
    as_result,
    guard,
    identity,
    op,
    reduce,
)
from ridgefuse.ir.index import Index
from ridgefuse.ir.size import capacity
from ridgefuse.ir.types import Shape

_BLOCK = 32
Reader = Callable[[Indices], Expr]


def scan(context: Context, read: Reader, shape: Shape, axis: int, reducer: Reducer, exclusive: int) -> Tensor:
    """Scan within blocks, and combine that with the scan of the totals of the blocks before."""
    length = shape[axis]
    block = max(min(capacity(length), _BLOCK), 1)

    def member(i: Indices, position: Index) -> Expr:
        value = read(replaced(i, axis, position))
        return guard(position, length, value, identity(reducer, value.dtype))

    def earlier(i: Indices, k: Index) -> Expr:
        value = member(i, i[axis] // block * block + k)
        return guard(i[axis] % block - k - exclusive, block, value, identity(reducer, value.dtype))

    local = context.stage(shape, lambda *i: reduce(reducer, [block], lambda k: earlier(i, k)))
    if capacity(length) <= block:
        return local
    totals = context.stage(
        replaced(shape, axis, -(-length // block)),
        lambda *i: reduce(reducer, [block], lambda k: member(i, i[axis] * block + k)),
    )
    carried = scan(context, lambda at: totals[at], totals.shape, axis, reducer, exclusive=1)
    return context.stage(
        shape, lambda *i: op(reducer, carried[replaced(i, axis, i[axis] // block)], local[i])
    )


def _scan_lowering(reducer: Reducer) -> Lowering:
    def lower(context: Context, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        need_one_type(x)
        along = normalize_axis(one_integer(context, "axis", axis), x.rank)

        def turned(at: Indices) -> Indices:
            return replaced(at, along, x.shape[along] - 1 - at[along]) if reverse else at

        y = scan(context, lambda at: widened(x[turned(at)]), x.shape, along, reducer, bool(exclusive))
        if reverse:
            return context.stage(x.shape, lambda *i: as_result(y[turned(i)], x.dtype))
        return converted(context, y, x.dtype)

    return lower


lowers("CumSum")(_scan_lowering("add"))
lowers("CumProd")(_scan_lowering("mul"))
