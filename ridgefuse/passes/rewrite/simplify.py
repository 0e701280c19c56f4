"""Removing work that no output needs, that is done twice, or that only renames elements."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ridgefuse.codegen.loops.nest import is_gathered
from ridgefuse.ir.expr import Expr, Read, Tensor, read_replacer
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.index import flatten, index_size
from ridgefuse.ir.node import walk
from ridgefuse.ir.stage import Stage, axes, define
from ridgefuse.passes.overrides import Overrides

# A chain of views that has grown past one of these is stored, and a new chain begun.
_VIEW_PARTS, _VIEW_INDEX_SIZE, _VIEW_NODES = 64, 64, 256


def prune(graph: StageGraph) -> StageGraph:
    """Drop the stages and constants that no output needs."""
    needed = set(graph.outputs.values())
    needed.update(graph.external_reads)
    stages = []
    for stage in reversed(graph.stages):
        if stage.output in needed:
            needed.update(stage.inputs)
            stages.append(stage)
    constants = {tensor: constant for tensor, constant in graph.constants.items() if tensor in needed}
    return replace(graph, stages=tuple(reversed(stages)), constants=constants)


def deduplicate(graph: StageGraph) -> StageGraph:
    """Compute equal stages once."""
    first: dict[tuple[Expr, tuple[int, ...]], Tensor] = {}
    same: dict[Tensor, Tensor] = {}
    rename = read_replacer(lambda read: Read(same.get(read.tensor, read.tensor), read.indices))
    stages = []
    for stage in graph.stages:
        if any(tensor in same for tensor in stage.inputs):
            stage = replace(stage, body=rename(stage.body))
        original = stage.output if stage.box else first.setdefault((stage.body, stage.shape), stage.output)
        if original is stage.output or stage.output in graph.external_reads:
            stages.append(stage)
        else:
            same[stage.output] = original
    outputs = {name: same.get(tensor, tensor) for name, tensor in graph.outputs.items()}
    return replace(graph, stages=tuple(stages), outputs=outputs)


def fold_views(graph: StageGraph, overrides: Overrides, *, reshapes_only: bool) -> StageGraph:
    """Put each view's index map into its readers, so that it costs no kernel.

    With `reshapes_only`, a view that reorders elements is folded only within its own operator.
    """
    views: dict[Tensor, Stage] = {}
    stages = []
    for stage in graph.stages:
        folded = {
            tensor: views[tensor]
            for tensor in stage.inputs
            if tensor in views
            and not overrides.forbids((*views[tensor].nodes, *stage.nodes))
            and (
                not reshapes_only
                or is_reshape(views[tensor])
                or views[tensor].nodes[-1:] == stage.nodes[-1:]
                or overrides.forces(views[tensor].nodes, stage.nodes)
            )
        }
        stage = inlined(stage, folded)
        if is_view(stage) and _is_short(stage):
            views[stage.output] = stage
        stages.append(stage)
    # An output in row-major order needs no copy to have another shape.
    outputs = {
        name: views[tensor].inputs[0] if tensor in views and is_reshape(views[tensor]) else tensor
        for name, tensor in graph.outputs.items()
    }
    return prune(replace(graph, stages=tuple(stages), outputs=outputs))


def copy_constant_outputs(graph: StageGraph) -> StageGraph:
    """Give each output that is a constant a stage that writes it."""
    copies = {
        tensor: define(f"{tensor.name}:copy", tensor.shape, lambda *at, source=tensor: source[at], [name])
        for name, tensor in graph.outputs.items()
        if tensor in graph.constants and tensor.size
    }
    outputs = {name: copies[t].output if t in copies else t for name, t in graph.outputs.items()}
    return replace(graph, stages=(*graph.stages, *copies.values()), outputs=outputs)


def inlined(stage: Stage, producers: Mapping[Tensor, Stage]) -> Stage:
    if not producers:
        return stage
    body = read_replacer(lambda r: producers[r.tensor].at(r.indices) if r.tensor in producers else r)(
        stage.body
    )
    return replace(stage, body=body, nodes=joined_nodes((*producers.values(), stage)))


def joined_nodes(stages: Iterable[Stage]) -> tuple[str, ...]:
    """The stages' nodes, with the last stage's own node last."""
    nodes = [node for stage in stages for node in stage.nodes]
    return tuple(reversed(dict.fromkeys(reversed(nodes))))


def is_view(stage: Stage) -> bool:
    return isinstance(stage.body, Read) and not stage.box and not is_gathered(stage.body)


def _is_short(view: Stage) -> bool:
    parts = list(walk([view.body]))
    return (
        len(parts) <= _VIEW_PARTS and index_size(parts) <= _VIEW_INDEX_SIZE and len(view.nodes) <= _VIEW_NODES
    )


def is_reshape(stage: Stage) -> bool:
    read = stage.body
    if not isinstance(read, Read) or read.tensor.size != stage.output.size:
        return False
    written = flatten([var.index for var in axes(stage.shape)], stage.output.capacity)
    return read.tensor.room == stage.output.room and flatten(read.indices, read.tensor.capacity) is written
