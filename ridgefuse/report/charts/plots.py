"""Predicted against measured, and a calibration's curves."""

from __future__ import annotations

from ridgefuse.report.analysis.rows import error, error_spread
from ridgefuse.report.charts.chart import BOUND_COLOURS, COLOURS, Axis, Chart, Dot, Line, log_axis
from ridgefuse.report.charts.rooflines import LIMIT_SHAPES, legend_of, radius
from ridgefuse.report.model import Report
from ridgefuse.report.text import change, percent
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
