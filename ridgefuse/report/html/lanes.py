"""The fused graph, laid out as a version history is: one row a kernel, one lane a live tensor.

The layout takes linear time and never grows wide, so it reads the same at twenty kernels and at thousands.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ridgefuse.engine.prediction import KernelPrediction

# Past this many live tensors, edges are given only as links.
MOST_LANES = 16


@dataclass(frozen=True)
class Station:
    """One kernel's row. Its numbers are lanes."""

    lane: int
    arriving: tuple[int, ...]
    leaving: tuple[int, ...]
    passing: tuple[int, ...]
    sources: dict[str, tuple[int, ...]]  # by input, the kernels that write it; none for the model's own


def stations(kernels: Sequence[KernelPrediction]) -> list[Station]:
    last_read = {tensor: number for number, kernel in enumerate(kernels) for tensor in kernel.inputs}
    live: dict[str, int] = {}
    writers: dict[str, tuple[int, ...]] = {}
    found = []
    for number, kernel in enumerate(kernels):
        sources = {tensor: writers.get(tensor, ()) for tensor in kernel.inputs}
        arriving = tuple(live[tensor] for tensor in sources if tensor in live)
        live = {tensor: lane for tensor, lane in live.items() if last_read[tensor] > number}
        passing = tuple(live.values())
        free = [lane for lane in range(MOST_LANES + 1) if lane not in passing]
        own = free[0]
        for tensor in kernel.outputs:
            writers[tensor] = (*writers.get(tensor, ()), number)
            if last_read.get(tensor, -1) > number and tensor not in live and len(free) > 1:
                live[tensor] = free.pop(0)
        leaving = tuple(live[tensor] for tensor in kernel.outputs if tensor in live)
        found.append(Station(own, arriving, leaving, passing, sources))
    return found
