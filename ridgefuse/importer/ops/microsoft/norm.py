"""Normalisations, with the sums before them."""

from __future__ import annotations

from ridgefuse.errors import UnsupportedError
from ridgefuse.importer.context import Context
from ridgefuse.importer.extensions import extension
from ridgefuse.importer.ops.activations import swish
from ridgefuse.importer.ops.common import choice, reshape
from ridgefuse.importer.ops.microsoft.common import from_channels_first, plus, to_channels_first
from ridgefuse.importer.ops.norm import group_normalization, layer_normalization, rms_normalised
from ridgefuse.importer.ops.reduce_rows import converted
from ridgefuse.ir.expr import Tensor, const

EPSILON = 1e-12  # BERT's
_FLOAT = 1  # ONNX's number for float32

# ONNX Runtime writes it at the opsets before ONNX had it.
extension("LayerNormalization", "TTT", domain="")(layer_normalization)


@extension("SimplifiedLayerNormalization", "TV", domain="")
def simplified_layer_normalization(
    context: Context,
    x: Tensor,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = _FLOAT,
) -> list[Tensor]:
    if stash_type != _FLOAT and any(context.outputs[1:]):
        raise UnsupportedError("its statistics can only be given as float32: set stash_type to 1")
    y, inverse = rms_normalised(context, x, scale, axis, epsilon)
    return [y, converted(context, inverse, "float32")]


@extension("SkipLayerNormalization", "TTTTT")
def skip_layer_normalization(
    context: Context,
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = EPSILON,
) -> list[Tensor]:
    total = plus(context, x, bias, skip)
    return [*layer_normalization(context, total, gamma, beta, epsilon=epsilon), total]


@extension("SkipSimplifiedLayerNormalization", "TTTT")
def skip_simplified_layer_normalization(
    context: Context,
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    bias: Tensor | None = None,
    *,
    epsilon: float = EPSILON,
) -> list[Tensor]:
    total = plus(context, x, bias, skip)
    y, inverse = simplified_layer_normalization(context, total, gamma, epsilon=epsilon)
    return [y, context.stage(inverse.shape, lambda *_: const(0, "float32")), inverse, total]


@extension("GroupNorm", "TVV")
def group_norm(
    context: Context,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:
    context.opset = 21  # from which GroupNormalization has a scale for each channel
    x = to_channels_first(context, x, channels_last)
    y = group_normalization(context, x, gamma, beta, num_groups=groups, epsilon=epsilon)
    y = swish(context, y) if choice("activation", activation, 0, 1) else y
    return from_channels_first(context, y, channels_last)


@extension("SkipGroupNorm", "TVVTT")
def skip_group_norm(
    context: Context,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    skip: Tensor,
    bias: Tensor | None = None,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> list[Tensor]:
    def per_channel(term: Tensor) -> Tensor:
        *batch, channels = term.shape
        pixels = [1] * (x.rank - 2)
        shape = (*batch, *pixels, channels) if channels_last else (*batch, channels, *pixels)
        return reshape(context, term, shape)

    total = plus(context, x, per_channel(skip) if skip.rank == 2 else skip, bias and per_channel(bias))
    y = group_norm(
        context,
        total,
        gamma,
        beta,
        activation=activation,
        groups=groups,
        channels_last=channels_last,
        epsilon=epsilon,
    )
    return [y, total]
