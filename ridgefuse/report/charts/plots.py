"""The charts: rooflines, predicted against measured, and a calibration's curves."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle

from ridgefuse.engine.prediction import Prediction
from ridgefuse.report.analysis.advice import verdict
from ridgefuse.report.analysis.breakdown import Layer, layers
from ridgefuse.report.analysis.compare import Rows, marked
from ridgefuse.report.analysis.rows import error, error_spread
from ridgefuse.report.charts.chart import (
    BOUND_COLOURS,
    COLOURS,
    GREY,
    INK,
    Axis,
    Chart,
    Dot,
    Key,
    Line,
    Point,
    log_axis,
)
from ridgefuse.report.model import Report
from ridgefuse.report.text import change, duration, figure, percent, scaled, share, target_label
from ridgefuse.target.schema import Roofs, Target

_INTENSITY = "arithmetic intensity (FLOP per byte)"
_CURVE_AXES = {
    "bandwidth": ("working set (bytes)", "bytes per second"),
    "workgroups": ("workgroups in a dispatch", "FLOP/s"),
    "latency": ("working set (bytes)", "nanoseconds for a dependent load"),
}


def roofline_chart(report: Report) -> Chart:
    roofs, savings = report.prediction.target.roofs, _fusion_savings(report.prediction)
    dots = [
        _dot(layer, report.total_ms, BOUND_COLOURS[layer.first.kernel.bound], savings.get(layer.first.number))
        for layer in _plottable(report)
    ]
    x_range, y_range = _ranges([roofs], dots)
    ridge = _ridge(roofs)
    legend = [Key(f"{bound} bound", colour) for bound, colour in BOUND_COLOURS.items()]
    if any(dot.origin for dot in dots):
        legend.append(Key("before fusion", hollow=True))
    return Chart(
        f"{report.prediction.model} on {target_label(report.prediction.target)}",
        Axis(_INTENSITY, *x_range),
        Axis(f"{'measured' if report.measurement else 'predicted'} FLOP/s", *y_range),
        (*_roof_lines(roofs, x_range), Line(((ridge[0], y_range[0]), ridge), dashed=True)),
        (*dots, Dot(ridge, INK, shape="diamond", label=f"ridge {figure(ridge[0])}")),
        tuple(legend),
    )


def comparison_chart(rows: Rows) -> Chart:
    """Each row's fp32 roof over main memory, with its kernels in the same colour."""
    colours = [colour for colour, _ in zip(cycle(COLOURS), rows)]
    dots = [
        _dot(layer, prediction.predicted_ms, colour, None, link=False)
        for (_, prediction), colour in zip(rows, colours, strict=True)
        for layer in _plottable(Report(prediction))
    ]
    every = [prediction.target.roofs for _, prediction in rows]
    (left, right), y_range = _ranges(every, dots)
    lines = []
    for roofs, colour in zip(every, colours, strict=True):
        ridge = _ridge(roofs)
        corners = (left, left * roofs.memory[-1].bytes_per_second), ridge, (right, ridge[1])
        lines.append(Line(corners, colour if every.count(roofs) == 1 else GREY))
    legend = tuple(Key(marked(*row), colour) for row, colour in zip(rows, colours, strict=True))
    title = "Rooflines: fp32 over main memory"
    return Chart(
        title,
        Axis(_INTENSITY, left, right),
        Axis("predicted FLOP/s", *y_range),
        tuple(lines),
        tuple(dots),
        legend=legend,
    )


def accuracy_chart(report: Report) -> Chart | None:
    """None where nothing was measured."""
    drift = report.measurement.drift if report.measurement else 1.0
    spread = error_spread(report.rows, drift)
    if spread is None:
        return None
    dots = tuple(
        Dot(
            (row.ms, row.kernel.predicted_ms * drift),
            BOUND_COLOURS[row.kernel.bound],
            _radius(row.ms, report.total_ms),
            f"{row.kernel.name}: {change(error(row.kernel.predicted_ms, row.ms, drift))}",
            f"#kernel-{row.number}",
        )
        for row in report.rows
        if row.ms > 0 and row.kernel.predicted_ms > 0
    )
    across = log_axis("measured ms", (value for dot in dots for value in dot.at))
    low, high = across.low, across.high
    lines = [Line(((low, low), (high, high)))]
    for ratio in (1 - spread[1], 1 + spread[1]):
        if low / high < ratio < high / low:
            ends = max(low, low / ratio), min(high, high / ratio)
            lines.append(Line(tuple((x, x * ratio) for x in ends), dashed=True))
    title = f"Half the time is within {percent(spread[0])}, nine tenths within {percent(spread[1])} (dashed)"
    legend = tuple(Key(f"{bound} bound", colour) for bound, colour in BOUND_COLOURS.items())
    return Chart(
        title,
        across,
        Axis("predicted ms, corrected for drift", low, high),
        tuple(lines),
        dots,
        legend=legend,
    )


