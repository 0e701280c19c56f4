"""Resize and Upsample. Source indices come from the host, since a device's division is loose at ties."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from ridgefuse.errors import ModelError, UnsupportedError
from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.ops.common import choice, integers, normalize_axes, replaced
from ridgefuse.importer.ops.conv_window import padded
from ridgefuse.importer.ops.reduce_rows import Indices, converted
from ridgefuse.importer.ops.resize_live import resized_along, scaled
from ridgefuse.importer.ops.resize_taps import (
    ROUNDINGS,
    TRANSFORMS,
    ResizedAxis,
    weighted_taps,
    written_scale,
)
from ridgefuse.ir.expr import Expr, Tensor, cast, lookup, op, reduce, value_of
from ridgefuse.ir.index import Index, constant
from ridgefuse.ir.size import NeedsStatic, extent_at, is_live, symbols_of
from ridgefuse.ir.types import INT_MAX, Array, DType, is_float

# An axis's tables are built before any tensor's size is checked, so their own size needs a bound.
_MAX_EXTENT = 1 << 24
# Up to a cubic's four taps are written out, so that the stage is elementwise and fuses freely.
_UNROLLED_TAPS = 4


def _formula(table: Array, axis: ResizedAxis) -> Callable[[Index], Index] | None:
    """The function `(a * i + b) // c` that gives the table, if the axis suggests one."""
    outputs = np.arange(axis.new)
    for step in (1 / axis.scale, Fraction(axis.old - 1, max(axis.new - 1, 1))):
        a, c = step.numerator, step.denominator
        if a * axis.new + c * (int(np.abs(table).max()) + 1) < INT_MAX:
            slack = c * table - a * outputs
            if (b := int(slack.max())) - slack.min() < c:
                return lambda i: (i * a + b) // c
    return None


def _source(context: Context, first: Array, axis: ResizedAxis) -> Callable[[Index, Index], Index]:
    """The index of an output's tap, clamped to the input."""
    if formula := _formula(first, axis):
        return lambda i, tap: lookup(value_of(formula(i) + tap), axis.old)
    stored = context.constant(first.astype(np.int32))
    return lambda i, tap: lookup(stored[i] + value_of(tap), axis.old)


def _nearest(
    context: Context, x: Tensor, axes: Mapping[int, ResizedAxis], tables: Mapping[int, Array]
) -> Tensor:
    """Axes share a stage, up to the two tables that it may read beside its input."""
    remaining = list(axes)
    while remaining:
        stored = [number for number in remaining if _formula(tables[number], axes[number]) is None]
        now, remaining = [number for number in remaining if number not in stored[2:]], stored[2:]
        sources = {number: _source(context, tables[number], axes[number]) for number in now}
        x = _picked(context, x, [axes[n].new if n in now else old for n, old in enumerate(x.shape)], sources)
    return x


def _picked(
    context: Context, x: Tensor, shape: Sequence[int], sources: Mapping[int, Callable[[Index, Index], Index]]
) -> Tensor:
    return context.stage(
        shape,
        lambda *i: x[
            [sources[n](index, constant(0)) if n in sources else index for n, index in enumerate(i)]
        ],
    )


def _interpolated(
    context: Context, x: Tensor, number: int, axis: ResizedAxis, first: Array, weights: Array
) -> Tensor:
    source, taps = _source(context, first, axis), weights.shape[1]
    real = "float64" if x.dtype == "float64" else "float32"
    table = context.constant(weights.astype(real))

    def term(i: Indices, tap: Index) -> Expr:
        return cast(x[replaced(i, number, source(i[number], tap))], real) * table[i[number], tap]

    def element(*i: Index) -> Expr:
        if taps > _UNROLLED_TAPS:
            return reduce("add", [taps], lambda tap: term(i, tap))
        return sum((term(i, constant(tap)) for tap in range(1, taps)), term(i, constant(0)))

    return context.stage(replaced(x.shape, number, axis.new), element)


