"""Predicted against measured, and a calibration's curves."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ridgefuse.report.analysis.rows import error, error_spread
from ridgefuse.report.analysis.sizes import measured_points, measured_turn
from ridgefuse.report.charts.chart import (
    BOUND_COLOURS,
    COLOURS,
    Axis,
    Chart,
    Dot,
    Key,
    Line,
    Point,
    Shape,
    log_axis,
)
from ridgefuse.report.charts.rooflines import LIMIT_SHAPES, legend_of, radius
from ridgefuse.report.model import Report
from ridgefuse.report.text import change, figure, percent
from ridgefuse.target.schema import Target

_CURVE_AXES = {
    "bandwidth": ("working set (bytes)", "bytes per second"),
    "workgroups": ("workgroups in a dispatch", "FLOP/s"),
    "latency": ("working set (bytes)", "nanoseconds for a dependent load"),
}


def accuracy_chart(report: Report) -> Chart | None:
    """None where nothing was measured."""
    drift = report.measurement.drift if report.measurement else 1.0
    spread = error_spread(report.rows, drift)
    if spread is None:
        return None
    rows = [row for row in report.rows if row.ms > 0 and row.kernel.predicted_ms > 0]
    dots = tuple(
        Dot(
            (row.ms, row.kernel.predicted_ms * drift),
            BOUND_COLOURS[row.kernel.bound],
            radius(row.ms, report.total_ms),
            f"{row.kernel.name}: predicted {change(error(row.kernel.predicted_ms, row.ms, drift))}",
            f"#kernel-{row.number}",
            shape=LIMIT_SHAPES[row.limit.name],
            name=f"timed-{row.number}",
        )
        for row in rows
    )
    across = log_axis("measured ms", (value for dot in dots for value in dot.at))
    low, high = across.low, across.high
    lines = [Line(((low, low), (high, high)))]
    for ratio in (1 - spread[1], 1 + spread[1]):
        if low / high < ratio < high / low:
            ends = max(low, low / ratio), min(high, high / ratio)
            lines.append(Line(tuple((x, x * ratio) for x in ends), dashed=True))
    title = f"Half the time is within {percent(spread[0])}, nine tenths within {percent(spread[1])} (dashed)"
    up = Axis("predicted ms, corrected for drift", low, high)
    return Chart(title, across, up, tuple(lines), dots, legend_of(rows))


def size_charts(report: Report) -> Iterator[Chart]:
    """One for each of `size_tables`."""
    if generation := report.prediction.generation:
        steps = [(step, 1e3 * step.tokens, measured_turn(report, step)) for step in generation.steps]
        yield _predicted_and_measured(
            ("Tokens a second against context", "tokens in the cache", "tokens a second"),
            [(s.context, n / s.run_ms, n / s.interval_ms[0], n / s.interval_ms[1]) for s, n, _ in steps],
            [(step.context, n / own.wall_ms) for step, n, own in steps if own],
        )
    for curve in report.prediction.curves:
        yield _predicted_and_measured(
            (f"Time against {curve.dimension}", curve.dimension, "ms"),
            [(p.size, p.predicted_ms, *p.interval_ms) for p in curve.points if p.size and p.predicted_ms],
            [(size, own.measured_ms) for size, own in measured_points(report, curve).items() if size],
        )


def _predicted_and_measured(
    names: tuple[str, str, str], predicted: Sequence[Sequence[float]], measured: Sequence[Point]
) -> Chart:
    """Each predicted point is a size, a value and the two ends of its interval."""
    lines = [Line(tuple((p[0], p[n]) for p in predicted), COLOURS[0], dashed=n > 1) for n in (1, 2, 3)]
    sides = (("predicted", COLOURS[0], lines[0].points), ("measured", COLOURS[1], measured))
    shapes: tuple[Shape, Shape] = "circle", "diamond"
    dots = [
        Dot((x, y), colour, 4, f"{x:,}: {figure(y, 2)} {names[2]}, {name}", shape=shape)
        for (name, colour, points), shape in zip(sides, shapes, strict=True)
        for x, y in points
    ]
    legend = [
        Key(name, colour, shape) for (name, colour, own), shape in zip(sides, shapes, strict=True) if own
    ]
    every = [*measured, *(point for line in lines for point in line.points)]
    axes = log_axis(names[1], (x for x, _ in every)), log_axis(names[2], (y for _, y in every))
    return Chart(f"{names[0]} (dashed: likely)", *axes, tuple(lines), tuple(dots), tuple(legend))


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
