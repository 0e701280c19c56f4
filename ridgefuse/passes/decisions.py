"""The record of what the planner weighed."""

from __future__ import annotations

from dataclasses import dataclass

from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.layout import Layout
from ridgefuse.passes.tiling.pricing import Priced, total_ms


@dataclass(frozen=True, eq=False)
class Fusion:
    """Kernels that could become fewer. Both sides are as they stood when the decision was made."""

    kind: str  # chain, epilogue, prologue, reduction, outputs, recompute, siblings, attention or sequence
    first: tuple[str, ...]  # the producer's nodes, or the first sibling's
    second: tuple[str, ...]
    fused: bool
    reason: str
    apart: tuple[Priced, ...]
    together: tuple[Priced, ...]  # empty where they cannot be fused
    forced: bool = False  # by the user or by a rule, not by the predictions

    @property
    def saved_ms(self) -> float | None:
        return total_ms(self.apart) - total_ms(self.together) if self.together else None


@dataclass(frozen=True, eq=False)
class LayoutChoice:
    """A tensor's layout, and the time of the kernels that touch it under each layout that was priced."""

    tensor: Tensor
    nodes: tuple[str, ...]  # those that write it
    chosen: Layout
    options_ms: dict[Layout, float]
    sketched: dict[Layout, float]  # rough times of the others, which promised too little to be priced
    conversion: bool = False  # a kernel of its own copies it into this layout
