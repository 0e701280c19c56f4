"""Completing a Target that an earlier version stored, with assumed values for what it did not know."""

from __future__ import annotations

from msgspec.structs import replace

from ridgefuse.target.builtin import generic_target
from ridgefuse.target.classes import LATER, classes
from ridgefuse.target.schema import Target, costs_at_roofs


def completed(target: Target) -> Target:
    """Nothing that it holds is changed. What is added is a typical device's, and is noted in `lacked`."""
    lacked = [
        name for name in classes(target.device.features) if name in LATER and name not in target.costs_ns
    ]
    timeless = target.device.identity.kind != "software" and not target.has_latency
    if not lacked and not timeless:
        return target
    typical, roofs = generic_target(target.device), target.roofs
    scale = target.costs_ns.get("fma", typical.costs_ns["fma"]) / typical.costs_ns["fma"]
    costs = {name: scale * typical.costs_ns[name] for name in lacked}
    costs |= {name: ns for name, ns in costs_at_roofs(roofs, target.machine).items() if name in lacked}
    if timeless:
        cache_ns, memory_ns = (typical.roofs.memory[place].latency_ns for place in (0, -1))
        memory = (replace(at, latency_ns=cache_ns if at.capacity_bytes else memory_ns) for at in roofs.memory)
        roofs, lacked = replace(roofs, memory=tuple(memory)), [*lacked, "latency"]
    return replace(target, roofs=roofs, costs_ns=target.costs_ns | costs, lacked=(*target.lacked, *lacked))
