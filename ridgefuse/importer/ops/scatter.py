"""Scatters, written as gathers: each element of the result looks for the updates that land on it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ridgefuse.errors import ModelError
from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.ops.common import choice, known, normalize_axis, replaced, reshape, widened
from ridgefuse.importer.ops.gather import check_elements, position, positions
from ridgefuse.importer.ops.reduce_integers import Term, digits_of, divided
from ridgefuse.importer.ops.reduce_rows import converted
from ridgefuse.importer.ops.scatter_landing import landing, shared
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
    require,
    value_of,
)
from ridgefuse.ir.index import Index, strides, unflatten
from ridgefuse.ir.size import alike, is_live, typical
from ridgefuse.ir.types import Array, is_float

Indices = Sequence[Index]
_REDUCERS: dict[str, Reducer] = {"add": "add", "mul": "mul", "max": "max", "min": "min", "mean": "add"}


def _scatter(
    context: Context, x: Tensor, targets: Tensor | Array, updates: Tensor, axis: int, reduction: str
) -> Tensor:
    """The part of `x` that the updates cover. `targets` has extent 1 along axes whose updates go together."""
    count, shape = updates.shape[axis], replaced(updates.shape, axis, x.shape[axis])
    width = math.prod(map(typical, updates.shape)) // math.prod(map(typical, targets.shape))
    found = landing(context, targets, axis, x.shape[axis], 0 if reduction == "none" else width)
    if reduction == "none":
        last = found.last()

        def element(*i: Index) -> Expr:
            number = shared(last, i)
            return op("where", op("lt", number, 0), x[i], updates[replaced(i, axis, lookup(number, count))])

        return context.stage(shape, element)
    reducer = _REDUCERS[reduction]
    if x.dtype == "bool":
        if reduction == "mean":
            raise ModelError("bools have no mean")
        reducer = "max" if reducer in ("add", "max") else "min"
    if reduction != "mean" or is_float(x.dtype):
        y = found.combined(shape, reducer, lambda i: widened(updates[i]), lambda i: widened(x[i]))
        if reduction != "mean":
            return converted(context, y, x.dtype)
        hits = found.hits()
        return context.stage(shape, lambda *i: as_result(y[i] / cast(shared(hits, i) + 1, y.dtype), x.dtype))

    def summed(digit: Term) -> Tensor:
        return found.combined(shape, "add", lambda i: digit(updates[i]), lambda i: digit(x[i]))

    sums, hits = list(map(summed, digits_of(x.dtype))), found.hits()
    return context.stage(
        shape, lambda *i: cast(divided([s[i] for s in sums], cast(shared(hits, i) + 1, "int64"))[0], x.dtype)
    )


@lowers("Scatter", "ScatterElements")
def scatter_elements(
    context: Context, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    choice("reduction", reduction, "none", *_REDUCERS)
    axis = normalize_axis(axis, x.rank)
    check_elements(x, indices, axis)
    if not alike(updates.shape, indices.shape):
        raise ModelError(
            f"its indices have the shape {list(indices.shape)}, and its updates {list(updates.shape)}"
        )
    if not updates.size:
        return x
    if not x.size:
        raise ModelError("it has indices into an empty axis")

    # Graph networks expand one index to a whole row, which is then placed once.
    varying = {axis, *context.varying_axes(indices)}
    shape = [extent if place in varying else 1 for place, extent in enumerate(indices.shape)]
    distinct = context.stage(shape, lambda *i: indices[i])
    targets: Tensor | Array
    if not is_live(x.shape[axis]) and (values := known(context, distinct)) is not None:
        targets = positions(values, x.shape[axis])
    else:
        targets = context.stage(shape, lambda *i: position(distinct[i], x.shape[axis]), folds=False)
    part = _scatter(context, x, targets, updates, axis, reduction)

    def element(*i: Index) -> Expr:
        value = part[i]
        for index, extent in zip(i, part.shape, strict=True):
            value = guard(index, extent, value, x[i])
        return value

    return context.stage(x.shape, element)


@lowers("ScatterND")
def scatter_nd(
    context: Context, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    choice("reduction", reduction, "none", *_REDUCERS)
    outer, depth = indices.shape[:-1], indices.shape[-1] if indices.rank else x.rank + 1
    if depth > x.rank or not alike(updates.shape, (*outer, *x.shape[depth:])):
        raise ModelError(
            f"indices of the shape {list(indices.shape)} and updates of the shape {list(updates.shape)} "
            f"do not fit the shape {list(x.shape)}"
        )
    if not updates.size:
        return x
    if not x.size:
        raise ModelError("it has indices into an empty axis")
    rows, count = x.shape[:depth], math.prod(outer)

    def row_of(k: Index, *_: Index) -> Expr:
        row: Expr = const(0, "int32")
        for place, stride in enumerate(strides(rows)):
            row += position(indices[(*unflatten(k, outer), place)], rows[place]) * stride
        return row

    rest = x.shape[depth:]
    shape = (count, *(1 for _ in rest))
    targets: Tensor | Array
    if not is_live(*rows) and (values := known(context, indices)) is not None:
        steps = np.array(strides(rows), "int32")
        targets = (positions(values, rows).reshape(count, depth) @ steps).reshape(shape)
    else:
        targets = context.stage(shape, row_of, folds=False)
    flat, listed = reshape(context, x, (math.prod(rows), *rest)), reshape(context, updates, (count, *rest))
    return reshape(context, _scatter(context, flat, targets, listed, 0, reduction), x.shape)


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
