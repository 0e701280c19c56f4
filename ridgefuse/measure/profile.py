"""A model's measured time: each kernel in place, whole runs by the host's clock, and the device's drift."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack

import numpy as np

from ridgefuse.ir.types import Array
from ridgefuse.measure.micro import load_micro, reference
from ridgefuse.measure.results import KernelMeasurement, Measurement, Progress, silent
from ridgefuse.runtime import Device, Executable
from ridgefuse.target.schema import Target

_WARM_UP_RUNS = 2
_BUDGET_SECONDS = 3
_FEWEST_RUNS, _MOST_RUNS = 9, 101
# Beyond these shares, a change in speed is more than noise.
_SLIDE, _DRIFT, _DISAGREEMENT = 0.15, 0.15, 0.25


def measure(
    device: Device,
    executable: Executable,
    inputs: Mapping[str, Array],
    target: Target,
    *,
    runs: int | None = None,
    progress: Progress = silent,
) -> Measurement:
    def run_ms() -> float:
        start = time.perf_counter()
        executable.run(inputs)
        return 1e3 * (time.perf_counter() - start)

    def reference_ms(probe: Executable | None) -> float:
        """Over a time comparable with the model's, so that brief disturbances weigh alike in both."""
        if probe is None or calibration is None:
            return 1.0
        repeats = last_ms / 4 / calibration.reference_ms / len(probe.manifest.dispatches)
        return float(np.mean([probe.time(None).kernel_ms for _ in range(int(np.clip(repeats, 1, 4)))]))

    progress("Warming up", 0, 1)
    last_ms = [run_ms() for _ in range(_WARM_UP_RUNS)][-1]
    executable.time(inputs)
    runs = runs or int(np.clip(1e3 * _BUDGET_SECONDS / (2 * last_ms), _FEWEST_RUNS, _MOST_RUNS))
    # Another device's reference time says nothing about this one's drift.
    calibration = target.calibration if target.device.identity.name == device.info.identity.name else None
    timings, walls_ms, references_ms = [], [], list[float]()
    with ExitStack() as stack:
        probe = (
            stack.enter_context(load_micro(device, reference(calibration.reference_workgroups)))
            if calibration
            else None
        )
        for turn in range(runs):
            progress("Timing", turn, runs)
            before_ms = reference_ms(probe)
            timings.append(executable.time(None))
            references_ms.append((before_ms + reference_ms(probe)) / 2)
            walls_ms.append(run_ms())
    kernels_ms = np.array([timing.kernel_ms for timing in timings]).reshape(runs, -1)
    totals_ms = kernels_ms.sum(axis=1)
    drift = float(np.median(references_ms)) / calibration.reference_ms if calibration else 1.0
    statistics = executable.statistics()
    kernels = []
    for dispatch, times_ms in zip(executable.manifest.dispatches, kernels_ms.T, strict=True):
        own = statistics[dispatch.shader] if statistics else {}
        kernels.append(KernelMeasurement(*_summary(times_ms), own.get("registers"), own.get("spills")))
    wall_ms, method = float(np.median(walls_ms)), timings[-1].method
    return Measurement(
        device=device.info.identity.name,
        kernels=tuple(kernels),
        measured_ms=sum(kernel.measured_ms for kernel in kernels),
        p95_ms=_summary(totals_ms)[1],
        spread=_summary(totals_ms)[2],
        wall_ms=wall_ms,
        drift=drift,
        runs=runs,
        method=method,
        warnings=tuple(warnings(totals_ms, wall_ms, drift, method, device.validating)),
    )


def warnings(totals_ms: Array, wall_ms: float, drift: float, method: str, validating: bool) -> Iterator[str]:
    """What makes a measurement doubtful, and what to do about it."""
    if validating:
        yield "Validation layers are on, which slows the device. Unset VK_INSTANCE_LAYERS and profile again."
    third = len(totals_ms) // 3
    if third >= 3:
        slide = np.median(totals_ms[-third:]) / max(float(np.median(totals_ms[:third])), 1e-9) - 1
        if abs(slide) > _SLIDE:
            yield (
                f"Runs got {abs(slide):.0%} {'slower' if slide > 0 else 'faster'} during the measurement: the device is "
                "throttling or shared. Let it cool, fix its clocks or stop other work, and profile again."
            )
    if abs(drift - 1) > _DRIFT:
        yield (
            f"The reference workload takes {drift:.2f}× as long as at calibration. "
            "Stop other work on the device, or run: ridgefuse calibrate"
        )
    if method != "timestamps":
        yield "The device's timestamps are absent or implausible, so each kernel was submitted alone: short ones read high."
    elif np.median(totals_ms) > (1 + _DISAGREEMENT) * wall_ms:
        yield "Timed one by one, the kernels take longer than a whole run, in which they overlap. Trust wall_ms for latency."


def _summary(times_ms: Array) -> tuple[float, float, float]:
    """The median, the 95th percentile, and the interquartile range over the median."""
    low, median, high, p95 = map(float, np.quantile(times_ms, (0.25, 0.5, 0.75, 0.95)))
    return median, p95, (high - low) / median if median else 0.0
