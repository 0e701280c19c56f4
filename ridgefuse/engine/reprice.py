"""A bundle's kernels priced on another Target, from the counts that its prediction keeps."""

from __future__ import annotations

from collections import defaultdict

from msgspec.structs import replace

from ridgefuse.costmodel.roofline import roofline, verdict
from ridgefuse.costmodel.timing import estimate, transfer_ms
from ridgefuse.engine.prediction import KernelPrediction, Prediction, TargetSummary
from ridgefuse.ir.manifest import Manifest
from ridgefuse.target.schema import Target


def repriced(prediction: Prediction, manifest: Manifest, target: Target) -> Prediction:
    """Raises Unpriced where the Target lacks a cost. Decisions, weighed on the old one, are dropped."""
    kernels = tuple(_kernel(kernel, target) for kernel in prediction.kernels)
    total_ms = sum(kernel.predicted_ms for kernel in kernels)
    before = {node.name: node.predicted_ms / max(len(node.kernels), 1) for node in prediction.nodes}
    shares: defaultdict[str, float] = defaultdict(float)
    for kernel in kernels:
        members = kernel.nodes or [node.name for node in prediction.nodes if kernel.name in node.kernels]
        whole = sum(before[name] for name in members)
        for name in members:
            shares[name] += kernel.predicted_ms * (before[name] / whole if whole else 1 / len(members))
    inputs, outputs = (
        sum(manifest.buffers[port.buffer].bytes for port in ports)
        for ports in (manifest.inputs, manifest.outputs)
    )
    return replace(
        prediction,
        target=TargetSummary(target.name, target.calibrated, target.staleness(), target.roofs),
        predicted_ms=total_ms,
        interval_ms=_interval(total_ms, target),
        transfer_ms=transfer_ms(target.roofs, inputs, outputs),
        kernels=kernels,
        nodes=tuple(replace(node, predicted_ms=shares[node.name]) for node in prediction.nodes),
        decisions=(),
        layouts=(),
    )


def _kernel(kernel: KernelPrediction, target: Target) -> KernelPrediction:
    priced = estimate(kernel.counts, target)
    precision = kernel.precision if kernel.precision in target.roofs.flops_per_second else "fp32"
    cold_bytes = sum(size for size, distance in kernel.counts.traffic if distance < 0)
    floor = roofline(kernel.flops, kernel.bytes, cold_bytes, target.roofs, precision)
    bound, dominant = verdict(priced, kernel.flops, target.roofs, precision)
    return replace(
        kernel,
        bound=bound,
        dominant=dominant,
        predicted_ms=priced.ms,
        interval_ms=_interval(priced.ms, target),
        precision=precision,
        level=floor.level,
        ridge=floor.ridge,
        roofline_ms=floor.floor_ms,
        predicted_roof_percent=100 * floor.floor_ms / priced.ms,
        dispatch_ms=priced.dispatch_ms,
        issue_ms=priced.issue_terms_ms,
        memory_ms=priced.memory_terms_ms,
        occupancy=priced.occupancy,
    )


def _interval(ms: float, target: Target) -> tuple[float, float]:
    return ms / (1 + target.error.p90), ms * (1 + target.error.p90)
