"""Outputs of small types, whose values share words. Each word must have one writer."""

from __future__ import annotations

import math
from dataclasses import replace

from ridgefuse.ir.expr import Expr, Read, Tensor, cast, read_replacer
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.index import Index, unflatten
from ridgefuse.ir.size import is_live
from ridgefuse.ir.stage import Stage, define
from ridgefuse.passes.tiling.pricing import Pricer


def pack_outputs(graph: StageGraph, pricer: Pricer) -> StageGraph:
    """Write an output with a word for each value and then pack a copy, where that is quicker or the only way.

    The copy is flat, so it fills its words whatever the output's shape. Fusion may join the two again.
    """
    for tensor in dict.fromkeys(graph.outputs.values()):
        writers = [stage for stage in graph.stages if stage.output is tensor]
        appends = (
            len(writers) == 1 and writers[0].shape != tensor.shape
        )  # a copy would overwrite what is there
        if writers and not appends and pricer.layout(tensor).packed:
            loose = Tensor(f"{tensor.name}:words", tensor.shape, tensor.dtype)
            copy = _flat_copy(loose, f"{tensor.name}:packed", writers[-1])
            pricer.unpacked.add(loose)
            pricer.ports.add(copy.output)
            if copy.output.size != loose.size:  # what is computed in the gaps could raise a fault
                pricer.pinned.add(loose)
            apart = [*(replace(stage, output=loose) for stage in writers), copy]
            if pricer.stages_ms(apart, graph.constants) <= pricer.stages_ms(writers, graph.constants):
                graph = _through(graph, tensor, loose, copy)
    return graph


def _flat_copy(source: Tensor, name: str, writer: Stage) -> Stage:
    """Elements keep their places, so it also copies whatever lies past a live inner extent."""
    outer = next((axis for axis, room in enumerate(source.capacity) if room > 1), source.rank) + 1
    length = math.prod((*source.shape[:outer], *source.capacity[outer:]))

    def element(position: Index) -> Expr:
        value = source[unflatten(position, source.capacity)]
        stale = source.dtype == "float16" and is_live(*source.shape[outer:])
        return cast(cast(value, "float32"), "float16") if stale else value  # a cast reports no overflow

    return define(name, [length], element, writer.nodes[-1:])


def _through(graph: StageGraph, tensor: Tensor, loose: Tensor, copy: Stage) -> StageGraph:
    rename = read_replacer(lambda read: Read(loose, read.indices) if read.tensor is tensor else read)
    stages = [
        replace(stage, output=loose if stage.output is tensor else stage.output, body=rename(stage.body))
        for stage in graph.stages
    ]
    outputs = {name: copy.output if output is tensor else output for name, output in graph.outputs.items()}
    return replace(graph, stages=(*stages, copy), outputs=outputs)
