"""What the passes make: kernels with their tiles and memory, and the decisions behind them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.flow import Flow, NewSize
from ridgefuse.ir.graph import StageGraph
from ridgefuse.passes.algorithms import AlgorithmChoice
from ridgefuse.passes.decisions import Fusion, LayoutChoice
from ridgefuse.passes.memory.arenas import Arenas
from ridgefuse.passes.options import Options
from ridgefuse.passes.tiling.pricing import Priced
from ridgefuse.target.schema import Target


@dataclass(frozen=True)
class Sizing:
    """Offsets in the sizes buffer."""

    bytes: int = 0
    # What each size kernel writes, which starts at 0, and the computed size that it follows, if any.
    tables: Mapping[Tensor, NewSize | None] = field(default_factory=dict)
    extents: Mapping[int, int] = field(
        default_factory=dict
    )  # of the outputs' live extents, and of live trips
    grids: Mapping[int, int] = field(default_factory=dict)  # of the three counts for so many workgroups


@dataclass(frozen=True, eq=False)
class KernelPlan:
    target: Target
    options: Options
    graph: StageGraph  # as rewritten
    outputs: dict[str, Tensor]  # as the model declares them
    kernels: tuple[Priced, ...]
    steps: tuple[int, ...]  # how many of them, in turn, have no barrier between them
    arenas: Arenas
    fusions: tuple[Fusion, ...]
    layouts: tuple[LayoutChoice, ...]
    flow: Flow = ()  # the order of the kernels, if not each once
    aliases: Mapping[Tensor, Tensor] = field(default_factory=dict)  # each lies in the other's memory
    sizing: Sizing = field(default_factory=Sizing)
    algorithms: tuple[AlgorithmChoice, ...] = ()
