"""A kernel's time from its counts: `dispatch + max(issue, memory) + (1 - overlap) * min(issue, memory)`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgefuse.costmodel.traffic import first_touches
from ridgefuse.target.schema import Counts, Machine, Roofs, Target


class Unpriced(Exception):
    """The Target has no cost for a class of work, which must never pass for a cost of zero."""


@dataclass(frozen=True)
class Estimate:
    ms: float
    dispatch_ms: float
    issue_ms: float
    memory_ms: float
    issue_terms_ms: dict[str, float]  # by class; they sum to issue_ms
    memory_terms_ms: dict[str, float]  # by level; they sum to memory_ms
    occupancy: float  # subgroups in flight on a unit, over the most that it can hold
    filled: float  # the share of the device's issue slots that the launch can fill


def residency(machine: Machine, workgroups: Any, invocations: Any, registers: Any, shared_bytes: Any) -> Any:
    """For numbers or arrays of them: the busiest unit's workgroups and subgroups, and those in flight."""
    waves = np.ceil(workgroups / machine.units)
    each = np.ceil(invocations / machine.lanes)
    by_registers = machine.register_file_words // (
        np.minimum(registers, machine.registers) * each * machine.lanes
    )
    fitting = np.minimum(by_registers, machine.shared_bytes // np.maximum(shared_bytes, 1))
    resident = np.clip(np.minimum(fitting, machine.resident_subgroups // each), 1, waves) * each
    return waves, waves * each, resident


def stall(machine: Machine, resident: Any) -> Any:
    """How much slower a unit issues with too few subgroups in flight to hide its latencies."""
    return np.maximum(machine.saturating_subgroups / resident, 1)


def spilled(machine: Machine, registers: Any) -> Any:
    return np.maximum(1 - machine.registers / registers, 0)


def issue_work(counts: Counts, machine: Machine) -> dict[str, float]:
    """How many times the busiest unit pays each class's cost."""
    waves, subgroups, resident = residency(
        machine, counts.workgroups, counts.invocations, counts.registers, counts.shared_bytes
    )
    scale = float(subgroups * stall(machine, resident))
    work = {name: times * scale for name, times in counts.instructions.items()}
    share = float(spilled(machine, counts.registers))
    work["spill"] = (work.get("fma", 0) + work.get("alu", 0) - counts.unspilled * scale) * share
    work["revisit"] = work.get("revisit", 0) * share
    work["subgroup"], work["workgroup"] = float(subgroups), float(waves)
    work |= {name: lines * float(waves) / counts.workgroups for name, lines in counts.waits.items()}
    work["start.code"], work["start.units"] = counts.length, float(counts.workgroups > 1)
    return work


def memory_terms_ms(counts: Counts, roofs: Roofs, *, warm: bool = True) -> dict[str, float]:
    """`warm` is whether an activation may still be in a cache when a kernel starts."""
    terms: dict[str, float] = {}
    cold = 0 if warm else first_touches(counts)
    for place, (size, distance) in enumerate(counts.traffic):
        level = roofs.memory[-1] if distance < 0 or place < cold else roofs.level(distance)
        terms[level.name] = terms.get(level.name, 0) + 1e3 * size / level.bytes_per_second
    return terms


def waking_ms(machine: Machine, workgroups: Any, cost_ms: Any, own_ms: Any) -> Any:
    """The unit that is awake works on meanwhile, so at worst it does the other units' work too."""
    others = workgroups / np.ceil(workgroups / machine.units) - 1
    return np.minimum(cost_ms, own_ms * others)


def combined_ms(dispatch_ms: Any, issue_ms: Any, memory_ms: Any, overlap: float) -> Any:
    return dispatch_ms + np.maximum(issue_ms, memory_ms) + (1 - overlap) * np.minimum(issue_ms, memory_ms)


def estimate(counts: Counts, target: Target) -> Estimate:
    machine = target.machine
    try:
        issue = {
            n: times * target.costs_ns[n] / 1e6 for n, times in issue_work(counts, machine).items() if times
        }
    except KeyError as missing:
        raise Unpriced(f"the target has no cost for {missing}") from None
    if wait_ms := issue.pop("start.units", 0):
        issue["start.units"] = float(waking_ms(machine, counts.workgroups, wait_ms, sum(issue.values())))
    # What a cache keeps across a barrier is up to the driver, so only a measurement earns the credit.
    memory = memory_terms_ms(counts, target.roofs, warm=target.calibrated)
    issue_ms, memory_ms, dispatch_ms = (
        sum(issue.values()),
        sum(memory.values()),
        target.roofs.dispatch_us / 1e3,
    )
    waves, _, resident = residency(
        machine, counts.workgroups, counts.invocations, counts.registers, counts.shared_bytes
    )
    return Estimate(
        ms=float(combined_ms(dispatch_ms, issue_ms, memory_ms, machine.overlap)),
        dispatch_ms=dispatch_ms,
        issue_ms=issue_ms,
        memory_ms=memory_ms,
        issue_terms_ms=issue,
        memory_terms_ms=memory,
        occupancy=min(float(resident) / machine.resident_subgroups, 1),
        filled=float(counts.workgroups / (waves * machine.units) / stall(machine, resident)),
    )


def transfer_ms(roofs: Roofs, input_bytes: int, output_bytes: int) -> float:
    """What a run costs besides its kernels."""
    seconds = input_bytes / roofs.upload_bytes_per_second + output_bytes / roofs.download_bytes_per_second
    return 1e3 * seconds + roofs.submit_us / 1e3
