"""The Reduce family, ArgMax and ArgMin."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ridgefuse.errors import ModelError
from ridgefuse.importer.context import Context, Lowering, lowers
from ridgefuse.importer.ops.common import (
    distinct_axes,
    integers,
    normalize_axis,
    widened,
)
from ridgefuse.importer.ops.reduce_integers import OF_INT32, OF_INTEGERS, truncated
from ridgefuse.importer.ops.reduce_rows import Rows, converted, extreme_position, rows_along
from ridgefuse.ir.expr import Expr, Reducer, Tensor, as_result, cast, op
from ridgefuse.ir.size import larger
from ridgefuse.ir.types import is_float

Reduction = Callable[[Context, Tensor, Rows], Tensor]


def _real(value: Expr) -> Expr:
    return widened(value) if is_float(value.dtype) else cast(value, "float32")


def _square(value: Expr) -> Expr:
    return value * value


def _plain(reducer: Reducer, term: Callable[[Expr], Expr] = widened, last: str = "") -> Reduction:
    """Reduce `term(element)`, and then apply the scalar op `last`, if there is one."""

    def reduction(context: Context, x: Tensor, rows: Rows) -> Tensor:
        total = rows.reduce(context, reducer, lambda at: term(x[at]))
        if last:
            return context.stage(rows.shape, lambda *i: as_result(op(last, total[i]), x.dtype))
        return converted(context, total, x.dtype)

    return reduction


def _mean(context: Context, x: Tensor, rows: Rows) -> Tensor:
    total = rows.reduce(context, "add", lambda at: widened(x[at]))
    return context.stage(rows.shape, lambda *i: as_result(total[i] / larger(rows.length, 1), x.dtype))


def _log_sum_exp(context: Context, x: Tensor, rows: Rows) -> Tensor:
    peak = rows.reduce(context, "max", lambda at: _real(x[at]))
    # Subtracting an infinite peak from itself would give NaN.
    shift = context.stage(rows.shape, lambda *i: op("where", op("isinf", peak[i]), 0, peak[i]))
    total = rows.reduce(context, "add", lambda at: op("exp", _real(x[at]) - shift[rows.row(at)]))
    result = as_result if is_float(x.dtype) else truncated
    return context.stage(rows.shape, lambda *i: result(op("log", total[i]) + shift[i], x.dtype))


REDUCTIONS: dict[str, Reduction] = {
    "ReduceSum": _plain("add"),
    "ReduceProd": _plain("mul"),
    "ReduceMax": _plain("max"),
    "ReduceMin": _plain("min"),
    "ReduceMean": _mean,
    "ReduceL1": _plain("add", lambda value: op("abs", widened(value))),
    "ReduceL2": _plain("add", lambda value: _square(widened(value)), "sqrt"),
    "ReduceSumSquare": _plain("add", lambda value: _square(widened(value))),
    "ReduceLogSum": _plain("add", _real, "log"),
    "ReduceLogSumExp": _log_sum_exp,
}


def _reduce_lowering(name: str) -> Lowering:
    def lower(
        context: Context,
        x: Tensor,
        axes_input: Tensor | None = None,
        *,
        axes: Sequence[int] = (),
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        if x.dtype == "bool" and name not in ("ReduceMax", "ReduceMin"):
            raise ModelError("it needs numbers, but its input is bool")
        if axes_input is not None and axes_input.size:
            axes = integers(context, axes_input)
        along = distinct_axes(axes, x.rank) if axes or noop_with_empty_axes else range(x.rank)
        special = {} if is_float(x.dtype) else OF_INT32 if x.dtype == "int32" else OF_INTEGERS
        return special.get(name, REDUCTIONS[name])(context, x, rows_along(x.shape, along, bool(keepdims)))

    return lower


def _position_lowering(reducer: Reducer) -> Lowering:
    def lower(
        context: Context, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Tensor:
        rows = rows_along(x.shape, [normalize_axis(axis, x.rank)], bool(keepdims))
        if rows.length < 1:
            raise ModelError(f"axis {axis} of {list(x.shape)} is empty, so it has no {reducer}imum")
        position = extreme_position(context, x, rows, reducer, bool(select_last_index))
        return converted(context, position, "int64")

    return lower


for _name in REDUCTIONS:
    lowers(_name)(_reduce_lowering(_name))
lowers("ArgMax")(_position_lowering("max"))
lowers("ArgMin")(_position_lowering("min"))
