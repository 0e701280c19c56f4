"""Softmax, LogSoftmax and Hardmax."""

from __future__ import annotations

from collections.abc import Callable

from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.ops.common import (
    normalize_axis,
    widened,
)
from ridgefuse.importer.ops.reduce_rows import Indices, Rows, extreme_position, need_floats, rows_along
from ridgefuse.ir.expr import Expr, Tensor, as_result, cast, op
from ridgefuse.ir.index import Index


def _rows(context: Context, x: Tensor, axis: int | None) -> Rows:
    """Before opset 13, a row is everything from the axis on."""
    need_floats(x)
    if context.opset >= 13:
        return rows_along(x.shape, [normalize_axis(-1 if axis is None else axis, x.rank)])
    first = min(1, x.rank) if axis is None else axis if axis == x.rank else normalize_axis(axis, x.rank)
    return rows_along(x.shape, range(first, x.rank))


def _shifted(context: Context, x: Tensor, rows: Rows) -> tuple[Callable[[Indices], Expr], Tensor]:
    """An element less its row's maximum, and each row's sum of the exponentials of those."""
    peak = rows.reduce(context, "max", lambda at: widened(x[at]))

    def shifted(at: Indices) -> Expr:
        return widened(x[at]) - peak[rows.row(at)]

    return shifted, rows.reduce(context, "add", lambda at: op("exp", shifted(at)))


@lowers("Softmax")
def softmax(context: Context, x: Tensor, *, axis: int | None = None) -> Tensor:
    rows = _rows(context, x, axis)
    shifted, total = _shifted(context, x, rows)

    def probability(*at: Index) -> Expr:
        value = op("exp", shifted(at)) * (1 / total[rows.row(at)])
        return as_result(value, x.dtype)

    return context.stage(x.shape, probability)


@lowers("LogSoftmax")
def log_softmax(context: Context, x: Tensor, *, axis: int | None = None) -> Tensor:
    rows = _rows(context, x, axis)
    shifted, total = _shifted(context, x, rows)
    logarithm = context.stage(total.shape, lambda *i: op("log", total[i]))
    return context.stage(x.shape, lambda *i: as_result(shifted(i) - logarithm[rows.row(i)], x.dtype))


@lowers("Hardmax")
def hardmax(context: Context, x: Tensor, *, axis: int | None = None) -> Tensor:
    rows = _rows(context, x, axis)
    first = extreme_position(context, x, rows, "max")
    return context.stage(x.shape, lambda *i: cast(op("eq", rows.position(i), first[rows.row(i)]), x.dtype))
