"""A model's measured time at one size of each dimension, and along its curves."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from ridgefuse.engine.prediction import Prediction
from ridgefuse.engine.variant import Variant
from ridgefuse.errors import InputError
from ridgefuse.ir.types import Array, arithmetic
from ridgefuse.measure.inputs import valid_inputs
from ridgefuse.measure.profile import measure
from ridgefuse.measure.results import Measurement, PointMeasurement, Progress
from ridgefuse.runtime import Device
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
        plan, source, progress = self._variant.plan_at(sizes), self._variant.source, self._progress
        executable = plan.on(self._device, lambda done, total: progress("compiling", done, total))
        ports = plan.inputs_at(sizes)
        given = {
            p.name: a for p in ports if (a := self._given.get(p.name)) is not None and a.shape == p.shape
        }
        has_integers = any(arithmetic(port.dtype) == "int" and port.name not in given for port in ports)
        graph = source.whole.graph if source and has_integers else None
        arrays = valid_inputs(ports, graph, given, executable.run)
        return plan, measure(self._device, executable, arrays, self._target, runs=runs, progress=progress)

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
