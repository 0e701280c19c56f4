"""Calibration of a device that only the runner reaches, through a folder that travels there and back.

Kernels are sized and planned for the device's speed, which is unknown at first. So a rough round, made for
the generic target, comes before the final one. The folder's files are the only state.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from msgspec import Struct

from ridgefuse.engine.bundle import CALIBRATION, SUFFIX, read_calibration, write_image
from ridgefuse.errors import InputError, ModelError
from ridgefuse.ir.types import Array
from ridgefuse.measure.calibration.drift import reference_trials
from ridgefuse.measure.calibration.driver import SUITE, assumed_target, batches_of, fitted, rounds_for
from ridgefuse.measure.calibration.probes import batch_of, probes
from ridgefuse.measure.calibration.roofs import read_transfers, roof_benchmarks, transfer_images
from ridgefuse.measure.calibration.via_runner.files import Timings, read_device, read_timings
from ridgefuse.measure.calibration.via_runner.round import Round, round_image
from ridgefuse.measure.harness.bench import Trial
from ridgefuse.measure.harness.micro import LONG_ENOUGH_MS, MOST_WORKGROUPS, Micro
from ridgefuse.measure.results import Progress, silent
from ridgefuse.passes.tiling.search import Tiler
from ridgefuse.target.device import DeviceInfo
from ridgefuse.target.schema import KERNELS_VERSION, Target

_DEVICE = "device.json"
_ROUGH, _FINAL = "rough", "final"
_TRANSFERS = ("bare", "upload", "download")  # in the order of `transfer_images`
_ROUGH_RUNS, _TRANSFER_RUNS = 3, 25
_AFRESH = "Start again in a new folder."


@dataclass(frozen=True)
class Errand:
    """What must be run on the device, in the folder, before calibration can go on."""

    trip: int
    commands: tuple[str, ...]
    carry: tuple[str, ...]  # the files that they read
    fetch: tuple[str, ...]  # and those that they write


class _Record(Struct, frozen=True):
    """What a round's bundle says of itself."""

    kernels_version: int
    device: DeviceInfo
    quick: bool
    runs: int
    round: Round


@dataclass(frozen=True)
class _Job:
    """One bundle to time. A round's output has the round's name, and so has the file that it becomes."""

    name: str
    runs: int = _TRANSFER_RUNS
    has_output: bool = False

    @property
    def command(self) -> str:
        command = (
            f"ridgefuse-run run {self.name}{SUFFIX} --zeros --runs {self.runs} --timings {self.name}.json"
        )
        return command + " -o ." * self.has_output

    @property
    def results(self) -> list[str]:
        return [f"{self.name}.json", *[f"{self.name}.npy"] * self.has_output]


def files_of(folder: Path) -> list[Path]:
    """Every name that `advance` may read or write there."""
    names = (name + suffix for name in (*_TRANSFERS, _ROUGH, _FINAL) for suffix in (SUFFIX, ".json", ".npy"))
    return [folder / name for name in (_DEVICE, *names)]


def advance(folder: Path, *, quick: bool = False, progress: Progress = silent) -> Errand | Target:
    """Take the calibration in `folder` as far as its files allow."""
    visit = _Folder(folder, progress)
    visit.write_transfers()
    if not visit.bundle(_ROUGH).exists():
        visit.write_rough(quick)
    rough = visit.record(_ROUGH)
    if quick and not rough.quick:
        raise InputError(f"{str(folder)!r} holds a full calibration, so --quick does not apply. {_AFRESH}")
    if errand := visit.errand(1, [*map(_Job, _TRANSFERS), _Job(_ROUGH, rough.runs, has_output=True)]):
        return errand
    if not visit.bundle(_FINAL).exists():
        visit.write_final(rough)
    final = visit.record(_FINAL)
    if errand := visit.errand(2, [_Job(_FINAL, final.runs, has_output=True)]):
        return errand
    return visit.fit(final, visit.checked_times(_FINAL, final))


