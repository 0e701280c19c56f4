"""Calibration: measure a device's roofs, then fit its costs on kernels that no model supplied."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from itertools import islice

import numpy as np
from msgspec.structs import replace
from scipy.ndimage import median_filter

from ridgefuse.costmodel.fit import fit
from ridgefuse.engine.prediction import Prediction
from ridgefuse.errors import InputError
from ridgefuse.measure.bench import Trial, load_trials
from ridgefuse.measure.drift import load_reference
from ridgefuse.measure.micro import Timer, load_micro, round_robin, timer
from ridgefuse.measure.results import Measurement, Progress, silent
from ridgefuse.measure.roofs import read_roofs, roof_benchmarks, time_transfers
from ridgefuse.measure.trials import layers, probes
from ridgefuse.passes.tiles import Tiler
from ridgefuse.runtime import Device
from ridgefuse.target.schema import KERNELS_VERSION, Calibration, Machine, Roofs, Sample, Target
from ridgefuse.target.store import generic_target

# Layers in each batch, and the share of them with schedules off the beaten track. Each batch is planned
# with the costs fitted so far, so the last ones are the kernels that models will really get.
_BATCHES = ((44, 0.7), (88, 0.25), (154, 0.1))
_QUICK_BATCHES = ((22, 0.5), (44, 0.1))
# Kernels timed between two runs of the reference.
_SUITE = 24
_SPELL = 3
_FEWEST_ROUNDS, _TIMING_SECONDS = 7, 60  # a slow device gets fewer rounds
_ROUNDS, _QUICK_ROUNDS, _INTERIM_ROUNDS = 25, 9, 3


def calibrate(device: Device, *, quick: bool = False, progress: Progress = silent) -> Target:
    batches = _QUICK_BATCHES if quick else _BATCHES
    rounds = _QUICK_ROUNDS if quick else _ROUNDS
    identity = device.info.identity
    assumed = replace(
        generic_target(device.info), name=f"{identity.name}, {identity.driver_version}".rstrip(", ")
    )
    with ExitStack() as stack:
        progress("Sizing the microbenchmarks", 0, 1)
        micros = list(roof_benchmarks(device, assumed.machine.lanes))
        loaded = [timer(stack.enter_context(load_micro(device, micro))) for micro in micros]
        transfers = time_transfers(device, micros[0], rounds)
        first_times = dict(zip(micros, round_robin(loaded, 2 * _INTERIM_ROUNDS), strict=True))
        target = assumed = _rescaled(assumed, *read_roofs(first_times, assumed.machine, transfers)[:2])

        trials: list[Trial] = list(probes(Tiler(target), quick))
        total, done = len(trials) + sum(size for size, _ in batches), 0

        def advance() -> None:
            nonlocal done
            done += 1
            progress("Compiling and checking kernels", done, total)

        suites: list[Timer] = []
        for seed, (size, explore) in enumerate(batches):
            if suites:
                target = fit(assumed, _samples(trials, round_robin(suites, _INTERIM_ROUNDS)))
            trials += islice(layers(Tiler(target), seed, explore=explore), size)
            while done < len(trials):
                bench = load_trials(device, target, trials[done:][:_SUITE], advance)
                suites.append(stack.enter_context(closing(bench)).time_ms)

        # The reference runs beside every part of a round, so that each is corrected for its own drift.
        reference = stack.enter_context(closing(load_reference(device))).time_ms
        order = [*loaded, reference, *(part for suite in suites for part in (suite, reference))]
        parts: list[list[np.ndarray]] = []
        deadline = time.monotonic() + _TIMING_SECONDS
        while len(parts) < rounds and (len(parts) < _FEWEST_ROUNDS or time.monotonic() < deadline):
            progress("Timing", len(parts), rounds)
            parts.append(round_robin(order, 1))
    times = [np.concatenate(own) for own in zip(*parts, strict=True)]
    roofs, machine, curves = read_roofs(dict(zip(micros, times, strict=False)), assumed.machine, transfers)
    references = np.array([ms.sum(axis=1) for ms in times[len(micros) :: 2]])
    # Slow spells outlast several runs of the reference, and its own jitter does not.
    spells = median_filter(references.T.ravel(), _SPELL).reshape(len(parts), -1).T
    drifts = (spells[:-1] + spells[1:]) / 2 / np.median(references)
    samples = _samples(
        trials, [ms / d[:, None] for ms, d in zip(times[len(micros) + 1 :: 2], drifts, strict=True)]
    )
    calibration = Calibration(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        kernels_version=KERNELS_VERSION,
        quick=quick,
        reference_ms=float(np.median(references)),
        curves=curves,
        samples=samples,
    )
    progress("Fitting", rounds, rounds)
    return replace(fit(_rescaled(assumed, roofs, machine), samples), calibration=calibration)


def learn(target: Target, prediction: Prediction, measurement: Measurement) -> Target:
    """The Target, fitted again with a model's kernels among its samples. They replace equal ones."""
    calibration = target.calibration
    if calibration is None or target.staleness():
        raise InputError(f"{target.name} has no current calibration to add to.\nRun: ridgefuse calibrate")
    times: dict[int, list[float]] = {}
    for kernel, measured in zip(prediction.kernels, measurement.kernels, strict=True):
        times.setdefault(kernel.shader, []).append(measured.measured_ms / measurement.drift)
    distinct = {kernel.shader: kernel for kernel in prediction.kernels}.values()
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


def _rescaled(assumed: Target, roofs: Roofs, machine: Machine) -> Target:
    """Assumed costs keep their ratios, at the speed that a unit was measured to have."""

    def unit_speed(roofs: Roofs, machine: Machine) -> float:
        return roofs.flops_per_second["fp32"] / machine.units

    scale = unit_speed(assumed.roofs, assumed.machine) / unit_speed(roofs, machine)
    costs = {name: ns * scale for name, ns in assumed.costs_ns.items()}
    return replace(assumed, roofs=roofs, machine=machine, costs_ns=costs)


def _samples(trials: Sequence[Trial], times_ms: Sequence[np.ndarray]) -> tuple[Sample, ...]:
    medians = np.median(np.hstack(times_ms), axis=0)
    return tuple(
        Sample(trial.name, trial.kernel.choice.counts, max(float(ms), 1e-6))
        for trial, ms in zip(trials, medians, strict=True)
    )
