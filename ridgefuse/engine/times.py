"""The parts of a Prediction that depend on the Target's costs, from counts that a bundle keeps too."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from ridgefuse.costmodel.roofline import roofline, verdict
from ridgefuse.costmodel.timing import estimate, overlap_ms, transfer_ms
from ridgefuse.engine.prediction import KernelPrediction, NodePrediction, Prediction, TargetSummary
from ridgefuse.ir.manifest import Manifest
from ridgefuse.target.classes import ROOFS
from ridgefuse.target.schema import Counts, Target


def kernel_times(counts: Counts, flops: int, moved_bytes: int, target: Target) -> dict[str, Any]:
    """Fields of a KernelPrediction."""
    priced = estimate(counts, target)
    cold_bytes = sum(size for size, distance in counts.traffic if distance < 0)
    floor = roofline(flops, moved_bytes, cold_bytes, target.roofs, _precision(counts, target))
    bound, dominant = verdict(priced, flops, target.roofs, floor.precision)
    return {
        "bound": bound,
        "dominant": dominant,
        "predicted_ms": priced.ms,
        "interval_ms": _interval(priced.ms, target.error.p90, target),
        "precision": floor.precision,
        "level": floor.level,
        "ridge": floor.ridge,
        "roofline_ms": floor.floor_ms,
        "predicted_roof_percent": 100 * floor.floor_ms / priced.ms,
        "dispatch_ms": priced.dispatch_ms,
        "issue_ms": priced.issue_terms_ms,
        "memory_ms": priced.memory_terms_ms,
        "occupancy": priced.occupancy,
    }


def _precision(counts: Counts, target: Target) -> str:
    """The roof that its products run under. All other arithmetic is float32, whatever is stored."""
    roofs = (roof for kind, roof in ROOFS.items() if kind in counts.instructions)
    return next((roof for roof in roofs if roof in target.roofs.flops_per_second), "fp32")


def model_times(
    kernels: Sequence[KernelPrediction], nodes: Sequence[NodePrediction], target: Target
) -> dict[str, Any]:
    """Fields of a Prediction."""
    apart_ms = sum(kernel.predicted_ms for kernel in kernels)
    share = 1 - _overlap_ms(kernels, target) / apart_ms if apart_ms else 1
    shares = node_shares(kernels, nodes, [share * kernel.predicted_ms for kernel in kernels])
    low_ms, high_ms = _whole_interval(kernels, target)
    return {
        "target": TargetSummary(
            target.name, target.calibrated, target.staleness(), target.roofs, target.source
        ),
        "predicted_ms": share * apart_ms,
        "interval_ms": (share * low_ms, share * high_ms),
        "kernels": tuple(kernels),
        "nodes": tuple(replace(node, predicted_ms=shares[node.name]) for node in nodes),
    }


def _overlap_ms(kernels: Sequence[KernelPrediction], target: Target) -> float:
    starts = [number for number, kernel in enumerate(kernels) if kernel.waits or not number]
    steps = (kernels[start:end] for start, end in pairwise([*starts, len(kernels)]) if end > start + 1)
    overlapping = steps if target.machine.concurrency else ()
    return sum(
        overlap_ms([estimate(kernel.counts, target) for kernel in step], target.machine)
        for step in overlapping
    )


def node_shares(
    kernels: Sequence[KernelPrediction], nodes: Sequence[NodePrediction], times_ms: Sequence[float]
) -> dict[str, float]:
    """Each kernel's time, shared among its nodes by their FLOPs, or by their bytes where it has none."""
    members: defaultdict[str, list[NodePrediction]] = defaultdict(list)
    for node in nodes:
        for name in node.kernels:
            members[name].append(node)
    shares = dict.fromkeys((node.name for node in nodes), 0.0)
    for kernel, ms in zip(kernels, times_ms, strict=True):
        weights = {n.name: (n.flops if kernel.flops else n.bytes) + 1 for n in members[kernel.name]}
        total = sum(weights.values())
        for name, weight in weights.items():
            shares[name] += ms * weight / total
    return shares


def repriced(prediction: Prediction, manifest: Manifest, target: Target) -> Prediction:
    """On another Target. Raises Unpriced where it lacks a cost. The old one's decisions are dropped."""
    kernels = [replace(k, **kernel_times(k.counts, k.flops, k.bytes, target)) for k in prediction.kernels]
    sizes = (
        sum(4 * math.prod(port.shape) for port in ports) for ports in (manifest.inputs, manifest.outputs)
    )
    times = model_times(kernels, prediction.nodes, target)
    return replace(
        prediction, **times, transfer_ms=transfer_ms(target.roofs, *sizes), decisions=(), layouts=()
    )


def _interval(ms: float, error: float, target: Target) -> tuple[float, float]:
    """The model's error and the device's drift are independent factors. Drift is seldom symmetric."""
    drifts = target.calibration.drift if target.calibration else (1, 1)
    below, above = (math.exp(math.hypot(math.log1p(error), math.log(drift))) for drift in drifts)
    return ms / below, ms * above


def _whole_interval(kernels: Sequence[KernelPrediction], target: Target) -> tuple[float, float]:
    """Errors of different shaders partly cancel; the median error is taken as one that they all share.

    An uncalibrated Target is wrong about every kernel alike, so nothing cancels.
    """
    by_shader: defaultdict[int, float] = defaultdict(float)
    for kernel in kernels:
        by_shader[kernel.shader] += kernel.predicted_ms
    total, error = sum(by_shader.values()), target.error.p90
    if total and target.calibrated:
        error = min(
            math.hypot(target.error.median, *(error * ms / total for ms in by_shader.values())), error
        )
    return _interval(total, error, target)
