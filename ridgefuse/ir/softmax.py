"""Recognising a sum weighted by a softmax, as in attention, whichever operators spelled it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ridgefuse.ir.expr import Const, Expr, Op, Reduce, cast, op, substitute
from ridgefuse.ir.node import walk
from ridgefuse.ir.types import is_float

LOWEST = float(np.finfo(np.float32).min)


@dataclass(frozen=True)
class SoftmaxSum:
    """The sum of `softmax(score) * value`, both written in the sum's own variables."""

    score: Expr
    value: Expr
    peak: Expr  # the reductions that give the scores' maximum, and the sum of their exponentials
    total: Expr
    least_total: Const | None  # the divisor is at least this
    zeroes_nan: bool  # a weight that is NaN counts as zero

    def normalised(self, weighted: Expr, total: Expr, scale: float = 1) -> Expr:
        """The result, from the sums of `exp(score - peak)` with the values over `scale`, and without."""
        result = weighted * (scale / (op("max", total, self.least_total) if self.least_total else total))
        if not self.zeroes_nan:
            return result
        # Weights are NaN for a whole row or not at all: where a score is NaN or +inf, or all are -inf.
        return op("where", op("lt", 0, total), result, op("where", op("isnan", total), 0, weighted))


def softmax_sum(node: Reduce) -> SoftmaxSum | None:
    factors = _operands(node.body, "mul") if node.reducer == "add" and node.dtype == "float32" else ()
    pairs = [(factors[0], factors[1]), (factors[1], factors[0])] if factors else []
    # A factor on the weights, such as a mask for each head, may as well be on the values.
    for weight, value in pairs[:]:
        parts = _operands(weight, "mul")
        for share, factor in zip(parts, parts[::-1], strict=True):
            if factor.dtype == value.dtype and not any(isinstance(part, Reduce) for part in walk([factor])):
                pairs.append((share, factor * value))
    for weight, value in pairs:
        weight, zeroes_nan = _without_nan_test(weight)
        for power, divisor in _quotients(weight):
            total, least = _floored(divisor)
            found = _score(node, power, floored=least is not None)
            if found and not (least and zeroes_nan) and _term(total, "add", node) is _bare(power):
                return SoftmaxSum(found[0], value, found[1], _bare(total), least, zeroes_nan)
    return None


def _bare(expr: Expr) -> Expr:
    """Without the roundings between float types, which one kernel need not make."""
    while isinstance(expr, Op) and expr.name in ("cast", "unrounded"):
        if not (is_float(expr.dtype) and is_float(expr.args[0].dtype)):
            break
        expr = expr.args[0]
    return expr


def _operands(expr: Expr, name: str) -> tuple[Expr, ...]:
    expr = _bare(expr)
    return expr.args if isinstance(expr, Op) and expr.name == name else ()


def _is(expr: Expr, number: float) -> bool:
    return isinstance(expr, Const) and expr.value == number


def _without_nan_test(weight: Expr) -> tuple[Expr, bool]:
    if choice := _operands(weight, "where"):
        tested = _operands(choice[0], "isnan")
        if tested and _bare(tested[0]) is _bare(choice[2]) and _is(choice[1], 0):
            return choice[2], True
    return weight, False


def _quotients(expr: Expr) -> list[tuple[Expr, Expr]]:
    """The ways to read it as a dividend and a divisor."""
    if parts := _operands(expr, "div"):
        return [(parts[0], parts[1])]
    factors = _operands(expr, "mul")
    inverses = [(a, _operands(b, "div")) for a, b in zip(factors, factors[::-1], strict=True)]
    return [(other, parts[1]) for other, parts in inverses if parts and _is(parts[0], 1)]


def _floored(expr: Expr) -> tuple[Expr, Const | None]:
    parts = _operands(expr, "max")
    if parts and isinstance(floor := parts[1], Const) and floor.dtype == "float32":
        return parts[0], floor
    return expr, None


def _term(expr: Expr, reducer: str, like: Reduce) -> Expr | None:
    """The body of a reduction over the same range as `like`, in that one's variables."""
    inner = _bare(expr)
    if not isinstance(inner, Reduce) or inner.reducer != reducer or not inner.variables.isdisjoint(like.over):
        return None
    if [var.live for var in inner.over] != [var.live for var in like.over]:
        return None
    pairs = zip(inner.over, like.over, strict=True)
    return _bare(substitute(inner.body, {old: new.index for old, new in pairs if old is not new}))


def _score(node: Reduce, power: Expr, *, floored: bool) -> tuple[Expr, Expr] | None:
    """`s` and `max(s)`, where `power` is `exp(s - max(s))`.

    An online peak is never below LOWEST. Under a `floored` total that turns a fully hidden row from NaN into
    zeros, so there the model's own peak must have the same floor.
    """
    exponent = _operands(power, "exp")
    difference = _operands(exponent[0], "sub") if exponent else ()
    if not difference:
        return None
    score, (peak, floor) = difference[0], _floored(difference[1])
    if (floor.value != LOWEST if floor else floored) or _term(peak, "max", node) is not _bare(score):
        return None
    return cast(score, "float32"), _bare(peak)
