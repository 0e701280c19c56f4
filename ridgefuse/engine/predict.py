"""A plan's Prediction: its kernels' times and verdicts, each node's share, and the decisions behind it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import lru_cache
from itertools import accumulate
from typing import Any

from msgspec.structs import replace

from ridgefuse.costmodel.timing import combined_ms, transfer_ms
from ridgefuse.engine.describe import Describer, algorithm_decision
from ridgefuse.engine.prediction import (
    Decision,
    KernelPrediction,
    LayoutDecision,
    Memory,
    NodePrediction,
    Once,
    Prediction,
    Rung,
    Transfer,
    UnsupportedNode,
    Work,
)
from ridgefuse.engine.times import kernel_times, model_times, waiting_ms
from ridgefuse.engine.trips import assumed, trip_bytes
from ridgefuse.importer import Imported
from ridgefuse.ir.expr import Read
from ridgefuse.ir.graph import Operator
from ridgefuse.ir.kernel import Kernel, operations
from ridgefuse.ir.types import bytes_of
from ridgefuse.passes.decisions import Fusion
from ridgefuse.passes.memory.usage import usage
from ridgefuse.passes.plan import KernelPlan
from ridgefuse.passes.tiling.pricing import Priced, total_ms
from ridgefuse.target.classes import LINE_BYTES
from ridgefuse.target.schema import Target

# A decision is fragile if scaling the arithmetic, the memory or the dispatch side by one of these flips it.
_ROOF_SHIFTS = (1 / 1.3, 1 / 0.7)


def predict(plan: KernelPlan, imported: Imported, model: str) -> Prediction:
    target, operators = plan.target, {operator.name: operator for operator in imported.operators}
    place = {name: number for number, name in enumerate(operators)}

    def ordered(nodes: Sequence[str]) -> tuple[str, ...]:
        return tuple(sorted(place.keys() & nodes, key=place.__getitem__))

    graph = imported.to_networkx().nodes
    described = Describer(plan, operators, {name: graph[name]["flops"] for name in operators})
    shaders: dict[object, int] = {}
    kernels, firsts = [], {0, *accumulate(plan.steps)}
    control, runs = assumed(plan.flow, plan.options.assume, [kernel.ms for kernel in plan.kernels])
    work = list(map(work_of, plan.kernels))
    between = trip_bytes(plan.flow, [moved for _, moved in work])
    for number, kernel in enumerate(plan.kernels):
        nodes = ordered(kernel.group.nodes)
        shader = shaders.setdefault(kernel.choice.program, len(shaders))
        name, once = _name(number, nodes, operators, graph), Once(*work[number], between[number])
        predicted = _kernel(name, nodes, shader, kernel, once, runs[number], target)
        predicted = replace(predicted, **described.kernel(kernel))
        kernels.append(replace(predicted, waits=number in firsts, once=once if plan.flow else None))
    patterns: dict[object, int] = {}
    decisions = [
        _decision(number, fusion, ordered((*fusion.first, *fusion.second)), patterns, target)
        for number, fusion in enumerate(plan.fusions)
    ]
    decisions = [replace(d, **described.fusion(f)) for d, f in zip(decisions, plan.fusions, strict=True)]
    layouts = [
        LayoutDecision(
            choice.tensor.name,
            ordered(choice.nodes),
            str(choice.chosen),
            {str(layout): ms if ms < math.inf else None for layout, ms in choice.options_ms.items()},
            choice.conversion,
            {str(layout): ms if ms < math.inf else None for layout, ms in choice.sketched.items()},
        )
        for choice in plan.layouts
    ]
    ports = _ports(plan)
    inputs, outputs = (sum(port.bytes for port in ports if port.is_input is side) for side in (True, False))
    return Prediction(
        model=model,
        options=asdict(plan.options),
        transfer_ms=transfer_ms(target.roofs, inputs, outputs) + waiting_ms(control, kernels, target),
        memory=memory_of(plan),
        **model_times(kernels, _nodes(imported, graph, kernels), target),
        unsupported=tuple(
            UnsupportedNode(o.name, o.op, o.unsupported) for o in operators.values() if o.unsupported
        ),
        decisions=tuple(decisions),
        layouts=tuple(layouts),
        control=tuple(control),
        algorithms=tuple(algorithm_decision(c, ordered(c.nodes)) for c in plan.algorithms if c.ways[1:]),
        ports=ports,
    )


def rung_of(plan: KernelPlan, dimension: str, sizes: dict[str, int]) -> Rung:
    """Of a plan that has been fixed at these sizes."""
    firsts = {kernel.choice.program: kernel for kernel in plan.kernels}
    works = tuple(Work(kernel.choice.counts, *work_of(kernel)) for kernel in firsts.values())
    _, runs = assumed(plan.flow, plan.options.assume, [kernel.ms for kernel in plan.kernels])
    return Rung(dimension, sizes, works, tuple(runs), tuple(port.bytes for port in _ports(plan)))


def _ports(plan: KernelPlan) -> tuple[Transfer, ...]:
    inputs = [
        Transfer(t.name, t.name, True, t.dtype, bytes_of(t.size, t.dtype, True)) for t in plan.graph.inputs
    ]
    stored = {name: plan.aliases.get(tensor, tensor) for name, tensor in plan.graph.outputs.items()}
    outputs = [
        Transfer(name, stored[name].name, False, t.dtype, bytes_of(t.size, t.dtype, True))
        for name, t in plan.outputs.items()
    ]
    return (*inputs, *outputs)


def work_of(kernel: Priced) -> tuple[int, int]:
    """A kernel's FLOPs, and the bytes that it must move."""
    flops, elements = _operations_and_reads(kernel.group.kernel)
    own = kernel.group.kernel
    packed = {
        tensor.name: layout.packed for tensor, layout in zip(own.activations, kernel.layouts, strict=True)
    }
    sizes = {
        tensor: bytes_of(elements.get(tensor.name, 0), tensor.dtype, packed.get(tensor.name, True))
        for tensor in (*own.inputs, *own.outputs)
    }
    return flops, sum(sizes.values())


