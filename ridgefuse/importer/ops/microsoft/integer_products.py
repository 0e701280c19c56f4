"""Products of bytes that give floats. The sums are MatMulInteger's, so they are exact."""

from __future__ import annotations

from typing import Any

from ridgefuse.errors import ModelError
from ridgefuse.importer.context import Context
from ridgefuse.importer.extensions import extension
from ridgefuse.importer.ops.common import broadcasts_to, elementwise, reshape
from ridgefuse.importer.ops.microsoft.common import columns, plus, standard, swapped, times
from ridgefuse.importer.ops.quantize import dynamic_quantize_linear
from ridgefuse.importer.ops.recurrent import lstm
from ridgefuse.importer.ops.reduce_rows import converted
from ridgefuse.ir.expr import Tensor, cast


def _scaled(context: Context, total: Tensor, a_scale: Tensor, b_scale: Tensor, alpha: float = 1) -> Tensor:
    if a_scale.size == 1:
        a_scale = reshape(context, a_scale, ())
    if b_scale.size == 1:
        b_scale = reshape(context, b_scale, ())
    factor = elementwise(context, lambda a, b: cast(a, "float32") * cast(b, "float32"), a_scale, b_scale)
    broadcasts_to(factor, total.shape)
    return standard(context, "Mul", converted(context, total, "float32"), times(context, factor, alpha))


@extension("MatMulIntegerToFloat", "ABTTABT")
def matmul_integer_to_float(
    context: Context,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    total = standard(context, "MatMulInteger", a, b, a_zero, b_zero)
    return plus(context, converted(context, _scaled(context, total, a_scale, b_scale), a_scale.dtype), bias)


@extension("DynamicQuantizeMatMul", "FBFBF")
def dynamic_quantize_matmul(
    context: Context,
    a: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    steps, scale, zero = dynamic_quantize_linear(context, a)
    return matmul_integer_to_float(context, steps, b, scale, b_scale, zero, b_zero, bias)


@extension("QGemm", "AFABFBIFC")
def qgemm(
    context: Context,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if (a.rank, b.rank) != (2, 2):
        raise ModelError(f"{list(a.shape)} and {list(b.shape)} are not both matrices")
    if (y_scale is None) != (y_zero is None):
        raise ModelError("y_scale and y_zero_point must be given together")
    a, b = swapped(context, a) if transA else a, swapped(context, b) if transB else b
    total = plus(context, standard(context, "MatMulInteger", a, b, a_zero, b_zero), c)
    y = _scaled(context, total, a_scale, b_scale, alpha)
    return y if y_scale is None else standard(context, "QuantizeLinear", y, y_scale, y_zero)


@extension("DynamicQuantizeLSTM", "FBBFIFFFFBFB", like="LSTM")
def dynamic_quantize_lstm(
    context: Context,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    w_scale: Tensor,
    w_zero: Tensor,
    r_scale: Tensor,
    r_zero: Tensor,
    **attributes: Any,
) -> list[Tensor | None]:
    def by_direction(*tensors: Tensor) -> list[list[Tensor]]:
        def part(tensor: Tensor, d: int) -> Tensor:
            if tensor.shape[:1] != w.shape[:1]:
                raise ModelError(f"{tensor} needs an entry for each of {w.shape[0]} directions")
            return context.stage(tensor.shape[1:], lambda *i: tensor[d, *i])

        return [[part(tensor, d) for tensor in tensors] for d in range(w.shape[0])]

    # LSTM has a row for each gate's unit, where these weights have a column.
    w_rows, r_rows = swapped(context, w), swapped(context, r)
    quantised = {w_rows: by_direction(w, w_scale, w_zero), r_rows: by_direction(r, r_scale, r_zero)}

    def multiply(context: Context, values: Tensor, weights: Tensor, d: int, rows: range) -> Tensor:
        product = dynamic_quantize_matmul(context, values, *quantised[weights][d])
        return columns(context, product, rows.start, len(rows))

    inputs = x, w_rows, r_rows, bias, lengths, initial_h, initial_c, peepholes
    return lstm(context, *inputs, multiply=multiply, **attributes)
