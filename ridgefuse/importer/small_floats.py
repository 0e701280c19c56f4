"""bfloat16, the float8 types and float4 in terms of float32: rounding to them, and their bits."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

from ridgefuse.ir.expr import Expr, cast, const, op
from ridgefuse.ir.types import INT_MAX, INT_MIN, DType

POWERS = "float8_e8m0fnu"  # powers of two alone, with no sign and no zero
_FRACTION_BITS, _BIAS = 23, 127  # float32's
_LEAST_POWER = 1 << (_FRACTION_BITS - 1)  # the bits of 2**-127, which is subnormal
_INFINITY, _NAN = 0x7F800000, 0x7FC00000


def largest(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).max)


def rounded(value: Expr, dtype: DType) -> Expr:
    """The nearest value of `dtype`, ties to even. One that is too large becomes what numpy makes of it."""
    if dtype == POWERS:  # `power_of_two` comes first, since the way of rounding is the model's choice
        return value
    info, bits = ml_dtypes.finfo(dtype), op("bits", value)
    size, sign, dropped = op("and", bits, INT_MAX), op("and", bits, INT_MIN), _FRACTION_BITS - info.nmant
    odd = op("and", op("ushr", size, dropped), 1)
    near = op("and", size + odd + ((1 << (dropped - 1)) - 1), -(1 << dropped))
    if dtype != "bfloat16":  # whose subnormals and infinity are float32's
        step = float(info.smallest_subnormal)
        small = op("bits", op("round", op("abs", value) * (1 / step)) * step)
        near = op("where", op("lt", size, _bits_of(info.smallest_normal)), small, near)
        past = _bits_of(np.float32(math.inf).astype(dtype)) & INT_MAX
        near = op("where", op("lt", _bits_of(info.max), near), past, near)
    if dtype.endswith("uz"):  # it has no -0
        sign = op("where", op("eq", near, 0), 0, sign)
    nan = _bits_of(np.float32(math.nan).astype(dtype))
    return op("from_bits", op("where", op("lt", _INFINITY, size), nan, op("or", near, sign)))


def power_of_two(value: Expr, mode: str, saturate: bool) -> Expr:
    """A float32's magnitude, rounded "up", "down" or to the "nearest" value of POWERS."""
    size, unit = op("and", op("bits", value), INT_MAX), 1 << _FRACTION_BITS
    near = op("and", size + {"up": unit - 1, "nearest": unit // 2, "down": 0}[mode], -unit)
    near = op("where", op("le", size, _LEAST_POWER), _LEAST_POWER, op("max", near, _LEAST_POWER))
    if saturate:
        near = op("min", near, _INFINITY - unit)
    else:
        near = op("where", op("or", op("lt", size, _LEAST_POWER), op("le", _INFINITY, near)), _NAN, near)
    return op("from_bits", op("where", op("lt", _INFINITY, size), _NAN, near))


def decoded(code: Expr, dtype: DType) -> Expr:
    """The float32 that the unsigned integer `code` stands for."""
    info, code = ml_dtypes.finfo(dtype), cast(code, "int32")
    shift = 1 << (_FRACTION_BITS - info.nmant)
    if dtype == "bfloat16":
        return op("from_bits", code * shift)
    if dtype == POWERS:
        return op("from_bits", op("where", op("eq", code, 255), _NAN, op("max", code * shift, _LEAST_POWER)))
    top = 1 << (info.bits - 1)
    size = op("and", code, top - 1)
    normal = size * shift + ((_BIAS + info.minexp - 1) << _FRACTION_BITS)
    small = op("bits", cast(size, "float32") * float(info.smallest_subnormal))
    bits = op("where", op("lt", size, 1 << info.nmant), small, normal)
    if dtype.endswith("uz"):
        bits = op("where", op("eq", code, top), _NAN, bits)
    elif (last := int(info.max.view(np.uint8))) < top - 1:
        past = const(_bits_of(np.uint8(last + 1).view(dtype)), "int32")
        bits = op("where", op("le", size, last), bits, op("where", op("eq", size, last + 1), past, _NAN))
    return op("from_bits", op("or", bits, op("where", op("lt", code, top), const(0, "int32"), INT_MIN)))


def encoded(value: Expr, dtype: DType) -> Expr:
    """The unsigned integer that stands for a float32, which must be a value of `dtype`."""
    info, bits = ml_dtypes.finfo(dtype), op("bits", value)
    dropped = _FRACTION_BITS - info.nmant
    if dtype in ("bfloat16", POWERS):
        return cast(op("ushr", bits, dropped), "uint16" if dtype == "bfloat16" else "uint8")
    size = op("and", bits, INT_MAX)
    normal = op("ushr", size, dropped) - ((_BIAS + info.minexp - 1) << info.nmant)
    small = cast(op("abs", value) * (1 / float(info.smallest_subnormal)), "int32")
    code = op("where", op("lt", size, _bits_of(info.smallest_normal)), small, normal)
    infinity, nan = (int(np.float32(each).astype(dtype).view(np.uint8)) for each in (math.inf, math.nan))
    code = op(
        "where",
        op("lt", size, _INFINITY),
        code,
        op("where", op("eq", size, _INFINITY), const(infinity, "int32"), nan),
    )
    return cast(op("or", code, op("ushr", bits, 31) * (1 << (info.bits - 1))), "uint8")


def _bits_of(number: np.generic) -> int:
    return int(number.astype(np.float32).view(np.int32))
