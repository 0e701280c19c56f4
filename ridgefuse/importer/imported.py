"""An imported model, and its operator graph with the work of each operator."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from ridgefuse.importer.carriers import carried
from ridgefuse.ir.expr import Expr, Op, Read, Reduce, Tensor
from ridgefuse.ir.fixing import Fixer
from ridgefuse.ir.flow import Loop, controls, flow_at, parts, spans
from ridgefuse.ir.graph import Operator, StageGraph
from ridgefuse.ir.node import Node
from ridgefuse.ir.size import Sizes
from ridgefuse.ir.stage import Stage


@dataclass(frozen=True, eq=False)
class Imported:
    graph: StageGraph
    operators: tuple[
        Operator, ...
    ]  # every node that is refused or has shapes, in an order in which they can run
    edges: tuple[tuple[str, str], ...]  # from the name of an operator to that of one that reads it
    refusal: str = ""  # why a partial import is only that, and what to do about it
    weighed: bool = False  # whether the cost of a dispatch chose the form of a sort or a scatter

    def to_networkx(self, sizes: Sizes | None = None) -> Any:
        """A DiGraph of operator names. `shapes` are those of the outputs; `flops` and `bytes` are unfused.

        Live sizes are typical, unless `sizes` has them.
        """
        import networkx  # slow to import, and only inspection needs it

        stages: dict[str, list[Stage]] = defaultdict(list)
        fix = Fixer(sizes or {})
        fixed = [fix.stage(stage) for stage in self.graph.stages]
        for stage in fixed:
            stages[stage.nodes[0]].append(stage)
        trips: dict[Stage, int] = defaultdict(lambda: 1)
        for loop in parts(flow_at(self.graph.flow, fix.sizes)):
            if isinstance(loop, Loop) and not controls(loop):
                for number in chain(*spans(loop.body)):
                    trips[fixed[number]] *= loop.trips
        graph = networkx.DiGraph()
        for own in self.operators:
            operator = replace(
                own, inputs=tuple(map(fix.tensor, own.inputs)), outputs=tuple(map(fix.tensor, own.outputs))
            )
            flops, moved_bytes = _work(operator, stages[operator.name], trips)
            graph.add_node(
                operator.name,
                op=operator.op,
                shapes=tuple(tensor.shape for tensor in operator.outputs),
                input_shapes=tuple(tensor.shape for tensor in operator.inputs),
                flops=flops,
                bytes=moved_bytes,
                module=operator.module,
                unsupported=operator.unsupported,
            )
        graph.add_edges_from(self.edges)
        return graph


def _work(operator: Operator, stages: Sequence[Stage], trips: Mapping[Stage, int]) -> tuple[int, int]:
    """Arithmetic operations, and the bytes that enter and leave the operator."""
    reads: dict[Tensor, int] = defaultdict(int)
    flops = sum(_count(stage.body, trips[stage] * math.prod(stage.shape), reads) for stage in stages)
    made = {stage.output for stage in stages}
    elements = {tensor: min(count, tensor.size) for tensor, count in reads.items() if tensor not in made}
    elements.update({tensor: tensor.size for tensor in map(carried, operator.outputs) if tensor in made})
    return flops, sum(count * np.dtype(tensor.dtype).itemsize for tensor, count in elements.items())


def _count(body: Expr, trips: int, reads: dict[Tensor, int]) -> int:
    """The operations of `trips` evaluations of `body`, without those that compute indices."""
    flops = 0
    stack: list[tuple[Node, bool]] = [(body, True)]
    seen = set(stack)
    while stack:
        node, counted = stack.pop()
        if isinstance(node, Reduce):
            flops += counted * (trips * node.length + _count(node.body, trips * node.length, reads))
            continue
        if isinstance(node, Read):
            reads[node.tensor] += trips
        elif counted and isinstance(node, Op) and node.name != "cast":
            flops += trips
        below = {(child, counted and isinstance(child, Expr)) for child in node.children} - seen
        seen |= below
        stack += below
    return flops
