"""The pools: maximum, average and Lp, over windows or over whole images."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ridgefuse.errors import ModelError, UnsupportedError
from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.ops.common import (
    choice,
    widened,
)
from ridgefuse.importer.ops.conv_window import Window, padded, sliding_windows, sources
from ridgefuse.importer.ops.reduce import REDUCTIONS
from ridgefuse.importer.ops.reduce_rows import (
    Indices,
    Rows,
    converted,
    is_extreme,
    need_floats,
    rows_along,
)
from ridgefuse.ir.expr import Expr, Reducer, Tensor, as_result, cast, const, identity, op, reduce, value_of
from ridgefuse.ir.index import ZERO, Index, constant, flatten
from ridgefuse.ir.size import is_live, lesser
from ridgefuse.ir.types import INT_MAX, Array, DType


def _pooled(
    context: Context,
    x: Tensor,
    windows: Sequence[Window],
    reducer: Reducer,
    term: Callable[[Indices, Indices], Expr],
) -> Tensor:
    """Reduce `term(input's indices, output's indices)` over the part of each window inside the input."""

    def element(*i: Index) -> Expr:
        def tap(*taps: Index) -> Expr:
            at = sources(windows, i[2:], taps)
            value = term([*i[:2], *at], i)
            return padded(value, at, x.shape[2:], identity(reducer, value.dtype))

        return reduce(reducer, [window.taps for window in windows], tap)

    return context.stage((*x.shape[:2], *(window.steps for window in windows)), element)


@lowers("MaxPool")
def max_pool(
    context: Context, x: Tensor, *, kernel_shape: Sequence[int], storage_order: int = 0, **geometry: Any
) -> list[Tensor]:
    choice("storage_order", storage_order, 0, 1)
    windows = sliding_windows(x.shape, kernel_shape, overhang=True, **geometry)
    peak = _pooled(context, x, windows, "max", lambda at, _: widened(x[at]))
    y = converted(context, peak, x.dtype)
    if not any(context.outputs[1:]):
        return [y]

    def candidate(at: Indices, i: Indices) -> Expr:
        return op("where", is_extreme(widened(x[at]), peak[i]), value_of(flatten(at, x.shape)), INT_MAX)

    first = _pooled(context, x, windows, "min", candidate)

    def index(*i: Index) -> Expr:
        position = _column_major(first[i], x) if storage_order else first[i]
        return cast(op("where", op("eq", first[i], INT_MAX), -1, position), "int64")

    return [y, context.stage(first.shape, index)]


def _column_major(position: Expr, x: Tensor) -> Expr:
    """A row-major position, with the order of the spatial axes reversed."""
    extents = [max(extent, 1) for extent in x.shape[2:]]
    result = position - op("mod", position, math.prod(extents))
    for axis, extent in enumerate(extents):
        result += op("mod", position / math.prod(extents[axis + 1 :]), extent) * math.prod(extents[:axis])
    return result


def _tap_counts(window: Window, with_padding: bool) -> Array:
    """How many taps count at each step. What ceil_mode adds beyond the padding never does."""
    low, high = (-window.before, window.extent + window.after) if with_padding else (0, window.extent)
    starts = np.arange(window.steps) * window.stride - window.before
    first, end = (np.clip(-((starts - edge) // window.dilation), 0, window.taps) for edge in (low, high))
    return np.asarray(np.maximum(end - first, 1))


def _live_count(window: Window, step: Index, with_padding: bool) -> Expr:
    """The same at one step, as a formula."""
    edges = (-window.before, window.extent + window.after) if with_padding else (0, window.extent)
    reached = (-((window.source(step, ZERO) - edge) // window.dilation) for edge in edges)
    first, end = (lesser(-lesser(-taps, ZERO), constant(window.taps)) for taps in reached)
    return value_of(-lesser(first - end, constant(-1)))


@lowers("AveragePool")
def average_pool(
    context: Context, x: Tensor, *, kernel_shape: Sequence[int], count_include_pad: int = 0, **geometry: Any
) -> Tensor:
    need_floats(x)
    windows = sliding_windows(x.shape, kernel_shape, overhang=True, **geometry)
    total = _pooled(context, x, windows, "add", lambda at, _: widened(x[at]))
    unsettled = count_include_pad and geometry.get("ceil_mode") and any(w.dilation > 1 for w in windows)
    if is_live(*x.shape[2:]) and not unsettled:

        def mean(*i: Index) -> Expr:
            each = (_live_count(*pair, bool(count_include_pad)) for pair in zip(windows, i[2:], strict=True))
            return as_result(total[i] / cast(math.prod(each, start=const(1, "int32")), total.dtype), x.dtype)

        return context.stage(total.shape, mean)
    counts = [_tap_counts(window, bool(count_include_pad)) for window in windows]
    if count_include_pad and context.opset < 19 and not geometry.get("ceil_mode"):
        # Here ONNX Runtime also counts the taps by which a window is larger than its padded input.
        counts = [np.full(window.steps, window.taps) for window in windows]
    dilated = [count for window, count in zip(windows, counts, strict=True) if window.dilation > 1]
    if count_include_pad and any(count[-1] != count[0] for count in dilated if count.size):
        # ONNX's own test counts the taps that ceil_mode adds to a dilated window; ONNX Runtime does not.
        raise UnsupportedError(
            "implementations disagree on the divisor of a dilated window that ceil_mode takes past its "
            "padding: set count_include_pad or ceil_mode to 0"
        )
    if not total.size or all(count.min() == count.max() for count in counts):
        divisor = math.prod(int(count.max(initial=1)) for count in counts)
        return context.stage(total.shape, lambda *i: as_result(total[i] / divisor, x.dtype))
    table = context.constant(np.asarray(math.prod(np.ix_(*counts)), total.dtype))
    return context.stage(total.shape, lambda *i: as_result(total[i] / table[i[2:]], x.dtype))


def _power(value: Expr, p: float) -> Expr:
    if p <= 0:
        raise ModelError(f"p must be positive, but is {p}")
    value = widened(value)
    return value * value if p == 2 else op("abs", value) if p == 1 else op("pow", op("abs", value), p)


def _root(context: Context, total: Tensor, p: float, dtype: DType) -> Tensor:
    if p == 1:
        return converted(context, total, dtype)
    return context.stage(
        total.shape,
        lambda *i: as_result(op("sqrt", total[i]) if p == 2 else op("pow", total[i], 1 / p), dtype),
    )


@lowers("LpPool")
def lp_pool(
    context: Context, x: Tensor, *, kernel_shape: Sequence[int], p: int = 2, **geometry: Any
) -> Tensor:
    need_floats(x)
    windows = sliding_windows(x.shape, kernel_shape, overhang=True, **geometry)
    return _root(context, _pooled(context, x, windows, "add", lambda at, _: _power(x[at], p)), p, x.dtype)


def _images(x: Tensor) -> Rows:
    need_floats(x)
    if x.rank < 2:
        raise ModelError(f"its input needs a batch and a channel axis, but has the shape {list(x.shape)}")
    return rows_along(x.shape, range(2, x.rank))


@lowers("GlobalAveragePool")
def global_average_pool(context: Context, x: Tensor) -> Tensor:
    return REDUCTIONS["ReduceMean"](context, x, _images(x))


@lowers("GlobalMaxPool")
def global_max_pool(context: Context, x: Tensor) -> Tensor:
    return REDUCTIONS["ReduceMax"](context, x, _images(x))


@lowers("GlobalLpPool")
def global_lp_pool(context: Context, x: Tensor, *, p: int = 2) -> Tensor:
    return _root(context, _images(x).reduce(context, "add", lambda at: _power(x[at], p)), p, x.dtype)