class _Folder:
    """Writes the bundles that go to the device, and reads and checks what comes back."""

    def __init__(self, path: Path, progress: Progress) -> None:
        self.path, self.progress = path, progress
        self.info = read_device(path / _DEVICE)
        self.assumed = assumed_target(self.info)

    def bundle(self, name: str) -> Path:
        return self.path / f"{name}{SUFFIX}"

    def errand(self, trip: int, jobs: Sequence[_Job]) -> Errand | None:
        left = [job for job in jobs if not all((self.path / name).exists() for name in job.results)]
        if not left:
            return None
        carry = tuple(self.bundle(job.name).name for job in left)
        fetch = tuple(name for job in left for name in job.results)
        return Errand(trip, tuple(job.command for job in left), carry, fetch)

    def write_transfers(self) -> None:
        if all(self.bundle(name).exists() for name in _TRANSFERS):
            return
        empty = next(roof_benchmarks(self.info, self.assumed.machine.lanes, lambda micro: micro))
        for name, image in zip(_TRANSFERS, transfer_images(empty), strict=True):
            write_image(image, {"target.json": self.assumed}, self.bundle(name))

    def write_rough(self, quick: bool) -> None:
        flops = LONG_ENOUGH_MS / 1e3 * self.assumed.roofs.flops_per_second["fp32"]
        workgroups = 0

        def guessed(micro: Micro) -> Micro:
            # The first is the fp32 peak, and sizes them all: every one's workgroups take about as long.
            nonlocal workgroups
            workgroups = workgroups or _power_of_two(flops / micro.work)
            return replace(micro, workgroups=workgroups)

        trials = self._trials(self.assumed, batches_of(quick)[:1], quick)
        self._write(_ROUGH, self.assumed, self._micros(guessed), trials, quick, _ROUGH_RUNS)

    def write_final(self, rough: _Record) -> None:
        dispatch_ms = self.checked_times(_ROUGH, rough)
        target = self.fit(rough, dispatch_ms)
        each_ms = {
            micro.name: max(float(ms[:, -1].min()), 1e-4) / micro.workgroups
            for micro, ms in rough.round.micro_times(dispatch_ms).items()
        }

        def scaled(micro: Micro) -> Micro:
            # One that the rough round lacks needs a newer shader compiler than wrote that round.
            workgroups = LONG_ENOUGH_MS / each_ms.get(micro.name, each_ms["fp32"])
            return replace(micro, workgroups=_power_of_two(workgroups))

        trials = self._trials(target, batches_of(rough.quick), rough.quick)
        assert target.calibration
        references = len(trials) / SUITE + 1
        round_ms = sum(trial.kernel.ms for trial in trials) + references * target.calibration.reference_ms
        runs = rounds_for(rough.quick, round_ms / 1e3)
        self._write(_FINAL, target, self._micros(scaled), trials, rough.quick, runs)

    def record(self, name: str) -> _Record:
        path = self.bundle(name)
        with _replaceable():
            record = read_calibration(path, _Record)
        if record.kernels_version != KERNELS_VERSION:
            raise InputError(f"{str(path)!r} holds another version's kernels. {_AFRESH}")
        if record.device != self.info:
            raise InputError(
                f"{str(path)!r} was made for another device or driver than device.json's. {_AFRESH}"
            )
        return record

    def checked_times(self, name: str, record: _Record) -> Array:
        """A round's times by run and dispatch, once its results are known to be right."""
        job = _Job(name, record.runs, has_output=True)
        timings = self._timings(job, record.round.dispatches)
        if len(timings.runs) < _ROUGH_RUNS:
            raise InputError(
                f"{str(self.path / job.results[0])!r} has too few runs to tell a time from noise.\n"
                f"Write it on the device: {job.command}"
            )
        record.round.check(self._output(job, record.round.words))
        return timings.dispatch_ms

    def fit(self, record: _Record, dispatch_ms: Array) -> Target:
        walls_ms = [float(np.median(self._timings(_Job(name), 1).plain_wall_ms)) for name in _TRANSFERS]
        # The even parts are the reference workload, which is not fitted.
        trials = [(trial.name, trial.counts) for part in record.round.parts[1::2] for trial in part]
        # A coarse clock may read zero for a short kernel, and rates divide by it.
        dispatch_ms = np.maximum(dispatch_ms, 1e-6)
        micro_times, parts = record.round.micro_times(dispatch_ms), record.round.part_times(dispatch_ms)
        self.progress("Fitting", 0, 1)
        return fitted(self.assumed, micro_times, read_transfers(*walls_ms), trials, parts, quick=record.quick)

    def _micros(self, sized: Callable[[Micro], Micro]) -> list[Micro]:
        return list(roof_benchmarks(self.info, self.assumed.machine.lanes, sized))

    def _trials(self, target: Target, batches: Sequence[tuple[int, float]], quick: bool) -> list[Trial]:
        tiler = Tiler(target)
        trials = list(probes(tiler, quick))
        for seed, (size, explore) in enumerate(batches):
            self.progress("Planning kernels", seed, len(batches))
            trials += batch_of(tiler, seed, size, explore, quick)
        return trials

    def _write(
        self, name: str, target: Target, micros: list[Micro], trials: list[Trial], quick: bool, runs: int
    ) -> None:
        reference = reference_trials(self.info)
        suites = [trials[first : first + SUITE] for first in range(0, len(trials), SUITE)]
        parts = [reference, *(part for suite in suites for part in (suite, reference))]
        image, contents = round_image(target, micros, parts, name, self.progress)
        record = _Record(KERNELS_VERSION, self.info, quick, runs, contents)
        write_image(image, {CALIBRATION: record, "target.json": target}, self.bundle(name))

    def _timings(self, job: _Job, dispatches: int) -> Timings:
        path = self.path / job.results[0]
        with _replaceable():
            timings = read_timings(path, self.bundle(job.name), dispatches, job.command)
        if timings.device.identity != self.info.identity:
            found, wanted = (
                f"{i.identity.name} {i.identity.driver_version}" for i in (timings.device, self.info)
            )
            raise InputError(
                f"{str(path)!r} was timed on {found}, and device.json describes {wanted}.\n"
                f"Write it on that device: {job.command}"
            )
        return timings

    def _output(self, job: _Job, words: int) -> Array:
        path = self.path / job.results[1]
        try:
            # Mapped, so that a damaged header cannot ask for more memory than the file holds.
            output = np.lib.format.open_memmap(path, mode="r")
            if output.dtype == np.int32 and output.shape == (words,):
                return np.array(output)
        except (OSError, ValueError, EOFError, OverflowError):
            pass
        raise InputError(
            f"{str(path)!r} is not the output of {job.name}{SUFFIX}, or is cut short.\n"
            f"Write it on the device: {job.command}"
        )


@contextmanager
def _replaceable() -> Iterator[None]:
    """Gives a damaged bundle's error the advice that suits one of ours."""
    try:
        yield
    except ModelError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{cause}\nDelete it and run this command again, which writes it anew.") from None


def _power_of_two(workgroups: float) -> int:
    return min(1 << max(round(math.log2(workgroups)), 0), MOST_WORKGROUPS)
