"""Reports as files: pages, pictures, and what spreadsheets, Perfetto and Netron read."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from ridgefuse.errors import InputError
from ridgefuse.files.outputs import FUSED_GRAPH, KERNEL_TABLE, PAGE, PICTURE, TRACE, Kind, writing
from ridgefuse.report.analysis.compare import Comparison
from ridgefuse.report.analysis.rows import KernelRow
from ridgefuse.report.charts.chart import Chart
from ridgefuse.report.charts.plots import curve_charts
from ridgefuse.report.charts.rooflines import roofline_chart
from ridgefuse.report.charts.svg import png_file, svg_file
from ridgefuse.report.export.document import strict
from ridgefuse.report.export.graph import fused_graph
from ridgefuse.report.html.page import charts_page, comparison_page, report_page
from ridgefuse.report.model import Report
from ridgefuse.report.text import target_label, visible
from ridgefuse.target.schema import Target

Destination = str | PathLike[str]

_CSV_COLUMNS = (
    *("name", "nodes", "predicted_ms", "flops", "bytes", "intensity", "bound", "dominant"),
    *("roofline_ms", "predicted_roof_percent", "occupancy", "coalescing", "shader", "schedule"),
)
_CSV_LATER = ("algorithm", "limit", "layer")  # after the target, since scripts may count columns
_CSV_MEASURED = ("measured_ms", "p95_ms", "spread", "roof_percent", "driver_registers", "driver_spills")


def _write(path: Destination, kind: Kind, data: bytes) -> None:
    with writing(Path(path), kind) as file:
        file.write(data)


def write_html(report: Report, path: Destination) -> None:
    _write(path, PAGE, report_page(report).encode())


def write_comparison_html(comparison: Comparison, path: Destination) -> None:
    _write(path, PAGE, comparison_page(comparison).encode())


def write_roofline(report: Report, path: Destination) -> None:
    _write_charts([roofline_chart(report)], path)


def write_curves(target: Target, path: Destination) -> None:
    charts = curve_charts(target)
    if not charts:
        raise InputError(f"target {target.name!r} has no measured curves. Measure them: ridgefuse calibrate")
    _write_charts(charts, path)


def _write_charts(charts: Sequence[Chart], path: Destination) -> None:
    match Path(path).suffix.lower():
        case ".svg":
            _write(path, PICTURE, svg_file(charts))
        case ".png":
            _write(path, PICTURE, png_file(charts))
        case ".html":
            _write(path, PAGE, charts_page(charts).encode())
        case _:
            raise InputError(f"cannot tell what to write to {path}. End its name in .svg, .png or .html")


def write_csv(report: Report, path: Destination) -> None:
    """One row a kernel."""
    columns = (*_CSV_COLUMNS, *(_CSV_MEASURED if report.measurement else ()))
    target = _cell(target_label(report.prediction.target))
    content = io.StringIO()
    writer = csv.writer(content)
    writer.writerow([*columns, "target", *_CSV_LATER])
    for kernel in report.to_json()["kernels"]:
        first, later = ([_cell(kernel[column]) for column in part] for part in (columns, _CSV_LATER))
        writer.writerow([*first, target, *later])
    _write(path, KERNEL_TABLE, content.getvalue().encode())


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        # Each name is guarded, since some locales' spreadsheets split cells at semicolons.
        return "; ".join(map(_cell, value))
    if not isinstance(value, str):
        return value
    # A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
    shown = visible(value)
    return "'" + shown if shown.lstrip().startswith(("=", "+", "-", "@")) else shown


def write_trace(report: Report, path: Destination) -> None:
    """Chrome's trace event format: the kernels end to end, predicted on one track and measured on another."""
    prediction = report.prediction
    tracks = {"predicted": [row.kernel.predicted_ms for row in report.rows]}
    if report.measurement:
        tracks["measured (medians)"] = [row.ms for row in report.rows]
    title = visible(f"{prediction.model} on {target_label(prediction.target)}")
    events: list[dict[str, Any]] = [{"ph": "M", "pid": 1, "name": "process_name", "args": {"name": title}}]
    for track, (name, times_ms) in enumerate(tracks.items(), 1):
        place = {"pid": 1, "tid": track}
        events.append({"ph": "M", **place, "name": "thread_name", "args": {"name": name}})
        start_ns = 0
        for row, ms in zip(report.rows, times_ms, strict=True):
            # A nanosecond is left between slices, since Perfetto drops those that rounding makes overlap.
            length_ns = round(1e6 * ms)
            times_us = {"ts": start_ns / 1e3, "dur": max(length_ns - 1, 0) / 1e3}
            label = {"name": visible(row.kernel.name), "cat": row.kernel.bound}
            events.append({"ph": "X", **place, **label, **times_us, "args": _details(row)})
            start_ns += length_ns
    _write(path, TRACE, json.dumps(strict({"displayTimeUnit": "ms", "traceEvents": events})).encode())


def _details(row: KernelRow) -> dict[str, Any]:
    kernel = row.kernel
    details = {
        "nodes": [visible(node) for node in kernel.nodes],
        "predicted_ms": float(kernel.predicted_ms),
        "measured_ms": float(row.ms) if row.measured else None,
        "algorithm": kernel.algorithm,
        "layer": kernel.layer,
        "bound": kernel.bound,
        "limit": str(row.limit),
        "dominant": visible(kernel.dominant),
        "flops": float(kernel.flops),
        "bytes": kernel.bytes,
        "schedule": visible(kernel.schedule),
        "layouts": [visible(f"{tensor}: {layout}") for tensor, layout in kernel.layouts.items()],
    }
    return {name: value for name, value in details.items() if value not in (None, [], "")}


def write_onnx(report: Report, path: Destination) -> None:
    graph = fused_graph(report.prediction, [(row, _details(row)) for row in report.rows])
    _write(path, FUSED_GRAPH, graph.SerializeToString())
