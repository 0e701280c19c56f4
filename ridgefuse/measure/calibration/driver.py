"""Calibration: measure a device's roofs, then fit its costs on kernels that no model supplied."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import partial
from itertools import chain, islice

import numpy as np
from msgspec.structs import replace
from scipy.ndimage import median_filter

from ridgefuse.codegen.glsl.support import compilable
from ridgefuse.costmodel.fit import fit
from ridgefuse.engine.prediction import Prediction
from ridgefuse.errors import InputError
from ridgefuse.measure.calibration.drift import load_reference, reference_ms
from ridgefuse.measure.calibration.probes import batch_of, probes
from ridgefuse.measure.calibration.roofs import Transfers, read_roofs, roof_benchmarks, time_transfers
from ridgefuse.measure.harness.bench import Trial, load_trials
from ridgefuse.measure.harness.micro import Micro, Timer, load_micro, round_robin, sized, timer
from ridgefuse.measure.results import Measurement, Progress, silent
from ridgefuse.passes.tiling.search import Tiler
from ridgefuse.runtime import Device
from ridgefuse.target.device import DeviceInfo
from ridgefuse.target.schema import KERNELS_VERSION, Calibration, Counts, Machine, Roofs, Sample, Target
from ridgefuse.target.store import generic_target

# Layers in each batch, and the share of them with schedules off the beaten track. Each batch is planned
# with the costs fitted so far, so the last ones are the kernels that models will really get.
_BATCHES = ((44, 0.7), (88, 0.25), (154, 0.1))
_QUICK_BATCHES = ((22, 0.5), (44, 0.1))
# Kernels timed between two runs of the reference.
SUITE = 24
_SPELL = 3
_FEWEST_ROUNDS, _TIMING_SECONDS = 7, 60  # a slow device gets fewer rounds
_ROUNDS, _QUICK_ROUNDS, _INTERIM_ROUNDS = 25, 9, 3


def batches_of(quick: bool) -> Sequence[tuple[int, float]]:
    return _QUICK_BATCHES if quick else _BATCHES


def rounds_for(quick: bool, round_seconds: float) -> int:
    """How many rounds a calibration times, if each takes that long."""
    most = _QUICK_ROUNDS if quick else _ROUNDS
    return min(max(int(_TIMING_SECONDS / round_seconds), _FEWEST_ROUNDS), most)


def assumed_target(info: DeviceInfo) -> Target:
    identity = info.identity
    name = f"{identity.name}, {identity.driver_version}".rstrip(", ")
    return replace(compilable(generic_target(info)), name=name)


def calibrate(device: Device, *, quick: bool = False, progress: Progress = silent) -> Target:
    batches, assumed = batches_of(quick), assumed_target(device.info)
    rounds = _QUICK_ROUNDS if quick else _ROUNDS
    with ExitStack() as stack:
        progress("Sizing the microbenchmarks", 0, 1)
        micros = list(roof_benchmarks(device.info, assumed.machine.lanes, partial(sized, device)))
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

        def load(suite: Sequence[Trial]) -> Timer:
            return stack.enter_context(closing(load_trials(device, target, suite, advance))).time_ms

        suites: list[Timer] = []
        for seed, (size, explore) in enumerate(batches):
            if suites:
                target = fit(assumed, _samples(_counted(trials), round_robin(suites, _INTERIM_ROUNDS)))
            drawn = batch_of(Tiler(target), seed, size, explore, quick)
            waiting = chain([] if suites else list(trials), _noted(drawn, trials))
            # The driver compiles one suite while the next is planned.
            with ThreadPoolExecutor(1) as loader:
                loading = None
                while suite := list(islice(waiting, SUITE)):
                    suites += [loading.result()] if loading else []
                    loading = loader.submit(load, suite)
                suites += [loading.result()] if loading else []

        # The reference runs beside every part of a round, so that each is corrected for its own drift.
        reference = stack.enter_context(closing(load_reference(device))).time_ms
        order = [*loaded, reference, *(part for suite in suites for part in (suite, reference))]
        parts: list[list[np.ndarray]] = []
        deadline = time.monotonic() + _TIMING_SECONDS
        while len(parts) < rounds and (len(parts) < _FEWEST_ROUNDS or time.monotonic() < deadline):
            progress("Timing", len(parts), rounds)
            parts.append(round_robin(order, 1))
    times = [np.concatenate(own) for own in zip(*parts, strict=True)]
    progress("Fitting", rounds, rounds)
    micro_times = dict(zip(micros, times, strict=False))
    return fitted(assumed, micro_times, transfers, _counted(trials), times[len(micros) :], quick=quick)


def fitted(
    assumed: Target,
    micro_times: Mapping[Micro, np.ndarray],
    transfers: Transfers,
    trials: Sequence[tuple[str, Counts]],
    parts: Sequence[np.ndarray],
    *,
    quick: bool,
) -> Target:
    """The Target that the times show. They are in ms, by round and kernel, wherever they were taken.

    `parts` are the reference and the suites of trials in turn, beginning and ending with the reference.
    """
    roofs, machine, curves = read_roofs(micro_times, assumed.machine, transfers)
    references = np.array([ms.sum(axis=1) for ms in parts[::2]])
    # Slow spells outlast several runs of the reference, and its own jitter does not.
    spells = median_filter(references.T.ravel(), _SPELL).reshape(-1, len(references)).T
    drifts = (spells[:-1] + spells[1:]) / 2 / np.median(references)
    samples = _samples(trials, [ms / drift[:, None] for ms, drift in zip(parts[1::2], drifts, strict=True)])
    calibration = Calibration(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        kernels_version=KERNELS_VERSION,
        quick=quick,
        reference_ms=reference_ms(np.vstack(parts[::2])),
        curves=curves,
        samples=samples,
    )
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


def _noted(drawn: Iterable[Trial], trials: list[Trial]) -> Iterator[Trial]:
    for trial in drawn:
        trials.append(trial)
        yield trial


def _counted(trials: Sequence[Trial]) -> list[tuple[str, Counts]]:
    return [(trial.name, trial.kernel.choice.counts) for trial in trials]


def _samples(trials: Sequence[tuple[str, Counts]], times_ms: Sequence[np.ndarray]) -> tuple[Sample, ...]:
    medians = np.median(np.hstack(times_ms), axis=0)
    return tuple(
        Sample(name, counts, max(float(ms), 1e-6)) for (name, counts), ms in zip(trials, medians, strict=True)
    )
