"""Reductions of integers whose totals pass 32 bits. A mean is exact, and any other int32 result saturates."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ridgefuse.errors import UnsupportedError
from ridgefuse.importer.context import Context
from ridgefuse.importer.ops.reduce_rows import Indices, Rows
from ridgefuse.ir.expr import Expr, Operand, Tensor, cast, const, guard, op, reduce, value_of
from ridgefuse.ir.index import Index
from ridgefuse.ir.types import INT_MAX, INT_MIN, DType

_SUM_BITS = 30  # a digit's sum and a carry, each of this size, fit in an int32 together
_LARGEST_ROOT = 46340  # of an int32
_CORRECTED_ROOTS = 2.0**25  # past this, a float32 sum of squares is out by more than 32 bits can correct


@dataclass(frozen=True)
class Total:
    """Exact sums, held as the sums of their terms' digits. Only the leading digit has a sign."""

    digits: Tensor  # the first axis runs from the last digit to the leading one
    bits: int  # of a digit

    def divided(self, at: Indices, count: Operand) -> tuple[Expr, Expr]:
        """The quotient, rounded down, and the remainder, by a count of at most the number of terms."""
        quotient: Expr = const(0, self.digits.dtype)
        remainder = quotient
        for place in reversed(range(self.digits.shape[0])):
            dividend = remainder * (1 << self.bits) + self.digits[place, *at]
            remainder = op("mod", dividend, count)
            quotient = quotient * (1 << self.bits) + (dividend - remainder) / count
        return quotient, remainder

    def saturated(self, at: Indices) -> Expr:
        """The int32 that is nearest to the sum."""
        wrapped = leading = self.digits[0, *at]
        for place in range(1, self.digits.shape[0]):
            wrapped += op("shl", self.digits[place, *at], place * self.bits)
            leading = op("shr", leading, self.bits) + self.digits[place, *at]
        fits = op("eq", leading, op("shr", wrapped, (self.digits.shape[0] - 1) * self.bits))
        return op("where", fits, wrapped, _limit(leading))


def digits_for(terms: int) -> tuple[int, int]:
    """The count and the bits of digits that leave room to add up `terms`, and to divide by as many."""
    bits = _SUM_BITS - max(terms - 1, 1).bit_length()
    if bits < 1:
        raise UnsupportedError(f"it adds up {terms:,} integers at once: reduce one axis at a time")
    return -(-32 // bits), bits


def digit(value: Expr, place: Index, count: int, bits: int) -> Expr:
    shifted = op("shr", value, value_of(place * bits, value.dtype))
    return guard(place, count - 1, op("and", shifted, (1 << bits) - 1), shifted)


def _row_totals(context: Context, x: Tensor, rows: Rows, term: Callable[[Expr], Expr]) -> Total:
    count, bits = digits_for(rows.length)

    def total(place: Index, *at: Index) -> Expr:
        return reduce("add", rows.extents, lambda *k: digit(term(x[rows.element(at, k)]), place, count, bits))

    return Total(context.stage((count, *rows.shape), total), bits)


def _limit(sign: Expr) -> Expr:
    return op("where", op("lt", sign, 0), const(INT_MIN, "int32"), INT_MAX)


def _magnitude(value: Expr) -> Expr:
    return op("abs", op("max", value, -INT_MAX))


def _square(value: Expr) -> Expr:
    return op("where", op("le", _magnitude(value), _LARGEST_ROOT), value * value, INT_MAX)


def _saturating(term: Callable[[Expr], Expr]) -> Callable[[Context, Tensor, Rows], Tensor]:
    def reduction(context: Context, x: Tensor, rows: Rows) -> Tensor:
        total = _row_totals(context, x, rows, term)
        return context.stage(rows.shape, lambda *i: total.saturated(i))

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
    """A float32 as an integer, which is the nearest that int32 has if it is out of that type's range."""
    if dtype != "int32":
        return cast(value, dtype)
    return op("where", op("lt", op("abs", value), 2.0**31), cast(value, dtype), _limit(value))


def _mean(context: Context, x: Tensor, rows: Rows) -> Tensor:
    total = _row_totals(context, x, rows, lambda value: value)

    def element(*i: Index) -> Expr:
        quotient, remainder = total.divided(i, max(rows.length, 1))
        return quotient + cast(op("and", op("lt", quotient, 0), op("lt", 0, remainder)), x.dtype)

    return context.stage(rows.shape, element)


def _length(context: Context, x: Tensor, rows: Rows) -> Tensor:
    """A float32 estimate of the root, corrected by the last 32 bits of the exact sum of squares."""

    def squares(dtype: DType) -> Tensor:
        return rows.reduce(context, "add", lambda at: cast(x[at], dtype) * cast(x[at], dtype))

    estimate, last_bits = squares("float32"), squares("int32")

    def element(*i: Index) -> Expr:
        rough = op("sqrt", estimate[i])
        root = cast(op("min", rough, 2.0**29), "int32")
        root += (last_bits[i] - root * root) / (2 * root + 1)
        excess = last_bits[i] - root * root
        root += cast(op("lt", 2 * root, excess), "int32") - cast(op("lt", excess, 0), "int32")
        exact = op("lt", rough, _CORRECTED_ROOTS)
        return op("where", exact, cast(root, x.dtype), truncated(rough, x.dtype))

    return context.stage(rows.shape, element)


OF_INTEGERS = {"ReduceMean": _mean, "ReduceL2": _length}
# An int64 total that does not fit is a fault instead.
OF_INT32 = {
    **OF_INTEGERS,
    "ReduceSum": _saturating(lambda value: value),
    "ReduceL1": _saturating(_magnitude),
    "ReduceSumSquare": _saturating(_square),
    "ReduceProd": _product,
}