@lru_cache(maxsize=256)
def _operations_and_reads(kernel: Kernel) -> tuple[int, dict[str, int]]:
    elements = dict.fromkeys((tensor.name for tensor in kernel.outputs), math.prod(kernel.shape))
    for read in kernel.nodes:
        if isinstance(read, Read):
            reached = elements.get(read.tensor.name, 0) + math.prod(var.extent for var in read.variables)
            elements[read.tensor.name] = min(reached, read.tensor.size)
    return sum(operations(w.value for w in step.writes) for step in (*kernel.earlier, kernel)), elements


def _name(number: int, nodes: Sequence[str], operators: Mapping[str, Operator], graph: Any) -> str:
    """After the three kinds of operator in it that do the most, in their order."""
    kinds = list(
        dict.fromkeys(operators[node].op for node in sorted(nodes, key=lambda node: -graph[node]["flops"]))
    )
    ordered = [kind for kind in dict.fromkeys(operators[node].op for node in nodes) if kind in kinds[:3]]
    return "_".join(
        [f"k{number}", *("".join(filter(str.isalnum, kind)).lower() for kind in ordered or ["copy"])]
    )


def _kernel(
    name: str, nodes: tuple[str, ...], shader: int, kernel: Priced, once: Once, runs: int, target: Target
) -> KernelPrediction:
    group, counts = kernel.group, kernel.choice.counts
    words = sum(
        times * int(kind.split(".")[1][-1])
        for kind, times in counts.instructions.items()
        if kind.startswith(("load.", "store.")) and not kind.endswith(("uniform", "shared1", "shared4"))
    )
    fewest = max(words * 4 * target.machine.lanes / LINE_BYTES, 1)
    return KernelPrediction(
        name=name,
        nodes=nodes,
        intensity=once.flops / max(once.bytes, 1),
        **kernel_times(counts, once, runs, target),
        coalescing=fewest / (fewest + counts.instructions.get("scatter", 0)),
        schedule=kernel.choice.program.schedule,
        layouts={t.name: str(layout) for t, layout in zip(group.activations, kernel.layouts, strict=True)},
        inputs=tuple(tensor.name for tensor in group.activations[: -len(group.outputs)]),
        outputs=tuple(dict.fromkeys(tensor.name for tensor in group.outputs)),
        shader=shader,
        counts=counts,
    )


