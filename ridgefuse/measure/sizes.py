"""A model's measured time at one size of each dimension, and along its curves."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from ridgefuse.engine.prediction import Generation, Prediction, Turn
from ridgefuse.engine.variant import Variant
from ridgefuse.errors import InputError
from ridgefuse.ir.types import Array, arithmetic
from ridgefuse.measure.inputs import valid_inputs
from ridgefuse.measure.profile import measure
from ridgefuse.measure.results import Measurement, PointMeasurement, Progress, TurnMeasurement
from ridgefuse.runtime import Device, Executable
from ridgefuse.target.schema import Target

_POINTS = 5  # of each curve
_POINT_MS, _LONGEST_MS = 600, 3000  # for a point's runs in all, and for one of them
_FEWEST_RUNS, _MOST_RUNS = 3, 15


class Profiler:
    def __init__(
        self, device: Device, variant: Variant, target: Target, given: Mapping[str, Array], progress: Progress
    ) -> None:
        self._device, self._variant, self._target = device, variant, target
        self._given, self._progress = given, progress

    def at(self, sizes: Mapping[str, int], runs: int | None) -> tuple[Variant, Measurement]:
        """With the plan that runs these sizes. Inputs that are not given at them are made up."""
        plan, executable, arrays = self._ready(sizes)
        found = measure(self._device, executable, arrays, self._target, runs=runs, progress=self._progress)
        computed = {each.name: executable.size(each.offset) for each in plan.prediction.computed}
        return plan, replace(found, computed=computed)

    def _ready(self, sizes: Mapping[str, int]) -> tuple[Variant, Executable, dict[str, Array]]:
        plan, source, progress = self._variant.plan_at(sizes), self._variant.source, self._progress
        executable = plan.on(self._device, lambda done, total: progress("compiling", done, total))
        ports = plan.inputs_at(sizes)
        given = {
            p.name: a for p in ports if (a := self._given.get(p.name)) is not None and a.shape == p.shape
        }
        has_integers = any(arithmetic(port.dtype) == "int" and port.name not in given for port in ports)
        graph = source.whole.graph if source and has_integers else None
        return plan, executable, valid_inputs(ports, graph, given, executable.run)

    def generating(self, generation: Generation | None) -> tuple[TurnMeasurement, ...]:
        found = []
        for turn in generation.turns if generation else ():
            if generation and turn.run_ms <= _LONGEST_MS:
                with suppress(InputError):
                    found.append(self._turn(turn, generation))
        return tuple(found)

    def _turn(self, turn: Turn, generation: Generation) -> TurnMeasurement:
        _, executable, arrays = self._ready(turn.sizes)
        feeds = arrays | {name: self._device.tensor(arrays[name]) for name in generation.fed_on_device}

        def run() -> None:
            executable.run(feeds, None, generation.caches.keys())

        runs = int(np.clip(_POINT_MS / (turn.run_ms + 1), _FEWEST_RUNS, _MOST_RUNS))
        own = measure(self._device, executable, arrays, self._target, runs=runs, run=run)
        return TurnMeasurement(turn.context, turn.tokens, own.wall_ms, own.drift)

    def along(self, prediction: Prediction) -> tuple[PointMeasurement, ...]:
        """A few points of each curve, but for those at which no inputs can be made up."""
        sizes = {(rung.dimension, rung.sizes[rung.dimension]): rung.sizes for rung in prediction.ladder}
        found = []
        for curve in prediction.curves:
            quick = [point for point in curve.points if point.predicted_ms <= _LONGEST_MS]
            for place in np.unique(np.linspace(0, len(quick) - 1, min(_POINTS, len(quick))).round()):
                point = quick[int(place)]
                runs = int(np.clip(_POINT_MS / (2 * point.predicted_ms + 1), _FEWEST_RUNS, _MOST_RUNS))
                with suppress(InputError):
                    _, own = self.at(sizes[curve.dimension, point.size], runs)
                    times = own.measured_ms, own.wall_ms, own.drift
                    found.append(PointMeasurement(curve.dimension, point.size, *times))
        return tuple(found)
