"""Operators on quantised tensors. Each is its standard operator between a dequantising and a quantising."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ridgefuse.errors import ModelError
from ridgefuse.importer.context import Context
from ridgefuse.importer.extensions import extension
from ridgefuse.importer.ops.common import normalize_axes, single
from ridgefuse.importer.ops.microsoft.common import from_channels_first, standard, to_channels_first
from ridgefuse.importer.ops.reduce import REDUCTIONS
from ridgefuse.importer.ops.reduce_rows import rows_along
from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.types import DType


def _real(context: Context, x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    single(scale)
    return dequantize_linear(context, x, scale, zero)


def _quantised(context: Context, x: Tensor, scale: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    single(scale)
    return quantize_linear(context, x, scale, zero or context.constant(np.zeros((), dtype)))


@extension("QuantizeLinear", "TTW")
def quantize_linear(
    context: Context, x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1
) -> Tensor:
    return standard(context, "QuantizeLinear", x, scale, zero, axis=axis)


@extension("DequantizeLinear", "WTW")
def dequantize_linear(
    context: Context, x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1
) -> Tensor:
    return standard(context, "DequantizeLinear", x, scale, zero, axis=axis)


def _binary(op: str) -> None:
    @extension(f"QLinear{op}", "AFAAFAFA")
    def lower(
        context: Context,
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Tensor | None,
        y_scale: Tensor,
        y_zero: Tensor | None = None,
    ) -> Tensor:
        y = standard(context, op, _real(context, a, a_scale, a_zero), _real(context, b, b_scale, b_zero))
        return _quantised(context, y, y_scale, y_zero, a.dtype)


def _unary(op: str) -> None:
    @extension(f"QLinear{op}", "AFAFA", like=op)
    def lower(
        context: Context,
        x: Tensor,
        x_scale: Tensor,
        x_zero: Tensor | None,
        y_scale: Tensor,
        y_zero: Tensor | None = None,
        **attributes: Any,
    ) -> Tensor:
        y = standard(context, op, _real(context, x, x_scale, x_zero), **attributes)
        return _quantised(context, y, y_scale, y_zero, x.dtype)


def _pool(op: str) -> None:
    @extension(f"QLinear{op}", "AFAFA", like=op)
    def lower(
        context: Context,
        x: Tensor,
        x_scale: Tensor,
        x_zero: Tensor | None,
        y_scale: Tensor,
        y_zero: Tensor | None = None,
        *,
        channels_last: int = 0,
        **attributes: Any,
    ) -> Tensor:
        real = _real(context, to_channels_first(context, x, channels_last), x_scale, x_zero)
        y = _quantised(context, standard(context, op, real, **attributes), y_scale, y_zero, x.dtype)
        return from_channels_first(context, y, channels_last)


_binary("Add")
_binary("Mul")
_unary("Sigmoid")
_unary("LeakyRelu")
_pool("AveragePool")
_pool("GlobalAveragePool")


@extension("QLinearSoftmax", "AFAFA")
def qlinear_softmax(
    context: Context,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    context.opset = opset
    y = standard(context, "Softmax", _real(context, x, x_scale, x_zero), axis=axis)
    return _quantised(context, y, y_scale, y_zero, x.dtype)


@extension("QLinearReduceMean", "AFAFA")
def qlinear_reduce_mean(
    context: Context,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    axes: Sequence[int],
    keepdims: int,
) -> Tensor:
    rows = rows_along(x.shape, sorted(normalize_axes(axes, x.rank)) or range(x.rank), keepdims=bool(keepdims))
    y = REDUCTIONS["ReduceMean"](context, _real(context, x, x_scale, x_zero), rows)
    return _quantised(context, y, y_scale, y_zero, x.dtype)


def _requantised(context: Context, triple: Sequence[Tensor], scale: Tensor, zero: Tensor) -> Tensor:
    return _quantised(context, _real(context, *triple), scale, zero, zero.dtype)


@extension("QLinearConcat", "FAx")
def qlinear_concat(context: Context, y_scale: Tensor, y_zero: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    if len(inputs) % 3:
        raise ModelError("each tensor must come with its scale and its zero point")
    parts = [_requantised(context, inputs[at : at + 3], y_scale, y_zero) for at in range(0, len(inputs), 3)]
    return standard(context, "Concat", *parts, axis=axis)


@extension("QLinearWhere", "PAFAAFAFA")
def qlinear_where(
    context: Context,
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    sides = (
        _requantised(context, side, y_scale, y_zero) for side in ((a, a_scale, a_zero), (b, b_scale, b_zero))
    )
    return standard(context, "Where", condition, *sides)


@extension("QLinearConv", "AFABFBFCI", like="QLinearConv")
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
    *,
    channels_last: int = 0,
    **attributes: Any,
) -> Tensor:
    inputs = to_channels_first(context, x, channels_last), x_scale, x_zero, w, w_scale, w_zero
    y = standard(context, "QLinearConv", *inputs, y_scale, y_zero, bias, **attributes)
    return from_channels_first(context, y, channels_last)


@extension("NhwcMaxPool", "A", like="MaxPool")
def nhwc_max_pool(context: Context, x: Tensor, **attributes: Any) -> Tensor:
    y = standard(context, "MaxPool", to_channels_first(context, x, True), **attributes)
    return from_channels_first(context, y, True)
