"""Conversions between types."""

from __future__ import annotations

import numpy as np

from ridgefuse.errors import UnsupportedError
from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.ops.common import choice, elementwise
from ridgefuse.importer.ops.quantize_rounding import clamped
from ridgefuse.importer.small_floats import POWERS, largest, power_of_two
from ridgefuse.importer.weights import dtype_name
from ridgefuse.ir.expr import Expr, Tensor, cast, op
from ridgefuse.ir.types import PORT_TYPES, DType


def converted(value: Expr, dtype: DType, saturate: bool = True, round_mode: str = "up") -> Expr:
    """`saturate` matters only for the float8 types, and `round_mode` only for that of powers of two."""
    if dtype == POWERS:
        value = power_of_two(cast(value, "float32"), round_mode, saturate)
    elif saturate and dtype.startswith("float8"):
        value = clamped(cast(value, "float32"), -largest(dtype), largest(dtype))
    return cast(value, dtype)


@lowers("Cast")
def cast_(context: Context, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _convert(context, x, dtype_name(to), saturate, round_mode)


@lowers("CastLike")
def cast_like(
    context: Context, x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up"
) -> Tensor:
    return _convert(context, x, like.dtype, saturate, round_mode)


def _convert(context: Context, x: Tensor, dtype: DType, saturate: int, round_mode: str) -> Tensor:
    choice("round_mode", round_mode, "up", "down", "nearest")
    if dtype == x.dtype:
        return x
    if dtype not in PORT_TYPES:
        raise UnsupportedError(f"conversion to {'string' if dtype == 'object' else dtype} is not supported")
    return elementwise(context, lambda value: converted(value, dtype, bool(saturate), round_mode), x)


@lowers("BitCast")
def bit_cast(context: Context, x: Tensor, *, to: int) -> Tensor:
    source, target = np.dtype(x.dtype), np.dtype(dtype_name(to))
    if source == target:
        return x
    if source.itemsize == target.itemsize and source.isbuiltin == target.isbuiltin == 1:
        if source.kind in "biu" and target.kind in "iu":
            return elementwise(context, lambda value: cast(value, target.name), x)
        if target.kind in "iuf" and context.is_constant(x):
            return context.constant(context.value(x).view(target))
        bits, integer = ("bits64", "int64") if source.itemsize == 8 else ("bits", "int32")
        if source.name in ("float32", "float64"):
            return elementwise(context, lambda value: cast(op(bits, value), target.name), x)
        if target.name in ("float32", "float64"):
            return elementwise(context, lambda value: op(f"from_{bits}", cast(value, integer)), x)
    raise UnsupportedError(f"reading the bits of {source} as {target} is not supported")
