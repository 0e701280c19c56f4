"""A model's measured time: each kernel in place, whole runs by the host's clock, and the device's drift."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import repeat

import numpy as np

from ridgefuse.codegen.glsl.compiler import find_compiler
from ridgefuse.ir.types import Array
from ridgefuse.measure.calibration.drift import drifts_beside, load_reference, overall_drift
from ridgefuse.measure.results import KernelMeasurement, Measurement, Progress, silent
from ridgefuse.runtime import Device, Executable
from ridgefuse.target.schema import KERNELS_VERSION, Target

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
    run: Callable[[], object] | None = None,
) -> Measurement:
    """`run` is a whole run, where that is not one from these inputs to arrays."""
    whole = run or partial(executable.run, inputs)

    def run_ms() -> float:
        start = time.perf_counter()
        whole()
        return 1e3 * (time.perf_counter() - start)

    progress("Warming up", 0, 1)
    last_ms = [run_ms() for _ in range(_WARM_UP_RUNS)][-1]
    executable.time(None if run else inputs)
    runs = runs or int(np.clip(1e3 * _BUDGET_SECONDS / (2 * last_ms), _FEWEST_RUNS, _MOST_RUNS))
    timings, walls_ms, references_ms = [], [], list[Sequence[float]]()
    no_drift = _why_no_drift(device, target)
    with ExitStack() as stack:
        reference = None if no_drift else stack.enter_context(closing(load_reference(device)))
        for turn in range(runs):
            progress("Timing", turn, runs)
            references_ms += [reference.time_ms()] if reference else []
            timings.append(executable.time(None))
            references_ms += [reference.time_ms()] if reference else []
            walls_ms.append(run_ms())
    kernels_ms = np.array([timing.kernel_ms for timing in timings]).reshape(runs, -1)
    drifts = None
    if reference and target.calibration:
        drifts = drifts_beside(np.array(references_ms), target.calibration.reference_ms)
    statistics = executable.statistics()
    return summarised(
        device.info.identity.name,
        kernels_ms,
        walls_ms,
        timings[-1].method,
        executions=timings[-1].executions,
        drifts=drifts,
        validating=device.validating,
        statistics=[statistics[each.shader] for each in executable.manifest.dispatches] if statistics else (),
        remarks=[f"Drift was not measured, since {no_drift}."] if no_drift and target.calibrated else (),
    )


def summarised(
    device: str,
    kernels_ms: Array,
    walls_ms: Sequence[float],
    method: str,
    *,
    executions: Sequence[int] = (),
    drifts: Array | None = None,
    validating: bool = False,
    statistics: Sequence[Mapping[str, int]] = (),
    remarks: Sequence[str] = (),
) -> Measurement:
    """`kernels_ms` are by run and kernel, and the driver's `statistics`, if there are any, by kernel."""
    kernels = tuple(
        KernelMeasurement(*_summary(times_ms), own.get("registers"), own.get("spills"))
        for times_ms, own in zip(kernels_ms.T, statistics or repeat({}), strict=False)
    )
    totals_ms, wall_ms = kernels_ms.sum(axis=1), float(np.median(walls_ms))
    drift = 1.0 if drifts is None else overall_drift(kernels_ms, drifts)
    return Measurement(
        device=device,
        kernels=kernels,
        measured_ms=sum(kernel.measured_ms for kernel in kernels),
        p95_ms=_summary(totals_ms)[1],
        spread=_summary(totals_ms)[2],
        wall_ms=wall_ms,
        drift=drift,
        runs=len(kernels_ms),
        method=method,
        warnings=(*warnings(totals_ms, wall_ms, drift, method, validating), *remarks),
        drifts=() if drifts is None else tuple(drifts.tolist()),
        executions=tuple(executions),
    )


def _why_no_drift(device: Device, target: Target) -> str | None:
    calibration = target.calibration
    if calibration is None or target.device.identity.name != device.info.identity.name:
        return "the target is not a calibration of this device"
    if calibration.kernels_version != KERNELS_VERSION:
        return "the target was calibrated with another version's kernels"
    return None if find_compiler() else "the reference workload needs glslc"


def warnings(totals_ms: Array, wall_ms: float, drift: float, method: str, validating: bool) -> Iterator[str]:
    """What makes a measurement doubtful, and what to do about it."""
    if validating:
        yield "Validation layers are on, which slows the device. Unset VK_INSTANCE_LAYERS and profile again."
    third = len(totals_ms) // 3
    if third >= 3:
        slide = np.median(totals_ms[-third:]) / max(float(np.median(totals_ms[:third])), 1e-9) - 1
        if abs(slide) > _SLIDE:
            yield (
                f"Runs got {abs(slide):.0%} {'slower' if slide > 0 else 'faster'} during the measurement: "
                "the device is throttling or shared. Let it cool, fix its clocks or stop other work."
            )
    if abs(drift - 1) > _DRIFT:
        yield (
            f"The reference workload takes {drift:.2f}× as long as at calibration. "
            "Stop other work on the device, or run: ridgefuse calibrate"
        )
    if method != "timestamps":
        yield "Timestamps are absent or implausible. Each kernel was submitted alone: short ones read high."
    elif np.median(totals_ms) > (1 + _DISAGREEMENT) * wall_ms:
        yield "Kernels overlap in a whole run, which is quicker than their sum. Trust wall_ms for latency."


def _summary(times_ms: Array) -> tuple[float, float, float]:
    """The median, the 95th percentile, and the interquartile range over the median."""
    low, median, high, p95 = map(float, np.quantile(times_ms, (0.25, 0.5, 0.75, 0.95)))
    return median, p95, (high - low) / median if median else 0.0
