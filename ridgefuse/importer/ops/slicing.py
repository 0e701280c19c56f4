"""Operators that cut, join, pad and mask tensors."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from ridgefuse.errors import ModelError
from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.ops.common import (
    choice,
    integer_elements,
    integers,
    known,
    normalize_axes,
    normalize_axis,
    replaced,
    single,
)
from ridgefuse.ir.expr import Const, Expr, Op, Tensor, cast, const, guard, lookup, op, operand_value, value_of
from ridgefuse.ir.index import Index
from ridgefuse.ir.size import alike, capacity, is_computed, is_live, larger, smaller, steps_in

Numbers = Tensor | Sequence[int]  # an input at newer opsets, and an attribute at older ones
_FEW = 8
_MAX_CHAIN = 8  # a longer Concat tests halves, so that its depth stays logarithmic


def _numbers(context: Context, numbers: Numbers) -> Sequence[int]:
    return integers(context, numbers) if isinstance(numbers, Tensor) else numbers


class _Span(NamedTuple):
    length: int
    start: int | Index = 0
    step: int = 1


def _take(context: Context, x: Tensor, spans: Sequence[_Span]) -> Tensor:
    return context.stage(
        [span.length for span in spans],
        lambda *i: x[[index * span.step + span.start for index, span in zip(i, spans, strict=True)]],
    )


def _span(extent: int, start: int, end: int, step: int) -> _Span:
    """A few elements from an end of a live axis are taken to be there, so that their number is fixed.

    So are those of a fixed axis up to a live end. A run checks that, and otherwise takes another plan.
    """
    far = any(not is_live(bound) and _FEW < abs(bound) < capacity(extent) for bound in (start, end))
    least, most = (smaller, larger) if far or is_computed(extent, start, end) else (min, max)
    start, end = (bound + extent if bound < 0 else bound for bound in (start, end))
    low, high = (0, extent) if step > 0 else (-1, extent - 1)
    start, end = least(most(start, 0), high), least(most(end, low), high)
    step = min(max(step, -capacity(extent) - 1), capacity(extent) + 1)
    return _Span(most(-((start - end) // step), 0), start, step)


def _computed_span(context: Context, extent: int, start: int | Expr, end: int | Expr, step: int) -> _Span:
    low, high = (0, extent) if step > 0 else (-1, extent - 1)
    step = min(max(step, -capacity(extent) - 1), capacity(extent) + 1)

    def placed(bound: int | Expr, least: int) -> Expr:
        at = operand_value(bound, "int64")
        return cast(op("min", op("max", op("where", op("lt", at, 0), at + extent, at), least), high), "int32")

    first, last = placed(start, 0), placed(end, low)
    length = op("max", (last - first + (step - 1 if step > 0 else step + 1)) / step, 0)
    most, hint = steps_in(extent, abs(step)), 0
    # A window of a fixed width is as wide as that, except at the ends of the axis.
    if step > 0 and isinstance(end, Op) and end.name == "add" and start in end.args:
        width = end.args[end.args[0] is start]
        if isinstance(width, Const) and width.value > 0:
            most = hint = min(steps_in(int(width.value), step), capacity(most))
    origin = context.stage((), lambda: first)
    return _Span(context.new_size(length, most, hint), lookup(single(origin), extent), step)


def _bounds(context: Context, numbers: Numbers) -> Sequence[int | Expr]:
    return integer_elements(context, numbers) if isinstance(numbers, Tensor) else numbers


@lowers("Slice")
def slice_(
    context: Context,
    x: Tensor,
    starts: Numbers,
    ends: Numbers,
    axes: Numbers | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    firsts, lasts = _bounds(context, starts), _bounds(context, ends)
    places = normalize_axes(range(len(firsts)) if axes is None else _numbers(context, axes), x.rank)
    strides = (1,) * len(firsts) if steps is None else integers(context, steps)
    if not len(firsts) == len(lasts) == len(places) == len(strides):
        raise ModelError("its starts, ends, axes and steps differ in length")
    if 0 in strides:
        raise ModelError("it has a step of 0")
    spans = [_Span(extent) for extent in x.shape]
    for axis, start, end, step in zip(places, firsts, lasts, strides, strict=True):
        if not isinstance(start, Expr) and not isinstance(end, Expr):
            spans[axis] = _span(x.shape[axis], start, end, int(step))
        elif x.shape[axis]:
            spans[axis] = _computed_span(context, x.shape[axis], start, end, int(step))
    return _take(context, x, spans)


@lowers("Split")
def split_(
    context: Context,
    x: Tensor,
    split: Numbers | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
) -> list[Tensor]:
    axis = normalize_axis(axis, x.rank)
    extent, count = x.shape[axis], len(context.outputs)
    if num_outputs not in (None, count):
        raise ModelError(f"it has {count} outputs, but num_outputs={num_outputs}")
    sizes = [] if split is None else list(_numbers(context, split))
    if not sizes:
        chunk = -(-extent // count)
        uneven = [smaller(chunk, larger(extent - place * chunk, 0)) for place in range(count)]
        sizes = uneven if context.opset >= 18 else [chunk] * count
    if len(sizes) != count or not sum(sizes) >= extent >= sum(sizes) or any(size < 0 for size in sizes):
        raise ModelError(f"an axis of {extent} cannot be split into {count} outputs of {sizes}")
    whole = [_Span(extent) for extent in x.shape]
    return [
        _take(context, x, replaced(whole, axis, _Span(size, end - size)))
        for size, end in zip(sizes, accumulate(sizes), strict=True)
    ]


@lowers("Concat")
def concat(context: Context, *tensors: Tensor, axis: int) -> Tensor:
    axis = normalize_axis(axis, tensors[0].rank)
    # A tensor that is empty along the axis adds nothing, so its other extents need not fit.
    parts = [tensor for tensor in tensors if tensor.size] or list(tensors)
    model = parts[0]
    for tensor in tensors:
        if tensor.rank > axis and tensor.shape[axis] == 0 and tensor is not model:
            continue
        off_axis = (replaced(each.shape, axis, 0) for each in (tensor, model))
        if not (tensor.rank == model.rank > axis and alike(*off_axis)):
            raise ModelError(
                f"the shapes {list(model.shape)} and {list(tensor.shape)} differ off axis {axis}"
            )
    starts = [0, *accumulate(part.shape[axis] for part in parts)]

    def among(first: int, end: int, i: Sequence[Index]) -> Expr:
        place = i[axis] - starts[first]
        if end - first == 1:
            return parts[first][replaced(i, axis, place)]
        middle = first + 1 if end - first <= _MAX_CHAIN else (first + end) // 2
        return guard(place, starts[middle] - starts[first], among(first, middle, i), among(middle, end, i))

    return context.stage(replaced(model.shape, axis, starts[-1]), lambda *i: among(0, len(parts), i))


@lowers("Pad")
def pad(
    context: Context,
    x: Tensor,
    pads: Numbers,
    value: Tensor | float = 0.0,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    choice("mode", mode, "constant", "reflect", "edge", "wrap")
    amounts = _numbers(context, pads)
    places = range(x.rank) if axes is None else normalize_axes(integers(context, axes), x.rank)
    if len(amounts) != 2 * len(places):
        raise ModelError(f"it needs {2 * len(places)} pads, but has {len(amounts)}")
    before, after = [0] * x.rank, [0] * x.rank
    for place, axis in enumerate(places):
        before[axis], after[axis] = amounts[place], amounts[place + len(places)]
    shape = [sum(parts) for parts in zip(x.shape, before, after, strict=True)]

    def filled(*i: Index) -> Expr:
        fill = single(value) if isinstance(value, Tensor) and value.size else const(_number(value), x.dtype)
        inner = [index - shift for index, shift in zip(i, before, strict=True)]
        result = x[inner] if x.size else fill
        for index, extent in reversed(list(zip(inner, x.shape, strict=True))):
            result = guard(index, extent, result, fill)
        return result

    def continued(axis: int, index: Index) -> Index:
        """Negative pads crop first, and what is left is continued."""
        cropped = max(-before[axis], 0)
        kept = x.shape[axis] - cropped - max(-after[axis], 0)
        if kept <= 0 and 0 not in shape:
            raise ModelError(f"axis {axis} has no elements to pad with in mode {mode!r}")
        return (
            _continue(index - max(before[axis], 0), larger(kept, 1), mode, max(before[axis], after[axis]))
            + cropped
        )

    if mode == "constant":
        return context.stage(shape, filled)
    return context.stage(shape, lambda *i: x[[continued(axis, index) for axis, index in enumerate(i)]])


def _number(value: object) -> float:
    return value if isinstance(value, float) else 0


def _continue(index: Index, extent: int, mode: str, reach: int) -> Index:
    """`index` goes at most `reach` past either end."""
    if index.within(extent):
        return index
    if mode == "wrap":
        return index % extent
    if mode == "edge" or extent == 1:
        return lookup(value_of(index), extent)
    last = extent - 1
    if reach > last:
        index %= 2 * last
    end = operand_value(last, "int32")
    return lookup(end - op("abs", end - op("abs", value_of(index))), extent)


@lowers("Trilu")
def trilu(context: Context, x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    if x.rank < 2:
        raise ModelError(f"it needs matrices, but has the shape {list(x.shape)}")
    fixed = None if k is None else known(context, k)
    reach = sum(x.capacity[-2:])

    def element(*i: Index) -> Expr:
        diagonal = i[-1] - i[-2]
        if k is not None and fixed is None:
            own = value_of(diagonal, k.dtype)
            return op("where", op("le", single(k), own) if upper else op("le", own, single(k)), x[i], 0)
        above = diagonal - (0 if fixed is None else min(max(int(fixed.item()), -reach), reach))
        inward = above if upper else -above
        return guard(inward, inward.high + 1, x[i], 0)

    return context.stage(x.shape, element)
