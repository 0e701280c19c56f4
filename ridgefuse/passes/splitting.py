"""Stages cut into several: a Concat into its parts, long reductions, and work too large for one kernel."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ridgefuse.codegen.builder import start_value
from ridgefuse.codegen.nest import Refused, is_gathered, stride
from ridgefuse.errors import UnsupportedError
from ridgefuse.ir.expr import Const, Expr, Guard, Op, Read, Reduce, Tensor, guard, reduce, substitute
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.index import Index, Var, flatten
from ridgefuse.ir.node import walk
from ridgefuse.ir.stage import Box, Stage, axes, define
from ridgefuse.ir.types import per_word
from ridgefuse.passes.groups import group_of
from ridgefuse.passes.pricing import Pricer

# Shorter reductions are never worth a second kernel.
_LONG_REDUCTION = 1024
_MOST_HALVINGS = 8


def split_concats(graph: StageGraph, pricer: Pricer, *, fusing: bool) -> StageGraph:
    """Write a Concat as stores at offsets, where that is quicker or lets producers do the storing."""
    computed: set[Tensor] = set()  # results of a reduction, or of elementwise work on one
    stages: list[Stage] = []
    for stage in graph.stages:
        parts = _concat_parts(stage)
        absorbed = fusing and any(
            t in computed and t.size == math.prod(p.shape) for p in parts for t in p.inputs
        )
        small = fusing and len(parts) == 2 and len(stage.inputs) <= 2 and computed.isdisjoint(stage.inputs)
        if absorbed or len(parts) > 8:
            stages += parts
        elif parts and not small:
            stages += min(parts, [stage], key=lambda option: pricer.stages_ms(option, graph.constants))
        else:
            stages.append(stage)
        if isinstance(stage.body, Reduce) or any(
            t in computed and t.size == stage.output.size for t in stage.inputs
        ):
            computed.add(stage.output)
    return replace(graph, stages=tuple(stages))


def split_reductions(graph: StageGraph, pricer: Pricer) -> StageGraph:
    """Sum a long reduction in parts and then add the parts (split-K), where that is quicker or the only way."""
    machine = pricer.target.machine
    invocations = machine.units * machine.saturating_subgroups * machine.lanes

    def best(stage: Stage) -> list[Stage]:
        body, outputs = stage.body, math.prod(stage.shape)
        if not isinstance(body, Reduce) or body.length < _LONG_REDUCTION or stage.box:
            return [stage]
        whole_ms = pricer.stages_ms([stage], graph.constants)
        if whole_ms < math.inf and outputs > 16 * invocations:
            return [stage]
        longest = max(var.extent for var in body.over)
        counts = [n for n in (4, 16, 64, 1024) if 16 * n <= longest and n * outputs <= 1 << 24]
        options = [[stage], *(_in_parts(stage, body, parts) for parts in counts)]
        return min(options, key=lambda option: pricer.stages_ms(option, graph.constants))

    return replace(graph, stages=tuple(part for stage in graph.stages for part in best(stage)))


def split_large(graph: StageGraph, pricer: Pricer) -> StageGraph:
    """Halve each stage until its weights fit a binding and a kernel can be built within the target's limits."""
    limit = pricer.target.device.limits.binding_bytes

    def pieces(stage: Stage, halvings: int) -> Iterator[Stage]:
        reads = [node for node in walk([stage.body]) if isinstance(node, Read)]
        weights = [read for read in reads if read.tensor in graph.constants and not is_gathered(read)]
        axis = next((_major_axis(stage, read) for read in weights if _reached_bytes(read) > limit), None)
        if axis is None or not halvings:
            try:
                pricer.price(group_of(stage, graph.constants))
            except Refused as refusal:
                axis = next((axis for axis, extent in enumerate(stage.shape) if extent > 1), None)
                oversize = any(4 * tensor.size > limit for tensor in (*stage.inputs, stage.output))
                if axis is None or not halvings or not oversize:
                    name = ", ".join(map(repr, stage.nodes))
                    raise UnsupportedError(
                        f"node {name} cannot run on {pricer.target.name}: {refusal}"
                    ) from None
            else:
                yield stage
                return
        extent = stage.shape[axis]
        middle = extent // 2 if extent < 128 else extent // 128 * 64
        for part in _cut(stage, axis, (0, middle, extent)):
            yield from pieces(part, halvings - 1)

    return replace(
        graph, stages=tuple(part for stage in graph.stages for part in pieces(stage, _MOST_HALVINGS))
    )


