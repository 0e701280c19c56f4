"""What a change of precision, batch or hardware is predicted to gain."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from ridgefuse.engine.prediction import KernelPrediction, Prediction
from ridgefuse.errors import RidgefuseError
from ridgefuse.target.classes import WAITS
from ridgefuse.target.schema import Roofs, Target

BATCH_FACTOR = 4
_WEIGHTED_OPS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum"}
_QUANTISED_MARKS = ("Quantize", "Dequantize", "QLinear", "Integer", "NBits")


@dataclass(frozen=True)
class Gain:
    name: str
    predicted_ms: float  # the total after the change; for a larger batch, per batch of the present size
    how: str
    kernel_ms: tuple[float, ...]  # what the work of each present kernel would take


def price_gains(prediction: Prediction, replan: Callable[..., Prediction | None]) -> tuple[Gain, ...]:
    """`replan` takes `precision`, `batch_factor` or `target_change`, and gives None where it cannot apply."""

    def replanned(name: str, how: str, batches: int = 1, **change: object) -> Gain | None:
        try:
            other = replan(**change)
        except RidgefuseError:
            return None
        # A plan that leaves out other nodes has a total that cannot be set beside this one.
        if other is None or _left_out(other) != _left_out(prediction):
            return None
        # The same plan again means that the option did nothing, which is not a gain of zero.
        if "target_change" not in change and other.kernels == prediction.kernels:
            return None
        kernel_ms = tuple(ms / batches for ms in _by_present_kernel(prediction, other))
        return Gain(name, other.predicted_ms / batches, how, kernel_ms)

    if not prediction.kernels:
        return ()
    is_half = prediction.options.get("precision") == "fp16"
    gains = (
        None if is_half else replanned("fp16", "planned again with --precision fp16", precision="fp16"),
        None if is_half else _int8_weights(prediction),
        replanned(
            f"{BATCH_FACTOR}× the batch",
            f"planned again; its time over {BATCH_FACTOR}",
            BATCH_FACTOR,
            batch_factor=BATCH_FACTOR,
        ),
        replanned("2× the bandwidth", "planned again, every memory level doubled", target_change=_faster),
    )
    return tuple(gain for gain in gains if gain)


def _left_out(prediction: Prediction) -> set[str]:
    return {node.name for node in prediction.unsupported}


def _by_present_kernel(present: Prediction, other: Prediction) -> list[float]:
    """The other plan may group nodes differently, so each kernel scales as its nodes' shares do."""
    before = {node.name: node.predicted_ms for node in present.nodes}
    after = {node.name: node.predicted_ms for node in other.nodes}
    times = []
    for kernel in present.kernels:
        was = sum(before[node] for node in kernel.nodes)
        now = sum(after.get(node, before[node]) for node in kernel.nodes)
        times.append(kernel.predicted_ms * (now / was if was else 1))
    return times


def _faster(target: Target) -> Target:
    """Waiting for a line is the same bandwidth seen from one unit, so it halves too."""
    memory = tuple(replace(at, bytes_per_second=2 * at.bytes_per_second) for at in target.roofs.memory)
    lines = set(WAITS)
    costs_ns = {name: ns / 2 if name in lines else ns for name, ns in target.costs_ns.items()}
    return replace(target, roofs=replace(target.roofs, memory=memory), costs_ns=costs_ns)


def _int8_weights(prediction: Prediction) -> Gain | None:
    if any(mark in node.op for node in prediction.nodes for mark in _QUANTISED_MARKS):
        return None
    weighted = {node.name for node in prediction.nodes if node.op in _WEIGHTED_OPS}
    kernel_ms = tuple(
        kernel.predicted_ms
        - (_saved_by_int8_ms(kernel, prediction.target.roofs) if weighted.intersection(kernel.nodes) else 0)
        for kernel in prediction.kernels
    )
    if kernel_ms == tuple(kernel.predicted_ms for kernel in prediction.kernels):
        return None
    return Gain("int8 weights", sum(kernel_ms), "weight traffic quartered; unpacking free", kernel_ms)


def _saved_by_int8_ms(kernel: KernelPrediction, roofs: Roofs) -> float:
    """Weights are the traffic that arrives cold. The kernel's own total says how far its sides overlap."""
    cold_bytes = sum(size for size, distance in kernel.counts.traffic if distance < 0)
    if not cold_bytes:
        return 0.0
    issue_ms, memory_ms = sum(kernel.issue_ms.values()), sum(kernel.memory_ms.values())
    longer, shorter = max(issue_ms, memory_ms), min(issue_ms, memory_ms)
    exposed = (kernel.predicted_ms - kernel.dispatch_ms - longer) / shorter if shorter else 0.0
    issue_ms -= 0.75 * kernel.issue_ms.get("line.cold", 0)
    memory_ms -= 0.75 * 1e3 * cold_bytes / roofs.memory[-1].bytes_per_second
    return longer - max(issue_ms, memory_ms) + exposed * (shorter - min(issue_ms, memory_ms))
