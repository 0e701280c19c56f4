"""A chart as plain data, which svg.py draws."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Point = tuple[float, float]
Shape = Literal["circle", "square", "diamond", "up", "down", "cross"]

# Mid-tones that read on white and on near-black, and stay apart under red-green colour blindness.
COLOURS = ("#3b82d6", "#e08a1e", "#a56ad6", "#1fa187", "#d6567b", "#8a9a2b", "#4fb3d9", "#a9765a")
BOUND_COLOURS = dict(zip(("compute", "memory", "latency"), COLOURS, strict=False))
GREY, INK = "#87909f", "currentColor"


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    logarithmic: bool = True

    def along(self, value: float) -> float:
        """From 0 at its low end to 1 at its high end."""
        if self.logarithmic:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def ticks(self, most: int) -> list[float]:
        """The finest round values of which there are no more than `most`."""
        if not self.logarithmic:
            least = (self.high - self.low) / (most - 1)
            power = 10.0 ** math.floor(math.log10(least))
            step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
            return [n * step for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]
        first, last = math.floor(math.log10(self.low)), math.ceil(math.log10(self.high))
        for steps in (range(1, 10), (1, 2, 5), (1, 3), (1,)):
            values = [step * 10.0**power for power in range(first, last + 1) for step in steps]
            found = [value for value in values if self.low <= value <= self.high]
            if len(found) <= most:
                return found
        return found[:: math.ceil(len(found) / most)]


@dataclass(frozen=True)
class Line:
    points: tuple[Point, ...]
    colour: str = GREY
    label: str = ""  # written along its first segment
    dashed: bool = False
    label_at: Literal["start", "end"] = "start"


@dataclass(frozen=True)
class Dot:
    at: Point
    colour: str
    radius: float = 3.0  # in pixels, of a circle with its area
    tip: str = ""  # a dot with one can be pointed at, and reached by the keyboard
    link: str = ""
    origin: Point | None = None  # where it moved from
    shape: Shape = "circle"
    label: str = ""  # written beside it
    name: str = ""  # by which a link leads to it
    series: str = ""  # a page shows it only while this one is singled out


@dataclass(frozen=True)
class Key:
    name: str
    colour: str = GREY
    shape: Shape = "circle"
    hollow: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    lines: tuple[Line, ...] = ()
    dots: tuple[Dot, ...] = ()
    legend: tuple[Key, ...] = ()


def log_axis(label: str, values: Iterable[float], margin: float = 1.6) -> Axis:
    """It holds those of the values that it can show."""
    shown = [value for value in values if 0 < value < math.inf] or [1.0]
    return Axis(label, min(shown) / margin, max(shown) * margin)


def linear_axis(label: str, values: Iterable[float]) -> Axis:
    """From zero."""
    return Axis(label, 0, 1.08 * max((v for v in values if 0 < v < math.inf), default=1), logarithmic=False)


def tick_label(value: float) -> str:
    for prefix, size in (("P", 1e15), ("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if value >= size:
            return f"{value / size:g}{prefix}"
    return f"{value:g}"
