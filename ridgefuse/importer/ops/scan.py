"""CumSum, CumProd and TopK. Each works on blocks of an axis, so that a long axis is not quadratic."""

from __future__ import annotations

from collections.abc import Callable

from ridgefuse.errors import ModelError
from ridgefuse.importer.context import Context, Lowering, lowers
from ridgefuse.importer.ops.common import integers, normalize_axis, replaced, widened
from ridgefuse.importer.ops.reduce_rows import Indices, converted, need_one_type
from ridgefuse.ir.expr import (
    Expr,
    Reducer,
    Tensor,
    as_result,
    cast,
    guard,
    identity,
    lookup,
    op,
    reduce,
    value_of,
)
from ridgefuse.ir.index import Index
from ridgefuse.ir.types import Shape, is_float

_BLOCK = 32
Reader = Callable[[Indices], Expr]


def _one_integer(context: Context, name: str, tensor: Tensor) -> int:
    if tensor.size != 1:
        raise ModelError(f"{name} must be one integer, but has the shape {list(tensor.shape)}")
    return integers(context, tensor)[0]


def _scan(
    context: Context, read: Reader, shape: Shape, axis: int, reducer: Reducer, exclusive: int
) -> Tensor:
    """Scan within blocks, and combine that with the scan of the totals of the blocks before."""
    length = shape[axis]
    block = max(min(length, _BLOCK), 1)

    def member(i: Indices, position: Index) -> Expr:
        value = read(replaced(i, axis, position))
        return guard(position, length, value, identity(reducer, value.dtype))

    def earlier(i: Indices, k: Index) -> Expr:
        value = member(i, i[axis] // block * block + k)
        return guard(i[axis] % block - k - exclusive, block, value, identity(reducer, value.dtype))

    local = context.stage(shape, lambda *i: reduce(reducer, [block], lambda k: earlier(i, k)))
    if length <= block:
        return local
    totals = context.stage(
        replaced(shape, axis, -(-length // block)),
        lambda *i: reduce(reducer, [block], lambda k: member(i, i[axis] * block + k)),
    )
    carried = _scan(context, lambda at: totals[at], totals.shape, axis, reducer, exclusive=1)
    return context.stage(
        shape, lambda *i: op(reducer, carried[replaced(i, axis, i[axis] // block)], local[i])
    )


def _scan_lowering(reducer: Reducer) -> Lowering:
    def lower(context: Context, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        need_one_type(x)
        along = normalize_axis(_one_integer(context, "axis", axis), x.rank)

        def turned(at: Indices) -> Indices:
            return replaced(at, along, x.shape[along] - 1 - at[along]) if reverse else at

        y = _scan(context, lambda at: widened(x[turned(at)]), x.shape, along, reducer, bool(exclusive))
        if reverse:
            return context.stage(x.shape, lambda *i: as_result(y[turned(i)], x.dtype))
        return converted(context, y, x.dtype)

    return lower


lowers("CumSum")(_scan_lowering("add"))
lowers("CumProd")(_scan_lowering("mul"))


def _greater(a: Expr, b: Expr) -> Expr:
    """A total order, in which NaN is the greatest."""
    if not is_float(a.dtype):
        return op("lt", b, a)
    return op("not", op("or", op("le", a, b), op("isnan", b)))


def _best_of_blocks(context: Context, x: Tensor, axis: int, block: int, k: int, largest: bool) -> Tensor:
    """The positions of the best `k` elements of each block, best first, and the earlier of equals first."""
    length = x.shape[axis]

    def beats(a: Expr, b: Expr) -> Expr:
        return _greater(a, b) if largest else _greater(b, a)

    def comes_before(i: Indices, j: Index) -> Expr:
        position = i[axis] // block * block + j
        own, other = x[i], x[replaced(i, axis, position)]
        before = guard(i[axis] % block - j, block, op("not", beats(own, other)), beats(other, own))
        return guard(position, length, cast(before, "int32"), 0)

    # An element counts itself, so places start at 1.
    places = context.stage(x.shape, lambda *i: reduce("add", [block], lambda j: comes_before(i, j)))

    def holder(i: Indices, j: Index) -> Expr:
        position = i[axis] // k * block + j
        found = op("eq", places[replaced(i, axis, position)], value_of(i[axis] % k + 1))
        return guard(position, length, op("where", found, value_of(position), 0), 0)

    kept = length // block * k + min(length % block, k)
    return context.stage(
        replaced(x.shape, axis, kept), lambda *i: reduce("max", [block], lambda j: holder(i, j))
    )


def _taken(context: Context, x: Tensor, axis: int, positions: Tensor) -> Tensor:
    return context.stage(
        positions.shape, lambda *i: x[replaced(i, axis, lookup(positions[i], x.shape[axis]))]
    )


@lowers("TopK")
def top_k(
    context: Context,
    x: Tensor,
    count: Tensor | None = None,
    *,
    axis: int = -1,
    k: int = -1,
    largest: int = 1,
    sorted: int = 1,
) -> list[Tensor]:
    need_one_type(x)
    axis = normalize_axis(axis, x.rank)
    k = k if count is None else _one_integer(context, "K", count)
    if not 0 <= k <= x.shape[axis]:
        raise ModelError(f"K is {k}, but axis {axis} of {list(x.shape)} has {x.shape[axis]} elements")
    if k == 0:
        empty = context.stage(replaced(x.shape, axis, 0), lambda *i: x[i])
        return [empty, converted(context, empty, "int64")]
    # Each round keeps about a quarter of the candidates, and equal ones stay in their order.
    values, origins = x, None
    while origins is None or values.shape[axis] > k:
        block = min(max(4 * k, _BLOCK), values.shape[axis])
        positions = _best_of_blocks(context, values, axis, block, k, bool(largest))
        values = _taken(context, values, axis, positions)
        origins = positions if origins is None else _taken(context, origins, axis, positions)
    return [values, converted(context, origins, "int64")]
