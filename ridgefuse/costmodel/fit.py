"""Costs fitted to measured kernels: positive, on relative error, and held near their assumed values."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from ridgefuse.costmodel.timing import WAKING, demand_of, moved_bytes, prices_of, stacked, times
from ridgefuse.costmodel.traffic import first_touches
from ridgefuse.ir.types import Array
from ridgefuse.target.schema import Sample, Spread, Target

# A cost may move from its assumed value by a factor of e for the price of missing one kernel by this share.
_PRIOR_WEIGHT = 0.04
# Misses beyond this share count linearly, so that one disturbed measurement does not bend the fit.
_ROBUST_SCALE = 0.08
_REGISTER_BUDGETS = (16, 32, 64, 128, 255)
_FOLDS = 5


def fit(assumed: Target, samples: Sequence[Sample]) -> Target:
    """`assumed` with the costs, overlap and register budget that fit the samples best, and their error."""
    budgets = dict.fromkeys((assumed.machine.registers, *_REGISTER_BUDGETS))
    problems = [
        _Problem(replace(assumed, machine=replace(assumed.machine, registers=n)), samples) for n in budgets
    ]
    everything = np.ones(len(samples), bool)
    solutions = [problem.solve(everything) for problem in problems]
    # The cliff is moved from where it was assumed only on clear evidence.
    best = int(np.argmin([loss * (1.05 if place else 1) for place, (_, loss) in enumerate(solutions)]))
    problem, misses = problems[best], np.zeros(len(samples))
    folds = np.random.default_rng(0).permutation(len(samples)) % _FOLDS
    for fold in range(_FOLDS):
        held = folds == fold
        misses[held] = np.abs(problem.predicted_ms(problem.solve(~held)[0]) / problem.measured_ms - 1)[held]
    error = Spread(median=float(np.median(misses)), p90=float(np.quantile(misses, 0.9)))
    return replace(problem.target(solutions[best][0]), error=error)


class _Problem:
    """The unknowns are logarithms of ratios to what was assumed: each cost's, the bandwidth's and the
    dispatch's. The last is the overlap."""

    def __init__(self, assumed: Target, samples: Sequence[Sample]) -> None:
        self.assumed, self.names = assumed, list(assumed.costs_ns)
        self.waking = self.names.index(WAKING)
        self.demand = stacked(
            [demand_of(s.counts, assumed, warm=True, classes=self.names)[1] for s in samples]
        )
        self.prices = prices_of(assumed, self.names)
        # A cost that is assumed to be zero could never grow by a ratio.
        self.costs_ns = np.maximum(list(assumed.costs_ns.values()), assumed.costs_ns["fma"] / 50)
        # What is read again is an estimate, so only first touches can bear witness against a measured roof.
        firsts = [replace(s.counts, traffic=s.counts.traffic[: first_touches(s.counts)]) for s in samples]
        self.first_touches_ms = np.array([moved_bytes(c, assumed.roofs, warm=True) for c in firsts]) @ (
            1e3 / self.prices.bytes_per_second
        )
        self.measured_ms = np.array([sample.measured_ms for sample in samples])

    def predicted_ms(self, unknowns: Array) -> Array:
        ratios = np.exp(unknowns)
        costs_ns = self.costs_ns * ratios[:-3]
        prices = self.prices._replace(
            costs_ns=costs_ns,
            waking_ns=costs_ns[self.waking],
            bytes_per_second=self.prices.bytes_per_second * ratios[-3],
            dispatch_us=self.prices.dispatch_us * ratios[-2],
            overlap=unknowns[-1],
        )
        return np.asarray(times(self.demand, prices).ms)

    def solve(self, used: Array) -> tuple[Array, float]:
        from scipy.optimize import least_squares  # slow to import, and only calibration needs it

        costs = len(self.names)
        headroom = np.log(self._bandwidth_reached(used))
        overlap = np.clip(self.assumed.machine.overlap, 0.01, 0.99)
        start = np.array([*[0] * costs, min(0.01, headroom / 2), 0, overlap])
        # What was measured directly is held harder than the costs.
        weights = _PRIOR_WEIGHT * np.array([*[1] * costs, 10, 3, 1])
        bounds = [*[-8] * costs, 0, -8, 0], [*[8] * costs, headroom, 8, 1]

        def residuals(unknowns: Array) -> Array:
            misses = np.log(self.predicted_ms(unknowns) / self.measured_ms)[used]
            return np.concatenate((misses, weights * (unknowns - start)))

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
        assumed, (*ratios, bandwidth, dispatch) = self.assumed, map(float, np.exp(unknowns[:-1]))
        costs = {
            name: float(f"{ns:.5g}") for name, ns in zip(self.names, self.costs_ns * ratios, strict=True)
        }
        memory = tuple(
            replace(at, bytes_per_second=at.bytes_per_second * bandwidth) for at in assumed.roofs.memory
        )
        return replace(
            assumed,
            costs_ns=costs,
            roofs=replace(assumed.roofs, memory=memory, dispatch_us=assumed.roofs.dispatch_us * dispatch),
            machine=replace(assumed.machine, overlap=float(unknowns[-1])),
        )
