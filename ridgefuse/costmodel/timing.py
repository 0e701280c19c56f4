"""A kernel's time from its counts: `dispatch + max(busy, memory) + (1 - overlap) * min(busy, memory)`.

A unit is busy issuing instructions, and waiting for the loads that nothing else hides. `times` is the one
formula: the shortlist gives it rough counts of many schedules at once, and the fit gives it trial prices.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ridgefuse.costmodel.traffic import first_touches
from ridgefuse.ir.types import Array
from ridgefuse.target.schema import Counts, Machine, Roofs, Target

# The terms of a unit's time that are no class's count times its cost.
WAKING, LATENCY, BANKS = "start.units", "latency", "load.banks"


class Unpriced(Exception):
    """The Target has no cost for a class of work, which must never pass for a cost of zero."""


@dataclass(frozen=True)
class Estimate:
    ms: float
    dispatch_ms: float
    issue_ms: float
    memory_ms: float
    issue_terms_ms: dict[str, float]  # by class, and "latency"; they sum to issue_ms
    memory_terms_ms: dict[str, float]  # by level; they sum to memory_ms
    occupancy: float  # subgroups in flight on a unit, over the most that it can hold
    filled: float  # the share of the device's issue slots that the launch can fill


class Demand(NamedTuple):
    """What a kernel asks of a device, whatever that costs. For several kernels, each gains a last axis."""

    work: Array  # by class: how many times the busiest unit pays its cost
    covering: Array  # by class: the part of that work which is issued while loads are fetched ahead
    moved_bytes: Array  # by level of memory
    rounds: Any  # the busiest unit's workgroups, over those that it holds at once
    alone: Any  # the share of that unit's issue time which its rounds would take with one workgroup each
    chain: Any  # the loads that a workgroup waits for, one after another
    chain_ahead: Any  # and those that it fetches ahead
    others: Any  # the work of the other units, over the busiest one's
    shared_bytes: Any  # what the device would move through shared memory, if all units were the busiest


class Prices(NamedTuple):
    """A Target's costs, in a Demand's order."""

    costs_ns: Array
    bytes_per_second: Array
    latency_ns: Array
    waking_ns: float
    dispatch_us: float
    overlap: float
    prefetch: float
    shared_bytes_per_second: float


class Times(NamedTuple):
    ms: Any
    issuing_ms: Any
    waiting_ms: Any
    waking_ms: Any
    memory_ms: Any
    banks_ms: Any


def times(demand: Demand, prices: Prices) -> Times:
    issuing_ms = prices.costs_ns @ demand.work / 1e6
    waiting_ms = banks_ms = 0 * issuing_ms
    if prices.latency_ns.any():
        # A GPU's shared memory works beside its arithmetic, up to its own roof.
        banks_ms = np.maximum(1e3 * demand.shared_bytes / prices.shared_bytes_per_second - issuing_ms, 0)
        waiting_ms = _waiting_ms(demand, prices, issuing_ms + banks_ms)
    # The unit that is awake works on meanwhile, so at worst it does the other units' work too.
    waking_ms = np.minimum(prices.waking_ns / 1e6, issuing_ms * demand.others)
    memory_ms = (1e3 / prices.bytes_per_second) @ demand.moved_bytes
    busy_ms = issuing_ms + banks_ms + waiting_ms + waking_ms
    ms = combined_ms(prices.dispatch_us / 1e3, busy_ms, memory_ms, prices.overlap)
    return Times(ms, issuing_ms, waiting_ms, waking_ms, memory_ms, banks_ms)


def combined_ms(dispatch_ms: Any, issue_ms: Any, memory_ms: Any, overlap: float) -> Any:
    return dispatch_ms + np.maximum(issue_ms, memory_ms) + (1 - overlap) * np.minimum(issue_ms, memory_ms)


def _waiting_ms(demand: Demand, prices: Prices, issuing_ms: Any) -> Any:
    """A workgroup waits for each link of its chain in turn, while the others on its unit issue."""
    moved = demand.moved_bytes
    usual_ns = prices.latency_ns @ moved / np.maximum(moved.sum(0), 1)
    # The first round's workgroups start together, so they all wait for whatever comes from furthest.
    furthest_ns = ((moved.T > 0) * prices.latency_ns).max(-1)
    link_ms = (furthest_ns + (demand.rounds - 1) * usual_ns) / 1e6
    covered_ms = prices.prefetch * demand.alone * (prices.costs_ns @ demand.covering) / 1e6
    wait_ms = demand.chain * link_ms + np.maximum(demand.chain_ahead * link_ms - covered_ms, 0)
    return np.maximum(wait_ms - (1 - demand.alone) * issuing_ms, (1 - prices.overlap) * wait_ms)


def prices_of(target: Target, classes: Sequence[str]) -> Prices:
    try:
        costs_ns = np.array([target.costs_ns[name] for name in classes])
    except KeyError as missing:
        raise Unpriced(f"the target has no cost for {missing}") from None
    memory, machine = target.roofs.memory, target.machine
    return Prices(
        costs_ns,
        np.array([level.bytes_per_second for level in memory]),
        np.array([level.latency_ns for level in memory]),
        target.costs_ns.get(WAKING, 0),
        target.roofs.dispatch_us,
        machine.overlap,
        machine.prefetch,
        target.roofs.shared_bytes_per_second,
    )


def demand_of(
    counts: Counts, target: Target, *, warm: bool, classes: Sequence[str] = ()
) -> tuple[Sequence[str], Demand]:
    """The `classes`, or else those that the kernel uses, and its Demand. Counts may hold arrays.

    `warm` is whether an activation may still be in a cache when a kernel starts.
    """
    machine = target.machine
    waves, each, resident = residency(machine, counts)
    scale = waves * each * stall(machine, resident)
    work = {name: count * scale for name, count in counts.instructions.items()}
    share = spilled(machine, counts.registers, counts.subgroup_size)
    arithmetic = sum(work.get(name, 0) for name in ("fma", "fma16", "alu", "matrix", "matrix8"))
    work["spill"] = (arithmetic - counts.unspilled * scale) * share
    work["revisit"] = work.get("revisit", 0) * share
    work["subgroup"], work["workgroup"], work["start.code"] = waves * each, waves, counts.length
    work |= {name: lines * waves / counts.workgroups for name, lines in counts.waits.items()}
    classes = classes or [name for name, count in work.items() if np.ndim(count) or count]
    paid, covering = np.zeros((2, len(classes), *np.shape(scale)))
    for row, name in enumerate(classes):
        paid[row] = work.get(name, 0)
        if name in counts.covering:
            covering[row] = counts.covering[name] * scale
    accesses = ((f"{way}.shared{width}", width) for way in ("load", "store") for width in (1, 4))
    shared_words = sum(width * counts.instructions.get(name, 0) for name, width in accesses)
    return classes, Demand(
        paid,
        covering,
        moved_bytes(counts, target.roofs, warm=warm),
        waves * each / resident,
        np.maximum(each, machine.saturating_subgroups) / np.maximum(resident, machine.saturating_subgroups),
        counts.chain,
        counts.chain_ahead,
        counts.workgroups / waves - 1,
        4 * shared_words * waves * each * machine.lanes * machine.units,
    )


def stacked(demands: Sequence[Demand]) -> Demand:
    """Demands over the same classes, as one."""
    return Demand(*(np.stack(field, -1) for field in zip(*demands, strict=True)))


def moved_bytes(counts: Counts, roofs: Roofs, *, warm: bool) -> Array:
    """By level: each part of the traffic comes from the smallest that holds what was touched meanwhile."""
    moved = np.zeros((len(roofs.memory), *np.shape(counts.workgroups)))
    cold = 0 if warm else first_touches(counts)
    for place, (size, distance) in enumerate(counts.traffic):
        for row, level in enumerate(roofs.memory[:-1] if place >= cold else ()):
            held = (distance >= 0) & (distance <= (level.capacity_bytes or -1))
            moved[row] += size * held
            size = size - size * held
        moved[-1] += size
    return moved


def residency(machine: Machine, counts: Counts) -> tuple[Any, Any, Any]:
    """The busiest unit's workgroups, the subgroups in each, and the subgroups that it has in flight."""
    waves = np.ceil(counts.workgroups / machine.units)
    each = np.ceil(counts.invocations / machine.lanes)
    registers = np.minimum(counts.registers, register_budget(machine, counts.subgroup_size))
    by_registers = machine.register_file_words // (registers * each * machine.lanes)
    fitting = np.minimum(by_registers, machine.shared_bytes // np.maximum(counts.shared_bytes, 1))
    resident = np.minimum(np.maximum(np.minimum(fitting, machine.resident_subgroups // each), 1), waves)
    return waves, each, resident * each


def stall(machine: Machine, resident: Any) -> Any:
    """How much slower a unit issues with too few subgroups in flight to hide its latencies."""
    return np.maximum(machine.saturating_subgroups / resident, 1)


def register_budget(machine: Machine, subgroup_size: Any = 0) -> Any:
    """What an invocation can keep in subgroups of this size, or with 0 of the usual one."""
    if not machine.pooled_registers:
        return machine.registers
    return machine.registers * machine.lanes // np.where(subgroup_size, subgroup_size, machine.lanes)


def spilled(machine: Machine, registers: Any, subgroup_size: Any = 0) -> Any:
    return np.maximum(1 - register_budget(machine, subgroup_size) / registers, 0)


def predicted_ms(counts: Counts, target: Target) -> Any:
    """The time alone, for counts that may hold arrays."""
    classes, demand = demand_of(counts, target, warm=target.calibrated)
    return times(demand, prices_of(target, classes)).ms


def estimate(counts: Counts, target: Target) -> Estimate:
    # What a cache keeps across a barrier is up to the driver, so only a measurement earns the credit.
    classes, demand = demand_of(counts, target, warm=target.calibrated)
    prices, machine = prices_of(target, classes), target.machine
    found = times(demand, prices)
    issue = dict(zip(classes, (prices.costs_ns * demand.work / 1e6).tolist(), strict=True))
    others = {WAKING: found.waking_ms, LATENCY: found.waiting_ms, BANKS: found.banks_ms}
    issue |= {name: float(ms) for name, ms in others.items() if ms}
    levels = zip(target.roofs.memory, demand.moved_bytes.tolist(), strict=True)
    waves, _, resident = residency(machine, counts)
    return Estimate(
        ms=float(found.ms),
        dispatch_ms=prices.dispatch_us / 1e3,
        issue_ms=sum(issue.values()),
        memory_ms=float(found.memory_ms),
        issue_terms_ms=issue,
        memory_terms_ms={level.name: 1e3 * size / level.bytes_per_second for level, size in levels if size},
        occupancy=min(float(resident) / machine.resident_subgroups, 1),
        filled=float(counts.workgroups / (waves * machine.units) / stall(machine, resident)),
    )


def overlap_ms(together: Sequence[Estimate], machine: Machine) -> float:
    """What kernels save by running with no barrier between them: their dispatches, and idle issue slots."""
    issuing_ms = sum(each.issue_ms * each.filled for each in together)
    shared_ms = combined_ms(
        together[0].dispatch_ms, issuing_ms, sum(each.memory_ms for each in together), machine.overlap
    )
    least_ms = max(shared_ms, *(each.ms for each in together))
    return machine.concurrency * max(sum(each.ms for each in together) - float(least_ms), 0)


def transfer_ms(roofs: Roofs, input_bytes: int, output_bytes: int) -> float:
    """What a run costs besides its kernels."""
    seconds = input_bytes / roofs.upload_bytes_per_second + output_bytes / roofs.download_bytes_per_second
    return 1e3 * seconds + roofs.submit_us / 1e3
