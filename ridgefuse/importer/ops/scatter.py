"""Scatters, written as gathers: each element of the result looks for the updates that land on it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ridgefuse.errors import ModelError
from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.ops.common import choice, known, normalize_axis, replaced, widened
from ridgefuse.importer.ops.gather import check_elements, position, positions
from ridgefuse.importer.ops.reduce_integers import total_of
from ridgefuse.ir.expr import (
    Expr,
    Reducer,
    Tensor,
    as_result,
    cast,
    const,
    guard,
    lookup,
    op,
    reduce,
    require,
    value_of,
)
from ridgefuse.ir.index import Index, flatten, strides, unflatten
from ridgefuse.ir.types import Array, Shape, is_float

Indices = Sequence[Index]
_REDUCERS: dict[str, Reducer] = {"add": "add", "mul": "mul", "max": "max", "min": "min", "mean": "add"}
_MAX_TABLE_ELEMENTS = 1 << 24


@dataclass(frozen=True)
class _Candidates:
    """For each row of the data, `count` updates that may land on it. A row is the first axes of an element.

    `number(row, k)` is the number of the k-th one, or -1 where it lands elsewhere.
    """

    rows: Shape
    count: int
    number: Callable[[Indices, Index], Expr]


def _inverted(
    context: Context, rows: Shape, targets: Array, numbers: Array, last: bool
) -> _Candidates | None:
    """The updates of each row as a table, given the flat row and the number of each update."""
    order = np.argsort(targets, kind="stable")
    targets, numbers = targets[order], numbers[order]
    slots = np.arange(len(targets)) - np.searchsorted(targets, targets)
    if last:
        final = np.append(targets[1:] != targets[:-1], True)
        targets, numbers, slots = targets[final], numbers[final], np.zeros(final.sum(), int)
    count = int(slots.max()) + 1
    if count > 1 and math.prod(rows) * count > _MAX_TABLE_ELEMENTS:
        return None
    array = np.full((math.prod(rows), count), -1, "int32")
    array[targets, slots] = numbers
    table = context.constant(array)
    return _Candidates(rows, count, lambda row, k: table[flatten(row, rows), k])


def _scatter(
    context: Context, x: Tensor, found: _Candidates, update: Callable[[Indices, Expr], Expr], reduction: str
) -> Tensor:
    depth, extent = len(found.rows), [found.count]
    if reduction == "none":
        match = context.stage(found.rows, lambda *row: reduce("max", extent, lambda k: found.number(row, k)))
        return context.stage(
            x.shape, lambda *i: op("where", op("lt", match[i[:depth]], 0), x[i], update(i, match[i[:depth]]))
        )
    reducer = _REDUCERS[reduction]
    if x.dtype == "bool":
        if reduction == "mean":
            raise ModelError("bools have no mean")
        reducer = "max" if reducer in ("add", "max") else "min"

    def wide(value: Expr) -> Expr:
        small = not is_float(x.dtype) and np.dtype(x.dtype).itemsize < 4
        return cast(value, "int32") if small and reduction == "mean" else widened(value)

    def term(i: Indices, k: Index) -> Expr:
        number = found.number(i[:depth], k)
        # The data itself is neutral for max and min, and unlike int64's extremes it fits in a kernel.
        neutral = wide(x[i]) if reducer in ("max", "min") else int(reducer == "mul")
        return op("where", op("lt", number, 0), neutral, wide(update(i, number)))

    def combined() -> Tensor:
        return context.stage(x.shape, lambda *i: reduce(reducer, extent, lambda k: term(i, k)))

    if reduction != "mean":
        landed = combined()
        return context.stage(x.shape, lambda *i: as_result(op(reducer, wide(x[i]), landed[i]), x.dtype))
    hits = context.stage(
        found.rows,
        lambda *row: reduce("add", extent, lambda k: cast(op("le", 0, found.number(row, k)), "int32")),
    )
    if is_float(x.dtype):
        landed = combined()
        return context.stage(
            x.shape,
            lambda *i: as_result((wide(x[i]) + landed[i]) / cast(hits[i[:depth]] + 1, landed.dtype), x.dtype),
        )
    terms = found.count + 1  # the data is the last
    total = total_of(
        context, x.shape, terms, [terms], lambda i, k: guard(k[0], found.count, term(i, k[0]), wide(x[i]))
    )
    return context.stage(
        x.shape, lambda *i: cast(total.divided(i, cast(hits[i[:depth]] + 1, total.digits.dtype))[0], x.dtype)
    )


@lowers("Scatter", "ScatterElements")
def scatter_elements(
    context: Context, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    choice("reduction", reduction, "none", *_REDUCERS)
    axis = normalize_axis(axis, x.rank)
    check_elements(x, indices, axis)
    if updates.shape != indices.shape:
        raise ModelError(
            f"its indices have the shape {list(indices.shape)}, and its updates {list(updates.shape)}"
        )
    if not updates.size:
        return x
    if not x.size:
        raise ModelError("it has indices into an empty axis")

    def covered(i: Indices, value: Expr, outside: int) -> Expr:
        for place, index in enumerate(i):
            if place != axis:
                value = guard(index, indices.shape[place], value, outside)
        return value

    found = None
    if (values := known(context, indices)) is not None:
        grid = np.indices(indices.shape, sparse=True)
        rows = np.ravel_multi_index(replaced(grid, axis, positions(values, x.shape[axis])), x.shape)
        numbers = np.broadcast_to(grid[axis], indices.shape)
        found = _inverted(context, x.shape, np.ravel(rows), np.ravel(numbers), reduction == "none")
    if found is None:
        target = context.stage(indices.shape, lambda *i: position(indices[i], x.shape[axis]))

        def number(row: Indices, k: Index) -> Expr:
            lands = op("eq", target[replaced(row, axis, k)], value_of(row[axis]))
            return covered(row, op("where", lands, value_of(k), -1), -1)

        found = _Candidates(x.shape, indices.shape[axis], number)

    def update(i: Indices, number: Expr) -> Expr:
        return covered(i, updates[replaced(i, axis, lookup(number, indices.shape[axis]))], 0)

    return _scatter(context, x, found, update, reduction)


@lowers("ScatterND")
def scatter_nd(
    context: Context, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    choice("reduction", reduction, "none", *_REDUCERS)
    outer, depth = indices.shape[:-1], indices.shape[-1] if indices.rank else x.rank + 1
    if depth > x.rank or updates.shape != (*outer, *x.shape[depth:]):
        raise ModelError(
            f"indices of the shape {list(indices.shape)} and updates of the shape {list(updates.shape)} "
            f"do not fit the shape {list(x.shape)}"
        )
    if not updates.size:
        return x
    if not x.size:
        raise ModelError("it has indices into an empty axis")
    rows, count = x.shape[:depth], math.prod(outer)

    def row_of(k: Index) -> Expr:
        row: Expr = const(0, "int32")
        for place, stride in enumerate(strides(rows)):
            row += position(indices[(*unflatten(k, outer), place)], rows[place]) * stride
        return row

    found = None
    if (values := known(context, indices)) is not None:
        targets = positions(values, rows).reshape(count, depth) @ np.array(strides(rows), "int64")
        found = _inverted(context, rows, targets, np.arange(count), reduction == "none")
    if found is None:
        target = context.stage([count], row_of)
        found = _Candidates(
            rows,
            count,
            lambda row, k: op("where", op("eq", target[k], value_of(flatten(row, rows))), value_of(k), -1),
        )

    def update(i: Indices, number: Expr) -> Expr:
        return updates[(*unflatten(lookup(number, count), outer), *i[depth:])]

    return _scatter(context, x, found, update, reduction)


@lowers("TensorScatter")
def tensor_scatter(
    context: Context,
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    circular = choice("mode", mode, "linear", "circular") == "circular"
    axis = normalize_axis(axis, cache.rank)
    capacity, length = cache.shape[axis], update.shape[axis]
    if axis == 0 or replaced(update.shape, axis, capacity) != cache.shape or length > capacity:
        raise ModelError(
            f"the shape {list(update.shape)} cannot be written into {list(cache.shape)} on axis {axis}"
        )
    if starts is not None and starts.shape != cache.shape[:1]:
        raise ModelError(f"it needs {cache.shape[0]} write indices, but has the shape {list(starts.shape)}")

    def element(*i: Index) -> Expr:
        if starts is None:
            return guard(i[axis], length, update[i], cache[i])
        start = op("mod", starts[i[0]], max(capacity, 1)) if circular else starts[i[0]]
        step = value_of(i[axis]) - cast(start, "int32")
        if circular:
            step = op("where", op("lt", step, 0), step + capacity, step)
        written = op("and", op("le", 0, step), op("lt", step, length))
        value = op("where", written, update[replaced(i, axis, lookup(step, length))], cache[i])
        fits = op("and", op("le", 0, start), op("le", start, capacity - length))
        return value if circular else require(value, fits, "index")

    return context.stage(cache.shape, element)
