"""Square roots and quantised quotients that round as IEEE 754 does, from a device's rough estimates.

An estimate is corrected by its remainder. The remainder is exact, because factors are
split into halves of 12 bits, whose products fit in a float32.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ridgefuse.ir.expr import Expr, Operand, op

_HALF = 2.0**12
_LARGEST = float(np.finfo(np.float32).max)


def clamped(value: Expr, low: Operand, high: Operand) -> Expr:
    return op("min", op("max", value, low), high)


def upper_half(value: Expr) -> Expr:
    """The leading 12 bits of a float32, by Veltkamp's splitting."""

    def rounded(step: Expr) -> Expr:
        # This changes no finite value, but keeps a driver from cancelling the steps against each other.
        return op("min", step, _LARGEST)

    spread = rounded(value * (_HALF + 1))
    return spread - rounded(spread - value)


def _remainder(dividend: Expr, quotient: Sequence[Expr], divisor: Expr, divisor_upper: Expr) -> Expr:
    for half in (divisor_upper, divisor - divisor_upper):
        for part in quotient:
            dividend -= part * half
    return dividend


def square_root(value: Expr) -> Expr:
    estimate = op("sqrt", value)
    upper = upper_half(estimate)
    remainder = _remainder(value, [upper, estimate - upper], estimate, upper)
    better = estimate + remainder * op("reciprocal", estimate + estimate)
    return op("where", op("isnan", better), estimate, better)


def rounded_quotient(dividend: Expr, divisor: Expr, divisor_upper: Expr, limit: int) -> Expr:
    """The float32 quotient, held within about ±`limit` and rounded to the nearest integer, ties to even."""
    bound, reciprocal = op("abs", divisor) * limit, op("reciprocal", divisor)
    dividend = clamped(dividend, -bound, bound)
    # Only which side of the nearest tie the quotient is on matters, so that tie is the estimate.
    tie = op("floor", dividend * reciprocal) + 0.5
    parts = [tie]
    if 2 * limit >= _HALF:
        coarse = op("round", tie * (2 / _HALF)) * (_HALF / 2)
        parts = [coarse, tie - coarse]
    return op("round", tie + _remainder(dividend, parts, divisor, divisor_upper) * reciprocal)
