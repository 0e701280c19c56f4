"""Gelu's variants, and the products and convolutions that have an activation or a transpose fused in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ridgefuse.errors import ModelError
from ridgefuse.importer.context import Context
from ridgefuse.importer.extensions import extension
from ridgefuse.importer.ops.activations import gelu, swish
from ridgefuse.importer.ops.common import choice, transpose
from ridgefuse.importer.ops.microsoft.common import columns, plus, standard, swapped, times
from ridgefuse.ir.expr import Tensor

# The standard operators that may be fused in, and their attributes in the order of `activation_params`.
_ACTIVATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}


def _parameter_names(activation: str) -> tuple[str, ...]:
    return _ACTIVATIONS[choice("activation", activation, *_ACTIVATIONS)] if activation else ()


def _activated(context: Context, x: Tensor, activation: str, parameters: Mapping[str, float]) -> Tensor:
    if unused := parameters.keys() - _parameter_names(activation):
        raise ModelError(f"activation={activation!r} takes no activation_{min(unused)}")
    return standard(context, activation, x, **parameters) if activation else x


@extension("Gelu", "T")
def plain_gelu(context: Context, x: Tensor) -> Tensor:
    return gelu(context, x)


@extension("BiasGelu", "TT")
def bias_gelu(context: Context, x: Tensor, bias: Tensor) -> Tensor:
    return gelu(context, plus(context, x, bias))


@extension("FastGelu", "TT")
def fast_gelu(context: Context, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(context, plus(context, x, bias), approximate="tanh")


@extension("QuickGelu", "T")
def quick_gelu(context: Context, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return swish(context, x, alpha=alpha)


@extension("GemmFastGelu", "TTT")
def gemm_fast_gelu(context: Context, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    return fast_gelu(context, standard(context, "MatMul", x, w), bias)


@extension("BiasSplitGelu", "TT")
def bias_split_gelu(context: Context, x: Tensor, bias: Tensor) -> Tensor:
    half, odd = divmod(x.shape[-1], 2)
    if odd:
        raise ModelError(f"the last axis of the shape {list(x.shape)} cannot be halved")
    biased = plus(context, x, bias)
    gate = gelu(context, columns(context, biased, half, half))
    return standard(context, "Mul", columns(context, biased, 0, half), gate)


@extension("BiasAdd", "TTT")
def bias_add(context: Context, x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return plus(context, x, bias, skip)


@extension("FusedMatMul", "TT")
@extension("TransposeMatMul", "TT")
def fused_matmul(
    context: Context,
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(x: Tensor, rows_first: int, transposed: int) -> Tensor:
        if rows_first:
            x = transpose(context, x, [*range(1, x.rank - 1), 0, x.rank - 1])
        return swapped(context, x) if transposed else x

    a, b = arranged(a, transBatchA, transA), arranged(b, transBatchB, transB)
    return times(context, standard(context, "MatMul", a, b), alpha)


@extension("FusedGemm", "TTT", like="Gemm")
def fused_gemm(
    context: Context,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attributes: Any,
) -> Tensor:
    parameters = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    given = {name: value for name, value in parameters.items() if value is not None}
    return _activated(context, standard(context, "Gemm", a, b, c, **attributes), activation, given)


@extension("FusedConv", "TTTT", like="Conv")
def fused_conv(
    context: Context,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    z: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Tensor:
    names = _parameter_names(activation)
    if activation == "HardSwish" and activation_params:
        # These are the slope and offset of its gate.
        total = fused_conv(context, x, w, bias, z, **attributes)
        slope, offset = activation_params
        return standard(
            context, "Mul", total, standard(context, "HardSigmoid", total, alpha=slope, beta=offset)
        )
    if len(activation_params) != len(names):
        raise ModelError(
            f"activation={activation!r} takes {len(names)} activation_params, not {len(activation_params)}"
        )
    total = plus(context, standard(context, "Conv", x, w, bias, **attributes), z)
    return _activated(context, total, activation, dict(zip(names, activation_params, strict=True)))