def curve_charts(target: Target) -> list[Chart]:
    charts = []
    stale = " (stale)" if target.staleness() else ""
    for name, curve in (target.calibration.curves if target.calibration else {}).items():
        points = tuple(sorted((x, y) for x, y in curve if x > 0 and y > 0))
        if not points:
            continue
        x_label, y_label = _CURVE_AXES.get(name, ("", name.replace("_", " ")))
        dots = tuple(Dot(point, COLOURS[0], tip=f"{point[0]:.3g}: {point[1]:.3g}") for point in points)
        axes = log_axis(x_label, (x for x, _ in points)), log_axis(y_label, (y for _, y in points))
        title = f"{name.replace('_', ' ').capitalize()} on {target.name}{stale}"
        charts.append(Chart(title, *axes, (Line(points, COLOURS[0]),), dots))
    return charts


def _plottable(report: Report) -> list[Layer]:
    """A kernel that only moves data has no place on logarithmic axes."""
    return [layer for layer in layers(report) if layer.first.kernel.intensity > 0 and layer.ms > 0]


def _radius(ms: float, total_ms: float) -> float:
    return max(28 * math.sqrt(share(ms, total_ms)), 2.5)


def _dot(layer: Layer, total_ms: float, colour: str, saved: Point | None, link: bool = True) -> Dot:
    kernel, repeats = layer.first.kernel, len(layer.rows)
    rate = 1e3 * kernel.flops * repeats / layer.ms
    origin = None
    if saved and kernel.bytes + saved[0] > 0 and kernel.predicted_ms + saved[1] > 0:
        origin = (
            kernel.flops / (kernel.bytes + saved[0]),
            rate * kernel.predicted_ms / (kernel.predicted_ms + saved[1]),
        )
    tip = f"{kernel.name} ×{repeats}: {duration(layer.ms)}, {verdict(kernel, layer.roof_percent)}"
    anchor = f"#kernel-{layer.first.number}" if link else ""
    return Dot((kernel.intensity, rate), colour, _radius(layer.ms, total_ms), tip, anchor, origin)


def _fusion_savings(prediction: Prediction) -> dict[int, Point]:
    """By kernel, the bytes and ms that the fusions which made it saved. One that made several is shared."""
    homes: defaultdict[str, set[int]] = defaultdict(set)
    for number, kernel in enumerate(prediction.kernels):
        for node in kernel.nodes:
            homes[node].add(number)
    savings: dict[int, Point] = {}
    for decision in prediction.decisions:
        if not (decision.fused and decision.nodes) or decision.fused_ms is None:
            continue
        made = set.intersection(*(homes[node] for node in decision.nodes))
        made = made or {number for node in decision.second for number in homes[node]}
        for number in made:
            size, ms = savings.get(number, (0, 0))
            savings[number] = (
                size + (decision.bytes_saved or 0) / len(made),
                ms + (decision.apart_ms - decision.fused_ms) / len(made),
            )
    return savings


def _ridge(roofs: Roofs) -> Point:
    peak = roofs.flops_per_second["fp32"]
    return peak / roofs.memory[-1].bytes_per_second, peak


def _ranges(every: Sequence[Roofs], dots: Sequence[Dot]) -> tuple[Point, Point]:
    points = [point for dot in dots for point in (dot.at, dot.origin) if point]
    peaks = [peak for roofs in every for peak in roofs.flops_per_second.values()]
    ridges = [
        peak / level.bytes_per_second
        for roofs in every
        for peak in roofs.flops_per_second.values()
        for level in roofs.memory
    ]
    # The roofs get room on both sides of their corners for their labels.
    x = log_axis("", [*(x for x, _ in points), *(r * f for r in ridges for f in (1 / 8, 6))])
    feet = [x.low * roofs.memory[-1].bytes_per_second for roofs in every]
    y = log_axis("", [*(y for _, y in points), *peaks, *feet], 2)
    return (x.low, x.high), (y.low, y.high)


def _roof_lines(roofs: Roofs, x_range: Point) -> list[Line]:
    (left, right), top = x_range, max(roofs.flops_per_second.values())
    fastest = max(level.bytes_per_second for level in roofs.memory)
    lines = []
    for level in roofs.memory:
        rate = level.bytes_per_second
        lines.append(
            Line(((left, left * rate), (top / rate, top)), label=f"{level.name} {scaled(rate, 'B/s')}")
        )
    # Precisions with about the same peak share a label, or theirs would be printed over each other.
    near: list[list[tuple[str, float]]] = []
    for name, peak in sorted(roofs.flops_per_second.items(), key=lambda pair: pair[1]):
        if not near or peak > 1.5 * near[-1][-1][1]:
            near.append([])
        near[-1].append((name, peak))
    for group in near:
        label = ", ".join(f"{name} {scaled(peak, 'FLOP/s')}" for name, peak in group)
        for name, peak in group:
            ends = (peak / fastest, peak), (right, peak)
            lines.append(Line(ends, label=label * (name == group[-1][0]), label_at="end"))
    return lines
