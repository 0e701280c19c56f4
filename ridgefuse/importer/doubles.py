"""Functions of float64, written in its arithmetic, which is all that kernels have."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from ridgefuse.ir.expr import Expr, Op, Operand, cast, const, op, require, rewriter
from ridgefuse.ir.node import walk

_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255")
_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687553")
_FRACTION_BITS, _BIAS = 52, 1023
_FLOAT32_TERMS = 2.0**-28  # terms below this share of a sum need only float32's digits
_MOST_TURNS = 2.0**32


def in_arithmetic(body: Expr) -> Expr:
    if not any(map(_needs_formula, walk([body]))):
        return body
    result: Expr = rewriter(lambda n: _FORMULAS[n.name](*n.args) if _needs_formula(n) else n)(body)
    return result


def _needs_formula(node: Any) -> bool:
    return type(node) is Op and node.dtype == "float64" and node.name in _FORMULAS


def _where(condition: Expr, one: Operand, other: Operand) -> Expr:
    return op("where", condition, one if isinstance(one, Expr) else const(one, "float64"), other)


def _below(x: Expr, bound: float) -> Expr:
    return op("lt", op("abs", x), bound)


def _signed(size: Expr, x: Expr) -> Expr:
    return _where(op("lt", op("bits64", x), 0), -size, size)


def _series(x: Expr, factors: Sequence[float], largest: float) -> Expr:
    """The polynomial with these factors, from the constant up, where x is at most `largest` in size."""
    total: Expr = const(0, "float32")
    for power in reversed(range(len(factors))):
        if abs(factors[power]) * largest**power > _FLOAT32_TERMS * abs(factors[0]):
            total = cast(total, "float64")
        total = total * cast(x, total.dtype) + factors[power]
    return total


def _less_multiples(x: Expr, count: Expr, unit: Fraction, bits: int, parts: int) -> Expr:
    """x - count * unit, with the unit in parts of so few bits that all products but the last are exact."""
    for part in range(1, parts):
        leading = Fraction(math.floor(unit * 2 ** (bits * part)), 2 ** (bits * part))
        x, unit = x - count * float(leading), unit - leading
    return x - count * float(unit)


def _two_to(power: Expr) -> Expr:
    return op("from_bits64", op("shl", cast(power + _BIAS, "int64"), _FRACTION_BITS))


def _small_expm1(x: Expr) -> Expr:
    return x * _series(x, [1 / math.factorial(n) for n in range(1, 15)], 0.35)


def _exp(x: Expr, less: float = 0) -> Expr:
    bounded = op("min", op("max", x, -750), 750)
    count = op("round", bounded * float(1 / _LN2))
    small, power = _small_expm1(_less_multiples(bounded, count, _LN2, 32, 2)), cast(count, "int32")
    half = op("shr", power, 1)
    whole = (small + 1) * _two_to(half) * _two_to(power - half)
    return _where(op("eq", power, 0), small, whole - less) if less else whole


def _expm1(x: Expr) -> Expr:
    return _exp(x, less=1)


def _log(x: Expr) -> Expr:
    """By the series of 2 atanh(s), for digits between the roots of a half and of two."""
    subnormal = op("lt", x, 2.0**-1022)
    bits = op("bits64", _where(subnormal, x * 2.0**60, x))
    power = op("shr", bits - int(np.float64(math.sqrt(0.5)).view(np.int64)), _FRACTION_BITS)
    digits = op("from_bits64", bits - op("shl", power, _FRACTION_BITS))
    s = (digits - 1) / (digits + 1)
    count = cast(op("where", subnormal, power - 60, power), "float64")
    value = count * float(_LN2) + s * _series(s * s, [2 / (2 * n + 1) for n in range(11)], 0.03)
    special = _where(op("eq", x, 0), -math.inf, _where(op("lt", 0, x), x, math.nan))
    return _where(op("and", op("lt", 0, x), op("lt", x, math.inf)), value, special)


def _log1p(x: Expr) -> Expr:
    """What rounding the sum loses is made up by the same ratio in its logarithm."""
    total = x + 1
    return _where(op("or", op("eq", total, 1), op("eq", x, math.inf)), x, _log(total) * (x / (total - 1)))


def _pow(a: Expr, b: Expr) -> Expr:
    size, whole = _exp(b * _log(op("abs", a))), op("eq", op("floor", b), b)
    counts = op("and", op("and", whole, op("le", 0, b)), op("eq", op("floor", a), a))
    size = _where(op("and", counts, _below(size, 2.0**45)), op("round", size), size)
    size = _where(op("and", op("eq", a, -1), whole), 1, size)
    odd = op("and", whole, op("lt", op("floor", b * 0.5), b * 0.5))
    undefined = op("and", op("and", op("lt", a, 0), _below(a, math.inf)), op("not", whole))
    value = _where(undefined, math.nan, _where(odd, _signed(size, a), size))
    return _where(op("or", op("eq", b, 0), op("eq", a, 1)), 1, value)


def _sin(x: Expr, quarters: int = 0) -> Expr:
    count = op("round", x * float(1 / _HALF_PI))
    angle, turns = _less_multiples(x, count, _HALF_PI, 20, 4), cast(cast(count, "int64"), "int32") + quarters
    sine, cosine = (
        _series(angle * angle, [(-1) ** n / math.factorial(2 * n + odd) for n in range(9)], 0.62)
        for odd in (1, 0)
    )
    value = _where(op("eq", op("and", turns, 1), 0), angle * sine, cosine)
    value = _where(op("eq", op("and", turns, 2), 0), value, -value)
    return require(value, op("or", _below(count, _MOST_TURNS), op("not", _below(x, math.inf))), "overflow")


def _atan(x: Expr) -> Expr:
    a = op("abs", x)
    large, middle = op("lt", 1 + math.sqrt(2), a), op("lt", math.sqrt(2) - 1, a)
    t = _where(large, -1, _where(middle, a - 1, a)) / _where(large, a, _where(middle, a + 1, 1))
    angle = t * _series(t * t, [(-1) ** n / (2 * n + 1) for n in range(21)], 0.172)
    return _signed(angle + _where(large, math.pi / 2, _where(middle, math.pi / 4, 0)), x)


def _tanh(x: Expr) -> Expr:
    less = _expm1(op("abs", x) * -2)
    return _signed(op("abs", less / (less + 2)), x)


def _sinh(x: Expr) -> Expr:
    """From the function at half the argument, which does not overflow early."""
    less = _expm1(op("min", op("abs", x) * 0.5, 400))
    inverse = 1 / (less + 1)
    return _signed((less + less * inverse) * 0.5 * (less + 1 + inverse), x)


def _cosh(x: Expr) -> Expr:
    root = _exp(op("abs", x) * 0.5)
    return root * 0.5 * root + 0.5 / (root * root)


def _inverse_hyperbolic(a: Expr, excess: Expr) -> Expr:
    """log(1 + excess), which is log(2a) where `a` is so large that the excess might overflow."""
    large = op("lt", 2.0**60, a)
    return _log1p(_where(large, a, excess)) + _where(large, float(_LN2), 0)


def _asinh(x: Expr) -> Expr:
    a = op("abs", x)
    return _signed(_inverse_hyperbolic(a, a + a * a / (1 + op("sqrt", 1 + a * a))), x)


def _acosh(x: Expr) -> Expr:
    return _inverse_hyperbolic(x, x - 1 + op("sqrt", x - 1) * op("sqrt", x + 1))


@cache
def _tail_factors() -> list[float]:
    """exp(x²) erfc(x) from 0.5 to 6, as a polynomial in (x - 2) / (x + 2)."""
    from scipy.special import erfcx  # slow to import, and seldom needed

    fit = np.polynomial.Chebyshev.interpolate(lambda t: erfcx(2 * (1 + t) / (1 - t)), 18, domain=(-0.6, 0.5))
    return list(map(float, fit.convert(kind=np.polynomial.Polynomial).coef))


def _erf(x: Expr) -> Expr:
    a = op("min", op("abs", x), 6)
    factors = [(-1) ** n * 2 / math.sqrt(math.pi) / math.factorial(n) / (2 * n + 1) for n in range(12)]
    tail = _exp(-a * a) * _series((a - 2) / (a + 2), _tail_factors(), 0.6)
    return _where(_below(x, 0.5), x * _series(a * a, factors, 0.25), _signed(1 - tail, x))


def _remainder(name: str) -> Callable[[Expr, Expr], Expr]:
    """Kernels find it by long division, of so many bits."""

    def checked(a: Expr, b: Expr) -> Expr:
        long = op("and", op("le", op("abs", b) * 2.0**63, op("abs", a)), _below(a, math.inf))
        return require(op(name, a, b), op("or", op("not", long), op("eq", b, 0)), "overflow")

    return checked


_FORMULAS: dict[str, Callable[..., Expr]] = {
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "pow": _pow,
    "reciprocal": lambda x: 1 / x,
    "sigmoid": lambda x: 1 / (1 + _exp(-x)),
    "erf": _erf,
    "sin": _sin,
    "cos": lambda x: _sin(x, 1),
    "tan": lambda x: _sin(x) / _sin(x, 1),
    "asin": lambda x: _atan(x / op("sqrt", (1 - x) * (1 + x))),
    "acos": lambda x: 2 * _atan(op("sqrt", (1 - x) / (1 + x))),
    "atan": _atan,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": lambda x: _signed(0.5 * _log1p(2 * op("abs", x) / (1 - op("abs", x))), x),
    "mod": _remainder("mod"),
    "fmod": _remainder("fmod"),
}
