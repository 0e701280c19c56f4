"""MaxUnpool: a scatter, written as a search by each output for the last value that lands on it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ridgefuse.errors import ModelError
from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.ops.common import integers
from ridgefuse.importer.ops.conv_window import Window, padded, per_axis, spatial_shape
from ridgefuse.importer.ops.reduce_rows import Indices, need_floats, need_shape
from ridgefuse.ir.expr import Expr, Tensor, cast, lookup, op, reduce, require, value_of
from ridgefuse.ir.index import ZERO, Index, flatten, unflatten
from ridgefuse.ir.index import strides as strides_of
from ridgefuse.ir.types import Shape

# Up to this many comparisons, every output looks at every index. Past it, each index must lie in its
# own window, as those from MaxPool do, and a run reports one that does not.
_MAX_COMPARISONS = 1 << 24


def _between(value: Expr, low: Index, count: int) -> Expr:
    return op("and", op("le", value_of(low), value), op("lt", value, value_of(low + count)))


def _in_window(target: Expr, i: Indices, windows: Sequence[Window], shape: Shape) -> Expr:
    holds = _between(target, flatten(i[:2], shape[:2]) * math.prod(shape[2:]), math.prod(shape[2:]))
    for window, step, stride in zip(windows, i[2:], strides_of(shape[2:]), strict=True):
        place = op("mod", target / stride, window.extent)
        holds = op("and", holds, _between(place, window.source(step, ZERO), window.taps))
    return holds


@lowers("MaxUnpool")
def max_unpool(
    context: Context,
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    need_floats(x)
    need_shape("the indices", indices, x.shape)
    rank = len(spatial_shape(x.shape))
    kernel, strides = per_axis("kernel_shape", kernel_shape, rank, 1), per_axis("strides", strides, rank, 1)
    pads = per_axis("pads", pads, 2 * rank, 0)
    extents = [(x.shape[2 + a] - 1) * strides[a] + kernel[a] - pads[a] - pads[rank + a] for a in range(rank)]
    shape = (*x.shape[:2], *extents) if output_shape is None else integers(context, output_shape)
    if len(shape) != x.rank or shape[:2] != x.shape[:2] or min(shape[2:]) < 1:
        raise ModelError(f"the shape {list(x.shape)} cannot be unpooled to {list(shape)}")
    windows = [
        Window(shape[2 + a], kernel[a], strides[a], 1, pads[a], pads[rank + a], x.shape[2 + a])
        for a in range(rank)
    ]
    anywhere = x.size * math.prod(shape) <= _MAX_COMPARISONS

    def target(*i: Index) -> Expr:
        value = cast(indices[i], "int32")
        holds = _between(value, ZERO, math.prod(shape)) if anywhere else _in_window(value, i, windows, shape)
        return require(value, op("and", holds, op("eq", cast(value, indices.dtype), indices[i])), "index")

    targets = context.stage(x.shape, target)

    def candidate(i: Indices, k: Indices) -> Expr:
        at = k
        if not anywhere:
            turns = zip(windows, i[2:], k, strict=True)
            at = [*i[:2], *((place + window.before) // window.stride - turn for window, place, turn in turns)]
        lands = op("eq", targets[at], value_of(flatten(i, shape)))
        return padded(op("where", lands, value_of(flatten(at, x.shape)), -1), at, x.shape, -1)

    searched = x.shape if anywhere else [-(-window.taps // window.stride) for window in windows]
    last = context.stage(shape, lambda *i: reduce("max", searched, lambda *k: candidate(i, k)))
    return context.stage(
        shape, lambda *i: op("where", op("lt", last[i], 0), 0, x[unflatten(lookup(last[i], x.size), x.shape)])
    )
