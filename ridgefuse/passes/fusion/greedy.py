"""Fusion by predicted time saved: the best merge first, re-scoring only around each merge."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

from ridgefuse.codegen.loops.reductions import FOLD_TERMS
from ridgefuse.codegen.refusal import Refused
from ridgefuse.ir.expr import Tensor
from ridgefuse.passes.decisions import Fusion
from ridgefuse.passes.fusion.attention import attention_before
from ridgefuse.passes.fusion.dataflow import Dataflow
from ridgefuse.passes.fusion.groups import Group, common_shape, in_shape, merge
from ridgefuse.passes.fusion.key_parts import in_key_parts
from ridgefuse.passes.overrides import Overrides
from ridgefuse.passes.tiling.pricing import Priced, Pricer, total_ms
from ridgefuse.passes.tiling.search import QUICK, THOROUGH

_MOST_RECOMPUTATIONS = 8
_NEAR_SIBLINGS = 4
# A merge that loses by less than this share may only have been given a poor tile, so it is priced again.
_CLOSE = 0.12
# Work between a load and its stash can make a compiler wait for the load before the products, which counts
# do not show. So in a product that lasts this many dispatches, a prologue must save this share.
_LARGE_DISPATCHES, _PROLOGUE_GAIN = 8, 0.3
# Gives a tensor the layout that suits these groups best, and says whether that changed it.
Relayout = Callable[[Tensor, Sequence[Group]], bool]


@dataclass(frozen=True)
class Candidate:
    """`first`, merged into each of `others`, and with it all that lies `between`."""

    kind: str
    first: Group
    others: tuple[Group, ...]
    between: tuple[Group, ...] = ()

    @property
    def groups(self) -> tuple[Group, ...]:
        return (self.first, *self.between, *self.others)

    @property
    def within_operator(self) -> bool:
        return len(frozenset[str]().union(*(group.owners for group in self.groups))) <= 1


def fuse(
    groups: Iterable[Group],
    outputs: Iterable[Tensor],
    pricer: Pricer,
    mode: str,
    overrides: Overrides,
    relayout: Relayout,
) -> tuple[list[Group], list[Fusion]]:
    fuser = Fuser(Dataflow(groups, outputs), pricer, overrides, relayout)
    # One operator's own stages are merged by cost in every mode: a baseline gets the same kernels.
    fuser.run(lambda candidate: candidate.within_operator and candidate.kind != "attention")
    fuser.run(lambda candidate: candidate.within_operator and candidate.kind == "attention")
    fuser.decisions.clear()
    if overrides.together:
        fuser.run(fuser.is_forced)
    if mode == "rules":
        fuser.run(fuser.follows_rule, by_rule=True)
    elif mode == "auto":
        # Whole groups come last, so that they must beat the best that pairs can do.
        fuser.run(lambda candidate: candidate.kind not in ("siblings", "attention"))
        fuser.run(lambda _: True)
    if mode != "none" or overrides.together:
        fuser.record_rest(lambda candidate: mode != "none" or fuser.is_forced(candidate), mode)
    return [part for group in fuser.flow.groups() for part in fuser.filling(group)], fuser.decisions


class Fuser:
    def __init__(
        self,
        flow: Dataflow,
        pricer: Pricer,
        overrides: Overrides,
        relayout: Relayout = lambda tensor, groups: False,
    ) -> None:
        self.flow, self.pricer, self.overrides, self.relayout = flow, pricer, overrides, relayout
        self.decisions: list[Fusion] = []

    def run(self, wanted: Callable[[Candidate], bool], *, by_rule: bool = False) -> None:
        queue: list[tuple[float, int, Candidate]] = []
        ticket, seen = count(), set[Candidate]()

        def offer(group: Group) -> None:
            for candidate in self.candidates(group):
                if candidate not in seen and wanted(candidate):
                    seen.add(candidate)
                    heapq.heappush(queue, (-self._promise_ms(candidate), next(ticket), candidate))

        for group in self.flow.groups():
            offer(group)
        while queue:
            promise, _, candidate = heapq.heappop(queue)
            if promise == math.inf or not self._is_current(candidate):
                continue
            decision = self.weigh(candidate, by_rule)
            if decision.fused and not decision.forced:
                candidate, decision = self._against_epilogue(candidate, decision, wanted)
            if decision.fused:
                self.decisions.append(decision)
                for group in self.apply(candidate, decision):
                    offer(group)

    def record_rest(self, wanted: Callable[[Candidate], bool], mode: str) -> None:
        """Record why each remaining candidate was left apart."""
        every = dict.fromkeys(
            candidate for group in self.flow.groups() for candidate in self.candidates(group)
        )
        for candidate in filter(wanted, every):
            decision = self.weigh(candidate, by_rule=False)
            if decision.fused:
                decision = replace(
                    decision, fused=False, forced=True, reason=f"fusion={mode} has no rule for it"
                )
            self.decisions.append(decision)

    def candidates(self, group: Group) -> Iterator[Candidate]:
        """Those that `group` takes part in."""
        flow = self.flow
        for producer in flow.producers(group):
            yield self._edge(producer, group)
            yield from self._recomputation(producer)
        for consumer in flow.consumers(group):
            yield self._edge(group, consumer)
        yield from self._recomputation(group)
        if before := attention_before(group, flow):
            yield Candidate("attention", before[0], (group,), before[1:])
        for tensor in group.activations[: -len(group.outputs)]:
            if len(flow.readers[tensor]) <= _NEAR_SIBLINGS:
                for other in flow.readers[tensor]:
                    first, second = sorted((group, other), key=flow.order.__getitem__)
                    alike = first is not second and common_shape(first, second) is not None
                    if alike and first not in flow.producers(second):
                        yield Candidate("siblings", first, (second,))

    def is_forced(self, candidate: Candidate) -> bool:
        first = candidate.first
        return candidate.kind != "recompute" and self.overrides.forces(first.nodes, candidate.others[0].nodes)

    def follows_rule(self, candidate: Candidate) -> bool:
        """An elementwise operator joins its producer when it is the only consumer."""
        consumer = candidate.others[0]
        same_size = math.prod(consumer.kernel.shape) == math.prod(candidate.first.kernel.shape)
        return candidate.kind in ("chain", "epilogue") and same_size and not consumer.is_partial

    def weigh(self, candidate: Candidate, by_rule: bool) -> Fusion:
        second = tuple(dict.fromkeys(node for group in candidate.groups[1:] for node in group.nodes))

        def decided(fused: bool, reason: str, forced: bool = False) -> Fusion:
            return Fusion(
                candidate.kind, candidate.first.nodes, second, fused, reason, apart, together, forced
            )

        apart, together = self._priced(candidate.groups, QUICK), tuple[Priced, ...]()
        try:
            merged = self._merged(candidate)
            if candidate.kind == "attention":
                merged = self.filling(merged[0])
            together = self._priced(merged, QUICK)
        except Refused as refusal:
            return decided(False, str(refusal))
        if self.overrides.forbids((*candidate.first.nodes, *second)):
            return decided(False, "split by request", forced=True)
        if self.is_forced(candidate):
            return decided(True, "fused by request", forced=True)
        if by_rule:
            return decided(True, "an elementwise operator joins its only producer", forced=True)
        # An attention has so many kinds of schedule that its first is often a poor one.
        margin = math.inf if candidate.kind == "attention" else _CLOSE
        if 0 <= total_ms(together) - total_ms(apart) < margin * total_ms(apart):
            apart, together = self._priced(candidate.groups, THOROUGH), self._priced(merged, THOROUGH)
        if 0 < total_ms(apart) - total_ms(together) < 2 * _CLOSE * total_ms(apart) and self._relaid(
            candidate
        ):
            apart = self._priced(candidate.groups, QUICK)
        faster = total_ms(together) < total_ms(apart)
        if faster and _burdens_matrices(candidate, apart, together):
            return decided(
                False, "it gains too little to put other work into the matrix units' loop", forced=True
            )
        return decided(faster, f"predicted {'faster' if faster else 'slower'} fused")

    def apply(self, candidate: Candidate, decision: Fusion) -> list[Group]:
        merged = [priced.group for priced in decision.together]
        placed, after = merged[: len(candidate.others)], merged[len(candidate.others) :]
        for group in after:
            self.flow.add(group, ())
        self.flow.replace(candidate.first, candidate.others, placed, after or self._delayed(candidate))
        for group in candidate.between:
            self.flow.remove(group)
        return merged

    def _against_epilogue(
        self, candidate: Candidate, decision: Fusion, wanted: Callable[[Candidate], bool]
    ) -> tuple[Candidate, Fusion]:
        """Work between two reductions can join either. The queue's order is too rough to settle which."""
        options = [(candidate, decision)]
        if candidate.kind == "prologue":
            edges = (
                self._edge(producer, candidate.first) for producer in self.flow.producers(candidate.first)
            )
            options[:0] = [
                (edge, self.weigh(edge, False)) for edge in edges if edge.kind == "epilogue" and wanted(edge)
            ]
        return max(
            (option for option in options if option[1].fused), key=lambda option: option[1].saved_ms or 0
        )

    def filling(self, group: Group) -> list[Group]:
        """The group whole, or if it is an attention with too few queries, in parts of its keys."""
        return min([[group], *in_key_parts(group)], key=self.pricer.ms)

    def _relaid(self, candidate: Candidate) -> bool:
        """Give the tensor between two reductions its best layout, so that fusing must beat that."""
        if candidate.kind != "reduction" or len(candidate.first.outputs) > 1:
            return False
        return self.relayout(candidate.first.outputs[0], candidate.groups)

    def _priced(self, groups: Iterable[Group], effort: int) -> tuple[Priced, ...]:
        return tuple(self.pricer.price(group, effort) for group in groups)

    def _promise_ms(self, candidate: Candidate) -> float:
        """Roughly what the merge saves. It orders the queue, so that outdated merges are never built."""
        try:
            return self.pricer.rough_ms(candidate.groups) - self.pricer.rough_ms(self._merged(candidate))
        except Refused:
            return -math.inf

    def _is_current(self, candidate: Candidate) -> bool:
        if not all(group in self.flow.order for group in candidate.groups):
            return False
        return candidate.kind != "recompute" or candidate in self._recomputation(candidate.first)

    def _edge(self, producer: Group, consumer: Group) -> Candidate:
        kinds = (("chain", "prologue"), ("epilogue", "reduction"))
        kind = kinds[bool(producer.kernel.reductions)][bool(consumer.kernel.reductions)]
        return Candidate(
            "outputs" if self.flow.needed_besides(producer, consumer) else kind, producer, (consumer,)
        )

    def _recomputation(self, producer: Group) -> list[Candidate]:
        flow = self.flow
        readers = sum(len(flow.readers[tensor]) for tensor in producer.outputs)
        if (
            readers > _MOST_RECOMPUTATIONS
            or producer.is_partial
            or not flow.outputs.isdisjoint(producer.outputs)
        ):
            return []
        consumers = sorted(flow.consumers(producer), key=flow.order.__getitem__)
        return [Candidate("recompute", producer, tuple(consumers))] if len(consumers) > 1 else []

    def _kept(self, candidate: Candidate) -> list[Tensor]:
        if candidate.kind in ("recompute", "attention"):
            return []
        return self.flow.needed_besides(candidate.first, candidate.others[0])

    def _delayed(self, candidate: Candidate) -> list[Group]:
        return self.flow.between(candidate.first, candidate.others[0]) if self._kept(candidate) else []

    def _merged(self, candidate: Candidate) -> list[Group]:
        first = candidate.first
        if _is_long(first) and len(candidate.others) > 1 and any(map(_is_long, candidate.others)):
            raise Refused("a long reduction would be repeated inside another")
        if not self.pricer.pinned.isdisjoint(first.outputs) and candidate.kind != "siblings":
            raise Refused("the steps of its algorithm would repeat each other's work")
        self._delayed(candidate)
        others = list(candidate.others)
        if candidate.kind == "siblings" and (shape := common_shape(first, others[0])):
            first, others = in_shape(first, shape), [in_shape(others[0], shape)]
        for group in (*reversed(candidate.between), first):
            others = [merge(group, other, self._kept(candidate)) for other in others]
        return others


def _burdens_matrices(candidate: Candidate, apart: Sequence[Priced], together: Sequence[Priced]) -> bool:
    """Whether a prologue would gain a large product on the matrix units too little."""
    if candidate.kind not in ("prologue", "recompute") or not candidate.first.activations[:-1]:
        return False
    products = [kernel for kernel in apart[1:] if kernel.choice.schedule.skeleton == "matrix"]
    large = any(kernel.ms > _LARGE_DISPATCHES * kernel.choice.estimate.dispatch_ms for kernel in products)
    return large and total_ms(together) > (1 - _PROLOGUE_GAIN) * total_ms(apart)


def _is_long(group: Group) -> bool:
    return any(node.length > FOLD_TERMS and len(node.variables) > 1 for node in group.kernel.reductions)
