"""Calibration: measure a device's roofs, then fit its costs on kernels that no model supplied.

`drive` decides what is timed and reads the times. They come from a device at hand, or through the runner.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import UTC, datetime
from itertools import chain

import numpy as np
from msgspec.structs import replace

from ridgefuse.costmodel.fit import fit
from ridgefuse.engine.prediction import Prediction
from ridgefuse.errors import InputError
from ridgefuse.ir.types import Array
from ridgefuse.measure.calibration.drift import drift_range, reference_ms, spells
from ridgefuse.measure.calibration.on_device import Loader, OnDevice
from ridgefuse.measure.calibration.optional import Wrong, warn, without
from ridgefuse.measure.calibration.plain_runs import read_plain_runs
from ridgefuse.measure.calibration.probes import batch_of, probes
from ridgefuse.measure.calibration.reading import RoofReading, typical_ms
from ridgefuse.measure.calibration.roofs import Sizes
from ridgefuse.measure.calibration.steps import StepTimes, StepWork, TimingWay
from ridgefuse.measure.harness.bench import Trial
from ridgefuse.measure.results import Measurement, Progress, silent
from ridgefuse.passes.tiling.search import Tiler
from ridgefuse.runtime import Device
from ridgefuse.target.schema import KERNELS_VERSION, Calibration, Sample, Target

# Layers in each batch, and the share of them with schedules off the beaten track. Each batch is planned
# with the costs fitted so far, so the last ones are the kernels that models will really get.
_BATCHES = ((44, 0.7), (88, 0.25), (154, 0.1))
_QUICK_BATCHES = ((22, 0.5), (44, 0.1))
_ROUNDS, _QUICK_ROUNDS, INTERIM_ROUNDS = 25, 9, 3
# Where sizes can be tried out, the first are this share of a guess, since the device may be far slower.
_CAUTIOUS = 1 / 16
# A shorter time says more of the clock than of the kernel.
_FEWEST_TICKS = 2


def calibrate(device: Device, *, quick: bool = False, progress: Progress = silent) -> Target:
    with closing(OnDevice(Loader(device), progress)) as way:
        return drive(way, quick=quick, progress=progress)


def drive(way: TimingWay, *, quick: bool = False, progress: Progress = silent) -> Target:
    target, wrong = way.assumed, Wrong()
    sizes = Sizes(target, _CAUTIOUS if way.sizing_turns else 1)
    for _ in range(way.sizing_turns):
        times = way.time(StepWork("sizing", target, 2, sizes.scalable(target)))
        wrong |= times.wrong
        target = without(target, wrong)
        if not sizes.adjust(times.micros):
            break

    steps = way.steps(len(_QUICK_BATCHES if quick else _BATCHES))
    tick_ms, walls_ms, references = 0.0, dict[str, float](), list[Array]()
    for step in steps:
        rounds = (_QUICK_ROUNDS if quick else _ROUNDS) if step is steps[-1] else INTERIM_ROUNDS
        micros = sizes.benchmarks(target) if step.roofs else []
        trials = _trials(target, tick_ms, step.batches, quick, progress)
        times = way.time(StepWork(step.name, target, rounds, micros, trials, plain=not walls_ms))
        wrong |= times.wrong
        walls_ms = walls_ms or times.walls_ms
        if step.roofs:
            sizes.adjust(times.micros)
            reading = RoofReading(times.micros)
            tick_ms, measured = reading.tick_ms, reading.applied(way.assumed, read_plain_runs(walls_ms))
        target = without(measured, wrong)
        if times.trials:
            progress("Fitting", 0, 1)
            references.append(np.stack(times.parts[::2], axis=1))
            samples, typical_reference_ms = _corrected(times, tick_ms)
            samples = [each for each in samples if each.counts.instructions.keys() <= target.costs_ns.keys()]
            target = fit(target, samples)
    warn(wrong)
    calibration = Calibration(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        kernels_version=KERNELS_VERSION,
        quick=quick,
        reference_ms=typical_reference_ms,
        curves=reading.curves(),
        samples=tuple(samples),
        drift=drift_range([each for step in references for each in step], typical_reference_ms),
    )
    return replace(target, calibration=calibration)


def _trials(
    target: Target, tick_ms: float, numbers: range, quick: bool, progress: Progress
) -> Iterator[Trial]:
    # Trials are sized to outlast a dispatch many times, and so they must a coarse clock's tick.
    roofs = replace(target.roofs, dispatch_us=max(target.roofs.dispatch_us, 1e3 * tick_ms))
    tiler, batches = Tiler(replace(target, roofs=roofs)), _QUICK_BATCHES if quick else _BATCHES
    for number in numbers:
        size, explore = batches[number]
        first: Sequence[Trial] = () if number else list(probes(tiler, quick))
        for done, trial in enumerate(chain(first, batch_of(tiler, number, size, explore, quick))):
            progress(f"Preparing kernels, batch {number + 1} of {len(batches)}", done, len(first) + size)
            yield trial


def _corrected(times: StepTimes, tick_ms: float) -> tuple[list[Sample], float]:
    """The trials' times and the reference's, each round's brought to the device's typical speed."""
    references = np.stack(times.parts[::2], axis=1)
    slowness = spells(references.reshape(-1, references.shape[-1])).reshape(references.shape[:2])
    between = (slowness[:, :-1] + slowness[:, 1:]) / 2
    steadied = np.hstack([ms / own[:, None] for ms, own in zip(times.parts[1::2], between.T, strict=True)])
    samples = [
        Sample(name, counts, max(float(ms), 1e-6))
        for (name, counts), ms in zip(times.trials, typical_ms(steadied, tick_ms), strict=True)
        if ms >= _FEWEST_TICKS * tick_ms
    ]
    return samples, reference_ms(np.vstack(references / slowness[..., None]))


def learn(target: Target, prediction: Prediction, measurement: Measurement) -> Target:
    """The Target, fitted again with a model's kernels among its samples. They replace equal ones."""
    calibration = target.calibration
    if calibration is None or target.staleness():
        raise InputError(f"{target.name} has no current calibration to add to.\nRun: ridgefuse calibrate")
    times: dict[int, list[float]] = {}
    for kernel, measured in zip(prediction.kernels, measurement.kernels, strict=True):
        if kernel.runs == 1:  # one in a loop finds its weights in a cache, which its counts do not say
            times.setdefault(kernel.shader, []).append(measured.measured_ms / measurement.drift)
    distinct = {kernel.shader: kernel for kernel in prediction.kernels if kernel.runs == 1}.values()
    new = [
        Sample(
            f"{prediction.model} {kernel.name}",
            kernel.counts,
            max(float(np.median(times[kernel.shader])), 1e-6),
            True,
        )
        for kernel in distinct
    ]
    kept = [
        old for old in calibration.samples if not (old.learned and any(old.counts == n.counts for n in new))
    ]
    samples = (*kept, *new)
    return replace(fit(target, samples), calibration=replace(calibration, samples=samples))
