"""A graph with control flow, planned one straight part at a time and joined into one plan.

What crosses a part's border is an input or an output of that part, so it lies in plain layout, and no other
pass knows of branches, loops or computed sizes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate

from ridgefuse.ir.constants import Constant
from ridgefuse.ir.expr import Tensor, guard
from ridgefuse.ir.flow import Branch, Flow, Loop, NewSize, Part, Straight, controls, parts, spans, within
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.layout import plain
from ridgefuse.ir.stage import Stage, define
from ridgefuse.passes.memory.arenas import ArenaBlock, Arenas, aligned, place_blocks
from ridgefuse.passes.memory.weights import packed_weights
from ridgefuse.passes.plan import KernelPlan
from ridgefuse.passes.rewrite.simplify import copy_constant_outputs

# Plans a straight graph, given its number and the keys of the weights that earlier ones have packed.
PlanPart = Callable[[StageGraph, int, frozenset[str]], "KernelPlan"]


def plan_regions(source: StageGraph, plan_part: PlanPart) -> KernelPlan:
    graph = copy_constant_outputs(source)
    copies = range(len(source.stages), len(graph.stages))
    return _Joiner(
        replace(graph, flow=(*graph.flow, Straight(copies)) if copies else graph.flow), plan_part
    ).plan()


class _Joiner:
    def __init__(self, graph: StageGraph, plan_part: PlanPart) -> None:
        self.graph, self.plan_part = graph, plan_part
        self.plans: list[KernelPlan] = []  # of the straight parts, in their order
        self.loops: list[range] = []  # each one's numbers among those, inner loops first
        self.constants: dict[Tensor, Constant] = {}
        self.resident: frozenset[str] = frozenset()
        self.aliases: dict[Tensor, Tensor] = {}  # a tensor, and one whose memory it is
        self.members: dict[Tensor, tuple[Tensor, int]] = {}  # a tensor, the state that it lies in, and where
        self.private: set[Tensor] = set()
        self.readers: defaultdict[Tensor, set[range]] = defaultdict(set)
        for span in spans(graph.flow):
            for place in span:
                for tensor in graph.stages[place].inputs:
                    self.readers[tensor].add(span)

    def plan(self) -> KernelPlan:
        graph, flow, plans = self.graph, self._flow(self.graph.flow), self.plans
        outputs = {name: self._owner(tensor) for name, tensor in graph.outputs.items()}
        apart = {*graph.inputs, *outputs.values(), *(word for part in parts(flow) for word in controls(part))}
        stages = tuple(stage for plan in plans for stage in plan.graph.stages)
        return replace(
            plans[0],
            graph=replace(graph, outputs=outputs, stages=stages, constants=self.constants, flow=()),
            kernels=tuple(kernel for plan in plans for kernel in plan.kernels),
            steps=tuple(step for plan in plans for step in plan.steps),
            arenas=self._arenas(apart),
            fusions=tuple(fusion for plan in plans for fusion in plan.fusions),
            layouts=tuple(choice for plan in plans for choice in plan.layouts),
            algorithms=tuple(choice for plan in plans for choice in plan.algorithms),
            flow=flow,
            aliases={tensor: self._owner(tensor) for tensor in self.aliases},
        )

    def _flow(self, flow: Flow) -> Flow:
        return tuple(map(self._part, flow))

    def _part(self, part: Part) -> Part:
        if isinstance(part, Straight):
            stages, wanted = (
                self.graph.stages[part.span.start : part.span.stop],
                {*self.graph.outputs.values()},
            )
            outputs = [
                stage.output
                for stage in stages
                if stage.box or stage.output in wanted or self.readers[stage.output] - {part.span}
            ]
            return self._straight(stages, outputs)
        if isinstance(part, NewSize):
            return part
        first = len(self.plans)
        planned = within(part, self._flow)
        if isinstance(planned, Branch):
            return planned
        copied = [pair for pair in planned.carried if not self._overwrites(*pair, self.plans[first:])]
        if copied or self.readers[planned.counter]:
            planned = replace(planned, body=(*planned.body, self._advance(planned, copied)))
        self.loops.append(range(first, len(self.plans)))
        return planned

    def _straight(self, stages: Sequence[Stage], outputs: Sequence[Tensor]) -> Straight:
        graph, made = self.graph, {stage.output for stage in stages}
        reads = dict.fromkeys(tensor for stage in stages for tensor in stage.inputs if tensor not in made)
        part = replace(
            graph,
            inputs=tuple(tensor for tensor in reads if tensor not in graph.constants),
            outputs={tensor.name: tensor for tensor in outputs},
            stages=tuple(stages),
            constants={tensor: graph.constants[tensor] for tensor in reads if tensor in graph.constants},
            external_reads=graph.external_reads & made,
            port_types={},
            flow=(),
        )
        plan = self._kept_apart(self.plan_part(part, len(self.plans), self.resident))
        known = set(part.inputs)
        for tensor in outputs:
            # An output may be only another shape of an input, or of another output.
            stored = plan.graph.outputs[tensor.name]
            if stored is not tensor:
                self.aliases.update({tensor: stored} if stored in known else {stored: tensor})
            known.add(stored)
        first = sum(len(earlier.kernels) for earlier in self.plans)
        self.plans.append(plan)
        self.constants.update(plan.graph.constants)
        self.resident |= packed_weights(plan.kernels, plan.graph.constants).keys()
        return Straight(range(first, first + len(plan.kernels)))

    def _kept_apart(self, plan: KernelPlan) -> KernelPlan:
        """Two parts may each derive a tensor from one that they share, and give it one name."""
        constants = plan.graph.constants
        clashing = [t for t in constants if self.constants.get(t, constants[t]).key != constants[t].key]
        clashing += self.private.intersection(plan.arenas.places)
        self.private.update(plan.arenas.places)
        new = {t: Tensor(f"{t.name}:{len(self.plans)}", t.shape, t.dtype) for t in clashing}

        def renamed(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
            return tuple(new.get(tensor, tensor) for tensor in tensors)

        kernels = (
            replace(
                k, group=replace(k.group, inputs=renamed(k.group.inputs), outputs=renamed(k.group.outputs))
            )
            for k in plan.kernels
        )
        return replace(
            plan,
            graph=replace(plan.graph, constants={new.get(t, t): value for t, value in constants.items()}),
            kernels=tuple(kernels),
            arenas=replace(plan.arenas, places={new.get(t, t): at for t, at in plan.arenas.places.items()}),
        )

    def _overwrites(self, now: Tensor, following: Tensor, body: Sequence[KernelPlan]) -> bool:
        """Have a trip write the next value over this one, if nothing reads this one after that."""
        written = False
        for kernel in (kernel for plan in body for kernel in plan.kernels):
            group = kernel.group
            pairs = zip(group.kernel.inputs, group.inputs, strict=True)
            reads = {own for own, tensor in pairs if self._owner(tensor) is now}
            writes = following in map(self._owner, group.outputs)
            if reads and (written or (writes and not reads.issubset(kernel.choice.program.in_place))):
                return False
            written |= writes
        self.aliases[following] = now
        return True

    def _advance(self, loop: Loop, copied: Sequence[tuple[Tensor, Tensor]]) -> Straight:
        """The values that a trip ends with lie side by side, so one kernel counts it and copies them all."""
        *starts, end = accumulate((_room(now) for now, _ in copied), initial=_room(loop.counter))
        name, counter = loop.counter.name, loop.counter
        ended = Tensor(f"{name}:next", (end // 4,), "int32")
        if copied:
            stage = define(
                f"{name}:state", ended.shape, lambda i: guard(i, 1, counter[()] + 1, ended[i]), [loop.node]
            )
        else:
            stage = define(f"{name}:state", (), lambda: counter[()] + 1, [loop.node])
        self.members[counter] = stage.output, 0
        for (now, following), start in zip(copied, starts, strict=True):
            self.members[now], self.members[following] = (stage.output, start), (ended, start)
        return self._straight([stage], [stage.output])

    def _owner(self, tensor: Tensor) -> Tensor:
        while tensor in self.aliases:
            tensor = self.aliases[tensor]
        return tensor

    def _arenas(self, apart: set[Tensor]) -> Arenas:
        """A part's own arenas are needed only while it runs. The tensors `apart` have other memory."""
        blocks: dict[Tensor, ArenaBlock] = {}
        inside: dict[Tensor, tuple[Tensor, int]] = {}
        for number, plan in enumerate(self.plans):
            own = [
                Tensor(f"arena {number}.{n}", (size,), "uint8") for n, size in enumerate(plan.arenas.sizes)
            ]
            blocks |= {arena: ArenaBlock(arena.size, number, number, [arena]) for arena in own}
            inside |= {tensor: (own[arena], at) for tensor, (arena, at) in plan.arenas.places.items()}
            for tensor in map(self._owner, (*plan.graph.inputs, *plan.graph.outputs.values())):
                if tensor not in apart:
                    whole, _ = inside[tensor] = self.members.get(tensor, (tensor, 0))
                    blocks.setdefault(whole, ArenaBlock(_room(whole), number, number, [whole])).last = number
        for loop in self.loops:  # what enters or leaves a loop must outlast all its trips
            for block in blocks.values():
                if (block.first in loop) != (block.last in loop):
                    block.first, block.last = min(block.first, loop[0]), max(block.last, loop[-1])
        limit = self.plans[0].target.device.limits.allocation_bytes
        arenas = place_blocks(list(blocks.values()), len(self.plans), limit)
        starts = arenas.places
        places = {t: (starts[whole][0], starts[whole][1] + at) for t, (whole, at) in inside.items()}
        return replace(arenas, places=places)


def _room(tensor: Tensor) -> int:
    return aligned(plain(tensor.rank).bytes(tensor))
