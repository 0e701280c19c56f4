"""Which input elements each output of a resized axis takes, and with what weights, worked out on the host."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from ridgefuse.ir.expr import Expr
from ridgefuse.ir.types import Array

TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class ResizedAxis:
    """An axis resized from `old` elements to `new`. The scale is a fraction, so that ties stay ties."""

    old: int
    new: int
    scale: Fraction
    stretched: bool = False  # to a size that may be live, so that `scale` is only the typical one
    region: tuple[float, float] = (0.0, 1.0)

    @property
    def is_unchanged(self) -> bool:
        return self.new == self.old and self.scale == 1 and self.region == (0, 1)

    def coordinates(self, transform: str) -> Array:
        """Where in the input each output lies."""
        outputs, last = np.arange(self.new, dtype=np.float64), self.old - 1

        def unscaled(x: Array) -> Array:
            return np.asarray(x * self.scale.denominator / self.scale.numerator)

        if transform == "tf_crop_and_resize":
            start, end = self.region
            spread = (
                outputs * ((end - start) * last) / (self.new - 1)
                if self.new > 1
                else (end - start) * last / 2
            )
            # The region is float32, so its edge may miss the image's by a rounding error of that type.
            return np.array(start * last + spread, np.float32, ndmin=1).astype(np.float64)
        if transform == "align_corners":
            return outputs * last / max(self.new - 1, 1)
        if transform == "asymmetric" or (transform == "pytorch_half_pixel" and self.new == 1):
            return unscaled(outputs)
        if transform == "tf_half_pixel_for_nn":
            return unscaled(outputs + 0.5)
        if transform == "half_pixel_symmetric":
            return unscaled(outputs + (1 - self.new) / 2) + last / 2
        return unscaled(outputs + 0.5) - 0.5


def written_scale(scale: float) -> Fraction:
    """The simple fraction that a float32 scale stands for, such as 7/10 for 0.69999999, or else itself."""
    simple = Fraction(scale).limit_denominator(1000)
    return simple if np.float32(float(simple)) == np.float32(scale) else Fraction(scale)


def _near(distance: Any, a: float) -> Any:
    return (distance * (a + 2) - (a + 3)) * distance * distance + 1


def cubic_weights(share: Expr, a: float) -> list[Expr]:
    """Of the four taps around a place that lies this share of the way from the second to the third."""
    far = share * (1 - share) * a
    return [far * (1 - share), _near(share, a), _near(1 - share, a), far * share]


def _kernel(distance: Array, cubic_a: float | None) -> Array:
    if cubic_a is None:
        return np.asarray(np.maximum(1 - distance, 0))
    near, far = _near(distance, cubic_a), cubic_a * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def weighted_taps(
    axis: ResizedAxis, coordinates: Array, cubic_a: float | None, antialias: bool, exclude_outside: bool
) -> tuple[Array, Array]:
    """Each output's first tap, which may lie outside the input, and the weights of the taps from there on."""
    shrink = axis.scale if antialias and axis.scale < 1 else Fraction(1)
    reach = math.ceil(Fraction(1 if cubic_a is None else 2) / shrink)
    first = np.floor(coordinates).astype(np.int64) - reach + 1
    taps = first[:, None] + np.arange(2 * reach)
    weights = _kernel(np.abs(taps - coordinates[:, None]) * float(shrink), cubic_a)
    if exclude_outside:
        weights = np.where((taps >= 0) & (taps < axis.old), weights, 0)
    total = weights.sum(axis=1, keepdims=True)
    return first, weights / np.where(total == 0, 1, total)
