"""Operators that keep as many elements as the data says: NonZero, Compress and Unique."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ridgefuse.errors import ModelError, UnsupportedError
from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.ops.common import normalize_axis, replaced, reshape, reshaped
from ridgefuse.importer.ops.gather import gather
from ridgefuse.importer.ops.reduce_rows import converted
from ridgefuse.importer.ops.scan import scan
from ridgefuse.importer.ops.sorting import best, search, sort_key, taken
from ridgefuse.ir.expr import Expr, Tensor, cast, chosen, guard, lookup, op, reduce, value_of
from ridgefuse.ir.index import Index, unflatten
from ridgefuse.ir.size import capacity, index_of, smaller

_MOST_COLUMNS = 64  # Unique sorts once for each element of a slice


class Selection(NamedTuple):
    places: Tensor  # of the elements that are kept, in order
    counts: Tensor  # how many are kept up to each element, itself included


def selected(context: Context, length: int, keeps: Callable[[Index], Expr], hint: int = 0) -> Selection:
    counts = scan(context, lambda i: cast(keeps(i[0]), "int32"), (length,), 0, "add", 0)
    if not length:
        return Selection(counts, counts)
    last = index_of(length - 1)
    total = context.new_size(guard(last, length, counts[last], 0), length, hint)

    def holds(i: Sequence[Index], count: Expr, more: int) -> Expr:
        at = count + (more - 1)
        return op("and", op("lt", at, length), op("le", counts[lookup(at, length)], value_of(i[0])))

    return Selection(search(context, (total,), capacity(length), holds), counts)


def coordinates(context: Context, x: Tensor) -> Tensor:
    """Of its elements that are not zero. Models ask again for one mask, and then get the same size."""
    if (key := ("NonZero", x)) not in context.regions.remembered:
        places = selected(context, x.size, lambda i: cast(reshaped(x, [x.size], [i]), "bool")).places
        context.regions.remembered[key] = places
    found: Tensor = context.regions.remembered[key]
    return found


@lowers("NonZero")
def non_zero(context: Context, x: Tensor) -> Tensor:
    if context.is_constant(x):
        return context.constant(np.argwhere(context.value(x)).T.astype("int64", order="C"))
    places, shape = coordinates(context, x), x.shape or (1,)

    def element(axis: Index, number: Index) -> Expr:
        at = unflatten(lookup(places[number], x.size), shape)
        return cast(chosen([value_of(index) for index in at], axis), "int64")

    if not x.size:
        return context.constant(np.zeros((x.rank, 0), "int64"))
    return context.stage((len(shape), *places.shape), element)


@lowers("Compress")
def compress(context: Context, x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    x, axis = (reshape(context, x, [x.size]), 0) if axis is None else (x, normalize_axis(axis, x.rank))
    if context.is_constant(condition):
        kept = np.flatnonzero(context.value(condition).reshape(-1)[: x.shape[axis]])
        return gather(context, x, context.constant(kept), axis=axis)
    if condition.rank != 1:
        raise ModelError(f"its condition needs one axis, but has the shape {list(condition.shape)}")
    cut = context.stage([smaller(condition.size, x.shape[axis])], lambda i: condition[i])
    return _along(context, x, axis, coordinates(context, cut))


def _along(context: Context, x: Tensor, axis: int, places: Tensor) -> Tensor:
    return context.stage(
        replaced(x.shape, axis, places.size),
        lambda *i: x[replaced(i, axis, lookup(places[i[axis]], x.shape[axis]))],
    )


@lowers("Unique")
def unique(context: Context, x: Tensor, *, axis: int | None = None, sorted: int = 1) -> list[Tensor]:
    x, axis = (reshape(context, x, [x.size]), 0) if axis is None else (x, normalize_axis(axis, x.rank))
    length, rest = x.shape[axis], x.shape[:axis] + x.shape[axis + 1 :]
    if not length:
        return [x, *[context.constant(np.zeros(0, "int64"))] * 3]
    if not 0 < (columns := int(math.prod(rest))) <= _MOST_COLUMNS:
        raise UnsupportedError(f"it compares slices of {columns} elements, and takes 1 to {_MOST_COLUMNS}")

    def key(order: Tensor, place: Index, column: Index) -> Expr:
        at = unflatten(column, rest)
        return sort_key(x[*at[:axis], lookup(order[place], length), *at[axis:]])

    def sorted_by(order: Tensor, column: int) -> Tensor:
        keys = context.stage([length], lambda i: key(order, i, index_of(column)))
        return taken(context, order, 0, _rising(context, keys))

    order = context.stage([length], value_of)
    for column in reversed(range(columns)):
        order = sorted_by(order, column)

    def differs(i: Index) -> Expr:
        other = reduce(
            "max", [columns], lambda k: op("not", op("eq", key(order, i, k), key(order, i - 1, k)))
        )
        return guard(i - 1, length, other, True)

    begins = context.stage([length], differs)
    starts, groups = selected(context, length, lambda i: begins[i])
    total = starts.size
    firsts = taken(context, order, 0, starts)
    counts = context.stage([total], lambda i: guard(i + 1, total, starts[i + 1], length) - starts[i])
    homes = _rising(context, order)
    inverse = context.stage([length], lambda i: groups[lookup(homes[i], length)] - 1)
    if not sorted:
        turn = _rising(context, firsts)
        firsts, counts = taken(context, firsts, 0, turn), taken(context, counts, 0, turn)
        inverse = taken(context, _rising(context, turn), 0, inverse)
    numbers = (converted(context, tensor, "int64") for tensor in (firsts, inverse, counts))
    return [_along(context, x, axis, firsts), *numbers]


def _rising(context: Context, keys: Tensor) -> Tensor:
    """The positions of the keys, from the least. For a permutation, that is its inverse."""
    return best(context, keys, 0, keys.size, largest=False)[1]
