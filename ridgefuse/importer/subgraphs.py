"""A graph inside a node, as that node's lowering sees it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ridgefuse.importer.file import InputSpec
from ridgefuse.ir.expr import Tensor


@dataclass(frozen=True)
class Subgraph:
    inputs: int
    results: tuple[InputSpec | None, ...]  # as they are declared
    reads: tuple[Tensor, ...]  # what it takes from the graphs around it
    lower: Callable[[Sequence[Tensor]], list[Tensor]]  # makes its stages anew at each call
