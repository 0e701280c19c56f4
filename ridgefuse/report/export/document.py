"""The JSON form of a report. Scripts depend on these keys: one may be added, but none changed or removed."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, get_args

from ridgefuse.costmodel.roofline import Bound
from ridgefuse.engine.prediction import Point, Prediction, TargetSummary, Turn
from ridgefuse.measure.results import DecisionMeasurement, Measurement
from ridgefuse.report.analysis.gains import Gain
from ridgefuse.report.analysis.rows import KernelRow, error

FORMAT = 1

_KERNEL_KEYS = (
    *("name", "nodes", "flops", "bytes", "intensity", "bound", "dominant", "predicted_ms", "interval_ms"),
    *("precision", "level", "ridge", "roofline_ms", "predicted_roof_percent"),
    *("dispatch_ms", "issue_ms", "memory_ms", "occupancy", "coalescing"),
    *("schedule", "shader", "inputs", "outputs", "layouts", "algorithm", "shapes", "filter", "layer", "runs"),
)
_DECISION_KEYS = (
    *("id", "kind", "nodes", "first", "second", "fused", "forced", "reason", "apart_ms", "fused_ms"),
    *("bytes_saved", "intensity_apart", "intensity_fused", "fragile", "pattern", "parts"),
)
_WAY_KEYS = ("ms", "weight_bytes", "scratch_bytes")


def strict(document: Mapping[str, Any]) -> dict[str, Any]:
    """Only what JSON has: lists for tuples, and null for a number that is not finite."""
    return {key: _plain(value) for key, value in document.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return strict(value)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value


def _fields(source: object, *keys: str) -> dict[str, Any]:
    """Keys are named one by one, so that a field added to a struct does not join the contract unnoticed."""
    return {key: getattr(source, key) for key in keys}


def target_json(target: TargetSummary) -> dict[str, Any]:
    return _fields(target, "name", "calibrated", "basis", "source", "stale") | {
        "flops_per_second": target.roofs.flops_per_second,
        "bytes_per_second": {level.name: level.bytes_per_second for level in target.roofs.memory},
    }


def totals_json(prediction: Prediction) -> dict[str, Any]:
    flops = sum(kernel.flops for kernel in prediction.kernels)
    moved = sum(kernel.bytes for kernel in prediction.kernels)
    return {
        "model": prediction.model,
        "target": target_json(prediction.target),
        **_fields(prediction, "options", "predicted_ms", "interval_ms", "transfer_ms", "run_ms"),
        "values": prediction.cut.values,
        "keep": prediction.cut.kept,
        "partial": bool(prediction.unsupported),
        "flops": flops,
        "bytes": moved,
        "intensity": flops / max(moved, 1),
        "memory_bytes": _fields(prediction.memory, "peak", "weights", "arena", "live", "ports"),
    }


def report_json(
    prediction: Prediction,
    measurement: Measurement | None,
    rows: Sequence[KernelRow],
    gains: Sequence[Gain],
    baseline: Prediction | None,
) -> dict[str, Any]:
    document = {"format": FORMAT, **totals_json(prediction)}
    if measurement:
        times = prediction.apart_ms, measurement.measured_ms
        document |= _fields(
            measurement, "device", "measured_ms", "wall_ms", "drift", "p95_ms", "spread", "runs", "method"
        )
        document["run_ms"] = measurement.wall_ms
        document |= {"error": error(*times), "corrected_error": error(*times, measurement.drift)}
    if baseline:
        document["baseline_ms"] = baseline.predicted_ms
    return document | {
        "bound_ms": {bound: sum(r.ms for r in rows if r.kernel.bound == bound) for bound in get_args(Bound)},
        "kernels": [_kernel_json(row) for row in rows],
        "nodes": [
            _fields(node, "name", "op", "module", "kernels", "predicted_ms", "flops", "bytes")
            for node in prediction.nodes
        ],
        "control": [_fields(each, "node", "kind", "taken", "basis") for each in prediction.control],
        **_sizes_json(prediction, measurement),
        "unsupported": [_fields(node, "name", "op", "reason") for node in prediction.unsupported],
        "gains": [
            _fields(gain, "name", "predicted_ms", "run_ms", "pays", "how", "command") for gain in gains
        ],
    }


def _sizes_json(prediction: Prediction, measurement: Measurement | None) -> dict[str, Any]:
    points = {(each.dimension, each.size): each for each in (measurement.points if measurement else ())}
    turns = {(each.context, each.tokens): each for each in (measurement.turns if measurement else ())}

    def point_json(dimension: str, point: Point) -> dict[str, Any]:
        entry = _fields(point, "size", "predicted_ms", "interval_ms", "transfer_ms", "plan")
        own = points.get((dimension, point.size))
        return entry | (_fields(own, "measured_ms", "wall_ms", "drift") if own else {})

    def turn_json(turn: Turn) -> dict[str, Any]:
        entry = _fields(turn, "context", "tokens", "run_ms", "interval_ms", "dispatches")
        entry |= {"tokens_per_second": 1e3 * turn.tokens / turn.run_ms}
        entry |= {"bandwidth_roof_percent": 100 * turn.roof_ms / turn.run_ms}
        own = turns.get((turn.context, turn.tokens))
        return entry | (_fields(own, "wall_ms", "drift") if own else {})

    generation = prediction.generation
    return {
        "dims": [_fields(span, "name", "least", "most", "size", "formula") for span in prediction.dims],
        "pins": [_fields(pin, "dimension", "size", "node") for pin in prediction.pins],
        "splits": [_fields(span, "name", "least", "most", "size") for span in prediction.splits],
        "computed": [_fields(each, "name", "most", "size", "basis") for each in prediction.computed],
        "curves": [
            {"dimension": curve.dimension, "points": [point_json(curve.dimension, p) for p in curve.points]}
            for curve in prediction.curves
        ],
        "generation": generation
        and {
            "first": generation.first and turn_json(generation.first),
            "steps": list(map(turn_json, generation.steps)),
            "peak_bytes": generation.peak_bytes,
        },
    }


def _kernel_json(row: KernelRow) -> dict[str, Any]:
    counts = row.kernel.counts
    entry = _fields(row.kernel, *_KERNEL_KEYS)
    entry |= _fields(counts, "instructions", "workgroups", "invocations", "shared_bytes")
    entry |= {"estimated_registers": counts.registers, "limit": row.limit.name, "loop": row.loop}
    if row.measured:
        entry |= _fields(row.measured, "measured_ms", "p95_ms", "spread")
        entry["roof_percent"] = row.roof_percent
        entry |= {"driver_registers": row.measured.registers, "driver_spills": row.measured.spills}
    return entry


def decisions_json(prediction: Prediction, measured: Mapping[int, DecisionMeasurement]) -> dict[str, Any]:
    decisions = []
    for decision in prediction.decisions:
        entry = _fields(decision, *_DECISION_KEYS)
        entry["kernels"] = [prediction.kernels[number].name for number in decision.kernels]
        if sides := measured.get(decision.id):
            entry |= {"measured_apart_ms": sides.apart_ms, "measured_fused_ms": sides.fused_ms}
            entry["distinct"] = sides.distinct
        decisions.append(entry)
    layouts = [
        _fields(layout, "tensor", "nodes", "chosen", "options_ms", "sketched_ms", "conversion")
        for layout in prediction.layouts
    ]
    algorithms = [
        _fields(each, "kind", "nodes", "chosen", "forced")
        | {
            "alternatives": [
                {"name": name} | {key: way and getattr(way, key) for key in _WAY_KEYS}
                for name, way in each.options.items()
            ]
        }
        for each in prediction.algorithms
    ]
    return {"decisions": decisions, "layouts": layouts, "algorithms": algorithms}
