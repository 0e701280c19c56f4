"""Operators on patches of images: Col2Im, DeformConv and RoiAlign."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from functools import reduce as fold
from itertools import product
from typing import Any

from ridgefuse.errors import ModelError
from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.ops.common import choice, integers, known, widened
from ridgefuse.importer.ops.conv_window import Window, sliding_windows, sources
from ridgefuse.importer.ops.quantize_rounding import clamped
from ridgefuse.importer.ops.reduce_rows import need_shape
from ridgefuse.ir.expr import (
    Expr,
    Tensor,
    as_result,
    cast,
    const,
    guard,
    lookup,
    op,
    reduce,
    require,
    value_of,
)
from ridgefuse.ir.index import Index, flatten
from ridgefuse.ir.types import is_float

# Where a region's size sets its number of samples, there is room for one this many times the image's.
REGION_TO_IMAGE = 2
_LEAST_SAMPLES = 4  # along each axis of a bin, so that small maps take regions that are larger still
Tap = tuple[Index, Expr, Expr]  # a position, its weight, and whether it counts


@lowers("Col2Im")
def col2im(context: Context, x: Tensor, image_shape: Tensor, block_shape: Tensor, **geometry: Any) -> Tensor:
    extents, block = integers(context, image_shape), integers(context, block_shape)
    windows = sliding_windows((1, 1, *extents), block, **geometry)
    counts, taps = [window.steps for window in windows], math.prod(block)
    if x.rank != 3 or x.shape[1] % taps or x.shape[2] != math.prod(counts):
        raise ModelError(f"its input {list(x.shape)} is not {counts} blocks of {list(block)}")

    def term(n: Index, c: Index, place: Sequence[Index], *tried: Index) -> Expr:
        found = [_covering(*each) for each in zip(windows, place, tried, strict=True)]
        tap, step, _ = zip(*found, strict=True)
        value = widened(x[n, c * taps + flatten(tap, block), flatten(step, counts)])
        for window, (own_tap, own_step, miss) in zip(windows, found, strict=True):
            value = guard(miss, 1, guard(own_tap, window.taps, guard(own_step, window.steps, value, 0), 0), 0)
        return value

    tries = [-(-window.taps // window.stride) if window.dilation == 1 else window.taps for window in windows]
    return context.stage(
        (x.shape[0], x.shape[1] // taps, *extents),
        lambda n, c, *place: as_result(
            reduce("max" if x.dtype == "bool" else "add", tries, partial(term, n, c, place)), x.dtype
        ),
    )


def _covering(window: Window, place: Index, tried: Index) -> tuple[Index, Index, Index]:
    """A tap and a step of the window that may fall on `place`, and by how much they miss it."""
    place += window.before
    tap = place % window.stride + tried * window.stride if window.dilation == 1 else tried
    start = place - tap * window.dilation
    return tap, start // window.stride, start % window.stride


@lowers("DeformConv")
def deform_conv(
    context: Context,
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    **geometry: Any,
) -> Tensor:
    kernel = w.shape[2:]
    windows = sliding_windows(x.shape, kernel, **geometry)
    (batch, channels), (filters, depth) = x.shape[:2], w.shape[:2]
    divides = min(group, offset_group) > 0 and not filters % group and not channels % offset_group
    if not divides or depth * group != channels or tuple(kernel_shape or kernel) != kernel:
        raise ModelError(f"weights of {list(w.shape)} and its groups do not fit the input {list(x.shape)}")
    steps, rank, taps = [window.steps for window in windows], len(windows), math.prod(kernel)
    need_shape("the offset", offset, [batch, offset_group * taps * rank, *steps])
    if mask:
        need_shape("the mask", mask, [batch, offset_group * taps, *steps])
    if bias:
        need_shape("the bias", bias, [filters])

    def sample(n: Index, c: Index, *rest: Index) -> Expr:
        tap, step = rest[:rank], rest[rank:]
        own = c // (channels // offset_group) * taps + flatten(tap, kernel)
        around = []
        for axis, source in enumerate(sources(windows, step, tap)):
            shift = widened(offset[n, own * rank + axis, *step])
            around.append(_zero_padded(value_of(source, shift.dtype) + shift, windows[axis].extent))
        value = fold(partial(op, "add"), _corners(x, n, c, around))
        return value * widened(mask[n, own, *step]) if mask else value

    columns = context.stage((batch, channels, *kernel, *steps), sample)
    total = context.stage(
        (batch, filters, *steps),
        lambda n, m, *step: reduce(
            "add",
            (depth, *kernel),
            lambda c, *k: columns[n, m // (filters // group) * depth + c, *k, *step] * widened(w[m, c, *k]),
        ),
    )
    return context.stage(
        total.shape, lambda *i: as_result(total[i] + widened(bias[i[1]]) if bias else total[i], x.dtype)
    )


def _zero_padded(coordinate: Expr, extent: int) -> list[Tap]:
    coordinate = clamped(coordinate, -2, extent + 1)
    floor = op("floor", coordinate)
    low, fraction = cast(floor, "int32"), coordinate - floor
    return [
        (lookup(at, extent), weight, op("and", op("le", 0, at), op("lt", at, extent)))
        for at, weight in ((low, 1 - fraction), (low + 1, fraction))
    ]


def _corners(x: Tensor, n: Index, c: Index, around: Sequence[Sequence[Tap]]) -> list[Expr]:
    """The terms of a linear interpolation."""
    terms = []
    for corner in product(*around):
        place, weights, counts = zip(*corner, strict=True)
        value = widened(x[n, c, *place]) * fold(partial(op, "mul"), weights)
        terms.append(op("where", fold(partial(op, "and"), counts), value, 0))
    return terms


@lowers("RoiAlign")
def roi_align(
    context: Context,
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    centring = coordinate_transformation_mode or (
        "half_pixel" if context.opset >= 16 else "output_half_pixel"
    )
    centred = (
        choice("coordinate_transformation_mode", centring, "half_pixel", "output_half_pixel") == "half_pixel"
    )
    choice("mode", mode, "avg", "max")
    bins = output_height, output_width
    if x.rank != 4 or 0 in x.shape[2:] or min(bins) < 1 or sampling_ratio < 0 or not is_float(x.dtype):
        raise ModelError(f"{x} cannot be pooled into {list(bins)} with sampling_ratio={sampling_ratio}")
    need_shape("the regions", rois, [batch_indices.size, 4])
    need_shape("the batch indices", batch_indices, [batch_indices.size])

    def span(r: Index, axis: int) -> tuple[Expr, Expr]:
        """Where a region starts, and the size of its bins."""
        start, end = (widened(rois[r, at - axis]) * spatial_scale - 0.5 * centred for at in (1, 3))
        return start, (end - start if centred else op("max", end - start, 1)) / bins[axis]

    def count(r: Index, axis: int) -> Expr:
        size = span(r, axis)[1]
        return const(sampling_ratio, size.dtype) if sampling_ratio else op("ceil", size)

    def room(axis: int) -> int:
        if sampling_ratio:
            return sampling_ratio
        if (counts := known(context, context.stage(rois.shape[:1], lambda r: count(r, axis)))) is not None:
            return int(counts.max(initial=1))
        return max(-(-REGION_TO_IMAGE * x.shape[2 + axis] // bins[axis]), _LEAST_SAMPLES)

    rooms = room(0), room(1)

    def around(r: Index, axis: int, bin_: Index, sample: Index) -> list[Tap]:
        (start, size), extent = span(r, axis), x.shape[2 + axis]
        at = start + value_of(bin_, size.dtype) * size
        at += (value_of(sample, size.dtype) + 0.5) * size / count(r, axis)
        inside = op("and", op("le", -1, at), op("le", at, extent))
        return [
            (place, weight, inside) for place, weight, _ in _zero_padded(clamped(at, 0, extent - 1), extent)
        ]

    def term(r: Index, c: Index, place: Sequence[Index], *sample: Index) -> Expr:
        taps = [around(r, axis, place[axis], sample[axis]) for axis in (0, 1)]
        corners = _corners(x, lookup(batch_indices[r], x.shape[0]), c, taps)
        value = fold(partial(op, "add" if mode == "avg" else "max"), corners)
        for axis in () if sampling_ratio else (0, 1):
            taken = op("lt", value_of(sample[axis], value.dtype), count(r, axis))
            value = op("where", taken, value, 0 if mode == "avg" else -math.inf)
        return value

    pooled = context.stage(
        (rois.shape[0], x.shape[1], *bins),
        lambda r, c, *place: reduce("add" if mode == "avg" else "max", rooms, partial(term, r, c, place)),
    )

    def element(r: Index, *rest: Index) -> Expr:
        rows, columns, image = count(r, 0), count(r, 1), batch_indices[r]
        value = pooled[r, *rest] / (rows * columns if mode == "avg" else 1)
        value = op("where", op("lt", 0, op("min", rows, columns)), value, 0)
        too_large = op("or", op("lt", rooms[0], rows), op("lt", rooms[1], columns))
        value = require(value, op("not", too_large), "region")
        value = require(value, op("and", op("le", 0, image), op("lt", image, x.shape[0])), "index")
        return as_result(value, x.dtype)

    return context.stage(pooled.shape, element)
