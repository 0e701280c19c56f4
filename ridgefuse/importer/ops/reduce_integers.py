"""Reductions of integers whose totals pass their type. A mean is exact, and other int32 results saturate."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ridgefuse.importer.context import Context
from ridgefuse.importer.ops.reduce_rows import Rows
from ridgefuse.ir.expr import Expr, Operand, Tensor, cast, const, op
from ridgefuse.ir.index import Index
from ridgefuse.ir.types import INT_MAX, INT_MIN, DType

Term = Callable[[Expr], Expr]
_WORD = 1 << 32


def digits_of(dtype: DType) -> list[Term]:
    """An integer as int64 digits of a word each, the leading one first. Their sums cannot overflow."""
    if np.dtype(dtype).itemsize < 8:
        return [lambda value: cast(value, "int64")]
    return [lambda v: cast(op("shr", v, 32), "int64"), lambda v: op("and", cast(v, "int64"), _WORD - 1)]


def divided(sums: Sequence[Expr], count: Operand) -> tuple[Expr, Expr]:
    """The quotient, rounded down, and the remainder, of the total whose digits have these sums."""
    quotient: Expr = const(0, "int64")
    remainder = quotient
    for digit in sums:
        dividend = remainder * _WORD + digit
        remainder = op("mod", dividend, count)
        quotient = quotient * _WORD + (dividend - remainder) / count
    return quotient, remainder


def _limit(sign: Expr) -> Expr:
    return op("where", op("lt", sign, 0), const(INT_MIN, "int32"), INT_MAX)


def _saturating(term: Term) -> Callable[[Context, Tensor, Rows], Tensor]:
    def reduction(context: Context, x: Tensor, rows: Rows) -> Tensor:
        total = rows.reduce(context, "add", lambda at: term(cast(x[at], "int64")))
        return context.stage(
            rows.shape, lambda *i: cast(op("min", op("max", total[i], INT_MIN), INT_MAX), "int32")
        )

    return reduction


def _product(context: Context, x: Tensor, rows: Rows) -> Tensor:
    wrapped = rows.reduce(context, "mul", lambda at: x[at])
    estimate = rows.reduce(context, "mul", lambda at: cast(x[at], "float32"))

    def element(*i: Index) -> Expr:
        # Wrapping moves a value by a multiple of 2**32. An estimate of NaN comes from a factor of 0.
        moved = op("le", 2.0**31, op("abs", estimate[i] - cast(wrapped[i], "float32")))
        return op("where", moved, _limit(estimate[i]), wrapped[i])

    return context.stage(rows.shape, element)


def truncated(value: Expr, dtype: DType) -> Expr:
    """A float as an integer, which is the nearest that int32 has if it is out of that type's range."""
    if dtype != "int32":
        return cast(value, dtype)
    return op("where", op("lt", op("abs", value), 2.0**31), cast(value, dtype), _limit(value))


def _mean(context: Context, x: Tensor, rows: Rows) -> Tensor:
    def summed(digit: Term) -> Tensor:
        return rows.reduce(context, "add", lambda at: digit(x[at]))

    sums = list(map(summed, digits_of(x.dtype)))

    def element(*i: Index) -> Expr:
        quotient, remainder = divided([each[i] for each in sums], max(rows.length, 1))
        quotient = cast(quotient, x.dtype)
        return quotient + cast(op("and", op("lt", quotient, 0), op("lt", 0, remainder)), x.dtype)

    return context.stage(rows.shape, element)


def _length(context: Context, x: Tensor, rows: Rows) -> Tensor:
    squares = rows.reduce(context, "add", lambda at: cast(x[at], "float64") * cast(x[at], "float64"))
    return context.stage(rows.shape, lambda *i: truncated(op("sqrt", squares[i]), x.dtype))


OF_INTEGERS = {"ReduceMean": _mean, "ReduceL2": _length}
# Totals of other types wrap around.
OF_INT32 = {
    **OF_INTEGERS,
    "ReduceSum": _saturating(lambda value: value),
    "ReduceL1": _saturating(lambda value: op("abs", value)),
    "ReduceSumSquare": _saturating(lambda value: op("min", value * value, INT_MAX)),
    "ReduceProd": _product,
}
