"""Padding written out once, where that is quicker than selecting it at every step of a long product."""

from __future__ import annotations

from dataclasses import replace

from ridgefuse.codegen.loops.nest import is_gathered
from ridgefuse.codegen.loops.reductions import FOLD_TERMS
from ridgefuse.codegen.skeletons.products import is_half
from ridgefuse.ir.expr import Const, Expr, Guard, Op, Read, Reduce, cast, guard, op, reduce_over
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.index import Index, Var
from ridgefuse.ir.size import is_live
from ridgefuse.ir.stage import Stage, define
from ridgefuse.ir.values import is_free
from ridgefuse.passes.algorithms import Way
from ridgefuse.passes.tiling.pricing import Pricer


def choose_padding(graph: StageGraph, pricer: Pricer) -> StageGraph:
    stages: list[Stage] = []
    for stage in graph.stages:
        found = padded_stages(stage)
        if found and (source := found[0].inputs[0]) not in graph.constants:
            pricer.layouts |= {found[0].output: pricer.layout(source)} if pricer.layouts else {}
            constants, steps = graph.constants, ("padding", "")
            ways = [
                Way.of("padding selected", pricer.stages_ms([stage], constants), [stage], constants),
                Way.of("padding written out", pricer.stages_ms(found, constants), found, constants, steps),
            ]
            stages += (
                found if pricer.chooser.choose("padding", stage.output.name, stage.nodes, ways) else [stage]
            )
        else:
            stages.append(stage)
    return replace(graph, stages=tuple(stages))


def padded_stages(stage: Stage) -> tuple[Stage, Stage] | None:
    """A padded copy of the image that the stage's window slides over, and the stage with no guard left."""
    body = stage.body
    if not isinstance(body, Reduce) or body.length <= FOLD_TERMS or stage.box:
        return None
    # Matrix units take only float16, and select their padding as a block is stashed, outside the products.
    if not (isinstance(body.body, Op) and body.body.name == "mul") or all(map(is_half, body.body.args)):
        return None
    (read, weight), guarded = body.body.args, set[tuple[Index, int]]()
    read = _unwidened(read)
    while isinstance(read, Guard) and isinstance(read.outside, Const) and read.outside.value == 0:
        guarded.add((read.index, read.extent))
        read = _unwidened(read.inside)
    if not guarded or not isinstance(read, Read) or is_gathered(read):
        return None
    source, places = read.tensor, list(zip(read.indices, read.tensor.shape, strict=True))
    if not guarded.issubset(places) or not all(_is_plain(index) for index, _ in guarded):
        return None
    starts = [index.low if (index, extent) in guarded else 0 for index, extent in places]
    ends = [_highest(index) + 1 if (index, extent) in guarded else extent for index, extent in places]

    def element(*at: Index) -> Expr:
        indices = [index + start for index, start in zip(at, starts, strict=True)]
        value = cast(source[indices], weight.dtype)
        for index, extent in zip(indices, source.shape, strict=True):
            value = guard(index, extent, value, 0)
        return value

    shape = [end - start for start, end in zip(starts, ends, strict=True)]
    copy = define(f"{stage.output.name}:padded", shape, element, stage.nodes)
    image = copy.output[[index - start for index, start in zip(read.indices, starts, strict=True)]]
    return copy, replace(stage, body=reduce_over(body.reducer, body.over, op("mul", image, weight)))


def _is_plain(index: Index) -> bool:
    """Whether live sizes move only its highest value, and in step with them."""
    live = [(atom, factor) for atom, factor in index.terms if is_live(*(var.live for var in atom.variables))]
    return not index.symbols and all(type(atom) is Var and factor > 0 for atom, factor in live)


def _highest(index: Index) -> int:
    return index.high + sum(n * (var.live - var.extent) for var, n in index.terms if isinstance(var, Var))


def _unwidened(value: Expr) -> Expr:
    return value.args[0] if isinstance(value, Op) and value.name == "cast" and is_free(value) else value
