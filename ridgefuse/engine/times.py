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
from ridgefuse.engine.prediction import (
    Control,
    KernelPrediction,
    NodePrediction,
    Once,
    Prediction,
    TargetSummary,
)
from ridgefuse.ir.manifest import Manifest
from ridgefuse.ir.types import bytes_of
from ridgefuse.target.classes import ROOFS
from ridgefuse.target.schema import Counts, Target


def kernel_times(counts: Counts, once: Once, runs: int, target: Target) -> dict[str, Any]:
    """Fields of a KernelPrediction."""
    counts = _on_average(counts, once, runs, target) if runs > 1 else counts
    priced = estimate(counts, target)
    cold_bytes = sum(size for size, distance in counts.traffic if distance < 0)
    floor = roofline(once.flops, once.bytes, cold_bytes, target.roofs, _precision(counts, target))
    bound, dominant = verdict(priced, once.flops, target.roofs, floor.precision)
    return {
        "runs": runs,
        "flops": runs * once.flops,
        "bytes": runs * once.bytes,
        "bound": bound,
        "dominant": dominant,
        "predicted_ms": runs * priced.ms,
        "interval_ms": _interval(runs * priced.ms, target.error.p90, target),
        "precision": floor.precision,
        "level": floor.level,
        "ridge": floor.ridge,
        "roofline_ms": runs * floor.floor_ms,
        "predicted_roof_percent": 100 * floor.floor_ms / priced.ms,
        "dispatch_ms": runs * priced.dispatch_ms,
        "issue_ms": {name: runs * ms for name, ms in priced.issue_terms_ms.items()},
        "memory_ms": {name: runs * ms for name, ms in priced.memory_terms_ms.items()},
        "occupancy": priced.occupancy,
    }


def _on_average(counts: Counts, once: Once, runs: int, target: Target) -> Counts:
    """Weights arrive cold only on the first trip, if a cache holds all that a trip touches."""
    if target.roofs.level(once.between) is target.roofs.memory[-1]:
        return counts
    later, waits = 1 - 1 / runs, dict(counts.waits)
    traffic = [(size / runs if distance < 0 else size, distance) for size, distance in counts.traffic]
    traffic += [(size * later, once.between) for size, distance in counts.traffic if distance < 0]
    if cold := waits.get("line.cold"):
        waits |= {"line.cold": cold / runs, "line.fresh": waits.get("line.fresh", 0) + cold * later}
    return replace(counts, traffic=tuple(traffic), waits=waits)


def waiting_ms(control: Sequence[Control], kernels: Sequence[KernelPrediction], target: Target) -> float:
    """Each reading of a condition or a count ends a submission."""
    reads = [each.before for each in control if each.basis != "fixed"]
    reads += [each.inside for each in control if each.kind == "while"]
    return sum(kernels[number].runs for number in reads) * target.roofs.submit_us / 1e3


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
            target.name,
            target.calibrated,
            target.staleness(),
            target.roofs,
            target.source,
            target.device.limits.memory_bytes,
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
        step[0].runs * overlap_ms([estimate(kernel.counts, target) for kernel in step], target.machine)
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
    kernels = [_timed(kernel, kernel.runs, target) for kernel in prediction.kernels]
    sides = ((True, manifest.inputs), (False, manifest.outputs))
    sizes = (
        sum(port.bytes for port in prediction.ports if port.is_input is side)
        if prediction.ports  # a bundle of format 1 lists none
        else sum(bytes_of(math.prod(port.shape), port.element, True) for port in ports)
        for side, ports in sides
    )
    times = model_times(kernels, prediction.nodes, target)
    besides_ms = transfer_ms(target.roofs, *sizes) + waiting_ms(prediction.control, kernels, target)
    return replace(prediction, **times, transfer_ms=besides_ms, decisions=(), layouts=(), algorithms=())


def as_executed(prediction: Prediction, executions: Sequence[int], target: Target) -> Prediction:
    """For the trips and branches that a run really made, given how often it dispatched each kernel."""
    if not prediction.control or not executions:
        return prediction
    kernels = [
        _timed(kernel, runs, target) for kernel, runs in zip(prediction.kernels, executions, strict=True)
    ]
    control = tuple(
        each
        if each.basis == "fixed"
        else replace(
            each, taken=round(executions[each.inside] / max(executions[each.before], 1)), basis="observed"
        )
        for each in prediction.control
    )
    more_ms = waiting_ms(control, kernels, target) - waiting_ms(control, prediction.kernels, target)
    times = model_times(kernels, prediction.nodes, target)
    return replace(prediction, **times, transfer_ms=prediction.transfer_ms + more_ms, control=control)


def _timed(kernel: KernelPrediction, runs: int, target: Target) -> KernelPrediction:
    once = kernel.once or Once(kernel.flops, kernel.bytes, 0)
    return replace(kernel, **kernel_times(kernel.counts, once, runs, target))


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
