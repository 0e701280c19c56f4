"""Conv and ConvTranspose, in any number of dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ridgefuse.errors import ModelError
from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.ops.common import (
    choice,
    widened,
)
from ridgefuse.importer.ops.conv_window import (
    AUTO_PADS,
    Window,
    padded,
    per_axis,
    sliding_windows,
    sources,
    spatial_shape,
)
from ridgefuse.importer.ops.linear import Loader, load_wide
from ridgefuse.importer.ops.reduce_rows import (
    Indices,
    converted,
    need_one_type,
    need_shape,
)
from ridgefuse.ir.expr import Expr, Tensor, as_result, guard, reduce
from ridgefuse.ir.index import Index
from ridgefuse.ir.types import DType


def _check_weights(
    x: Tensor, w: Tensor, group: int, kernel_shape: Sequence[int] | None, transposed: bool
) -> None:
    spatial_shape(x.shape)
    fits = w.rank == x.rank and group > 0 and w.shape[0] % group == 0 and 0 not in w.shape[2:]
    if not fits or x.shape[1] != (w.shape[0] if transposed else w.shape[1] * group):
        raise ModelError(
            f"weights of shape {list(w.shape)} with group={group} do not fit the input {list(x.shape)}"
        )
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise ModelError(
            f"kernel_shape is {list(kernel_shape)}, but the weights have the shape {list(w.shape)}"
        )


def with_bias(context: Context, total: Tensor, bias: Tensor | None, dtype: DType) -> Tensor:
    if bias is None:
        return converted(context, total, dtype)
    need_shape("the bias", bias, total.shape[1:2])
    return context.stage(total.shape, lambda *i: as_result(total[i] + widened(bias[i[1]]), dtype))


def convolution(
    context: Context,
    x: Tensor,
    w: Tensor,
    load_x: Loader = load_wide,
    load_w: Loader = load_wide,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    **geometry: Any,
) -> Tensor:
    """The stage for a convolution without its bias."""
    _check_weights(x, w, group, kernel_shape, transposed=False)
    windows = sliding_windows(x.shape, w.shape[2:], **geometry)
    outputs_per_group = max(w.shape[0] // group, 1)

    def element(n: Index, m: Index, *steps: Index) -> Expr:
        def term(c: Index, *taps: Index) -> Expr:
            at = sources(windows, steps, taps)
            activation = load_x(x, [n, m // outputs_per_group * w.shape[1] + c, *at])
            return padded(activation, at, x.shape[2:], 0) * load_w(w, [m, c, *taps])

        return reduce("add", w.shape[1:], term)

    return context.stage((x.shape[0], w.shape[0], *(window.steps for window in windows)), element)


@lowers("Conv")
def conv(context: Context, x: Tensor, w: Tensor, bias: Tensor | None = None, **attributes: Any) -> Tensor:
    need_one_type(x, w, bias)
    return with_bias(context, convolution(context, x, w, **attributes), bias, x.dtype)


def _transposed_windows(
    x: Tensor,
    w: Tensor,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> list[Window]:
    """The windows of the convolution that is transposed: they slide over the output, once per input."""
    rank = x.rank - 2
    choice("auto_pad", auto_pad or "NOTSET", *AUTO_PADS)
    strides, dilations = per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1)
    pads = per_axis("pads", None if auto_pad == "VALID" else pads, 2 * rank, 0)
    extra = per_axis("output_padding", output_padding, rank, 0)
    if output_shape:
        # Some exporters include the batch and channel axes.
        output_shape = per_axis("output_shape", output_shape[2 * (len(output_shape) == x.rank) :], rank, 1)
    windows = []
    for axis, (steps, taps, stride) in enumerate(zip(x.shape[2:], w.shape[2:], strides, strict=True)):
        full = (steps - 1) * stride + (taps - 1) * dilations[axis] + 1 + extra[axis]
        before, extent = pads[axis], full - pads[axis] - pads[rank + axis]
        if output_shape or auto_pad.startswith("SAME"):
            extent = output_shape[axis] if output_shape else steps * stride
            before = (max(full - extent, 0) + (auto_pad != "SAME_UPPER")) // 2
        if extent < 1:
            raise ModelError(f"the pads {list(pads)} leave nothing of the output's axis {axis + 2}")
        windows.append(Window(extent, taps, stride, dilations[axis], before, full - extent - before, steps))
    return windows


def _tap_period(window: Window) -> int:
    """How far apart the taps are that reach the same output."""
    return window.stride // math.gcd(window.stride, window.dilation)


def _reaching(window: Window, output: Index, turn: Index) -> tuple[Index, Index]:
    """The step and tap of solution number `turn` of `window.source(step, tap) == output`."""
    period = _tap_period(window)
    common = window.stride // period
    place, dilation = (output + window.before) // common, window.dilation // common
    phase = place % period * pow(dilation, -1, period) % period
    return place // period - phase * dilation // period - turn * dilation, phase + turn * period


@lowers("ConvTranspose")
def conv_transpose(
    context: Context,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    **geometry: Any,
) -> Tensor:
    need_one_type(x, w, bias)
    _check_weights(x, w, group, kernel_shape, transposed=True)
    windows = _transposed_windows(x, w, **geometry)
    inputs_per_group, outputs_per_group = w.shape[0] // group, max(w.shape[1], 1)

    def term(n: Index, m: Index, outputs: Indices, c: Index, turns: Indices) -> Expr:
        steps, taps = zip(*map(_reaching, windows, outputs, turns), strict=True)
        channel = m // outputs_per_group * inputs_per_group + c
        # Past the last tap both factors are zero, so that an infinite input cannot spread as NaN.
        activation = padded(widened(x[n, channel, *steps]), [*steps, *taps], x.shape[2:] + w.shape[2:], 0)
        for window, output in zip(windows, outputs, strict=True):
            gap = (output + window.before) % math.gcd(window.stride, window.dilation)
            activation = guard(gap, 1, activation, 0)
        return activation * padded(widened(w[channel, m % outputs_per_group, *taps]), taps, w.shape[2:], 0)

    extents = [inputs_per_group, *(-(-window.taps // _tap_period(window)) for window in windows)]
    total = context.stage(
        (x.shape[0], w.shape[1] * group, *(window.extent for window in windows)),
        lambda n, m, *outputs: reduce("add", extents, lambda c, *turns: term(n, m, outputs, c, turns)),
    )
    return with_bias(context, total, bias, x.dtype)
