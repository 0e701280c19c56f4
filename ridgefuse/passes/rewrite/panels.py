"""Matrices of weights in one layout that every tile can read, for a model with several plans.

A panel is some columns of a matrix, row after row. A product with one vector streams it, and one with many
takes blocks from it, so the plans for a prompt and for a step hold one copy between them.
"""

from __future__ import annotations

from dataclasses import replace

from ridgefuse.ir.constants import computed
from ridgefuse.ir.expr import Arranged, Expr, Read, Reduce, Tensor, guard, read_replacer
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.index import Index
from ridgefuse.ir.manifest import WORTH_SHARING_BYTES
from ridgefuse.ir.node import walk
from ridgefuse.ir.stage import Stage, define
from ridgefuse.ir.types import bytes_of
from ridgefuse.passes.rewrite.simplify import prune

_COLUMNS = 32  # the widest tile in registers, which then reads one stream


def in_panels(graph: StageGraph) -> StageGraph:
    constants, panels = dict(graph.constants), dict[Tensor, tuple[Tensor, int]]()
    for weight, across in _matrices(graph).items():
        stage = _panelled(weight, across)
        panels[weight] = stage.output, across
        constants[stage.output] = computed(stage, constants)

    def moved(read: Read) -> Expr:
        if read.tensor not in panels:
            return read
        copy, across = panels[read.tensor]
        column = read.indices[across]
        return copy[column // _COLUMNS, read.indices[1 - across], column % _COLUMNS]

    if not panels:
        return graph
    rewrite = read_replacer(moved)
    stages = (
        s if panels.keys().isdisjoint(s.inputs) else replace(s, body=rewrite(s.body)) for s in graph.stages
    )
    return prune(replace(graph, stages=tuple(stages), constants=constants))


def _matrices(graph: StageGraph) -> dict[Tensor, int]:
    """Each large one that a product sums along, and its other axis."""
    found = {}
    for stage in graph.stages:
        if isinstance(total := stage.body, Reduce) and total.reducer == "add":
            for read in walk([total.body]):
                if type(read) is Read and read.tensor in graph.constants and _is_large_matrix(read.tensor):
                    summed = [not index.variables.isdisjoint(total.over) for index in read.indices]
                    if sum(summed) == 1 and read.tensor.shape[summed.index(False)] >= _COLUMNS:
                        found[read.tensor] = summed.index(False)
    return found


def _is_large_matrix(tensor: Tensor) -> bool:
    is_real = tensor.rank == 2 and tensor.dtype in ("float32", "float16")
    return is_real and bytes_of(tensor.size, tensor.dtype, True) >= WORTH_SHARING_BYTES


def _panelled(weight: Tensor, across: int) -> Stage:
    columns, rows = weight.shape[across], weight.shape[1 - across]

    def element(panel: Index, row: Index, place: Index) -> Expr:
        column = panel * _COLUMNS + place
        return guard(column, columns, weight[(row, column) if across else (column, row)], 0)

    stage = define(f"{weight.name}:panels", (-(-columns // _COLUMNS), rows, _COLUMNS), element)
    return replace(stage, output=Arranged(stage.output.name, stage.shape, weight.dtype))