def _reached_bytes(read: Read) -> int:
    return 4 * min(read.tensor.size, math.prod(var.extent for var in read.variables)) // per_word(read.dtype)


def _major_axis(stage: Stage, read: Read) -> int | None:
    position = flatten(read.indices, read.tensor.shape)
    used = {
        axis: stride(position, var) for axis, var in enumerate(axes(stage.shape)) if var in read.variables
    }
    return max(used, key=used.__getitem__, default=None)


def _cut(stage: Stage, axis: int, edges: Sequence[int]) -> list[Stage]:
    origin = stage.box.start if stage.box else (0,) * len(stage.shape)
    parts = []
    for low, high in zip(edges, edges[1:], strict=False):
        shape = (*stage.shape[:axis], high - low, *stage.shape[axis + 1 :])
        shift = [low * (place == axis) for place in range(len(shape))]
        body = stage.at([var.index + offset for var, offset in zip(axes(shape), shift, strict=True)])
        start = tuple(first + offset for first, offset in zip(origin, shift, strict=True))
        parts.append(Stage(stage.output, body, stage.nodes, Box(start, shape)))
    return parts


def _concat_parts(stage: Stage) -> list[Stage]:
    """The stage's parts, if it only chooses among other tensors along one axis."""
    guards, leaves, stack = list[Guard](), list[Expr](), [stage.body]
    while stack:
        node = stack.pop()
        if isinstance(node, Guard) and len(node.index.terms) == 1 and node.index.terms[0][1] == 1:
            guards.append(node)
            stack += (node.inside, node.outside)
        else:
            leaves.append(node)
    along = {node.index.terms[0][0] for node in guards}
    if (
        len(along) != 1
        or not along <= set(axes(stage.shape))
        or sum(not isinstance(n, Const) for n in leaves) < 2
    ):
        return []
    axis = axes(stage.shape).index(along.pop())
    edges = {0, stage.shape[axis]}
    edges.update(edge - node.index.offset for node in guards for edge in (0, node.extent))
    return _cut(stage, axis, sorted(edge for edge in edges if 0 <= edge <= stage.shape[axis]))


def _in_parts(stage: Stage, body: Reduce, parts: int) -> list[Stage]:
    long = max(body.over, key=lambda var: var.extent)
    chunk = -(-long.extent // (8 * parts)) * 8
    parts = -(-long.extent // chunk)
    neutral = start_value(body.reducer, body.dtype)

    def partial(part: Index, *at: Index) -> Expr:
        def term(*steps: Index) -> Expr:
            indices: dict[Var, Index] = dict(
                zip((*axes(stage.shape), *body.over), (*at, *steps), strict=True)
            )
            indices[long] += part * chunk
            value = substitute(body.body, indices)
            if body.reducer == "add" and isinstance(value, Op) and value.name == "mul":
                left, right = (guard(indices[long], long.extent, factor, neutral) for factor in value.args)
                return left * right
            return guard(indices[long], long.extent, value, neutral)

        return reduce(body.reducer, [chunk if var is long else var.extent for var in body.over], term)

    first = define(f"{stage.output.name}:parts", (parts, *stage.shape), partial, stage.nodes)
    at = [var.index for var in axes(stage.shape)]
    return [first, replace(stage, body=reduce(body.reducer, [parts], lambda part: first.output[(part, *at)]))]
