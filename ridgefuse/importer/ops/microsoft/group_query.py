"""GroupQueryAttention: rotary positions, a write into the cache, and attention over the filled part."""

from __future__ import annotations

from ridgefuse.errors import ModelError
from ridgefuse.importer.context import Context
from ridgefuse.importer.extensions import extension
from ridgefuse.importer.ops.attention import attention, rotary_embedding, split_heads
from ridgefuse.importer.ops.common import choice, one_integer, reshape, single
from ridgefuse.importer.ops.microsoft.common import columns, refuse_given
from ridgefuse.importer.ops.norm import rms_normalised
from ridgefuse.importer.ops.reduce_rows import need_shape
from ridgefuse.ir.expr import Expr, Tensor, const, guard, lookup, op, operand_value, reduce, require, value_of
from ridgefuse.ir.index import Index
from ridgefuse.ir.size import is_live, smaller


def _written(context: Context, past: Tensor | None, new: Tensor, starts: Tensor, length: int) -> Tensor:
    """A cache of `length` tokens: the past up to each sequence's start, then the new tokens, then zeros."""
    batch, heads, tokens, width = new.shape
    if past is not None:
        need_shape("the past", past, (batch, heads, past.shape[2], width))

    def element(b: Index, h: Index, t: Index, d: Index) -> Expr:
        place, zero = value_of(t) - starts[b], const(0, new.dtype)
        old = zero if past is None else guard(t, past.shape[2], past[b, h, t, d], zero)
        fresh = op("where", op("lt", place, tokens), new[b, h, lookup(place, tokens), d], zero)
        return op("where", op("lt", place, 0), old, fresh)

    if past is None or not is_live(cached := past.shape[2]):
        return context.stage((batch, heads, length, width), element)
    # Unless a sequence is padded it is a Concat, and spelling that out lets it be appended in place.
    full = context.stage((), lambda: reduce("min", [batch], lambda b: op("eq", starts[b], cached)))

    def either(b: Index, h: Index, t: Index, d: Index) -> Expr:
        joined = guard(t, cached, past[b, h, t, d], new[b, h, t - cached, d])
        return op("where", full[()], joined, element(b, h, t, d))

    return context.stage((batch, heads, length, width), either)


@extension("GroupQueryAttention", "TTTxxIITTLTTFFTTI")
def group_query_attention(
    context: Context,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total_sequence_length: Tensor,
    cos_cache: Tensor | None = None,
    sin_cache: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
    query_seqlens: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float = 0.0,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float = 0.0,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> list[Tensor | None]:
    refuse_given(
        head_sink=head_sink,
        k_quant_type=k_quant_type != "NONE",
        k_scale=k_scale,
        kv_cache_bit_width=kv_cache_bit_width,
        qk_output=qk_output,
        query_seqlens=query_seqlens,
        sliding_window_cache=sliding_window_cache,
        smooth_softmax=smooth_softmax == 1,
        v_quant_type=v_quant_type != "NONE",
        v_scale=v_scale,
    )
    if (key is None) != (value is None) or (past_key is None) != (past_value is None):
        raise ModelError("keys and values must be given together")
    if local_window_size != -1 and (local_window_size < 1 or not causal):
        raise ModelError(
            f"local_window_size={local_window_size} must be -1, or positive in a causal attention"
        )
    batch, tokens, packed = query.shape
    if key is None or value is None:
        width = packed // (num_heads + 2 * kv_num_heads)
        own, shared = num_heads * width, kv_num_heads * width
        need_shape("the packed query", query, (batch, tokens, own + 2 * shared))
        key, value = columns(context, query, own, shared), columns(context, query, own + shared, shared)
        query = columns(context, query, 0, own)
    need_shape("the key", key, (batch, tokens, key.shape[-1]))
    cached = past_key.shape[2] if past_key else 0
    if is_live(cached):  # a cache that grows. A run with another total takes another plan
        length = cached + tokens
        total = require(
            operand_value(length, "int32"), op("eq", single(total_sequence_length), length), "shapes"
        )
    else:
        stated = one_integer(context, "total_sequence_length", total_sequence_length)
        length, total = max(stated, cached), operand_value(stated, "int32")
    is_prompt, last = op("eq", total, tokens), reshape(context, seqlens_k, [batch])

    def start(b: Index) -> Expr:
        before = last[b] + 1 - tokens
        fits = op("and", op("le", 0, before), op("le", before, smaller(cached, length - tokens)))
        return op("where", is_prompt, 0, require(before, op("or", is_prompt, fits), "index"))

    starts = context.stage([batch], start)

    def position(b: Index, t: Index) -> Expr:
        if position_ids is None:
            return starts[b] + value_of(t)
        return op("where", is_prompt, position_ids[0, 0] + value_of(t, "int64"), position_ids[b, t])

    def prepared(x: Tensor, heads: int, norm_weight: Tensor | None, epsilon: float) -> Tensor:
        if norm_weight is not None:
            by_head = reshape(context, x, (batch, tokens, heads, x.shape[2] // heads))
            normal, _ = rms_normalised(context, by_head, norm_weight, -1, epsilon or qk_norm_epsilon)
            x = reshape(context, normal, x.shape)
        if not do_rotary:
            return x
        if cos_cache is None or sin_cache is None:
            raise ModelError("do_rotary needs cos_cache and sin_cache")
        return rotary_embedding(
            context,
            x,
            cos_cache,
            sin_cache,
            context.stage((batch, tokens), position),
            interleaved=rotary_interleaved,
            num_heads=heads,
            rotary_embedding_dim=2 * cos_cache.shape[-1],
        )

    key = prepared(key, kv_num_heads, k_norm_weight, k_norm_epsilon)
    keys, values = (
        _written(context, past, split_heads(context, new, kv_num_heads), starts, length)
        for past, new in ((past_key, key), (past_value, value))
    )
    # A causal prompt's padding comes after its last token, where no token of the prompt looks.
    filled = context.stage([batch], lambda b: starts[b] + tokens if causal else last[b] + 1)
    needs_lengths = not causal or is_prompt is not const(True, "bool")
    return attention(
        context,
        prepared(query, num_heads, q_norm_weight, q_norm_epsilon),
        keys,
        values,
        attention_bias,
        lengths=filled if needs_lengths else None,
        is_causal=choice("causal", causal, 0, 1),
        left_window_size=max(local_window_size - 1, -1),
        q_num_heads=num_heads,
        scale=scale or None,
        softcap=softcap,
    )[:3]
