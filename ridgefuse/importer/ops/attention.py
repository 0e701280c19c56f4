"""Attention and RotaryEmbedding."""

from __future__ import annotations

import math
from collections.abc import Callable

from ridgefuse.errors import ModelError
from ridgefuse.importer.context import LOWERINGS, Context, lowers
from ridgefuse.importer.ops.common import at as broadcast_read
from ridgefuse.importer.ops.common import broadcasts_to, choice, reshape, transpose, widened
from ridgefuse.importer.ops.reduce_rows import converted, need_floats, need_one_type, need_shape, rows_along
from ridgefuse.ir.expr import Expr, Tensor, as_result, cast, guard, lookup, op, reduce, require, value_of
from ridgefuse.ir.index import Index
from ridgefuse.ir.softmax import LOWEST


def concatenated(context: Context, tensors: list[Tensor], axis: int) -> Tensor:
    result = LOWERINGS["Concat"](context, *tensors, axis=axis)
    assert isinstance(result, Tensor)
    return result


def split_heads(context: Context, x: Tensor, heads: int) -> Tensor:
    """`x` as batch, heads, tokens and features."""
    if x.rank == 4:
        return x
    if x.rank != 3 or heads < 1 or x.shape[2] % heads:
        raise ModelError(f"the shape {list(x.shape)} cannot be split into {heads} heads")
    return transpose(context, reshape(context, x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def join_heads(context: Context, x: Tensor) -> Tensor:
    batch, heads, tokens, features = x.shape
    return reshape(context, transpose(context, x, (0, 2, 1, 3)), (batch, tokens, heads * features))


def _masked(context: Context, scores: Tensor, mask: Tensor) -> Tensor:
    """The keys past the end of a short mask are hidden."""
    covered = min(mask.shape[-1], scores.shape[3]) if mask.rank else scores.shape[3]
    broadcasts_to(mask, (*scores.shape[:3], covered))

    def element(*i: Index) -> Expr:
        entry = broadcast_read(mask, i)
        if mask.dtype == "bool":
            return guard(i[3], covered, op("where", entry, scores[i], -math.inf), -math.inf)
        return guard(i[3], covered, scores[i] + as_result(entry, scores.dtype), -math.inf)

    return context.stage(scores.shape, element)


def _banded(
    context: Context, scores: Tensor, past: int, lengths: Tensor | None, left: int, right: int
) -> Tensor:
    """Hide padding, and the keys over `left` before a query or over `right` after it; -1 is no bound."""
    queries, keys = scores.shape[2:]
    if lengths is None and left < 0 and right < 0:
        return scores
    left, right = (min(side, queries + keys) if side >= 0 else queries + keys for side in (left, right))

    def element(b: Index, h: Index, q: Index, k: Index) -> Expr:
        if lengths is None:
            return guard(k - q - past + left, left + right + 1, scores[b, h, q, k], -math.inf)
        length = cast(lengths[b], "int32")
        ahead = value_of(k - q + queries) - length
        seen = op(
            "and", op("lt", value_of(k), length), op("and", op("le", -left, ahead), op("le", ahead, right))
        )
        return op("where", seen, scores[b, h, q, k], -math.inf)

    return context.stage(scores.shape, element)


def _probabilities(context: Context, scores: Tensor, may_be_hidden: bool) -> Tensor:
    """The softmax over keys. A query from which every key is hidden gets zeros."""
    rows = rows_along(scores.shape, [3])

    def at_least(value: Expr, floor: float) -> Expr:
        return op("max", value, floor) if may_be_hidden else value

    peak = rows.reduce(context, "max", lambda at: scores[at])

    def weight(*i: Index) -> Expr:
        return op("exp", scores[i] - at_least(peak[rows.row(i)], LOWEST))

    total = rows.reduce(context, "add", lambda at: weight(*at))
    # A row that sees any key sums to at least 1.
    return context.stage(scores.shape, lambda *i: weight(*i) * (1 / at_least(total[rows.row(i)], 0.5)))


def _each(context: Context, x: Tensor, function: Callable[[Expr], Expr]) -> Tensor:
    return context.stage(x.shape, lambda *i: function(x[i]))


@lowers("Attention")
def attention(
    context: Context,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    mask_is_finite: bool = False,  # no attribute: a caller's promise, which spares the care for hidden rows
) -> list[Tensor | None]:
    need_floats(query, value)
    need_one_type(query, key, past_key)
    choice("qk_matmul_output_mode", qk_matmul_output_mode, 0, 1, 2, 3)
    if min(left_window_size, right_window_size) < -1:
        raise ModelError("a window size must be -1, for no bound, or more")
    if (past_key is None) != (past_value is None) or (past_key is not None and lengths is not None):
        raise ModelError("past_key and past_value must be given together, and without nonpad_kv_seqlen")
    q = split_heads(context, query, q_num_heads)
    k, v = split_heads(context, key, kv_num_heads), split_heads(context, value, kv_num_heads)
    batch, heads, queries, features = q.shape
    need_shape("K, split into heads,", k, (batch, *k.shape[1:3], features))
    need_shape("V, split into heads,", v, (*k.shape[:3], v.shape[3]))
    need_shape("nonpad_kv_seqlen", lengths, [batch])
    if not 0 < k.shape[1] <= heads or heads % k.shape[1]:
        raise ModelError(f"{heads} query heads cannot share {k.shape[1]} key heads")
    sharing, new = heads // k.shape[1], k.shape[2]
    if past_key is not None and past_value is not None:
        k, v = concatenated(context, [past_key, k], 2), concatenated(context, [past_value, v], 2)
        need_shape("V with its past", v, (*k.shape[:3], v.shape[3]))
    keys = k.shape[2]

    products = context.stage(
        (batch, heads, queries, keys),
        lambda b, h, i, j: reduce(
            "add", [features], lambda d: widened(q[b, h, i, d]) * widened(k[b, h // sharing, j, d])
        ),
    )
    factor = 1 / math.sqrt(max(features, 1)) if scale is None else scale
    scaled = _each(context, products, lambda x: x * factor)
    capped = _each(context, scaled, lambda x: op("tanh", x / softcap) * softcap) if softcap > 0 else scaled
    scores = capped if mask is None else _masked(context, capped, mask)
    scores = _banded(
        context, scores, keys - new, lengths, left_window_size, 0 if is_causal else right_window_size
    )
    hides = (mask is not None and not mask_is_finite) or lengths is not None or left_window_size >= 0
    weights = _probabilities(context, scores, hides)
    mixed = context.stage(
        (batch, heads, queries, v.shape[3]),
        lambda b, h, i, d: reduce(
            "add", [keys], lambda j: weights[b, h, i, j] * as_result(v[b, h // sharing, j, d], weights.dtype)
        ),
    )
    y = converted(context, mixed, query.dtype)
    shown = (scaled, capped, scores, weights)[qk_matmul_output_mode]
    return [
        join_heads(context, y) if query.rank == 3 else y,
        k,
        v,
        converted(context, shown, query.dtype) if any(context.outputs[3:]) else None,
    ]


def _angles(context: Context, cache: Tensor, positions: Tensor | None, shape: tuple[int, int, int]) -> Tensor:
    """A cache of sines or cosines, by batch, token and pair of features."""
    if positions is not None:
        table = cache
        if table.rank != 2 or positions.rank != 2:
            raise ModelError("position_ids and the caches that they index must have two axes each")

        def element(b: Index, t: Index, pair: Index) -> Expr:
            position = positions[b, t]
            inside = op("and", op("le", 0, position), op("lt", position, table.shape[0]))
            return require(table[lookup(position, table.shape[0]), pair], inside, "index")

        cache = context.stage((*positions.shape, table.shape[1]), element)
    need_shape("each cache, for these tokens,", cache, (1, *shape[1:]) if cache.shape[:1] == (1,) else shape)
    return cache


@lowers("RotaryEmbedding")
def rotary_embedding(
    context: Context,
    x: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    need_floats(x)
    need_one_type(x, cos_cache, sin_cache)
    split = split_heads(context, x, num_heads)
    batch, _, tokens, features = split.shape
    rotated = rotary_embedding_dim or features
    if rotated % 2 or not 0 < rotated <= features:
        raise ModelError(f"{rotated} of a head's {features} features cannot be rotated in pairs")
    pairs = rotated // 2
    cos, sin = (
        _angles(context, cache, positions, (batch, tokens, pairs)) for cache in (cos_cache, sin_cache)
    )

    def element(b: Index, h: Index, t: Index, d: Index) -> Expr:
        pair, second = (d // 2 % pairs, d % 2) if interleaved else (d % pairs, d // pairs % 2)
        partner = pair * 2 + 1 - second if interleaved else pair + (1 - second) * pairs
        own, across = widened(split[b, h, t, d]), widened(split[b, h, t, partner])
        cosine, sine = (widened(broadcast_read(table, [b, t, pair])) for table in (cos, sin))
        turned = own * cosine + guard(second, 1, -across, across) * sine
        return as_result(guard(d, rotated, turned, own), x.dtype)

    y = context.stage(split.shape, element)
    return join_heads(context, y) if x.rank == 3 else y
