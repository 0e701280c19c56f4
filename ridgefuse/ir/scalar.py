"""The scalar operations: one row each, with its numpy function, GLSL spellings and cost.

Functions named rf_* are in shaders/math.glsl. They stand in where GLSL's own are undefined or too loose.
`wide.py` has the operations on 64-bit types.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgefuse.ir.types import Array, DType


@dataclass(frozen=True)
class ScalarOp:
    numpy: Callable[..., Any]
    real: str | None = None
    integer: str | None = None
    boolean: str | None = None
    wide: str | None = None  # for one that only regroups the words of 64-bit values, at no cost
    alu: int = 1  # plain instructions in the real spelling
    special: int = 0  # exp, log and the like in the real spelling
    divisions: int = 0  # divisions and square roots in the real spelling
    compares: bool = False  # the result is a bool
    overflows: bool = False  # an integer result may leave its type's range
    result: DType | None = None  # where it is neither a bool nor of the operands' type


def _divide(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    b = np.where(b == 0, 1, b).astype(a.dtype)
    return (a - np.fmod(a, b)) // b


def _power(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return np.power(a, b)
    return np.where(b < 0, np.where(np.abs(a) == 1, a ** (b % 2), 0), a ** np.maximum(b, 0))


def _dot(a: Array, b: Array) -> Any:
    return sum(
        (a >> bits).astype(np.int8).astype(np.int32) * (b >> bits).astype(np.int8) for bits in (0, 8, 16, 24)
    )


def _pairs(a: Array, b: Array) -> Any:
    left, right = (np.asarray(words, np.int32)[..., None].view(np.float16) for words in (a, b))
    return (left * right).view(np.int32)[..., 0]


def _unsigned(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b: function(a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}")).view(a.dtype)


def _joined(low: Array, high: Array) -> Any:
    return high.astype(np.int64) << 32 | low.view(np.uint32)


def _erf(a: Array) -> Any:
    from scipy.special import erf  # slow to import, and seldom needed

    return erf(a)


# glslang turns `c ? v.x : y` into a branch, and hundreds of those take a driver minutes to compile.
_SELECT = "mix({2}, {1}, {0})"
OPS: dict[str, ScalarOp] = {
    "add": ScalarOp(np.add, "{0} + {1}", "{0} + {1}", overflows=True),
    "sub": ScalarOp(np.subtract, "{0} - {1}", "{0} - {1}", overflows=True),
    "mul": ScalarOp(np.multiply, "{0} * {1}", "{0} * {1}", overflows=True),
    # Float division is correctly rounded. Its counts are a Radeon's; a driver spares a quarter of them, and
    # both reciprocals, where the divisor is shared.
    # Integer division rounds towards zero. mod takes the divisor's sign, and fmod the dividend's.
    "div": ScalarOp(_divide, "rf_divide({0}, {1})", "rf_idiv({0}, {1})", alu=39, divisions=2, overflows=True),
    # The device's own, up to 2.5 ULP out: for estimates.
    "reciprocal": ScalarOp(np.reciprocal, "1.0 / {0}", alu=0, divisions=1),
    "mod": ScalarOp(np.mod, "rf_mod({0}, {1})", "rf_imod({0}, {1})", alu=16, divisions=1),
    "fmod": ScalarOp(np.fmod, "rf_fmod({0}, {1})", "rf_irem({0}, {1})", alu=12, divisions=1),
    "pow": ScalarOp(_power, "rf_pow({0}, {1})", "rf_ipow({0}, {1})", alu=22, special=2, overflows=True),
    "neg": ScalarOp(np.negative, "-{0}", "-{0}", overflows=True),
    "abs": ScalarOp(np.abs, "abs({0})", "abs({0})", overflows=True),
    "sign": ScalarOp(np.sign, "rf_sign({0})", "sign({0})", alu=6),
    "max": ScalarOp(np.maximum, "rf_max({0}, {1})", "max({0}, {1})", "{0} || {1}", alu=5),
    "min": ScalarOp(np.minimum, "rf_min({0}, {1})", "min({0}, {1})", "{0} && {1}", alu=5),
    "floor": ScalarOp(np.floor, "floor({0})"),
    "ceil": ScalarOp(np.ceil, "ceil({0})"),
    "round": ScalarOp(np.rint, "roundEven({0})"),
    # A value that a cast to float16 need not round, as a kernel's other float16 results are not.
    "unrounded": ScalarOp(np.positive, "{0}", alu=0),
    # Whether a finite value would become infinite as a float16.
    "past_half": ScalarOp(
        lambda a: (np.abs(a) >= 65520) & np.isfinite(a), "rf_past_half({0})", alu=3, compares=True
    ),
    "sqrt": ScalarOp(np.sqrt, "rf_sqrt({0})", alu=2, divisions=1),
    "exp": ScalarOp(np.exp, "rf_exp({0})", alu=6, special=1),
    "expm1": ScalarOp(np.expm1, "rf_expm1({0})", alu=16, special=1),
    "log": ScalarOp(np.log, "rf_log({0})", alu=16, special=1),
    "log1p": ScalarOp(np.log1p, "rf_log1p({0})", alu=30, special=1, divisions=1),
    "sigmoid": ScalarOp(lambda a: 1 / (1 + np.exp(-a)), "rf_sigmoid({0})", alu=8, special=1, divisions=1),
    "tanh": ScalarOp(np.tanh, "rf_tanh({0})", alu=22, special=1, divisions=1),
    "erf": ScalarOp(_erf, "rf_erf({0})", alu=28, special=1, divisions=1),
    "sin": ScalarOp(np.sin, "rf_sin({0})", alu=32),
    "cos": ScalarOp(np.cos, "rf_cos({0})", alu=32),
    "tan": ScalarOp(np.tan, "rf_sin({0}) / rf_cos({0})", alu=40, divisions=1),
    "asin": ScalarOp(np.arcsin, "rf_asin({0})", alu=34, divisions=4),
    "acos": ScalarOp(np.arccos, "rf_acos({0})", alu=34, divisions=4),
    "atan": ScalarOp(np.arctan, "rf_atan({0})", alu=28, divisions=2),
    "sinh": ScalarOp(np.sinh, "rf_sinh({0})", alu=26, special=2, divisions=1),
    "cosh": ScalarOp(np.cosh, "rf_cosh({0})", alu=12, special=1, divisions=1),
    "asinh": ScalarOp(np.arcsinh, "rf_asinh({0})", alu=50, special=2, divisions=3),
    "acosh": ScalarOp(np.arccosh, "rf_acosh({0})", alu=50, special=2, divisions=2),
    "atanh": ScalarOp(np.arctanh, "rf_atanh({0})", alu=38, special=1, divisions=2),
    "eq": ScalarOp(np.equal, "rf_eq({0}, {1})", "{0} == {1}", "{0} == {1}", alu=7, compares=True),
    "lt": ScalarOp(np.less, "rf_lt({0}, {1})", "{0} < {1}", alu=7, compares=True),
    "le": ScalarOp(np.less_equal, "rf_le({0}, {1})", "{0} <= {1}", alu=7, compares=True),
    "isnan": ScalarOp(np.isnan, "rf_isnan({0})", alu=2, compares=True),
    "isinf": ScalarOp(np.isinf, "rf_isinf({0})", alu=2, compares=True),
    # Logical on bools, bitwise on integers.
    "and": ScalarOp(np.bitwise_and, None, "{0} & {1}", "{0} && {1}"),
    "or": ScalarOp(np.bitwise_or, None, "{0} | {1}", "{0} || {1}"),
    "xor": ScalarOp(np.bitwise_xor, None, "{0} ^ {1}", "{0} != {1}"),
    "not": ScalarOp(np.invert, None, "~{0}", "!{0}", overflows=True),
    "shl": ScalarOp(np.left_shift, None, "rf_shl({0}, {1})", overflows=True),
    "shr": ScalarOp(np.right_shift, None, "rf_shr({0}, {1})"),
    # On int32 or int64 taken as unsigned. A shift is by less than the width, and a divisor is not 0.
    "ushr": ScalarOp(_unsigned(np.right_shift), None, "int(uint({0}) >> {1})"),
    "udiv": ScalarOp(_unsigned(np.floor_divide), None, "int(uint({0}) / uint({1}))", alu=16, divisions=1),
    # A float32 as the int32 of the same bits, and back.
    "bits": ScalarOp(lambda a: a.view(np.int32), "floatBitsToInt({0})", alu=0, result="int32"),
    "from_bits": ScalarOp(lambda a: a.view(np.float32), None, "intBitsToFloat({0})", alu=0, result="float32"),
    # The same for float64 and int64; an int64's high word; and the int64 of a low word and a high one.
    "bits64": ScalarOp(lambda a: a.view(np.int64), wide="{0}", result="int64"),
    "from_bits64": ScalarOp(lambda a: a.view(np.float64), wide="{0}", result="float64"),
    "high": ScalarOp(lambda a: (a >> 32).astype(np.int32), wide="int({0}.y)", result="int32"),
    "joined": ScalarOp(_joined, wide="uvec2({0}, {1})", result="int64"),
    # The sum of the products of two words' four signed bytes. It needs the feature int8_dot.
    "dot": ScalarOp(_dot, None, "rf_dot({0}, {1}, 0)"),
    # The word of the products of two words' two float16 values. It needs the feature float16.
    "pairs": ScalarOp(_pairs, None, "rf_pairs({0}, {1}, 0)"),
    "where": ScalarOp(np.where, _SELECT, _SELECT, _SELECT),
}
