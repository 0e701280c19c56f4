"""A frame of bytes, resized and normalised in one stage, which reads only the pixels that it needs."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import gcd

import numpy as np

from ridgefuse.errors import ModelError
from ridgefuse.importer.context import Context
from ridgefuse.importer.extensions import extension
from ridgefuse.importer.images import DOMAIN, OPERATOR, ImageInput
from ridgefuse.importer.ops.conv_window import padded
from ridgefuse.ir.expr import Expr, Tensor, cast, const, lookup, op, value_of
from ridgefuse.ir.index import Index
from ridgefuse.ir.types import is_float

# The shares of red and blue in brightness, and whether values use all of a byte (ITU-R BT.601, BT.709).
_COLORS = {"bt601": (0.299, 0.114, False), "bt709": (0.2126, 0.0722, False), "jpeg": (0.299, 0.114, True)}


@dataclass(frozen=True)
class _Axis:
    """`old` pixels become `new`, which begin at `start` of the result's. Their centres are aligned."""

    old: int
    new: int
    start: int

    def interpolated(self, at: Index, pixel: Callable[[Index], Expr]) -> Expr:
        # The position is (a * i + b) / c - 1, with nothing negative in it.
        a, b, c = 2 * self.old, self.old + self.new, 2 * self.new
        a, b, c = (each // gcd(a, b, c) for each in (a, b, c))
        position = (at - self.start) * a + b

        def tap(number: int) -> Expr:
            return pixel(lookup(value_of(position // c + (number - 1)), self.old))

        if c == 1:
            return tap(0)
        return tap(0) + (tap(1) - tap(0)) * (value_of(position % c, "float32") * (1 / c))


def _axes(image: ImageInput, sides: Sequence[int]) -> list[_Axis]:
    olds = image.height, image.width
    ratios = [Fraction(side, old) for side, old in zip(sides, olds, strict=True)]
    if image.fit != "stretch":
        ratios = [min(ratios) if image.fit == "pad" else max(ratios)] * 2
    news = [max(round(old * ratio), 1) for old, ratio in zip(olds, ratios, strict=True)]
    return [_Axis(old, new, int((side - new) / 2)) for old, new, side in zip(olds, news, sides, strict=True)]


def _by_channel(channel: Index, values: Sequence[float]) -> Expr:
    """Its tests fold away where a kernel writes the channels out."""
    result: Expr = const(values[2], "float32")
    for number in (1, 0) if len(set(values)) > 1 else ():
        result = op("where", op("eq", value_of(channel), number), const(values[number], "float32"), result)
    return result


def _packed(x: Tensor, image: ImageInput, n: Index, row: Index, column: Index, channel: Index) -> Expr:
    byte = channel if image.format.startswith(image.order) else channel * -1 + 2
    return cast(
        x[n, row, column * image.pixel_bytes + byte] if image.stride else x[n, row, column, byte], "float32"
    )


def _planar(x: Tensor, image: ImageInput, n: Index, row: Index, column: Index, channel: Index) -> Expr:
    red, blue, full = _COLORS[image.colors]
    green, gain = 1 - red - blue, 2.0 if full else 2 * 255 / 224
    by_u, by_v = (0, -blue * (1 - blue) / green, 1 - blue), (1 - red, -red * (1 - red) / green, 0)
    value = cast(x[n, row, column], "float32")
    value = value if full else (value - 16.0) * (255 / 219)
    for place, shares in enumerate((by_u, by_v) if image.format == "nv12" else (by_v, by_u)):
        chroma = cast(x[n, row // 2 + image.height, column // 2 * 2 + place], "float32") - 128.0
        ordered = shares if image.order == "rgb" else shares[::-1]
        value = value + chroma * _by_channel(channel, [gain * share for share in ordered])
    return op("min", op("max", value, 0.0), 255.0)


@extension(OPERATOR, "U", domain=DOMAIN)
def pixels(
    context: Context, x: Tensor, *, image: str, sides: Sequence[int], channels_last: int, to: str
) -> Tensor:
    frame = ImageInput(**json.loads(image))
    if x.shape[1:] != frame.shape:
        raise ModelError(f"its frames must have the shape {list(frame.shape)}")
    rows, columns = _axes(frame, sides)
    read = _planar if frame.is_planar else _packed
    scale = frame.scale if frame.scale is not None else 1 / 255 if is_float(to) else 1.0
    factors, offsets = scale / np.asarray(frame.std), np.divide(frame.mean, frame.std)

    def element(n: Index, *at: Index) -> Expr:
        channel, i, j = (at[2], *at[:2]) if channels_last else at
        value = rows.interpolated(
            i, lambda row: columns.interpolated(j, lambda column: read(x, frame, n, row, column, channel))
        )
        value = padded(value, (i - rows.start, j - columns.start), (rows.new, columns.new), frame.fill)
        value = value * _by_channel(channel, factors.tolist()) - _by_channel(channel, offsets.tolist())
        return cast(value if is_float(to) else op("min", op("max", op("round", value), 0.0), 255.0), to)

    return context.stage((x.shape[0], *sides, 3) if channels_last else (x.shape[0], 3, *sides), element)
