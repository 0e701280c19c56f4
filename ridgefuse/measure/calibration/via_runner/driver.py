"""Timing calibration's kernels through the runner, by a folder that travels to the device and back.

Kernels are sized and planned for the device's speed, which is unknown at first. So a rough round, made for
the generic target, comes before the final one. The folder's files are the only state: each call drives the
calibration from its start, and stops at the first step whose times are not there yet.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from msgspec import Struct

from ridgefuse.engine.bundle import SUFFIX, read_calibration, write_image
from ridgefuse.errors import InputError, ModelError
from ridgefuse.ir.types import Array
from ridgefuse.measure.calibration import plain_runs
from ridgefuse.measure.calibration.drift import reference_trials
from ridgefuse.measure.calibration.driver import INTERIM_ROUNDS, drive
from ridgefuse.measure.calibration.steps import (
    SUITE,
    CalibrationStep,
    StepTimes,
    StepWork,
    assumed_target,
    rounds_within,
)
from ridgefuse.measure.calibration.via_runner.files import Timings, read_device, read_timings
from ridgefuse.measure.calibration.via_runner.round import Round, round_image
from ridgefuse.measure.results import Progress, silent
from ridgefuse.target.device import DeviceInfo
from ridgefuse.target.schema import KERNELS_VERSION, Target

_DEVICE = "device.json"
_ROUGH, _FINAL = "rough", "final"
_PLAIN_RUNS = 25
# Submissions at full load that start each of a GPU's rounds. The rest follow with no pause.
_WARM_UPS = 16
_AFRESH = "Start again in a new folder."


@dataclass(frozen=True)
class Errand:
    """What must be run on the device, in the folder, before calibration can go on."""

    trip: int
    commands: tuple[str, ...]
    carry: tuple[str, ...]  # the files that they read
    fetch: tuple[str, ...]  # and those that they write


class _Waiting(Exception):
    def __init__(self, errand: Errand) -> None:
        self.errand = errand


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
    runs: int = _PLAIN_RUNS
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
    names = (
        name + suffix for name in (*plain_runs.NAMES, _ROUGH, _FINAL) for suffix in (SUFFIX, ".json", ".npy")
    )
    return [folder / name for name in (_DEVICE, *names)]


def advance(folder: Path, *, quick: bool = False, progress: Progress = silent) -> Errand | Target:
    """Take the calibration in `folder` as far as its files allow."""
    way = _Folder(folder, quick, progress)
    try:
        return drive(way, quick=way.quick, progress=progress)
    except _Waiting as waiting:
        return waiting.errand


class _Folder:
    """Writes the bundles that go to the device, and reads and checks what comes back."""

    sizing_turns = 0

    def __init__(self, path: Path, quick: bool, progress: Progress) -> None:
        self.path, self.progress = path, progress
        self.info = read_device(path / _DEVICE)
        self.assumed = assumed_target(self.info)
        self.quick = self._record(_ROUGH).quick if self._bundle(_ROUGH).exists() else quick
        if quick and not self.quick:
            raise InputError(f"{str(path)!r} holds a full calibration, so --quick does not apply. {_AFRESH}")
        self._reference_ms = 0.0

    def steps(self, batches: int) -> list[CalibrationStep]:
        return [
            CalibrationStep(_ROUGH, range(1), roofs=True),
            CalibrationStep(_FINAL, range(batches), roofs=True),
        ]

    def time(self, work: StepWork) -> StepTimes:
        plain = [_Job(name) for name in plain_runs.NAMES if work.plain]
        if not all(self._bundle(job.name).exists() for job in plain):
            for name, image in plain_runs.plain_images().items():
                write_image(image, self.assumed, self._bundle(name))
        if not self._bundle(work.name).exists():
            self._write(work)
        record = self._record(work.name)
        contents, job = record.round, _Job(work.name, record.runs, has_output=True)
        self._wait_for(1 if work.name == _ROUGH else 2, [*plain, job])

        timings = self._timings(job, contents.dispatches)
        if len(timings.runs) < INTERIM_ROUNDS:
            raise InputError(
                f"{str(self.path / job.results[0])!r} has too few runs to tell a time from noise.\n"
                f"Write it on the device: {job.command}"
            )
        wrong = contents.check(self._output(job, contents.words))
        walls_ms = {
            each.name: float(np.median(self._timings(each, plain_runs.DISPATCHES[each.name]).plain_wall_ms))
            for each in plain
        }
        # A coarse clock may read zero for a short kernel, and rates divide by it.
        dispatch_ms = np.maximum(timings.dispatch_ms, 1e-6)
        parts = contents.part_times(dispatch_ms)
        self._reference_ms = float(np.median(parts[0].sum(axis=1)))
        trials = [(trial.name, trial.counts) for part in contents.parts[1::2] for trial in part]
        return StepTimes(contents.micro_times(dispatch_ms), trials, parts, walls_ms, wrong)

    def _bundle(self, name: str) -> Path:
        return self.path / f"{name}{SUFFIX}"

    def _wait_for(self, trip: int, jobs: Sequence[_Job]) -> None:
        if left := [job for job in jobs if not all((self.path / name).exists() for name in job.results)]:
            carry = tuple(self._bundle(job.name).name for job in left)
            fetch = tuple(name for job in left for name in job.results)
            raise _Waiting(Errand(trip, tuple(job.command for job in left), carry, fetch))

    def _write(self, work: StepWork) -> None:
        trials, reference = list(work.trials), reference_trials(self.info)
        suites = [trials[first : first + SUITE] for first in range(0, len(trials), SUITE)]
        parts = [reference, *(part for suite in suites for part in (suite, reference))]
        peak = next(micro for micro in work.micros if micro.name == "fp32")
        warming = [replace(peak, name="warm-up")] * _WARM_UPS * work.target.has_latency
        image, contents = round_image(work.target, [*warming, *work.micros], parts, work.name, self.progress)
        round_ms = sum(trial.kernel.ms for trial in trials) + (len(suites) + 1) * self._reference_ms
        record = _Record(
            KERNELS_VERSION, self.info, self.quick, rounds_within(work.rounds, round_ms / 1e3), contents
        )
        write_image(image, work.target, self._bundle(work.name), record)

    def _record(self, name: str) -> _Record:
        path = self._bundle(name)
        with _replaceable():
            record = read_calibration(path, _Record)
        if record.kernels_version != KERNELS_VERSION:
            raise InputError(f"{str(path)!r} holds another version's kernels. {_AFRESH}")
        if record.device != self.info:
            raise InputError(
                f"{str(path)!r} was made for another device or driver than device.json's. {_AFRESH}"
            )
        return record

    def _timings(self, job: _Job, dispatches: int) -> Timings:
        path = self.path / job.results[0]
        with _replaceable():
            timings = read_timings(path, self._bundle(job.name), [dispatches], job.command)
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
