"""Stages that no kernel can run within the target's limits, broken up until each can.

Every step leaves stages with fewer elements, shorter reductions, narrower lookups or smaller
expressions than it found, so breaking up always ends.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from ridgefuse.codegen.loops.nest import is_gathered, stride
from ridgefuse.codegen.refusal import Refused
from ridgefuse.errors import UnsupportedError
from ridgefuse.ir.constants import computed
from ridgefuse.ir.expr import (
    Expr,
    Guard,
    Lookup,
    Op,
    Read,
    Reduce,
    Require,
    Tensor,
    cast,
    lookup,
    op,
    read_replacer,
    reduce,
    rewriter,
    substitute,
)
from ridgefuse.ir.faults import faults
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.index import Index, Var, flatten
from ridgefuse.ir.node import Node, walk
from ridgefuse.ir.size import capacities, larger, smaller
from ridgefuse.ir.stage import Stage, axes, define
from ridgefuse.ir.types import bytes_of
from ridgefuse.passes.fusion.groups import group_of
from ridgefuse.passes.rewrite.cuts import cut, in_parts
from ridgefuse.passes.rewrite.simplify import prune
from ridgefuse.passes.tiling.pricing import Pricer

# A stage that needs more kernels than this is refused, which bounds the time that planning takes.
_MOST_PIECES = 2048
# `in_parts` rounds a part up to 8 terms, so it cannot shorten a variable of fewer than twice that.
_SHORTEST_IN_PARTS = 16
_ALIGNED_CUT = 64


def split_large(graph: StageGraph, pricer: Pricer) -> StageGraph:
    fitter = _Fitter(graph, pricer)
    stages = tuple(piece for stage in graph.stages for piece in fitter.pieces(stage))
    return prune(replace(graph, stages=stages, constants=fitter.constants))


class _Fitter:
    def __init__(self, graph: StageGraph, pricer: Pricer) -> None:
        self.constants, self.pricer = dict(graph.constants), pricer
        self.limits = pricer.target.device.limits
        self.numbers = count()

    def pieces(self, whole: Stage) -> Iterator[Stage]:
        waiting, made = [whole], 1
        while waiting:
            stage = self._weights_trimmed(waiting.pop())
            parts = self._weights_halved(stage) or self._table_halved(stage)
            if not parts:
                try:
                    self.pricer.price(group_of(stage, self.constants))
                except Refused as refusal:
                    parts = self._smaller(stage, refusal) if made < _MOST_PIECES else []
                    if not parts:
                        nodes, target = ", ".join(map(repr, stage.nodes)), self.pricer.target.name
                        raise UnsupportedError(f"node {nodes} cannot run on {target}: {refusal}") from None
                else:
                    yield stage
            waiting += reversed(parts)
            made += len(parts) - 1 if parts else 0

    def _is_oversize(self, tensor: Tensor) -> bool:
        """Whether it is a weight that no buffer of the target can hold whole."""
        return (
            tensor in self.constants
            and bytes_of(tensor.size, tensor.dtype, True) > self.limits.allocation_bytes
        )

    def _weights_trimmed(self, stage: Stage) -> Stage:
        """The stage, reading only the part of each oversize weight that it can reach."""

        def trimmed(read: Read) -> Expr:
            whole = read.tensor
            if not self._is_oversize(whole):
                return read
            spans = list(map(_reach, read.indices, whole.shape))
            shape = tuple(map(len, spans))
            if shape == whole.shape:
                return read
            part = define(
                f"{whole.name}:from{[span.start for span in spans]}",
                shape,
                lambda *at: whole[[index + span.start for index, span in zip(at, spans, strict=True)]],
            )
            self.constants[part.output] = computed(part, self.constants)
            return part.output[[index - span.start for index, span in zip(read.indices, spans, strict=True)]]

        if not any(map(self._is_oversize, stage.inputs)):
            return stage
        return replace(stage, body=read_replacer(trimmed)(stage.body))

    def _table_halved(self, stage: Stage) -> list[Stage]:
        """A weight that is still oversize once it is trimmed."""
        for read in _reads(stage.body):
            if self._is_oversize(read.tensor):
                return self._span_halved(stage, _position(read))
        return []

    def _weights_halved(self, stage: Stage) -> list[Stage]:
        """A kernel that chooses among bindings at each load is slow, so large weights are always cut."""
        for read in _reads(stage.body):
            if read.tensor in self.constants and not is_gathered(read):
                elements = min(read.tensor.size, math.prod(var.extent for var in read.variables))
                own = read.variables.intersection(axes(stage.shape))
                if own and bytes_of(elements, read.dtype, True) > self.limits.binding_bytes:
                    return self._halved(stage, _widest(_position(read), own))
        return []

    def _smaller(self, stage: Stage, refusal: Refused) -> list[Stage]:
        body, longest_axis = stage.body, max(axes(stage.shape), key=lambda var: var.extent, default=None)
        if refusal.limit == "launch" and longest_axis and longest_axis.extent > 1:
            return self._halved(stage, longest_axis)
        if refusal.limit == "bindings" and (parts := self._narrowed(stage)):
            return parts
        inner = [node for node in self._storable(stage) if isinstance(node, Reduce)]
        if inner:
            return self._stored(stage, max(inner, key=lambda node: node.length))
        if refusal.limit == "loops" and isinstance(body, Reduce):
            return self._shortened(stage, body)
        if refusal.limit == "loops" and longest_axis and longest_axis.extent > 1:
            return self._halved(stage, longest_axis)
        half = len(_reads(body)) / 2
        middle = min(self._storable(stage), key=lambda node: abs(len(_reads(node)) - half), default=None)
        return self._stored(stage, middle) if middle else []

    def _narrowed(self, stage: Stage) -> list[Stage]:
        """Halve the access that spans the most bindings, if any spans several."""
        start = stage.box.start if stage.box else (0,) * len(stage.shape)
        written = [var.index + first for var, first in zip(axes(stage.shape), start, strict=True)]
        positions = [flatten(written, stage.output.capacity), *map(_position, _reads(stage.body))]
        # The output goes first, since every partial result is as large as it is.
        stored = bytes_of(math.prod(capacities(stage.shape)), stage.output.dtype, False)
        oversize = stored > self.limits.binding_bytes
        widest = positions[0] if oversize else max(positions, key=lambda index: index.high - index.low)
        # Half a binding fits in one wherever alignment makes it start.
        each = max(bytes_of(1, tensor.dtype, False) for tensor in (stage.output, *stage.inputs))
        if 2 * each * (widest.high - widest.low) < self.limits.binding_bytes:
            return []
        return self._span_halved(stage, widest)

    def _span_halved(self, stage: Stage, widest: Index) -> list[Stage]:
        atom = max(widest.terms, key=lambda term: abs(term[1]) * (term[0].high - term[0].low))[0]
        lookups = [node for node in walk([atom]) if isinstance(node, Lookup)]
        if lookups and lookups[-1].variables.issubset(axes(stage.shape)):
            return self._looked_up_in_halves(stage, lookups[-1])
        if lookups:
            return []
        var = _widest(widest, atom.variables)
        if var in axes(stage.shape):
            return self._halved(stage, var)
        if isinstance(stage.body, Reduce) and var in stage.body.over:
            return self._reduced_in_halves(stage, stage.body, var)
        return []

    def _halved(self, stage: Stage, var: Var) -> list[Stage]:
        middle = var.extent // 2
        middle -= middle % _ALIGNED_CUT if middle > _ALIGNED_CUT else 0
        return cut(stage, axes(stage.shape).index(var), (0, middle, var.extent))

    def _shortened(self, stage: Stage, body: Reduce) -> list[Stage]:
        longest = max(body.over, key=lambda var: var.extent)
        if longest.extent < _SHORTEST_IN_PARTS:
            return self._reduced_in_halves(stage, body, longest)
        whole = self._temporary(stage, body)
        first, second = in_parts(whole, body, max(math.isqrt(longest.extent) // 2, 2))
        return [first, replace(stage, body=second.body)]

    def _reduced_in_halves(self, stage: Stage, body: Reduce, var: Var) -> list[Stage]:
        def half(first: int, extent: int) -> Stage:
            def term(*steps: Index) -> Expr:
                indices = dict(zip(body.over, steps, strict=True))
                indices[var] += first
                return substitute(body.body, indices)

            extents = [extent if other is var else other.live for other in body.over]
            return self._temporary(stage, reduce(body.reducer, extents, term))

        middle = var.extent // 2
        halves = half(0, smaller(var.live, middle)), half(middle, larger(var.live - middle, 0))
        return [*halves, replace(stage, body=op(body.reducer, *map(_element, halves)))]

    def _looked_up_in_halves(self, stage: Stage, atom: Lookup) -> list[Stage]:
        """Compute the stage with the index held in each half of its range, and keep the right one."""
        value, middle = cast(atom.value, "int32"), atom.extent // 2

        def half(index: Index) -> Stage:
            body = rewriter(lambda node: index if node is atom else node)(stage.body)
            return self._temporary(stage, body)

        upper = lookup(op("max", value, middle) - middle, atom.extent - middle) + middle
        halves = half(lookup(atom.value, middle)), half(upper)
        return [*halves, replace(stage, body=op("where", op("lt", value, middle), *map(_element, halves)))]

    def _storable(self, stage: Stage) -> list[Expr]:
        """The values inside a stage that could have a stage of their own."""
        nodes = list(walk(stage.body.children))
        # A value under a guard is computed everywhere once it is stored, and must raise no fault there.
        guarded = set(walk(node for node in (*nodes, stage.body) if isinstance(node, Guard)))
        return [
            node
            for node in nodes
            if isinstance(node, Op | Guard | Reduce | Require)
            and bytes_of(math.prod(var.extent for var in node.variables), node.dtype, False)
            <= self.limits.allocation_bytes
            and not (node in guarded and faults(node))
        ]

    def _stored(self, stage: Stage, value: Expr) -> list[Stage]:
        variables = sorted(value.variables, key=lambda var: (var.name, var.extent))
        first = define(
            self._name(stage),
            [var.live for var in variables],
            lambda *at: substitute(value, dict(zip(variables, at, strict=True))),
            stage.nodes,
        )
        read, done = first.output[[var.index for var in variables]], dict[Node, Node]()

        def swapped(node: Node) -> Node:
            if node not in done:
                done[node] = read if node is value else node.rebuilt(swapped)
            return done[node]

        return [first, replace(stage, body=stage.body.rebuilt(swapped))]

    def _temporary(self, stage: Stage, body: Expr) -> Stage:
        return define(self._name(stage), stage.shape, lambda *_: body, stage.nodes)

    def _name(self, stage: Stage) -> str:
        return f"{stage.output.name.partition(':piece')[0]}:piece{next(self.numbers)}"


def _reads(expr: Expr) -> list[Read]:
    return [node for node in walk([expr]) if isinstance(node, Read)]


def _position(read: Read) -> Index:
    return flatten(read.indices, read.tensor.capacity)


def _reach(index: Index, extent: int) -> range:
    first = min(max(index.low, 0), extent - 1)
    return range(first, min(max(index.high, first) + 1, extent))


def _element(stage: Stage) -> Expr:
    return stage.output[[var.index for var in axes(stage.shape)]]


def _widest(position: Index, variables: frozenset[Var]) -> Var:
    """The variable that moves `position` the furthest."""
    return max(sorted(variables, key=str), key=lambda var: stride(position, var) * var.extent)
