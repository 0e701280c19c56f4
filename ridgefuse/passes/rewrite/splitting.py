"""Stages cut into several: a Concat into its parts, and long reductions."""

from __future__ import annotations

import math
from dataclasses import replace

from ridgefuse.ir.expr import Const, Expr, Guard, Op, Reduce, Tensor
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.size import is_live, typical
from ridgefuse.ir.stage import Stage, axes
from ridgefuse.passes.algorithms import Way
from ridgefuse.passes.fusion.groups import group_of
from ridgefuse.passes.rewrite.cuts import cut, in_parts
from ridgefuse.passes.tiling.pricing import Pricer

# Shorter reductions are never worth a second kernel.
_LONG_REDUCTION = 1024
# A float32 sum of n like terms can drift by n / 2**26 of itself, so longer ones always go in parts.
# Products seldom have like terms, and a second kernel costs them more.
_LONGEST_SUM, _LONGEST_SUM_OF_PRODUCTS = 1 << 14, 1 << 16
_MOST_PARTIAL_RESULTS = 1 << 24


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


def split_reductions(graph: StageGraph, pricer: Pricer, *, fusing: bool = False) -> StageGraph:
    """Sum a long reduction in parts and then add the parts (split-K), where that is quicker or truer."""
    machine = pricer.target.machine
    invocations = machine.units * machine.saturating_subgroups * machine.lanes

    # An attention can be fused only while its second product is whole. Fusion then splits its keys.
    attending = _softmax_weights(graph) if fusing else set()

    def best(stage: Stage) -> list[Stage]:
        body, outputs = stage.body, stage.output.room
        if not isinstance(body, Reduce) or body.length < _LONG_REDUCTION or stage.box:
            return [stage]
        longest = max(var.extent for var in body.over)
        if _drifts(body):
            parts = min(math.isqrt(body.length), longest // 8, _MOST_PARTIAL_RESULTS // outputs)
            if parts > 1:
                first, second = in_parts(stage, body, parts)
                return [*best(first), second]
        whole_ms = pricer.stages_ms([stage], graph.constants)
        attends = len(stage.inputs) == 2 and not attending.isdisjoint(stage.inputs)
        if whole_ms < math.inf and (typical(stage.output.size) > 16 * invocations or attends):
            return [stage]
        usual = max(body.over, key=lambda var: var.extent).typical
        options = [in_parts(stage, body, n, typically=True) for n in (4, 16, 64, 1024) if 16 * n <= usual]
        options = [option for option in options if option[0].output.room <= _MOST_PARTIAL_RESULTS]
        if whole_ms < math.inf:
            rough = [
                pricer.rough_ms(group_of(part, graph.constants) for part in option) for option in options
            ]
            options = [
                option for option, ms in zip(options, rough, strict=True) if ms == min(rough) < whole_ms
            ]
        ways = [Way.of("whole sum", whole_ms, [stage], graph.constants), *map(split_way, options)]
        return [[stage], *options][pricer.chooser.choose("sum", stage.output.name, stage.nodes, ways)]

    def split_way(stages: list[Stage]) -> Way:
        name, ms = f"sum in {typical(stages[0].shape[0])} parts", pricer.stages_ms(stages, graph.constants)
        return Way.of(name, ms, stages, graph.constants, (name, "adding the parts"))

    return replace(graph, stages=tuple(part for stage in graph.stages for part in best(stage)))


def _softmax_weights(graph: StageGraph) -> set[Tensor]:
    """Exponentials of scores less their peak, and what is made of them element by element."""
    peaks, found = set[Tensor](), set[Tensor]()
    for stage in graph.stages:
        if isinstance(stage.body, Reduce):
            peaks.update(
                [stage.output] * (stage.body.reducer == "max" and stage.body.length >= _LONG_REDUCTION)
            )
        elif any(
            tensor in peaks or (tensor in found and tensor.size == stage.output.size)
            for tensor in stage.inputs
        ):
            found.add(stage.output)
    return found


def _drifts(body: Reduce) -> bool:
    term = body.body
    product = isinstance(term, Op) and term.name == "mul" and term.args[0] is not term.args[1]
    longest = _LONGEST_SUM_OF_PRODUCTS if product else _LONGEST_SUM
    return body.reducer == "add" and body.dtype in ("float16", "float32") and body.length > longest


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
    axis = next((axis for axis, var in enumerate(axes(stage.shape)) if along == {var}), None)
    if axis is None or any(is_live(node.extent) for node in guards):
        return []
    if sum(not isinstance(leaf, Const) for leaf in leaves) < 2:
        return []
    end = stage.output.capacity[axis]
    edges = {0, end}
    edges.update(edge - node.index.offset for node in guards for edge in (0, node.extent))
    return cut(stage, axis, sorted(edge for edge in edges if 0 <= edge <= end))
