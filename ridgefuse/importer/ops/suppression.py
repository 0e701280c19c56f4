"""NonMaxSuppression, as a loop. Each trip keeps the best box left in every class, and drops its overlaps."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ridgefuse.errors import ModelError
from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.ops.common import choice, known, reshaped, single
from ridgefuse.importer.ops.loops import Trip, looped
from ridgefuse.importer.ops.selection import selected
from ridgefuse.importer.ops.sorting import sort_key
from ridgefuse.ir.expr import Expr, Tensor, cast, chosen, const, lookup, op, reduce, value_of
from ridgefuse.ir.index import Index, unflatten
from ridgefuse.ir.size import alike, capacity
from ridgefuse.ir.types import INT_MAX, INT_MIN

_GONE = INT_MIN  # below every score's key
_USUAL_TRIPS = 10


@lowers("NonMaxSuppression")
def non_max_suppression(
    context: Context,
    boxes: Tensor,
    scores: Tensor,
    per_class: Tensor | None = None,
    overlap: Tensor | None = None,
    least: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    if scores.rank != 3 or not alike(boxes.shape, (scores.shape[0], scores.shape[2], 4)):
        raise ModelError(f"boxes of the shape {list(boxes.shape)} do not fit the scores {list(scores.shape)}")
    batch, classes, count = scores.shape
    trips, limit = capacity(count), None
    if per_class is None or not per_class.size or not scores.size:
        trips = 0
    elif (stated := known(context, per_class)) is not None:
        trips = min(int(stated.item()), trips)
    else:
        limit = cast(op("max", op("min", single(per_class), trips), 0), "int32")
    if trips <= 0:
        return context.constant(np.zeros((0, 3), "int64"))
    corners = _corners(context, boxes, centred=choice("center_point_box", center_point_box, 0, 1) == 1)
    most = single(overlap) if overlap and overlap.size else const(0, "float32")

    def candidate(*i: Index) -> Expr:
        key = sort_key(scores[i])
        return op("where", op("lt", single(least), scores[i]), key, _GONE) if least and least.size else key

    def trip(number: Expr, state: Sequence[Tensor]) -> Trip:
        keys, kept = state
        tops = context.stage((batch, classes), lambda *i: reduce("max", [count], lambda n: keys[*i, n]))

        def holder(i: Sequence[Index], n: Index) -> Expr:
            is_top = op("and", op("eq", keys[*i, n], tops[i]), op("lt", _GONE, tops[i]))
            return op("where", is_top, value_of(n), INT_MAX)

        picks = context.stage(tops.shape, lambda *i: reduce("min", [count], lambda n: holder(i, n)))

        def left(b: Index, c: Index, n: Index) -> Expr:
            pick = picks[b, c]
            near = op("lt", most, _shared_part(corners, b, n, lookup(pick, count)))
            return op("where", op("or", op("eq", pick, value_of(n)), near), _GONE, keys[b, c, n])

        def noted(b: Index, c: Index, t: Index) -> Expr:
            return op("where", op("eq", number, value_of(t)), picks[b, c], kept[b, c, t])

        found = context.stage((), lambda: reduce("max", tops.shape, lambda *i: op("lt", _GONE, tops[i])))
        return Trip([context.stage(keys.shape, left), context.stage(kept.shape, noted)], proceeds=found)

    none = context.stage((batch, classes, trips), lambda *_: const(INT_MAX, "int32"))
    first = context.stage(scores.shape, candidate), none
    _, kept = looped(context, trips, first, trip, limit, usual=_USUAL_TRIPS).state
    places = selected(
        context, kept.size, lambda i: op("lt", reshaped(kept, [kept.size], [i]), INT_MAX)
    ).places

    def element(row: Index, column: Index) -> Expr:
        b, c, t = unflatten(lookup(places[row], kept.size), kept.shape)
        return cast(chosen([value_of(b), value_of(c), kept[b, c, t]], column), "int64")

    return context.stage((places.size, 3), element)


def _corners(context: Context, boxes: Tensor, *, centred: bool) -> Tensor:
    """By batch, then the two least and the two greatest coordinates, then box."""

    def element(b: Index, side: Index, n: Index) -> Expr:
        near, far = boxes[b, n, side % 2], boxes[b, n, side % 2 + 2]
        ends = [near - far / 2, near + far / 2] if centred else [op("min", near, far), op("max", near, far)]
        return chosen(ends, side // 2)

    return context.stage((boxes.shape[0], 4, boxes.shape[1]), element)


def _shared_part(corners: Tensor, b: Index, one: Index, other: Index) -> Expr:
    """Two boxes' intersection over their union."""

    def area(first: Index, second: Index) -> Expr:
        ends = (
            op("min", corners[b, axis + 2, first], corners[b, axis + 2, second])
            - op("max", corners[b, axis, first], corners[b, axis, second])
            for axis in range(2)
        )
        height, width = (op("max", length, 0) for length in ends)
        return height * width

    both = area(one, other)
    return op("where", op("lt", 0, both), both / (area(one, one) + area(other, other) - both), 0)
