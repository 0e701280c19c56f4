"""The device memory that a plan needs."""

from __future__ import annotations

from typing import NamedTuple

from ridgefuse.ir.layout import port_bytes
from ridgefuse.passes.memory.weights import packed_weights
from ridgefuse.passes.plan import KernelPlan


class Usage(NamedTuple):
    """In bytes."""

    weights: int
    arena: int
    ports: int

    @property
    def peak(self) -> int:
        return self.weights + self.arena + self.ports


def usage(plan: KernelPlan) -> Usage:
    copies = packed_weights(plan.kernels, plan.graph.constants).values()
    weights, arena = 4 * sum(packed.words for packed in copies), sum(plan.arenas.sizes)
    outputs = (tensor for name, tensor in plan.graph.outputs.items() if name not in plan.graph.appended)
    ports = sum(map(port_bytes, {*plan.graph.inputs, *outputs}))
    return Usage(weights, arena, ports)