def _restored(context: Context, y: Tensor, dtype: DType) -> Tensor:
    """Interpolated values in the input's type. Integers are rounded and saturated."""
    if is_float(dtype) or y.dtype == dtype:
        return converted(context, y, dtype)
    limits = np.iinfo(dtype)
    # The largest float32 that does not exceed the type's maximum.
    high = limits.max - (limits.max >> 24)
    return context.stage(
        y.shape, lambda *i: cast(op("min", op("max", op("round", y[i]), limits.min), high), dtype)
    )


def _extrapolated(context: Context, y: Tensor, axes: Mapping[int, ResizedAxis], fill: float) -> Tensor:
    """Coordinates are monotonic, so the outputs that lie inside the input are one range on each axis."""
    starts, counts = {}, []
    for number, axis in axes.items():
        coordinates = axis.coordinates("tf_crop_and_resize")
        inside = (coordinates >= 0) & (coordinates <= axis.old - 1)
        starts[number] = int(inside.argmax())
        counts.append(int(inside.sum()))
    return context.stage(
        y.shape,
        lambda *i: padded(y[i], [i[number] - start for number, start in starts.items()], counts, fill),
    )


def _by_scales(extents: Sequence[int], scales: Sequence[float]) -> list[ResizedAxis]:
    if len(scales) != len(extents) or not all(0 < scale < math.inf for scale in scales):
        raise ModelError(f"it needs {len(extents)} positive scales, but has {list(scales)}")
    # The product is rounded to float32, the scales' type, before its floor is taken.
    return [
        ResizedAxis(
            old,
            scaled(old, written_scale(scale))
            if scale == 1 or is_live(old)
            else math.floor(np.float32(min(old * scale, INT_MAX))),
            written_scale(scale),
        )
        for old, scale in zip(extents, scales, strict=True)
    ]


def _by_sizes(extents: Sequence[int], sizes: Sequence[int], policy: str) -> list[ResizedAxis]:
    if len(sizes) != len(extents) or any(size < 0 for size in sizes):
        raise ModelError(f"it needs {len(extents)} sizes that are not negative, but has {list(sizes)}")
    if any(new and not old for old, new in zip(extents, sizes, strict=True)):
        raise ModelError(f"the empty shape {list(extents)} cannot be resized to {list(sizes)}")
    if is_live(*extents, *sizes) and policy == "stretch":
        usual = [
            (extent_at(new, {}), extent_at(old, {}) or 1) for old, new in zip(extents, sizes, strict=True)
        ]
        return [
            ResizedAxis(old, new, Fraction(*own), True)
            for old, new, own in zip(extents, sizes, usual, strict=True)
        ]
    extents, sizes = list(map(int, extents)), list(map(int, sizes))
    scales = [Fraction(new, old) if old else Fraction(1) for old, new in zip(extents, sizes, strict=True)]
    if choice("keep_aspect_ratio_policy", policy, "stretch", "not_larger", "not_smaller") != "stretch":
        scales = [(min if policy == "not_larger" else max)(scales)] * len(scales)
    return [
        ResizedAxis(old, int(old * scale + Fraction(1, 2)), scale)
        for old, scale in zip(extents, scales, strict=True)
    ]


