"""The remainder of an int64 product, as in a hash, found without the product, which may pass 32 bits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from ridgefuse.importer.narrow import too_large
from ridgefuse.ir.expr import Const, Expr, Lookup, Op, Read, Tensor, cast, const, op
from ridgefuse.ir.node import walk
from ridgefuse.ir.stage import Stage
from ridgefuse.ir.types import INT_MAX

_RING = ("add", "sub", "mul")
_BITWISE = ("and", "or", "xor")  # these keep remainders only by a power of two
_MAX_STAGES = 32  # of one formula
_DIGIT_BITS = 11  # a quotient by digits of this size is off by far less than 1 in float32


def may_be_reduced(body: Expr, *, begun: bool) -> bool:
    """Whether it begins such a formula, or goes on with one that has `begun`."""
    return (
        isinstance(body, Op)
        and body.dtype == "int64"
        and body.name in (_RING + _BITWISE if begun else ("mul",))
    )


def by_residues(stage: Stage, stages: Mapping[Tensor, Stage]) -> Stage:
    """`stage`, or if it takes such a remainder an equal one that reads the product's factors."""
    body = stage.body
    if not isinstance(body, Op) or (body.name, body.dtype) != ("mod", "int64"):
        return stage
    divisor = body.args[1]
    number = int(divisor.value) if isinstance(divisor, Const) else 0
    masks = 0 < number <= INT_MAX + 1 and number.bit_count() == 1
    formula = _expanded(body.args[0], stages, _RING + _BITWISE if masks else _RING)
    if not any(isinstance(node, Op) and node.name == "mul" for node in walk([formula])):
        return stage
    if masks:
        return replace(stage, body=cast(op("and", _low_word(formula), number - 1), "int64"))
    if too_large(divisor) or _bound(formula) >= 1 << 63:  # it would wrap at 64 bits
        return stage
    rest = cast(_residue(formula, op("abs", divisor)), "int64")
    turned = op("and", op("lt", divisor, 0), op("lt", 0, rest))
    return replace(stage, body=rest + op("where", turned, divisor, 0))


def _expanded(value: Expr, stages: Mapping[Tensor, Stage], names: tuple[str, ...]) -> Expr:
    room = _MAX_STAGES

    def expand(value: Expr) -> Expr:
        nonlocal room
        if isinstance(value, Read) and room and (stage := stages.get(value.tensor)):
            inner = stage.at(value.indices)
            # Through movement too, but not through a lookup, whose index has a check of its own.
            follows = isinstance(inner, Read) or (isinstance(inner, Op) and inner.name in names)
            if follows and Lookup not in map(type, walk(value.indices)):
                room -= 1
                return expand(inner)
        if isinstance(value, Op) and value.name in names:
            return op(value.name, *map(expand, value.args))
        return value

    return expand(value)


def _low_word(value: Expr) -> Expr:
    """int32 wraps around, so it keeps the low 32 bits."""
    if isinstance(value, Op) and value.name in _RING + _BITWISE:
        return op(value.name, *map(_low_word, value.args))
    return cast(value, "int32")


def _bound(value: Expr) -> int:
    if isinstance(value, Op) and value.name in _RING:
        a, b = map(_bound, value.args)
        return a * b if value.name == "mul" else a + b
    return abs(int(value.value)) if isinstance(value, Const) else INT_MAX + 1


def _residue(formula: Expr, divisor: Expr) -> Expr:
    """An int32 from 0 to below the positive `divisor`."""
    modulus = cast(divisor, "int32")

    def lifted(rest: Expr) -> Expr:
        return op("where", op("lt", rest, 0), rest + modulus, rest)

    def product(a: Expr, b: Expr) -> Expr:
        """Digit by digit. Each quotient is estimated in floats, and what it leaves fits in a word."""
        rest: Expr = const(0, "int32")
        for shift in (2 * _DIGIT_BITS, _DIGIT_BITS, 0):
            digit = op("and", op("ushr", b, shift), (1 << _DIGIT_BITS) - 1)
            estimate = _real(rest) * (1 << _DIGIT_BITS) + _real(a) * _real(digit)
            quotient = cast(op("round", estimate * op("reciprocal", _real(modulus))), "int32")
            rest = rest * (1 << _DIGIT_BITS) + a * digit - quotient * modulus
        return lifted(rest)

    @cache
    def residue(value: Expr) -> Expr:
        if not isinstance(value, Op) or value.name not in _RING:
            return cast(op("mod", value, divisor), "int32")
        a, b = map(residue, value.args)
        return (
            product(a, b)
            if value.name == "mul"
            else lifted(a - b if value.name == "sub" else a - modulus + b)
        )

    return residue(formula)


def _real(word: Expr) -> Expr:
    return cast(word, "float32")
