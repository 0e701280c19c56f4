"""Attention with its projections, MultiHeadAttention and RotaryEmbedding."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from ridgefuse.errors import ModelError, UnsupportedError
from ridgefuse.importer.context import Context
from ridgefuse.importer.extensions import extension
from ridgefuse.importer.ops.attention import attention, concatenated, rotary_embedding, split_heads
from ridgefuse.importer.ops.common import choice, reshape, single
from ridgefuse.importer.ops.microsoft.common import columns, plus, refuse_given, standard
from ridgefuse.importer.ops.microsoft.integer_products import matmul_integer_to_float
from ridgefuse.importer.ops.reduce_rows import converted, need_shape
from ridgefuse.ir.expr import Expr, Tensor, const, op, value_of
from ridgefuse.ir.index import Index

_MASKED = -10000.0  # what is added to the score of a masked key, unless a node says otherwise


def _penalties(context: Context, mask: Tensor, batch: int, queries: int, keys: int, penalty: float) -> Tensor:
    """A mask in any of its forms, as what is added to the scores."""
    forms = [(batch,), (2 * batch,), (batch, keys), (batch, 1), (1, keys), (1, 1), (batch, queries, keys)]
    if mask.shape not in forms:
        raise UnsupportedError(
            f"a mask of the shape {list(mask.shape)} is not supported: give lengths {[batch]}, ends and "
            f"starts {[2 * batch]}, or flags {[batch, keys]} or {[batch, queries, keys]}"
        )

    def seen(b: Index, q: Index, k: Index) -> Expr:
        if mask.rank > 1:
            return op(
                "lt", 0, mask[b, q, k] if mask.rank == 3 else mask[b % mask.shape[0], k % mask.shape[1]]
            )
        before_end = op("lt", value_of(k), mask[b])
        if mask.size == batch:
            return before_end
        return op("and", before_end, op("le", mask[b + batch], value_of(k)))

    return context.stage(
        (batch, 1, queries if mask.rank == 3 else 1, keys),
        lambda b, _, q, k: op("where", seen(b, q, k), 0, const(penalty, "float32")),
    )


def _attend(
    context: Context,
    projected: Sequence[Tensor],
    past: Sequence[Tensor | None],
    mask: Tensor | None,
    bias: Tensor | None,
    heads: int,
    unidirectional: int,
    scale: float,
    penalty: float,
) -> list[Tensor | None]:
    q, k, v = projected
    if q.rank != 3:
        raise ModelError(f"the queries need three axes, but have the shape {list(q.shape)}")
    keys = split_heads(context, k, heads).shape[2] + (past[0].shape[2] if past[0] else 0)
    if bias is not None and bias.shape[-1:] != (keys,):
        raise ModelError(f"attention_bias has the shape {list(bias.shape)}, but there are {keys} keys")
    if mask is not None:
        mask = _penalties(context, mask, q.shape[0], q.shape[1], keys, penalty)
    added = (
        standard(context, "Add", mask, converted(context, bias, "float32")) if mask and bias else mask or bias
    )
    return attention(
        context,
        q,
        k,
        v,
        added,
        *past,
        is_causal=unidirectional,
        q_num_heads=heads,
        kv_num_heads=heads,
        qk_matmul_output_mode=2,
        scale=scale or None,
        mask_is_finite=bias is None and math.isfinite(penalty),
    )


def _thirds(context: Context, weights: Tensor, widths: Sequence[int]) -> list[Callable[[Tensor], Tensor]]:
    """For Q, K and V, what takes their columns from the weights, or from a value for each column."""
    widths = widths or [weights.shape[-1] // 3] * 3
    if weights.rank != 2 or len(widths) != 3 or min(widths) < 1 or sum(widths) != weights.shape[1]:
        raise ModelError(f"the weights {list(weights.shape)} do not hold Q, K and V of widths {list(widths)}")

    def part(number: int, x: Tensor) -> Tensor:
        if x.size == 1:
            return x
        need_shape("a bias, scale or zero point", x, (*x.shape[:-1], sum(widths)))
        return columns(context, x, sum(widths[:number]), widths[number])

    return [partial(part, number) for number in range(3)]


def _attend_to_self(
    context: Context,
    projected: Sequence[Tensor],
    past: Tensor | None,
    mask: Tensor | None,
    bias: Tensor | None,
    heads: int,
    unidirectional: int,
    scale: float,
    penalty: float,
) -> list[Tensor | None]:
    """Here keys and values are stacked into one past, and into one present."""

    def earlier(part: int) -> Tensor | None:
        if past is None:
            return None
        need_shape("the past", past, (2, *past.shape[1:]))
        return context.stage(past.shape[1:], lambda *i: past[part, *i])

    y, *present, _ = _attend(
        context, projected, [earlier(0), earlier(1)], mask, bias, heads, unidirectional, scale, penalty
    )
    if not any(context.outputs[1:]):
        return [y]
    return [y, concatenated(context, [reshape(context, x, (1, *x.shape)) for x in present if x], 0)]


@extension("Attention", "TTTITTI")
def projecting_attention(
    context: Context,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask_index: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = _MASKED,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor | None]:
    refuse_given(
        do_rotary=do_rotary,
        rotary_embedding_dim=rotary_embedding_dim,
        past_present_share_buffer=past_present_share_buffer,
        past_sequence_length=past_sequence_length,
    )
    projected = [
        plus(context, standard(context, "MatMul", x, part(weights)), bias and part(bias))
        for part in _thirds(context, weights, qkv_hidden_sizes)
    ]
    settings = num_heads, unidirectional, scale, mask_filter_value
    return _attend_to_self(context, projected, past, mask_index, attention_bias, *settings)


@extension("QAttention", "ABTTTIABT")
def quantised_attention(
    context: Context,
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask_index: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = _MASKED,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor | None]:
    refuse_given(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = [
        matmul_integer_to_float(
            context,
            x,
            part(weights),
            x_scale,
            part(weight_scale),
            x_zero,
            weight_zero and part(weight_zero),
            part(bias),
        )
        for part in _thirds(context, weights, ())
    ]
    settings = num_heads, unidirectional, scale, mask_filter_value
    return _attend_to_self(context, projected, past, mask_index, None, *settings)


def _unpacked(context: Context, packed: Tensor, parts: int) -> list[Tensor]:
    """The tensors that lie side by side within each head."""
    if packed.rank != 5 or packed.shape[3] != parts:
        raise ModelError(f"the shape {list(packed.shape)} is not [batch, tokens, heads, {parts}, features]")
    batch, tokens, heads, _, width = packed.shape

    def part(number: int) -> Tensor:
        return context.stage(
            (batch, tokens, heads * width), lambda b, t, c: packed[b, t, c // width, number, c % width]
        )

    return [part(number) for number in range(parts)]


@extension("MultiHeadAttention", "TTTTITTTII")
def multi_head_attention(
    context: Context,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = _MASKED,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor | None]:
    refuse_given(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    if key is None and value is not None:
        raise ModelError("it has a value, but no key")
    if key is None:
        projected = _unpacked(context, query, 3)
    else:
        projected = [query, key, value] if value else [query, *_unpacked(context, key, 2)]
    if bias is not None:
        widths = [x.shape[-1] * (num_heads if x.rank == 4 else 1) for x in projected]
        need_shape("the bias", bias, [sum(widths)])
        # Keys and values that come split into heads are a cache, which has its bias already.
        projected = [
            x if x.rank == 4 else plus(context, x, columns(context, bias, sum(widths[:part]), widths[part]))
            for part, x in enumerate(projected)
        ]
    settings = num_heads, unidirectional, scale, mask_filter_value
    return _attend(context, projected, [past_key, past_value], key_padding_mask, attention_bias, *settings)


@extension("RotaryEmbedding", "TLTT")
def rotary_at_positions(
    context: Context,
    x: Tensor,
    position_ids: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    refuse_given(is_packed_batching=is_packed_batching)
    choice("scale", scale, 1.0)
    positions = position_ids
    if positions.rank < 2:  # the first token's
        positions = context.stage((1, x.shape[-2]), lambda _, t: single(position_ids) + value_of(t, "int64"))
    return rotary_embedding(
        context,
        x,
        cos_cache,
        sin_cache,
        positions,
        interleaved=interleaved,
        num_heads=num_heads or x.shape[-1] // (2 * cos_cache.shape[-1]),
        rotary_embedding_dim=rotary_embedding_dim,
    )