def _resized(
    context: Context,
    x: Tensor,
    axes: Mapping[int, ResizedAxis],
    mode: str,
    transform: str,
    rounding: str | None,
    cubic_a: float = 0.0,
    antialias: bool = False,
    exclude_outside: bool = False,
    fill: float = 0.0,
) -> Tensor:
    """Before opset 11 there is no `rounding`: it is down where an axis grows, and up where it shrinks."""
    shape = [axes[number].new if number in axes else old for number, old in enumerate(x.shape)]
    if 0 in shape:
        return context.stage(shape, lambda *i: x[(0,) * x.rank])
    axes = {n: axis for n, axis in axes.items() if not axis.is_unchanged}
    live = {n: axes.pop(n) for n in sorted(axes, reverse=True) if is_live(axes[n].old, axes[n].new)}
    if live and mode != "nearest" and (antialias or (mode == "cubic" and exclude_outside)):
        raise NeedsStatic(symbols_of(size for axis in live.values() for size in (axis.old, axis.new)))
    dtype, cubic = x.dtype, cubic_a if mode == "cubic" else None
    for n, axis in live.items():
        nearest = rounding or ("floor" if axis.scale >= 1 else "ceil") if mode == "nearest" else None
        scale = None if axis.stretched else axis.scale
        x = resized_along(context, x, n, axis.new, scale, transform, nearest, cubic)
    if any(max(axis.old, axis.new) > _MAX_EXTENT for axis in axes.values()):
        raise UnsupportedError(
            f"an axis of over {_MAX_EXTENT} elements cannot be resized: resize it in parts"
        )
    coordinates = {n: np.clip(axis.coordinates(transform), -1, axis.old) for n, axis in axes.items()}
    if choice("mode", mode, "nearest", "linear", "cubic") == "nearest":
        tables = {
            n: ROUNDINGS[rounding or ("floor" if axis.scale >= 1 else "ceil")](coordinates[n]).astype(
                np.int64
            )
            for n, axis in axes.items()
        }
        y = _nearest(context, x, axes, tables)
    elif dtype == "bool":
        raise ModelError(f"bools cannot be interpolated: its mode must be 'nearest', but is {mode!r}")
    else:
        y = x
        # The axes that shrink most go first, which keeps the tensors in between small.
        for n, axis in sorted(axes.items(), key=lambda item: (item[1].new / item[1].old, -item[0])):
            taps = weighted_taps(axis, coordinates[n], cubic, antialias, exclude_outside)
            y = _interpolated(context, y, n, axis, *taps)
        y = _restored(context, y, dtype)
    return _extrapolated(context, y, axes, fill) if transform == "tf_crop_and_resize" else y


def _floats(context: Context, tensor: Tensor) -> list[float]:
    return [float(value) for value in context.value(tensor).reshape(-1)]


@lowers("Upsample")
def upsample(
    context: Context,
    x: Tensor,
    factors: Tensor | None = None,
    *,
    mode: str = "nearest",
    scales: Sequence[float] = (),
) -> Tensor:
    axes = _by_scales(x.shape, scales if factors is None else _floats(context, factors))
    return _resized(
        context, x, dict(enumerate(axes)), choice("mode", mode, "nearest", "linear"), "asymmetric", None
    )


@lowers("Resize")
def resize(
    context: Context,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    if context.opset < 11:
        return upsample(context, x, roi, mode=mode)  # the second input was the scales
    transform = choice("coordinate_transformation_mode", coordinate_transformation_mode, *TRANSFORMS)
    numbers = normalize_axes(axes, x.rank) or range(x.rank)
    extents = [x.shape[number] for number in numbers]
    roi, scales, sizes = (
        tensor if tensor is not None and tensor.size else None for tensor in (roi, scales, sizes)
    )
    if scales is not None and sizes is None:
        resized = _by_scales(extents, _floats(context, scales))
    elif sizes is not None and scales is None:
        resized = _by_sizes(extents, integers(context, sizes), keep_aspect_ratio_policy)
    else:
        raise ModelError("it needs either scales or sizes, and not both")
    if transform == "tf_crop_and_resize" and roi is not None:
        edges, count = _floats(context, roi), len(resized)
        if len(edges) != 2 * count or not all(map(math.isfinite, edges)):
            raise ModelError(f"roi must be {2 * count} finite numbers, but is {edges}")
        resized = [replace(axis, region=(edges[n], edges[count + n])) for n, axis in enumerate(resized)]
    return _resized(
        context,
        x,
        dict(zip(numbers, resized, strict=True)),
        mode,
        transform,
        choice("nearest_mode", nearest_mode, *ROUNDINGS),
        cubic_coeff_a,
        bool(antialias),
        bool(exclude_outside),
        extrapolation_value,
    )
