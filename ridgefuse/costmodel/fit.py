"""Costs fitted to measured kernels: positive, on relative error, and held near their assumed values."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from ridgefuse.costmodel.timing import WAKING, demand_of, moved_bytes, prices_of, stacked, times
from ridgefuse.costmodel.traffic import first_touches
from ridgefuse.ir.types import Array
from ridgefuse.target.classes import ROOFS, WAITS
from ridgefuse.target.schema import Sample, Spread, Target

# A cost may move from its assumed value by a factor of e for the price of missing one kernel by this share.
_PRIOR_WEIGHT = 0.04
# Misses beyond this share count linearly, so that one disturbed measurement does not bend the fit.
_ROBUST_SCALE = 0.08
_REGISTER_BUDGETS = (16, 32, 64, 128, 255)
_FOLDS = 5


def fit(assumed: Target, samples: Sequence[Sample]) -> Target:
    """`assumed` with the costs, overlap and cliffs that fit the samples best, and their error."""
    everything = np.ones(len(samples), bool)
    problem = _Problem(assumed, samples)
    solution, loss = problem.solve(everything)
    for alternatives in (_other_capacities, _other_budgets):
        # A cliff is moved from where it was assumed only on clear evidence.
        to_beat = loss / 1.05
        for other in [_Problem(each, samples) for each in alternatives(problem.assumed)]:
            found = other.solve(everything)
            if found[1] < to_beat:
                problem, (solution, loss), to_beat = other, found, found[1]
    misses = np.zeros(len(samples))
    folds = np.random.default_rng(0).permutation(len(samples)) % _FOLDS
    for fold in range(_FOLDS):
        held = folds == fold
        misses[held] = np.abs(problem.predicted_ms(problem.solve(~held)[0]) / problem.measured_ms - 1)[held]
    error = Spread(median=float(np.median(misses)), p90=float(np.quantile(misses, 0.9)))
    return replace(problem.target(solution), error=error)


def _other_budgets(target: Target) -> list[Target]:
    others = (budget for budget in _REGISTER_BUDGETS if budget != target.machine.registers)
    return [replace(target, machine=replace(target.machine, registers=budget)) for budget in others]


def _other_capacities(target: Target) -> list[Target]:
    """Working sets double, so the roofs place the last cache's end only between two powers of two.

    A CPU's is shared with other programs, and the costs of its lines allow for that.
    """
    *caches, main = target.roofs.memory
    if not caches or not target.has_latency:
        return []
    power = 1 << (caches[-1].capacity_bytes or 1).bit_length() - 1
    sizes = {power * quarters // 4 for quarters in range(4, 8)} - {caches[-1].capacity_bytes}
    memories = ((*caches[:-1], replace(caches[-1], capacity_bytes=size), main) for size in sorted(sizes))
    return [replace(target, roofs=replace(target.roofs, memory=memory)) for memory in memories]


class _Problem:
    """The unknowns are logarithms of ratios to what was assumed: each cost's, the latencies', the
    bandwidth's and the dispatch's. The last is the overlap."""

    def __init__(self, assumed: Target, samples: Sequence[Sample]) -> None:
        self.assumed, self.names = assumed, list(assumed.costs_ns)
        self.waking = self.names.index(WAKING)
        self.demand = stacked(
            [demand_of(s.counts, assumed, warm=True, classes=self.names)[1] for s in samples]
        )
        self.prices = prices_of(assumed, self.names)
        # A cost that is assumed to be zero could never grow by a ratio.
        self.costs_ns = np.maximum(list(assumed.costs_ns.values()), assumed.costs_ns["fma"] / 50)
        self.holds = np.ones(len(self.names))
        if assumed.has_latency:
            # The classes of lines describe a CPU. Here they would take the blame for latency.
            self.costs_ns[np.isin(self.names, [*WAITS])] = 0
            # Microbenchmarks measured these, though a barrier's cost depends on what surrounds it.
            self.holds[np.isin(self.names, [*ROOFS])], self.holds[self.names.index("barrier")] = 15, 5
        # What is read again is an estimate, so only first touches can bear witness against a measured roof.
        firsts = [replace(s.counts, traffic=s.counts.traffic[: first_touches(s.counts)]) for s in samples]
        self.first_touches_ms = np.array([moved_bytes(c, assumed.roofs, warm=True) for c in firsts]) @ (
            1e3 / self.prices.bytes_per_second
        )
        self.measured_ms = np.array([sample.measured_ms for sample in samples])

    def predicted_ms(self, unknowns: Array) -> Array:
        ratios = np.exp(unknowns)
        costs_ns = self.costs_ns * ratios[:-4]
        prices = self.prices._replace(
            costs_ns=costs_ns,
            waking_ns=costs_ns[self.waking],
            latency_ns=self.prices.latency_ns * ratios[-4],
            bytes_per_second=self.prices.bytes_per_second * ratios[-3],
            dispatch_us=self.prices.dispatch_us * ratios[-2],
            overlap=unknowns[-1],
        )
        return np.asarray(times(self.demand, prices).ms)

    def solve(self, used: Array) -> tuple[Array, float]:
        from scipy.optimize import least_squares  # slow to import, and only calibration needs it
        from threadpoolctl import threadpool_limits

        costs = len(self.names)
        headroom = np.log(self._bandwidth_reached(used))
        overlap = np.clip(self.assumed.machine.overlap, 0.01, 0.99)
        start = np.array([*[0] * costs, 0, min(0.01, headroom / 2), 0, overlap])
        # What was measured directly is held harder than the costs.
        # Only short kernels can tell the dispatch's cost, and a coarse clock times none.
        telling = 1e3 * self.measured_ms.min(initial=np.inf) < 4 * self.prices.dispatch_us
        weights = _PRIOR_WEIGHT * np.array([*self.holds, 20, 10, 3 if telling else 30, 1])
        bounds = [*[-8] * costs, -1, 0, -8, 0], [*[8] * costs, 1, headroom, 8, 1]

        def residuals(unknowns: Array) -> Array:
            misses = np.log(self.predicted_ms(unknowns) / self.measured_ms)[used]
            return np.concatenate((misses, weights * (unknowns - start)))

        # The matrices are small, and on a busy machine threads only wait for each other.
        with threadpool_limits(1):
            result = least_squares(
                residuals, start, bounds=bounds, loss="soft_l1", f_scale=_ROBUST_SCALE, ftol=1e-4
            )
        return result.x, float(result.cost)

    def _bandwidth_reached(self, used: Array) -> float:
        """Two kernels that beat the measured bandwidth show that the roof is that much higher; none, lower.

        A time below the dispatch's own is a coarse clock's, and shows nothing.
        """
        credible = used & (self.measured_ms > self.assumed.roofs.dispatch_us / 1e3)
        ratios = (self.first_touches_ms / self.measured_ms)[credible]
        # The solver needs some room between its bounds.
        return float(np.sort([*ratios, *[1 + 1e-6] * 2])[-2])

    def target(self, unknowns: Array) -> Target:
        assumed, (*ratios, latency, bandwidth, dispatch) = self.assumed, map(float, np.exp(unknowns[:-1]))
        costs = {
            name: float(f"{ns:.5g}") for name, ns in zip(self.names, self.costs_ns * ratios, strict=True)
        }
        memory = tuple(
            replace(at, bytes_per_second=at.bytes_per_second * bandwidth, latency_ns=at.latency_ns * latency)
            for at in assumed.roofs.memory
        )
        return replace(
            assumed,
            costs_ns=costs,
            roofs=replace(assumed.roofs, memory=memory, dispatch_us=assumed.roofs.dispatch_us * dispatch),
            machine=replace(assumed.machine, overlap=float(unknowns[-1])),
        )
