"""Numbers and names as people read them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ridgefuse.engine.prediction import Prediction, TargetSummary
from ridgefuse.text import visible as visible

_STEADY = 0.02  # a spread, as a fraction of the time


def figure(value: float, digits: int = 3) -> str:
    """To so many significant digits."""
    if not math.isfinite(value):
        return "-"
    if not value:
        return "0"
    rounded = float(f"{value:.{digits}g}")
    decimals = digits - 1 - math.floor(math.log10(abs(rounded)))
    return f"{rounded:,.{max(decimals, 0)}f}" if decimals <= 6 else f"{value:.1e}"


def duration(ms: float, spread: float = math.inf) -> str:
    """Two digits, since no prediction supports more. A measurement that spreads little has a third."""
    if 0 < ms < 1e-5:
        return "<0.01 µs"
    digits = 3 if spread < _STEADY else 2
    rounded = float(f"{ms:.{digits}g}")
    return f"{figure(1e3 * rounded, digits)} µs" if 0 < abs(rounded) < 1 else f"{figure(rounded, digits)} ms"


def interval(bounds_ms: tuple[float, float]) -> str:
    low, high = map(duration, bounds_ms)
    return f"{low.removesuffix(high[-3:])} to {high}"


def scaled(value: float, unit: str) -> str:
    """With a decimal prefix: 1.50 GB."""
    for prefix, size in (("P", 1e15), ("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if abs(value) >= 0.9995 * size:
            return f"{figure(value / size)} {prefix}{unit}"
    return f"{value:.3g} {unit}"


def percent(fraction: float) -> str:
    return "<1%" if 0 < fraction < 0.005 else f"{fraction:.0%}"


def change(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:+z.0%}"


def share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def listed(names: Sequence[str], most: int | None = None) -> str:
    shown = ", ".join(names[:most])
    return shown if most is None or len(names) <= most else f"{shown} and {len(names) - most:,} more"


def target_label(target: TargetSummary) -> str:
    """A target's name, which never appears without the doubt that goes with it."""
    doubts = {"calibrated": [], "published": ["uncalibrated, from published measurements"]}
    marks = doubts.get(target.basis, ["uncalibrated"]) + ["stale"] * bool(target.stale)
    return f"{target.name} ({', '.join(marks)})" if marks else target.name


def options_label(prediction: Prediction) -> str:
    def spelled(name: str, value: str | int | tuple[str, ...]) -> str:
        if isinstance(value, int):
            return name if value is True else f"{name} {scaled(value, 'B')}"
        return f"{name} {value if isinstance(value, str) else ' '.join(value)}"

    return ", ".join(
        spelled(name.replace("_", " "), value) for name, value in prediction.options.items() if value
    )
