"""Timing calibration's kernels on a device at hand, where they stay loaded from step to step."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import cached_property
from itertools import islice

import numpy as np

from ridgefuse.codegen.glsl.compiler import compile_glsl
from ridgefuse.errors import DeviceError
from ridgefuse.ir.manifest import Image
from ridgefuse.ir.types import Array
from ridgefuse.measure.calibration.drift import reference_trials
from ridgefuse.measure.calibration.optional import Wrong, classes_of
from ridgefuse.measure.calibration.plain_runs import plain_images
from ridgefuse.measure.calibration.steps import (
    SUITE,
    CalibrationStep,
    StepTimes,
    StepWork,
    assumed_target,
    rounds_within,
)
from ridgefuse.measure.harness.bench import Trial, load_trials
from ridgefuse.measure.harness.micro import Micro, Timer, load_micro, round_robin, timer
from ridgefuse.measure.results import Progress, silent
from ridgefuse.runtime import Device
from ridgefuse.target.schema import Counts, Target

_PLAIN_ROUNDS = 15
# A GPU is warm once a spell of full load is no quicker than the spell before.
_SPELL_MS, _SPELL_RUNS, _MOST_SPELLS, _STEADY = 100, 200, 20, 0.98


class Loader:
    """Puts work on a device and checks its results. What it returns times that work, until `stack` closes."""

    def __init__(self, device: Device) -> None:
        self.device, self.assumed = device, assumed_target(device.info)

    def prepare(self, micros: Sequence[Micro]) -> None:
        """Compiling them together is quicker than one by one."""
        compile_glsl([micro.source for micro in micros if not micro.features])

    def micro(self, micro: Micro, stack: ExitStack) -> Timer:
        return timer(stack.enter_context(load_micro(self.device, micro)))

    def suite(self, target: Target, trials: Sequence[Trial], wrong: Wrong, stack: ExitStack) -> Timer:
        return stack.enter_context(closing(load_trials(self.device, target, trials, wrong.note))).time_ms

    def plain(self, image: Image, stack: ExitStack) -> Timer:
        executable = stack.enter_context(self.device.load(image))
        inputs = {port.name: np.ones(port.shape, np.float32) for port in image.manifest.inputs}

        def run_ms() -> list[float]:
            start = time.perf_counter()
            executable.run(inputs)
            return [1e3 * (time.perf_counter() - start)]

        return run_ms


class OnDevice:
    sizing_turns = 6

    def __init__(self, loader: Loader, progress: Progress = silent) -> None:
        self.assumed, self._loader, self._progress = loader.assumed, loader, progress
        self._stack, self._wrong = ExitStack(), Wrong()
        self._micros: dict[Micro, tuple[Timer, ExitStack]] = {}
        self._suites: list[Timer] = []
        self._trials: list[tuple[str, Counts]] = []
        self._heater: Timer | None = None

    def close(self) -> None:
        self._stack.close()

    def steps(self, batches: int) -> list[CalibrationStep]:
        each = (
            CalibrationStep(f"batch {n}", range(n, n + 1), roofs=n == batches - 1) for n in range(batches)
        )
        return [CalibrationStep("roofs", range(0), roofs=True), *each]

    def time(self, work: StepWork) -> StepTimes:
        micros = self._load_micros(work.micros) if work.micros else {}
        self._load_trials(work.target, work.trials)
        # The reference runs beside every suite, so that each is corrected for its own drift.
        parts = [part for suite in self._suites for part in (suite, self._reference)]
        times = self._rounds([*micros.values(), *parts[-1:], *parts], work.rounds)
        walls_ms = self._plain_runs() if work.plain else {}
        micro_times = dict(zip(micros, times, strict=False))
        return StepTimes(micro_times, list(self._trials), times[len(micros) :], walls_ms, self._wrong)

    @cached_property
    def _reference(self) -> Timer:
        return self._loader.suite(
            self.assumed, reference_trials(self.assumed.device), self._wrong, self._stack
        )

    def _load_micros(self, micros: Sequence[Micro]) -> dict[Micro, Timer]:
        new = [micro for micro in micros if micro not in self._micros]
        self._loader.prepare(new)
        for micro in new:
            own = self._stack.enter_context(ExitStack())
            try:
                self._micros[micro] = self._loader.micro(micro, own), own
            except DeviceError as error:
                self._wrong.note(classes_of(micro), error)
        for micro in self._micros.keys() - set(micros):
            self._micros.pop(micro)[1].close()
        loaded = {micro: self._micros[micro][0] for micro in micros if micro in self._micros}
        if self.assumed.has_latency:
            self._heater = next(own for micro, own in loaded.items() if micro.name == "fp32")
        return loaded

    def _load_trials(self, target: Target, trials: Iterable[Trial]) -> None:
        """The driver compiles one suite while the next is planned."""
        waiting, loading = iter(trials), None
        with ThreadPoolExecutor(1) as pool:
            while suite := list(islice(waiting, SUITE)):
                self._trials += [(trial.name, trial.kernel.choice.counts) for trial in suite]
                self._suites += [loading.result()] if loading else []
                loading = pool.submit(self._loader.suite, target, suite, self._wrong, self._stack)
            self._suites += [loading.result()] if loading else []

    def _plain_runs(self) -> dict[str, float]:
        with ExitStack() as stack:
            runs = {name: self._loader.plain(image, stack) for name, image in plain_images().items()}
            times = self._rounds(list(runs.values()), _PLAIN_ROUNDS)
        return {name: float(np.median(ms)) for name, ms in zip(runs, times, strict=True)}

    def _rounds(self, timers: Sequence[Timer], most: int) -> list[Array]:
        """A GPU's clock falls under light load, so full load comes before them all, and before each."""
        self._warm_up()
        order = [each for own in timers for each in (self._heater, own)] if self._heater else timers
        rounds, start = list[list[Array]](), time.monotonic()
        while not rounds or len(rounds) < rounds_within(most, (time.monotonic() - start) / len(rounds)):
            self._progress("Timing", len(rounds), most)
            rounds.append(round_robin(order, 1))
        times = [np.concatenate(own) for own in zip(*rounds, strict=True)]
        return times[1::2] if self._heater else times

    def _warm_up(self) -> None:
        before_ms = np.inf
        for _ in range(_MOST_SPELLS):
            spell: list[float] = []
            while self._heater and sum(spell) < _SPELL_MS and len(spell) < _SPELL_RUNS:
                spell.extend(self._heater())
            if not spell or (now_ms := float(np.mean(spell))) > _STEADY * before_ms:
                return
            before_ms = now_ms
