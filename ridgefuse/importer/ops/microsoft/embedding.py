"""BERT's first layer: the normalised sum of three embeddings, and the length of each sequence."""

from __future__ import annotations

import numpy as np

from ridgefuse.errors import ModelError
from ridgefuse.importer.context import Context
from ridgefuse.importer.extensions import extension
from ridgefuse.importer.ops.common import choice, single
from ridgefuse.importer.ops.microsoft.common import plus, standard
from ridgefuse.importer.ops.microsoft.norm import EPSILON
from ridgefuse.importer.ops.reduce_rows import need_shape
from ridgefuse.ir.expr import Tensor, cast, op, reduce


def _looked_up(
    context: Context,
    tables: tuple[Tensor, Tensor, Tensor | None],
    input_ids: Tensor,
    position_ids: Tensor | None,
    segment_ids: Tensor | None,
) -> list[Tensor]:
    """The rows for each token's word and position, and for its segment if there are segments."""
    if (segment_ids is None) != (tables[2] is None):
        raise ModelError("segment_ids and segment_embedding must be given together")
    _, tokens = input_ids.shape
    ids = input_ids, position_ids or context.constant(np.arange(tokens, dtype="int32")), segment_ids
    return [standard(context, "Gather", table, rows) for table, rows in zip(tables, ids, strict=True) if rows]


def _lengths(context: Context, input_ids: Tensor, mask: Tensor | None) -> Tensor:
    batch, tokens = input_ids.shape
    if mask is None:
        return context.constant(np.zeros(batch, "int32"))
    need_shape("the mask", mask, input_ids.shape)
    return context.stage(
        [batch], lambda b: reduce("add", [tokens], lambda t: cast(op("eq", mask[b, t], 1), "int32"))
    )


@extension("EmbedLayerNormalization", "IITTTTTII")
def embed_layer_normalization(
    context: Context,
    input_ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = EPSILON,
    mask_index_type: int = 1,
) -> list[Tensor]:
    choice("mask_index_type", mask_index_type, 0, 1)  # it only says whether the second output is wanted
    total = plus(
        context, *_looked_up(context, (words, positions, segments), input_ids, position_ids, segment_ids)
    )
    y = standard(context, "LayerNormalization", total, gamma, beta, epsilon=epsilon)
    return [y, _lengths(context, input_ids, mask), total]


@extension("QEmbedLayerNormalization", "IIAAAAAIFFFFFAAAAA")
def quantised_embed_layer_normalization(
    context: Context,
    input_ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    word_scale: Tensor,
    position_scale: Tensor,
    segment_scale: Tensor | None,
    gamma_scale: Tensor,
    beta_scale: Tensor,
    word_zero: Tensor,
    position_zero: Tensor,
    segment_zero: Tensor | None,
    gamma_zero: Tensor,
    beta_zero: Tensor,
    *,
    epsilon: float = EPSILON,
    mask_index_type: int = 1,
) -> list[Tensor]:
    choice("mask_index_type", mask_index_type, 0, 1)

    def real(x: Tensor, scale: Tensor | None, zero: Tensor | None) -> Tensor:
        if scale is None:
            raise ModelError("its segment embedding has no scale")
        single(scale)
        return standard(context, "DequantizeLinear", x, scale, zero)

    rows = _looked_up(context, (words, positions, segments), input_ids, None, segment_ids)
    scales, zeros = (word_scale, position_scale, segment_scale), (word_zero, position_zero, segment_zero)
    total = plus(context, *map(real, rows, scales, zeros))
    affine = real(gamma, gamma_scale, gamma_zero), real(beta, beta_scale, beta_zero)
    y = standard(context, "LayerNormalization", total, *affine, epsilon=epsilon)
    return [y, _lengths(context, input_ids, mask)]
