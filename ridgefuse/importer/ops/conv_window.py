"""The geometry of sliding windows, shared by convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ridgefuse.errors import ModelError
from ridgefuse.importer.ops.common import (
    choice,
)
from ridgefuse.importer.ops.reduce_rows import Indices
from ridgefuse.ir.expr import Expr, Operand, guard
from ridgefuse.ir.index import Index
from ridgefuse.ir.size import larger
from ridgefuse.ir.types import Shape

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class Window:
    """A window along one axis of `extent` elements, which stops at `steps` places."""

    extent: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    steps: int

    def source(self, step: Index, tap: Index) -> Index:
        return step * self.stride + tap * self.dilation - self.before


def per_axis(name: str, values: Sequence[int] | None, count: int, least: int) -> Sequence[int]:
    """An attribute of `count` integers, whose default is also the least value allowed."""
    if not values:
        return (least,) * count
    if len(values) != count or min(values) < least:
        raise ModelError(f"{name} must be {count} integers of at least {least}, but is {list(values)}")
    return values


def spatial_shape(shape: Shape) -> Shape:
    if len(shape) < 3:
        raise ModelError(f"its input needs batch, channel and spatial axes, but has the shape {list(shape)}")
    return shape[2:]


def sliding_windows(
    shape: Shape,
    kernel_shape: Sequence[int],
    *,
    overhang: bool = False,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> list[Window]:
    """The window along each spatial axis of an input of this shape.

    With `overhang` a window may be larger than the padded input, as in ONNX Runtime's pools: by less than a
    stride it stops once, and by less than two it gives an empty result.
    """
    extents = spatial_shape(shape)
    rank = len(extents)
    choice("auto_pad", auto_pad or "NOTSET", *AUTO_PADS)
    if len(kernel_shape) != rank or min(kernel_shape) < 1:
        raise ModelError(f"a kernel of shape {list(kernel_shape)} does not fit the input {list(shape)}")
    strides, dilations = per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1)
    pads = per_axis("pads", None if auto_pad == "VALID" else pads, 2 * rank, 0)
    windows = []
    for axis, (extent, taps, stride) in enumerate(zip(extents, kernel_shape, strides, strict=True)):
        span = (taps - 1) * dilations[axis] + 1
        before, after = pads[axis], pads[rank + axis]
        if auto_pad.startswith("SAME"):
            steps = -(-extent // stride)
            total = larger((steps - 1) * stride + span - extent, 0)
            before = (total + (auto_pad == "SAME_LOWER")) // 2
            after = total - before
        else:
            room = extent + before + after - span
            steps = (
                room + (stride - 1 if ceil_mode or (overhang and room < 0 < extent) else 0)
            ) // stride + 1
            if ceil_mode and (steps - 1) * stride >= extent + before:
                steps -= 1  # a window may not start in the padding at the end
            if steps < (1 if extent and not overhang else 0):
                raise ModelError(
                    f"a window of {span} does not fit axis {axis + 2} of {list(shape)}, even with its padding"
                )
        windows.append(Window(extent, taps, stride, dilations[axis], before, after, steps))
    return windows


def sources(windows: Sequence[Window], steps: Indices, taps: Indices) -> list[Index]:
    return [window.source(step, tap) for window, step, tap in zip(windows, steps, taps, strict=True)]


def padded(value: Expr, at: Indices, extents: Sequence[int], fill: Operand) -> Expr:
    """`value` where every index is below its extent and not negative, and `fill` elsewhere."""
    for index, extent in reversed(list(zip(at, extents, strict=True))):
        value = guard(index, extent, value, fill)
    return value
