"""A log-log chart as plain data, which svg.py and png.py both draw."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Point = tuple[float, float]

# Mid-tones that read on white and on near-black, and stay apart under red-green colour blindness.
COLOURS = ("#3b82d6", "#e08a1e", "#a56ad6", "#1fa187", "#d6567b", "#8a9a2b", "#4fb3d9", "#a9765a")
BOUND_COLOURS = dict(zip(("compute", "memory", "latency"), COLOURS, strict=False))
GREY = "#87909f"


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
    radius: float = 3.0  # in pixels
    tip: str = ""
    link: str = ""
    origin: Point | None = None  # where it moved from


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    x_range: Point
    y_range: Point
    lines: tuple[Line, ...] = ()
    dots: tuple[Dot, ...] = ()
    marks: tuple[tuple[Point, str], ...] = ()  # diamonds, each with a label
    legend: tuple[tuple[str, str], ...] = ()  # a name and its colour; no colour stands for a hollow dot


def span(values: Iterable[float], margin: float = 1.6) -> Point:
    """A range that holds the values that a logarithmic axis can show."""
    shown = [value for value in values if 0 < value < math.inf] or [1.0]
    return min(shown) / margin, max(shown) * margin


def ticks(low: float, high: float) -> list[float]:
    decades = math.log10(high / low)
    steps = (1,) if decades > 3 else (1, 2, 5) if decades > 0.8 else range(1, 10)
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1, math.ceil(decades / 10))
    return [step * 10.0**power for power in powers for step in steps if low <= step * 10.0**power <= high]


def tick_label(value: float) -> str:
    for prefix, size in (("P", 1e15), ("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if value >= size:
            return f"{value / size:g}{prefix}"
    return f"{value:g}"
