"""Quantising, dequantising, and the products of quantised tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from onnx import helper

from ridgefuse.errors import ModelError, UnsupportedError
from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.ops.casts import converted
from ridgefuse.importer.ops.common import at as broadcast_read
from ridgefuse.importer.ops.common import (
    broadcast_shapes,
    broadcasts_to,
    known,
    normalize_axis,
    replaced,
    single,
)
from ridgefuse.importer.ops.conv import convolution, with_bias
from ridgefuse.importer.ops.linear import Loader, matrix_product
from ridgefuse.importer.ops.quantize_rounding import clamped, rounded_quotient, upper_half
from ridgefuse.importer.ops.reduce_rows import Indices, need_floats, need_shape, rows_along
from ridgefuse.importer.small_floats import POWERS
from ridgefuse.ir.expr import Expr, Tensor, as_result, cast, const, op
from ridgefuse.ir.index import ZERO, Index
from ridgefuse.ir.types import PORT_TYPES, DType, Shape, is_float

_QUANTISED = ("int8", "uint8", "int16", "uint16", "int4", "uint4", "int2", "uint2")
_HALVES = ("float16", "bfloat16")
# Finds the scale or zero point of the element at some indices.
Finder = Callable[[Tensor, Indices], Expr]


def _type_named(number: int) -> DType:
    try:
        return helper.tensor_dtype_to_np_dtype(number).name
    except KeyError:
        raise ModelError(f"{number} is not one of ONNX's element types") from None


def _need_quantised(*dtypes: DType) -> None:
    for dtype in dtypes:
        if dtype not in _QUANTISED:
            raise UnsupportedError(f"{dtype} is not supported: quantise to one of {', '.join(_QUANTISED)}")


def _need_zero_type(zero: Tensor | None, dtype: DType) -> None:
    if zero is not None and zero.dtype != dtype:
        raise ModelError(f"the zero point of a {dtype} tensor is {zero.dtype}")


def _finder(shape: Shape, axis: int, block_size: int = 0) -> Finder:
    """For parameters of the whole tensor, of each index of `axis`, or of each block along it."""

    def find(parameter: Tensor, at: Indices) -> Expr:
        if parameter.size == 1:
            return single(parameter)
        along = normalize_axis(axis, len(shape))
        if block_size <= 0:
            need_shape(f"a scale or zero point for axis {along}", parameter, [shape[along]])
            return parameter[at[along]]
        blocks = replaced(shape, along, -(-shape[along] // block_size))
        need_shape(f"a scale or zero point for blocks of {block_size}", parameter, blocks)
        return parameter[replaced(at, along, at[along] // block_size)]

    return find


def _span(dtype: DType) -> int:
    """A distance from any zero point beyond which every value saturates."""
    return 1 << int(ml_dtypes.iinfo(dtype).bits)


def _saturated(context: Context, steps: Tensor, zero: Tensor | None, find: Finder, dtype: DType) -> Tensor:
    limits = ml_dtypes.iinfo(dtype)

    def element(*i: Index) -> Expr:
        value = steps[i] if zero is None else steps[i] + cast(find(zero, i), "int32")
        return cast(clamped(value, limits.min, limits.max), dtype)

    return context.stage(steps.shape, element)


def _steps(context: Context, x: Tensor, scale: Tensor, find: Finder, limit: int) -> Tensor:
    """`x / scale` in float32, rounded to int32."""
    upper = context.stage(scale.shape, lambda *i: upper_half(cast(scale[i], "float32")))

    def element(*i: Index) -> Expr:
        dividend, divisor = cast(x[i], "float32"), cast(find(scale, i), "float32")
        return cast(rounded_quotient(dividend, divisor, find(upper, i), limit), "int32")

    return context.stage(x.shape, element)


def _quotient(dividend: Expr, divisor: Expr, real: DType) -> Expr:
    """As a float32, with the roundings of a division in `real`."""
    dividend, divisor = (cast(cast(value, real), "float32") for value in (dividend, divisor))
    return cast(cast(dividend / divisor, real), "float32")


def _nearest(value: Expr, limit: int) -> Expr:
    return cast(op("round", clamped(value, -limit, limit)), "int32")


def _exact_grid(context: Context, scale: Tensor, zero: Tensor | None) -> tuple[float, int] | None:
    """One constant scale and zero point, with which quantising exactly undoes dequantising."""
    if any(each.size != 1 or not context.is_constant(each) for each in (scale, zero) if each is not None):
        return None
    step = float(context.value(scale).item())
    if not 1e-30 < step < 1e30:  # no multiple of it is subnormal or infinite
        return None
    return step, 0 if zero is None else int(context.value(zero).item())


@lowers("QuantizeLinear")
def quantize_linear(
    context: Context,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = _type_named(output_dtype) if output_dtype else "uint8" if zero is None else zero.dtype
    _need_zero_type(zero, dtype)
    find = _finder(x.shape, axis, block_size)
    real = _type_named(precision) if precision else scale.dtype if scale.dtype in _HALVES else "float32"
    if real not in (*_HALVES, "float32"):
        raise UnsupportedError(f"it divides in {real}: use a precision of float32, float16 or bfloat16")
    if dtype.startswith(("float8", "float4")) and dtype in PORT_TYPES:

        def element(*i: Index) -> Expr:
            value = _quotient(x[i], find(scale, i), real)
            return converted(value + cast(find(zero, i), "float32") if zero else value, dtype, bool(saturate))

        return context.stage(x.shape, element)
    _need_quantised(dtype)
    limit = _span(dtype)
    source = context.dequantised.get(x)
    if source and (real, source[0].dtype, source[1:]) == (
        "float32",
        dtype,
        _exact_grid(context, scale, zero),
    ):
        return source[0]
    if real in _HALVES:
        steps = context.stage(x.shape, lambda *i: _nearest(_quotient(x[i], find(scale, i), real), limit))
    else:
        steps = _steps(context, x, scale, find, limit)
    return _saturated(context, steps, zero, find, dtype)


@lowers("DequantizeLinear")
def dequantize_linear(
    context: Context,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    if scale.dtype != POWERS:
        need_floats(scale)
    _need_zero_type(zero, x.dtype)
    dtype = _type_named(output_dtype) if output_dtype else scale.dtype
    find, exact = _finder(x.shape, axis, block_size), "float32" if is_float(x.dtype) else "int32"

    uniform = None if is_float(x.dtype) else _uniform(context, zero)

    def element(*i: Index) -> Expr:
        offset = const(0, exact) if zero is None else cast(find(zero, i), exact)
        steps = cast(x[i], exact) - (offset if uniform is None else uniform)
        return as_result(cast(steps, "float32") * cast(find(scale, i), "float32"), dtype)

    result = context.stage(x.shape, element)
    if dtype == "float32" and not is_float(x.dtype) and (grid := _exact_grid(context, scale, zero)):
        context.dequantised[result] = x, *grid
    return result


@lowers("DynamicQuantizeLinear")
def dynamic_quantize_linear(context: Context, x: Tensor) -> list[Tensor]:
    if x.dtype != "float32":
        raise ModelError(f"its input must be float32, but is {x.dtype}")
    whole = rows_along(x.shape, range(x.rank), keepdims=False)
    low, high = whole.reduce(context, "min", lambda at: x[at]), whole.reduce(context, "max", lambda at: x[at])
    below = op("min", low[()], 0)
    width = op("max", high[()], 0) - below
    scale = context.stage((), lambda: op("where", op("eq", width, 0), 1, width / 255))
    zero = context.stage((), lambda: cast(clamped(op("round", -below / scale[()]), 0, 255), "uint8"))
    find = _finder(x.shape, 0)
    return [
        _saturated(context, _steps(context, x, scale, find, _span("uint8")), zero, find, "uint8"),
        scale,
        zero,
    ]


def _row_finder(shape: Shape) -> Finder:
    """For the left operand of a product, whose parameters may be a vector with one for each row."""
    per_row = _finder(shape, -2)
    return lambda parameter, at: (per_row if parameter.rank == 1 else _spread(shape, -1))(parameter, at)


def _spread(shape: Shape, summed: int) -> Finder:
    """For parameters that broadcast to an operand, and are the same all along its summed axis."""

    def find(parameter: Tensor, at: Indices) -> Expr:
        if parameter.size == 1:
            return single(parameter)
        broadcasts_to(parameter, replaced(shape, summed % len(shape), 1))
        return broadcast_read(parameter, at)

    return find


def _uniform(context: Context, zero: Tensor | None) -> int | None:
    """The one value of a zero point, where that is known before a run."""
    if zero is None:
        return 0
    values = known(context, zero)
    return int(values.flat[0]) if values is not None and np.unique(values).size == 1 else None


def _centred(
    context: Context,
    x: Tensor,
    x_zero: Tensor | None,
    find_x: Finder,
    w: Tensor,
    w_zero: Tensor | None,
    find_w: Finder,
) -> tuple[Tensor, Loader, Loader]:
    """The second operand of a product, and loaders that take the zero points from both."""
    _need_quantised(x.dtype, w.dtype)

    def loader(operand: Tensor, zero: Tensor | None, find: Finder) -> tuple[Loader, bool]:
        _need_zero_type(zero, operand.dtype)
        uniform = _uniform(context, zero)

        def load(tensor: Tensor, at: Indices) -> Expr:
            offset = const(0, "int32") if zero is None else cast(find(zero, at), "int32")
            return cast(tensor[at], "int32") - (offset if uniform is None else uniform)

        return load, uniform is None

    (load_x, reads_x_zero), (load_w, reads_w_zero) = loader(x, x_zero, find_x), loader(w, w_zero, find_w)
    if not (reads_x_zero and reads_w_zero):
        return w, load_x, load_w
    # A stage reads at most three tensors.
    return context.stage(w.shape, lambda *i: load_w(w, i)), load_x, lambda tensor, at: tensor[at]


@lowers("MatMulInteger")
def matmul_integer(
    context: Context, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    operands = _centred(context, a, a_zero, _row_finder(a.shape), b, b_zero, _spread(b.shape, -2))
    return matrix_product(context, a, *operands)


@lowers("ConvInteger")
def conv_integer(
    context: Context,
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    operands = _centred(context, x, x_zero, lambda zero, _: single(zero), w, w_zero, _finder(w.shape, 0))
    return convolution(context, x, *operands, **attributes)


def _requantised(context: Context, total: Tensor, factor: Tensor, zero: Tensor) -> Tensor:
    _need_quantised(zero.dtype)
    broadcasts_to(factor, total.shape)
    steps = context.stage(
        total.shape,
        lambda *i: _nearest(cast(total[i], "float32") * broadcast_read(factor, i), _span(zero.dtype)),
    )
    return _saturated(context, steps, zero, lambda parameter, _: single(parameter), zero.dtype)


def _factor(left: Expr, right: Expr, y_scale: Tensor) -> Expr:
    return cast(left, "float32") * cast(right, "float32") / cast(single(y_scale), "float32")


@lowers("QLinearMatMul")
def qlinear_matmul(
    context: Context,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    need_floats(a_scale, b_scale, y_scale)
    total = matmul_integer(context, a, b, a_zero, b_zero)
    if a_scale.size == b_scale.size == 1:
        factor = context.stage((), lambda: _factor(single(a_scale), single(b_scale), y_scale))
    elif min(a.rank, b.rank) < 2:
        raise UnsupportedError(
            "a product with a vector needs one scale for each operand: reshape it to a matrix"
        )
    else:
        rows = () if a_scale.size == 1 else (a_scale.size, 1) if a_scale.rank == 1 else a_scale.shape
        find_a, find_b = _row_finder(a.shape), _spread(b.shape, -2)
        factor = context.stage(
            broadcast_shapes(rows, b_scale.shape),
            lambda *i: _factor(
                find_a(a_scale, [ZERO] * (a.rank - len(i)) + list(i)[-a.rank :]), find_b(b_scale, i), y_scale
            ),
        )
    return _requantised(context, total, factor, y_zero)


@lowers("QLinearConv")
def qlinear_conv(
    context: Context,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    need_floats(x_scale, w_scale, y_scale)
    if bias is not None and bias.dtype != "int32":
        raise ModelError(f"the bias must be int32, but is {bias.dtype}")
    total = with_bias(context, conv_integer(context, x, w, x_zero, w_zero, **attributes), bias, "int32")
    factor = context.stage(
        (w_scale.size, *[1] * (x.rank - 2)),
        lambda *i: _factor(single(x_scale), _finder(w.shape, 0)(w_scale, i), y_scale),
    )
    return _requantised(context, total, factor, y_zero)
