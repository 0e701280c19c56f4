"""Reports as files: pages, pictures, and what spreadsheets, Perfetto and Netron read."""

from __future__ import annotations

import csv
import io
import json
from collections import Counter
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from ridgefuse.errors import InputError
from ridgefuse.files.outputs import FUSED_GRAPH, KERNEL_TABLE, PAGE, PICTURE, TRACE, Kind, writing
from ridgefuse.report.analysis.compare import Rows
from ridgefuse.report.analysis.rows import KernelRow
from ridgefuse.report.charts.chart import Chart
from ridgefuse.report.charts.plots import curve_charts, roofline_chart
from ridgefuse.report.charts.svg import png_file, svg_file
from ridgefuse.report.export.document import strict
from ridgefuse.report.html.page import charts_page, comparison_page, report_page
from ridgefuse.report.model import Report
from ridgefuse.report.text import target_label, visible
from ridgefuse.target.schema import Target

Destination = str | PathLike[str]

_CSV_COLUMNS = (
    *("name", "nodes", "predicted_ms", "flops", "bytes", "intensity", "bound", "dominant"),
    *("roofline_ms", "predicted_roof_percent", "occupancy", "coalescing", "shader", "schedule"),
)
_CSV_MEASURED = ("measured_ms", "p95_ms", "spread", "roof_percent", "driver_registers", "driver_spills")
_DOMAIN = "ridgefuse"


def _write(path: Destination, kind: Kind, data: bytes) -> None:
    with writing(Path(path), kind) as file:
        file.write(data)


def write_html(report: Report, path: Destination) -> None:
    _write(path, PAGE, report_page(report).encode())


def write_comparison_html(rows: Rows, path: Destination) -> None:
    _write(path, PAGE, comparison_page(rows).encode())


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
    writer.writerow([*columns, "target"])
    for kernel in report.to_json()["kernels"]:
        writer.writerow([*(_cell(kernel[column]) for column in columns), target])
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
        "bound": kernel.bound,
        "dominant": visible(kernel.dominant),
        "flops": float(kernel.flops),
        "bytes": kernel.bytes,
        "schedule": visible(kernel.schedule),
        "layouts": [visible(f"{tensor}: {layout}") for tensor, layout in kernel.layouts.items()],
    }
    return {name: value for name, value in details.items() if value not in (None, [])}


def write_onnx(report: Report, path: Destination) -> None:
    """One node a kernel, to be looked at: it holds no weights, and no runtime has its operators."""
    prediction = report.prediction
    writers = Counter(tensor for kernel in prediction.kernels for tensor in kernel.outputs)
    parts: dict[str, list[str]] = {tensor: [] for tensor, count in writers.items() if count > 1}
    nodes = []
    for row in report.rows:
        # ONNX gives a tensor one writer, so those of a shared one each write a part, which a node joins.
        outputs, joins = [], []
        for tensor in row.kernel.outputs:
            if tensor not in parts:
                outputs.append(visible(tensor))
                continue
            outputs.append(visible(f"{tensor} from {row.kernel.name}"))
            parts[tensor].append(outputs[-1])
            if len(parts[tensor]) == writers[tensor]:
                joins.append(
                    helper.make_node("SharedBuffer", parts[tensor], [visible(tensor)], domain=_DOMAIN)
                )
        op, inputs = visible("_".join(row.ops[:4]) or "Copy"), [visible(t) for t in row.kernel.inputs]
        name = visible(row.kernel.name)
        nodes += [helper.make_node(op, inputs, outputs, name, domain=_DOMAIN, **_details(row)), *joins]
    read = dict.fromkeys(tensor for kernel in prediction.kernels for tensor in kernel.inputs)
    ports = [t for t in read if t not in writers], [t for t in writers if t not in read]
    sources, sinks = ([helper.make_empty_tensor_value_info(visible(t)) for t in side] for side in ports)
    title = visible(f"{prediction.model} on {target_label(prediction.target)}")
    graph = helper.make_graph(nodes, title, sources, sinks)
    model = onnx.ModelProto(ir_version=8, producer_name="ridgefuse", graph=graph)
    model.opset_import.append(helper.make_opsetid(_DOMAIN, 1))
    _write(path, FUSED_GRAPH, model.SerializeToString())