def _nodes(imported: Imported, graph: Any, kernels: Sequence[KernelPrediction]) -> list[NodePrediction]:
    """With no time yet."""
    homes: defaultdict[str, list[str]] = defaultdict(list)
    for kernel in kernels:
        # A kernel that only copies a constant to an output stands for the last node.
        for node in kernel.nodes or [operator.name for operator in imported.operators[-1:]]:
            homes[node].append(kernel.name)
    return [
        NodePrediction(
            o.name, o.op, o.module, tuple(homes[o.name]), 0, graph[o.name]["flops"], graph[o.name]["bytes"]
        )
        for o in imported.operators
    ]


def memory_of(plan: KernelPlan) -> Memory:
    used = usage(plan)
    return Memory(used.weights, used.arena, plan.arenas.live_bytes, used.ports, used.peak)


def _decision(
    number: int, fusion: Fusion, nodes: tuple[str, ...], patterns: dict[object, int], target: Target
) -> Decision:
    def totals(kernels: Sequence[Priced]) -> tuple[int, int]:
        each = [work_of(kernel) for kernel in kernels]
        return sum(flops for flops, _ in each), sum(moved for _, moved in each)

    (flops, moved), (fused_flops, fused_moved) = totals(fusion.apart), totals(fusion.together)
    legal = bool(fusion.together)
    pattern = (
        fusion.kind,
        fusion.fused,
        tuple((kernel.group.kernel, kernel.layouts) for kernel in fusion.apart),
    )
    return Decision(
        id=number,
        kind=fusion.kind,
        nodes=nodes,
        first=fusion.first,
        second=fusion.second,
        fused=fusion.fused,
        forced=fusion.forced,
        reason=fusion.reason,
        apart_ms=total_ms(fusion.apart),
        fused_ms=total_ms(fusion.together) if legal else None,
        bytes_saved=moved - fused_moved if legal else None,
        intensity_apart=flops / max(moved, 1),
        intensity_fused=fused_flops / max(fused_moved, 1) if legal else None,
        fragile=legal and _is_fragile(fusion, target),
        pattern=patterns.setdefault(pattern, len(patterns)),
    )


def _is_fragile(fusion: Fusion, target: Target) -> bool:
    def side_ms(kernels: Sequence[Priced], compute: float, memory: float, dispatch: float) -> float:
        total = 0.0
        for kernel in kernels:
            estimate = kernel.choice.estimate
            terms = estimate.issue_terms_ms.items()
            moving = sum(ms for name, ms in terms if name.startswith(("load.", "store.", "line.")))
            issue_ms = memory * moving + compute * (estimate.issue_ms - moving)
            parts = dispatch * estimate.dispatch_ms, issue_ms, memory * estimate.memory_ms
            total += combined_ms(*parts, target.machine.overlap)
        return total

    shifts = [(1.0, 1.0, 1.0), *((s, 1.0, 1.0) for s in _ROOF_SHIFTS), *((1.0, s, 1.0) for s in _ROOF_SHIFTS)]
    shifts += [(1.0, 1.0, shift) for shift in _ROOF_SHIFTS]
    return len({side_ms(fusion.together, *shift) < side_ms(fusion.apart, *shift) for shift in shifts}) > 1
