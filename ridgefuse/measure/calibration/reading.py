"""Reading a device's roofs, latencies and parallelism from the microbenchmarks' times."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from ridgefuse.ir.types import Array
from ridgefuse.measure.calibration.plain_runs import PlainRuns
from ridgefuse.measure.calibration.roofs import PEAK_TRIP, SIZE, STAGED_TRIP, VIEWS
from ridgefuse.measure.harness.micro import Micro
from ridgefuse.target.classes import ROOFS
from ridgefuse.target.schema import Level, Machine, Roofs, Target, costs_at_roofs

Curve = tuple[tuple[float, float], ...]
# A smaller working set must be this much faster to count as another level of cache.
_LEVEL_STEP = 1.3
# In multiply-adds: a barrier is an instruction at least, even where other workgroups hide all its waiting.
_CHEAPEST_BARRIER = 2


def typical_ms(times_ms: Array, tick_ms: float) -> Array:
    """The median over rounds. A coarse clock reads a tick more or less by turns, so those are averaged."""
    median = np.median(times_ms, axis=0)
    return np.asarray(np.clip(times_ms, median - tick_ms, median + tick_ms).mean(axis=0))


class RoofReading:
    def __init__(self, times_ms: Mapping[Micro, Array]) -> None:
        """`times_ms` are by round and dispatch."""
        empty_ms = np.sort(next(ms for micro, ms in times_ms.items() if micro.name == "dispatch"), axis=None)
        # Equal dispatches' times fall on the ticks of the clock, but for a few that were disturbed.
        read = np.unique(empty_ms[: len(empty_ms) - len(empty_ms) // 10].round(6))
        self.tick_ms = float(np.diff(read).max(initial=0)) if 4 * len(read) <= len(empty_ms) else 0.0
        self.dispatch_ms = max(float(typical_ms(empty_ms, self.tick_ms)), 1e-4)

        def rate(micro: Micro, ms: float) -> float:
            return 1e3 * micro.work * micro.workgroups / max(ms - self.dispatch_ms, ms / 2, 1e-6)

        # A roof is what the device can do, so its quick rounds count. A wait is what it usually does.
        self.best = {m.name: rate(m, float(np.quantile(ms[:, -1], 0.1))) for m, ms in times_ms.items()}
        self.usual = {
            m.name: rate(m, float(typical_ms(ms[:, -m.repeats :].ravel(), self.tick_ms)))
            for m, ms in times_ms.items()
        }

    def curves(self) -> dict[str, Curve]:
        # Where only small texel buffers exist, their speed would pass for a cache's.
        largest = {kind: _curve(self.best, kind)[-1][0] for kind in VIEWS}
        forms = [kind for kind in VIEWS if largest[kind] == largest["STORAGE"]]
        curves = {"bandwidth": _curve(self.best, *forms), "workgroups": _curve(self.best, "workgroups")}
        latency = tuple((size, 1e9 / links) for size, links in _curve(self.usual, "chase"))
        return curves | ({"latency": latency} if latency else {})

    def applied(self, assumed: Target, plain: PlainRuns) -> Target:
        """With the measured roofs and machine. Other costs keep their ratios, at a unit's measured speed."""
        roofs, machine = self._roofs(plain), self._machine(assumed.machine, plain)
        measured = costs_at_roofs(roofs, machine)
        fma_ns = measured.pop("fma")
        scale = fma_ns / costs_at_roofs(assumed.roofs, assumed.machine)["fma"]
        if "barriers" in self.usual:
            more = PEAK_TRIP * (self.usual["all units"] / self.usual["barriers"] - 1)
            measured["barrier"] = fma_ns * max(more, _CHEAPEST_BARRIER)
        costs = {name: measured.get(name, ns * scale) for name, ns in assumed.costs_ns.items()}
        return replace(assumed, roofs=roofs, machine=machine, costs_ns=costs)

    def _roofs(self, plain: PlainRuns) -> Roofs:
        curves = self.curves()
        return Roofs(
            {name: rate for name, rate in self.best.items() if name in ROOFS.values()},
            with_latencies(levels(curves["bandwidth"]), curves.get("latency", ())),
            self.best["shared"],
            plain.upload_bytes_per_second,
            plain.download_bytes_per_second,
            1e3 * self.dispatch_ms,
            1e3 * max(plain.bare_ms - self.dispatch_ms, 0),
        )

    def _machine(self, assumed: Machine, plain: PlainRuns) -> Machine:
        rates = self.best
        saturating = max(round(rates["one unit"] / rates["one subgroup"]), 1)
        if assumed.resident_subgroups == 1:
            # These units are threads. Two on one core share its multipliers, but not a chain's waiting.
            gain = rates["many chains"] / rates["one chain"]
        else:
            gain = self.usual["all units"] / max(self.usual["one unit"], self.usual["one subgroup"])
        return replace(
            assumed,
            units=max(round(gain), 1),
            # Real kernels wait on memory as well, so they need more in flight than a chain of multiply-adds.
            saturating_subgroups=min(
                max(saturating, assumed.saturating_subgroups), assumed.resident_subgroups
            ),
            prefetch=self._prefetch() if _curve(rates, "ahead") else assumed.prefetch,
            concurrency=plain.concurrency,
        )

    def _prefetch(self) -> float:
        """What fetching ahead saved, over the most that it could: the lesser of the load and the work."""
        in_turn, ahead = (
            np.mean(1 / np.array(_curve(self.usual, kind))[:, 1]) for kind in ("in turn", "ahead")
        )
        work = 2 * SIZE * STAGED_TRIP / self.usual["one chain"]
        load = 1 / _curve(self.usual, "chase")[-1][1]
        return float(np.clip((in_turn - ahead) / min(work, load), 0, 1))


def _curve(rates: Mapping[str, float], *kinds: str) -> Curve:
    """The best rate by size, of the microbenchmarks that are named by one of the kinds and a size."""
    points: dict[float, float] = {}
    for name, rate in rates.items():
        kind, _, size = name.rpartition(" ")
        if kind in kinds:
            points[float(size)] = max(rate, points.get(float(size), 0))
    return tuple(sorted(points.items()))


def levels(curve: Sequence[tuple[float, float]]) -> tuple[Level, ...]:
    """The plateaus of bandwidth against working-set size."""
    plateaus: list[list[tuple[float, float]]] = []
    for size, rate in reversed(curve):
        if not plateaus or rate > _LEVEL_STEP * np.median([rate for _, rate in plateaus[-1]]):
            plateaus.append([])
        plateaus[-1].append((size, rate))
    main, *caches = plateaus
    found = [
        Level(f"cache {number}", float(np.median([rate for _, rate in plateau])), int(plateau[0][0]))
        for number, plateau in enumerate(reversed(caches), 1)
    ]
    return (*found, Level("memory", float(np.median([rate for _, rate in main]))))


def with_latencies(memory: Sequence[Level], curve: Curve) -> tuple[Level, ...]:
    """A cache has the median of the working sets that it alone holds, and main memory the largest one's."""
    if not curve:
        return tuple(memory)
    found, below = [], 0
    for level in memory[:-1]:
        within = [ns for size, ns in curve if below < size <= (level.capacity_bytes or 0)]
        found.append(replace(level, latency_ns=float(np.median(within))))
        below = level.capacity_bytes or 0
    return (*found, replace(memory[-1], latency_ns=curve[-1][1]))
