"""Activation functions, in forms that neither overflow nor cancel."""

from __future__ import annotations

import math

from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.ops.common import choice, elementwise
from ridgefuse.importer.ops.elementwise import real
from ridgefuse.ir.expr import Expr, Tensor, as_result, op


def _softplus(x: Expr) -> Expr:
    return op("max", x, 0) + op("log1p", op("exp", -op("abs", x)))


def _unit_clamp(x: Expr) -> Expr:
    return op("min", op("max", x, 0), 1)


def _if_negative(x: Expr, value: Expr) -> Expr:
    return op("where", op("lt", x, 0), value, x)


@lowers("Relu")
def relu(context: Context, x: Tensor) -> Tensor:
    return elementwise(context, lambda v: op("max", v, 0), x)


@lowers("LeakyRelu")
def leaky_relu(context: Context, x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return elementwise(context, lambda v: _if_negative(v, v * alpha), x)


@lowers("PRelu")
def prelu(context: Context, x: Tensor, slope: Tensor) -> Tensor:
    return elementwise(context, lambda v, factor: _if_negative(v, v * factor), x, slope)


@lowers("ThresholdedRelu")
def thresholded_relu(context: Context, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return elementwise(context, lambda v: op("where", op("lt", alpha, v), v, 0), x)


@lowers("Elu")
def elu(context: Context, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return elementwise(context, lambda v: _if_negative(v, op("expm1", v) * alpha), x)


@lowers("Selu")
def selu(context: Context, x: Tensor, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Tensor:
    return elementwise(context, lambda v: _if_negative(v, op("expm1", v) * alpha) * gamma, x)


@lowers("Celu")
def celu(context: Context, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return elementwise(context, lambda v: _if_negative(v, op("expm1", v / alpha) * alpha), x)


@lowers("HardSigmoid")
def hard_sigmoid(context: Context, x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return elementwise(context, lambda v: _unit_clamp(v * alpha + beta), x)


@lowers("HardSwish")
def hard_swish(context: Context, x: Tensor) -> Tensor:
    return elementwise(context, lambda v: v * _unit_clamp(v * (1 / 6) + 0.5), x)


@lowers("Swish")
def swish(context: Context, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return elementwise(context, lambda v: v * op("sigmoid", v * alpha), x)


@lowers("Softplus")
def softplus(context: Context, x: Tensor) -> Tensor:
    return elementwise(context, _softplus, x)


@lowers("Softsign")
def softsign(context: Context, x: Tensor) -> Tensor:
    return elementwise(context, lambda v: v / (op("abs", v) + 1), x)


@lowers("Mish")
def mish(context: Context, x: Tensor) -> Tensor:
    return elementwise(context, lambda v: v * op("tanh", _softplus(v)), x)


@lowers("Gelu")
def gelu(context: Context, x: Tensor, *, approximate: str = "none") -> Tensor:
    if choice("approximate", approximate, "none", "tanh") == "none":
        return elementwise(context, lambda v: v * 0.5 * (op("erf", v * math.sqrt(0.5)) + 1), x)
    # (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and keeps its precision for negative u.
    scale = 2 * math.sqrt(2 / math.pi)
    return elementwise(context, lambda v: v * op("sigmoid", v * (v * v * (0.044715 * scale) + scale)), x)


@lowers("Shrink")
def shrink(context: Context, x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    def shrunk(value: Expr) -> Expr:
        v = real(value)
        above = op("where", op("lt", lambd, v), v - bias, 0)
        return as_result(op("where", op("lt", v, -lambd), v + bias, above), x.dtype)

    return elementwise(context, shrunk, x)
