"""Both sides of a plan's fusion decisions, timed on a device."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from contextlib import closing

import numpy as np

from ridgefuse.ir.program import Program
from ridgefuse.measure.harness.bench import Bench
from ridgefuse.measure.results import DecisionMeasurement, Progress, silent
from ridgefuse.passes.plan import KernelPlan
from ridgefuse.passes.tiling.pricing import Priced
from ridgefuse.runtime import Device

_ROUNDS = 21
# Two sides differ if their paired difference is this many standard errors, and this share of their time.
_STANDARD_ERRORS, _LEAST_SHARE = 3, 0.02


def measure_decisions(
    device: Device, plan: KernelPlan, progress: Progress = silent, ids: Collection[int] | None = None
) -> dict[int, DecisionMeasurement]:
    """By each legal decision's place in the plan. A kernel that several of them share is timed once."""
    fusions = {n: f for n, f in enumerate(plan.fusions) if f.together and (ids is None or n in ids)}
    # All of one side runs before any of the other, so that neither finds the other's weights in a cache.
    sides = [k for f in fusions.values() for k in f.apart] + [k for f in fusions.values() for k in f.together]
    kernels: dict[Program, Priced] = {kernel.choice.program: kernel for kernel in sides}
    if not kernels:
        return {}
    with closing(Bench(device, plan.target, [(k, plan.graph.constants) for k in kernels.values()])) as bench:
        for done in bench.steps():
            progress("Compiling both sides", done + 1, len(kernels))
        rounds = []
        for turn in range(_ROUNDS):
            progress("Timing", turn, _ROUNDS)
            rounds.append(bench.time_ms())
    columns = dict(zip(kernels, np.array(rounds).T, strict=True))

    def side_ms(side: Sequence[Priced]) -> np.ndarray:
        return np.asarray(np.sum([columns[kernel.choice.program] for kernel in side], axis=0))

    return {number: compared(side_ms(f.apart), side_ms(f.together)) for number, f in fusions.items()}


def compared(apart_ms: np.ndarray, fused_ms: np.ndarray) -> DecisionMeasurement:
    apart, fused = float(np.median(apart_ms)), float(np.median(fused_ms))
    low, high = np.quantile(apart_ms - fused_ms, (0.25, 0.75))
    # The standard error of a median, from the interquartile range as a normal distribution has it.
    error = 0.93 * float(high - low) / math.sqrt(len(apart_ms))
    return DecisionMeasurement(
        apart, fused, abs(apart - fused) > max(_STANDARD_ERRORS * error, _LEAST_SHARE * apart)
    )
