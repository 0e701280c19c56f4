"""Each kernel's prediction beside its measurement, and the errors between them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ridgefuse.engine.prediction import KernelPrediction, Prediction
from ridgefuse.measure.results import KernelMeasurement, Measurement
from ridgefuse.report.analysis.verdicts import Limit, limit_of


@dataclass(frozen=True)
class KernelRow:
    number: int
    kernel: KernelPrediction
    measured: KernelMeasurement | None
    ops: tuple[str, ...]  # the kinds of its nodes, each once
    by_flops: tuple[str, ...]  # its nodes, the one with most arithmetic first
    limit: Limit
    loop: str | None  # the innermost one that it is in

    @property
    def ms(self) -> float:
        """The measured time where there is one, and otherwise the predicted."""
        return self.measured.measured_ms if self.measured else self.kernel.predicted_ms

    @property
    def spread(self) -> float:
        """That of `ms`, for `duration`."""
        return self.measured.spread if self.measured else math.inf

    @property
    def roof_percent(self) -> float | None:
        """None for a kernel that is too quick for the device's clock."""
        return 100 * self.kernel.roofline_ms / self.ms if self.ms > 0 else None


def kernel_rows(prediction: Prediction, measurement: Measurement | None) -> tuple[KernelRow, ...]:
    ops = {node.name: node.op for node in prediction.nodes}
    measured = measurement.kernels if measurement else [None] * len(prediction.kernels)
    flops = {node.name: node.flops for node in prediction.nodes}
    outermost_first = sorted(prediction.control, key=lambda each: each.before - each.inside)
    loops = {
        number: each.node
        for each in outermost_first
        if each.kind != "if"
        for number in range(each.before + 1, each.inside + 1)
    }
    return tuple(
        KernelRow(
            number,
            kernel,
            timed,
            tuple(dict.fromkeys(ops[node] for node in kernel.nodes)),
            tuple(sorted(kernel.nodes, key=lambda node: -flops[node])),
            limit_of(kernel, prediction.target.roofs),
            loops.get(number),
        )
        for number, (kernel, timed) in enumerate(zip(prediction.kernels, measured, strict=True))
    )


def error(predicted_ms: float, measured_ms: float, drift: float = 1.0) -> float | None:
    """As a fraction of the measurement; positive where the prediction is too slow."""
    return predicted_ms * drift / measured_ms - 1 if measured_ms > 0 else None


def error_spread(rows: Sequence[KernelRow], drift: float) -> tuple[float, float] | None:
    """The median and 90th percentile of the kernels' absolute errors, weighted by measured time."""
    timed = [row for row in rows if row.measured and row.ms > 0]
    if not timed:
        return None
    errors = [abs(row.kernel.predicted_ms * drift / row.ms - 1) for row in timed]
    median, p90 = np.quantile(errors, [0.5, 0.9], weights=[row.ms for row in timed], method="inverted_cdf")
    return float(median), float(p90)
