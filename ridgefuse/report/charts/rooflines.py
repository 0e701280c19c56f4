"""Rooflines: one model's kernels, or several variants on one target."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from ridgefuse.engine.prediction import Prediction
from ridgefuse.report.analysis.breakdown import Layer, layers
from ridgefuse.report.analysis.compare import ComparedPlan, Comparison
from ridgefuse.report.analysis.rows import KernelRow
from ridgefuse.report.analysis.verdicts import LIMITS, level_name, verdict
from ridgefuse.report.charts.chart import (
    BOUND_COLOURS,
    INK,
    Axis,
    Chart,
    Dot,
    Key,
    Line,
    Point,
    Shape,
    log_axis,
)
from ridgefuse.report.model import Report
from ridgefuse.report.text import duration, figure, percent, scaled, share, target_label
from ridgefuse.target.schema import Roofs

_SHAPES: tuple[Shape, ...] = ("circle", "square", "diamond", "up", "down", "cross")
LIMIT_SHAPES = dict(zip(LIMITS, _SHAPES, strict=True))
_PRECISIONS = {"matrix": "fp16 matrix", "matrix8": "int8 matrix"}


def roofline_chart(report: Report) -> Chart:
    roofs, savings = report.prediction.target.roofs, _fusion_savings(report.prediction)
    shown = plottable(report)
    dots = [
        replace(
            _dot(layer, report.total_ms, savings.get(layer.first.number)),
            link=f"#{layer.anchor}",
            name=f"point-{layer.first.number}",
        )
        for layer in shown
    ]
    x, y = _axes(roofs, dots, "measured" if report.measurement else "predicted")
    peak = roofs.flops_per_second["fp32"]
    ridge = peak / roofs.memory[-1].bytes_per_second
    marker = Line(((ridge, y.low), (ridge, peak)), label=f"fp32 ridge {figure(ridge, 2)}", dashed=True)
    legend = legend_of([layer.first for layer in shown])
    legend += (Key("before fusion", hollow=True),) * any(dot.origin for dot in dots)
    title = f"{report.prediction.model} on {target_label(report.prediction.target)}"
    return Chart(title, x, y, (*_roof_lines(roofs, x, roofs.flops_per_second), marker), tuple(dots), legend)


def comparison_chart(comparison: Comparison, variants: Sequence[ComparedPlan]) -> Chart:
    """Of variants on one target: a numbered point for each, and its kernels as a series of their own."""
    target, dots, rows = variants[0].prediction.target, list[Dot](), list[KernelRow]()
    for variant in variants:
        prediction, number = variant.prediction, str(comparison.number(variant))
        for layer in plottable(Report(prediction)):
            dots.append(replace(_dot(layer, prediction.apart_ms, None), series=number))
            rows.append(layer.first)
        flops, moved = sum(k.flops for k in prediction.kernels), sum(k.bytes for k in prediction.kernels)
        if flops and moved:
            tip = (
                f"{number}. {variant.title}: {duration(prediction.predicted_ms)} for {scaled(flops, 'FLOP')}"
            )
            at = flops / moved, 1e3 * flops / prediction.predicted_ms
            dots.append(Dot(at, INK, 4, tip, f"#variant-{number}", label=number))
    x, y = _axes(target.roofs, dots, "predicted")
    used = {"fp32", *(kernel.precision for variant in variants for kernel in variant.prediction.kernels)}
    legend = Key("a whole model, by its number", INK), *legend_of(rows)
    return Chart(f"On {target_label(target)}", x, y, _roof_lines(target.roofs, x, used), tuple(dots), legend)


def plottable(report: Report) -> list[Layer]:
    """A kernel that only moves data has no place on logarithmic axes."""
    return [layer for layer in layers(report) if layer.first.kernel.intensity > 0 and layer.ms > 0]


def radius(ms: float, total_ms: float) -> float:
    return max(28 * math.sqrt(share(ms, total_ms)), 3)


def legend_of(rows: Sequence[KernelRow]) -> tuple[Key, ...]:
    """The colour is the verdict, and the shape is the limit."""
    found = {(row.kernel.bound, row.limit.name) for row in rows}
    return tuple(
        Key(f"{bound}: {limit}", colour, shape)
        for bound, colour in BOUND_COLOURS.items()
        for limit, shape in LIMIT_SHAPES.items()
        if (bound, limit) in found
    )


def _dot(layer: Layer, total_ms: float, saved: Point | None) -> Dot:
    kernel, limit = layer.first.kernel, layer.first.limit
    rate = 1e3 * sum(row.kernel.flops for row in layer.rows) / layer.ms
    origin = None
    if saved and kernel.predicted_ms and kernel.bytes + saved[0] > 0 and kernel.predicted_ms + saved[1] > 0:
        origin = (
            kernel.flops / (kernel.bytes + saved[0]),
            rate * kernel.predicted_ms / (kernel.predicted_ms + saved[1]),
        )
    time = f"{duration(layer.ms)}, {percent(share(layer.ms, total_ms))}"
    tip = f"{layer.title}: {time}; {verdict(kernel, limit, layer.roof_percent)}"
    colour, shape = BOUND_COLOURS[kernel.bound], LIMIT_SHAPES[limit.name]
    return Dot((kernel.intensity, rate), colour, radius(layer.ms, total_ms), tip, origin=origin, shape=shape)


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


def _axes(roofs: Roofs, dots: Sequence[Dot], basis: str) -> tuple[Axis, Axis]:
    points = [point for dot in dots for point in (dot.at, dot.origin) if point]
    peaks = roofs.flops_per_second.values()
    ridges = [peak / level.bytes_per_second for peak in peaks for level in roofs.memory]
    # The roofs get room on both sides of their corners for their labels.
    corners = (ridge * factor for ridge in ridges for factor in (1 / 8, 6))
    across = log_axis("arithmetic intensity (FLOP per byte)", [*(x for x, _ in points), *corners])
    foot = across.low * roofs.memory[-1].bytes_per_second
    return across, log_axis(f"{basis} FLOP/s", [*(y for _, y in points), 1.3 * max(peaks), foot], 2)


def _roof_lines(roofs: Roofs, across: Axis, precisions: Collection[str]) -> tuple[Line, ...]:
    peaks = {name: peak for name, peak in roofs.flops_per_second.items() if name in precisions}
    top, fastest = max(peaks.values()), max(level.bytes_per_second for level in roofs.memory)
    lines = []
    # Precisions with about the same peak share a label, or theirs would be printed over each other.
    near: list[list[str]] = []
    for name in sorted(peaks, key=peaks.__getitem__):
        if not near or peaks[name] > 1.25 * peaks[near[-1][0]]:
            near.append([])
        near[-1].append(name)
    for group in near:
        rates = dict.fromkeys(scaled(peaks[name], "FLOP/s") for name in (group[0], group[-1]))
        label = f"{', '.join(_PRECISIONS.get(name, name) for name in group)} {' to '.join(rates)}"
        for name in group:
            ends = (peaks[name] / fastest, peaks[name]), (across.high, peaks[name])
            lines.append(Line(ends, label=label * (name == group[-1]), label_at="end"))
    for level in roofs.memory:
        rate = level.bytes_per_second
        label = f"{level_name(level.name, roofs)} {scaled(rate, 'B/s')}"
        lines.append(Line(((across.low, across.low * rate), (top / rate, top)), label=label))
    return tuple(lines)
