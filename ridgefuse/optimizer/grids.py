"""The 256 levels to which a product's input is rounded.

A tensor has one step, but its channels differ widely in range. So each channel may first be centred and
scaled, which the weights and the bias then undo.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ridgefuse.ir.types import Array
from ridgefuse.optimizer.editing import Replacement
from ridgefuse.optimizer.layers import Seen
from ridgefuse.optimizer.products import LayerProduct

_MOST_VALUES = 1 << 19  # that a grid is tried on
_EVENNESS = (0.5, 0.7, 0.85, 1.0)  # at 1 all channels get one range, and the weights bear all the spread
_RANGES = (0.5, 0.65, 0.8, 1.25, 1.6)  # times the range that was seen
_CANCELLED = 0.4  # the share of the weights' rounding noise that is left once it cancels
_WORTH_A_NODE = 0.9


@dataclass(frozen=True, eq=False)
class Grid:
    centre: Array | None  # for each channel
    scale: Array | None
    step: float
    zero: int

    def levelled(self, rows: Array) -> Array:
        """[rows, channels, taps], as they are just before they are rounded."""
        centred = rows if self.centre is None else rows - self.centre[:, None]
        return centred if self.scale is None else centred / self.scale[:, None]

    def undone_in(self, product: LayerProduct) -> LayerProduct:
        """The product that gives the same results from levelled inputs."""
        weight, bias, grouped = product.weight, product.bias, product.weight.shape[:2]
        if self.centre is not None:
            moved = np.einsum("gc,gctn->gn", self.centre.reshape(grouped), weight).ravel()
            bias = moved if bias is None else bias + moved
        scaled = weight if self.scale is None else weight * self.scale.reshape(*grouped, 1, 1)
        return replace(product, weight=scaled, bias=bias)

    def write(self, fragment: Replacement, value: str, product: LayerProduct) -> str:
        if self.centre is not None:
            value = fragment.node("Sub", value, fragment.constant(product.by_channel(self.centre)))
        if self.scale is not None:
            value = fragment.node("Mul", value, fragment.constant(product.by_channel(1 / self.scale)))
        levels = fragment.constant(np.array(self.step, "f")), fragment.constant(np.array(self.zero, "uint8"))
        return fragment.node("DequantizeLinear", fragment.node("QuantizeLinear", value, *levels), *levels)


def best_grid(products: Sequence[LayerProduct], seen: Seen) -> Grid:
    """For an input that all these products read. It is judged on samples that did not set its range."""
    values = seen.other_rows.transpose(0, 2, 1).reshape(-1, len(seen.low), 1)
    values = values[
        np.random.default_rng(0).permutation(len(values))[: max(_MOST_VALUES // len(seen.low), 512)]
    ]
    energy = sum(np.square(product.weight).sum(axis=(2, 3)).ravel() for product in products)
    peaks = [np.abs(product.weight).max(axis=2) for product in products]

    def noise(grid: Grid) -> float:
        """The variance that rounding both operands adds to the results."""
        levelled = grid.levelled(values)[..., 0]
        scale = np.ones_like(seen.low) if grid.scale is None else grid.scale
        lost = np.clip(np.rint(levelled / grid.step), -grid.zero, 255 - grid.zero) * grid.step - levelled
        total, power = (
            np.square(lost).mean(axis=0) @ (energy * np.square(scale)),
            np.square(levelled).mean(axis=0),
        )
        for product, peak in zip(products, peaks, strict=True):
            steps = (peak * scale.reshape(len(peak), -1, 1)).max(axis=1) / 127
            fed = power.reshape(len(peak), -1).sum(axis=1) * product.weight.shape[2]
            total += _CANCELLED / 12 * np.square(steps).sum(axis=1) @ fed
        return float(total) / _WORTH_A_NODE ** sum(part is not None for part in (grid.centre, grid.scale))

    weight_peaks = np.max([peak.max(axis=2).ravel() for peak in peaks], axis=0)
    best = min(_grids(seen, weight_peaks, centring=not any(each.is_padded for each in products)), key=noise)
    return min((best, *(replace(best, step=best.step * times) for times in _RANGES)), key=noise)


def _grids(seen: Seen, weight_peaks: Array, *, centring: bool) -> Iterator[Grid]:
    for centre in (None, (seen.low + seen.high) / 2)[: 1 + centring]:
        low, high = (ends if centre is None else ends - centre for ends in (seen.low, seen.high))
        yield _spanning(centre, None, low, high)
        for evenness in _EVENNESS:
            scale = _floored(np.maximum(-low, high)) ** evenness / _floored(weight_peaks) ** (1 - evenness)
            yield _spanning(centre, scale, low / scale, high / scale)


def _floored(peaks: Array) -> Array:
    """A channel that the samples hardly stirred gets room to spare."""
    typical = float(np.median(peaks[peaks > 0])) if peaks.any() else 1.0
    return np.maximum(peaks, typical / 4)


def _spanning(centre: Array | None, scale: Array | None, lows: Array, highs: Array) -> Grid:
    low, high = min(float(lows.min()), 0.0), max(float(highs.max()), 0.0)
    step = max((high - low) / 255, 1e-20)
    return Grid(centre, scale, step, round(-low / step))
