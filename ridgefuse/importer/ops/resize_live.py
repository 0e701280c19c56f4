"""Resizing along an axis whose size is live. Coordinates are exact fractions that the device works out."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from ridgefuse.importer.context import Context
from ridgefuse.importer.ops.common import replaced, widened
from ridgefuse.importer.ops.elementwise import real
from ridgefuse.importer.ops.resize_taps import cubic_weights
from ridgefuse.ir.expr import Expr, Tensor, lookup, operand_value, value_of
from ridgefuse.ir.index import ZERO, Index
from ridgefuse.ir.size import NeedsStatic, extent_at, index_of, larger, lesser, symbols_of, value_at
from ridgefuse.ir.types import INT_MAX

_MOST_TRIED = 1 << 20
# What to add to twice a numerator, in denominators and in ones, so that dividing by two of them rounds so.
_ROUNDINGS = {"floor": (0, 0), "ceil": (2, -1), "round_prefer_floor": (1, -1), "round_prefer_ceil": (1, 0)}


def scaled(old: int, scale: Fraction) -> int:
    """ONNX rounds this product to float32. That must change nothing, at any size that `old` can have."""
    new = old * scale.numerator // scale.denominator
    if 1024 % scale.denominator:
        symbol, *others = symbols = symbols_of([old])
        if others or symbol.high - symbol.low > _MOST_TRIED:
            raise NeedsStatic(symbols)
        olds = value_at(index_of(old), {symbol: np.arange(symbol.low, symbol.high + 1)})
        rounded = np.floor((olds * float(np.float32(scale))).astype(np.float32))
        if (rounded != olds * scale.numerator // scale.denominator).any():
            raise NeedsStatic(symbols)
    return new


def resized_along(
    context: Context,
    x: Tensor,
    axis: int,
    new: int,
    scale: Fraction | None,
    transform: str,
    rounding: str | None,
    cubic_a: float | None,
) -> Tensor:
    """By the nearest element under a `rounding`, cubically, or else linearly.

    Without a `scale`, it is `new / old`.
    """
    old = x.shape[axis]
    usual = Fraction(max(extent_at(new, {}), 1), max(extent_at(old, {}), 1))
    scale = scale or (usual if new * usual.denominator == old * usual.numerator else None)
    up, down = (scale.numerator, scale.denominator) if scale else (new, old)
    # An output `i` lies at `(slope * i + start) / denominator`.
    if transform == "align_corners":
        slope, start, denominator = old - 1, 0, larger(new - 1, 1)
    elif transform == "asymmetric":
        slope, start, denominator = down, 0, up
    elif transform == "tf_half_pixel_for_nn":
        slope, start, denominator = 2 * down, down, 2 * up
    elif transform == "half_pixel" or (transform == "pytorch_half_pixel" and new > 1):
        slope, start, denominator = 2 * down, down - up, 2 * up
    else:
        raise NeedsStatic(symbols_of((old, new)))

    def element(*i: Index) -> Expr:
        def at(place: Index) -> Expr:
            return x[replaced(i, axis, lookup(value_of(place), old))]

        numerator = i[axis] * slope + start
        if 4 * numerator.high > INT_MAX:
            raise NeedsStatic(symbols_of((old, new)))
        if rounding:
            wholes, ones = _ROUNDINGS[rounding]
            return at(_not_negative(numerator * 2 + wholes * denominator + ones) // (2 * denominator))
        # A place can lie half an element before the first, so one element is added, and taken off again.
        lead = cubic_a is not None
        numerator = _not_negative(numerator + lead * denominator)
        steps = range(-1, 3) if lead else range(2)
        taps = [widened(real(at(numerator // denominator - lead + step))) for step in steps]
        share = value_of(numerator % denominator, taps[0].dtype) / operand_value(denominator, taps[0].dtype)
        weights = [1 - share, share] if cubic_a is None else cubic_weights(share, cubic_a)
        first, *others = (tap * weight for tap, weight in zip(taps, weights, strict=True))
        return sum(others, first)

    return context.stage(replaced(x.shape, axis, new), element)


def _not_negative(index: Index) -> Index:
    return -lesser(-index, ZERO)
