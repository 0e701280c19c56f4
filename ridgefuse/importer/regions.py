"""The branches, loops and computed sizes among stages, recorded while the stages are made."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, TypeVar

from ridgefuse.importer.carriers import carried
from ridgefuse.ir.expr import Expr, Shifted, Tensor
from ridgefuse.ir.flow import (
    Branch,
    Flow,
    Loop,
    NewSize,
    Part,
    Straight,
    controls,
    new_sizes,
    parts,
    spans,
    within,
)
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.index import Index
from ridgefuse.ir.stage import Box, Stage, tensors_read
from ridgefuse.ir.types import DType

T = TypeVar("T")


class Stages(Protocol):
    """Where the stages go. Until a graph is made of them, each is known by its place in their order."""

    node: str

    def made(self) -> int: ...

    def forget(self, made: int) -> None: ...

    def unique_name(self) -> str: ...

    def write(self, shape: Sequence[int], element: Callable[..., Expr]) -> Tensor: ...


class _Assignment(NamedTuple):
    variable: Tensor
    rows: Index | None  # how far along the first axis the value goes, if it is only a part

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return tensors_read([self.rows] if self.rows else [])


class Regions:
    """While importing, a variable has no stage, so that nothing takes one of its values for its only one."""

    def __init__(self, stages: Stages) -> None:
        self._stages = stages
        self._parts: list[Part] = []
        self._placed = 0  # the stages before this one lie in some part
        self.unnamed: set[Tensor] = set()  # the variables of the node being lowered
        self.assigned: dict[Tensor, _Assignment] = {}  # by the output of the stage that gives the value
        # For a finished region's variables, the tensors that would make it straight if they were constants.
        self.deciders: dict[Tensor, Sequence[Tensor]] = {}
        self.sizes: dict[str, NewSize] = {}  # the computed sizes, by their names
        self.remembered: dict[Hashable, Any] = {}  # what has been made, and is at hand in the present region

    def variable(self, shape: Sequence[int], dtype: DType) -> Tensor:
        self.unnamed.add(variable := Tensor(self._stages.unique_name(), tuple(shape), dtype))
        return variable

    def name(self, renamed: Mapping[Tensor, Tensor]) -> None:
        """End a node. Those of its variables that are its results get the model's names."""
        if self.unnamed:
            for value, assignment in self.assigned.items():
                if assignment.variable in renamed:
                    self.assigned[value] = assignment._replace(variable=renamed[assignment.variable])
            self.deciders |= {new: self.deciders[old] for old, new in renamed.items() if old in self.deciders}
            self.unnamed.clear()

    def assign(
        self, variable: Tensor, shape: Sequence[int], element: Callable[..., Expr], rows: Index | None = None
    ) -> None:
        self.assigned[self._stages.write(shape, element)] = _Assignment(variable, rows)

    def record(self, fill: Callable[[], T]) -> tuple[Flow, T]:
        """What `fill` makes, kept apart to go inside a region."""
        self._close()
        outer, self._parts, remembered = self._parts, [], len(self.remembered)
        try:
            result = fill()
            self._close()
            return tuple(self._parts), result
        finally:
            self._parts = outer
            _truncate(self.remembered, remembered)

    def add(self, part: Branch | Loop | NewSize) -> None:
        self._close()
        self._parts.append(part)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """An error inside it takes back what was made inside it."""
        made, placed, count = self._stages.made(), self._placed, len(self._parts)
        tables: list[dict[Any, Any]] = [self.assigned, self.sizes, self.remembered]
        lengths = list(map(len, tables))
        try:
            yield
        except BaseException:
            self._stages.forget(made)
            self._placed = placed
            del self._parts[count:]
            for table, length in zip(tables, lengths, strict=True):
                _truncate(table, length)
            raise

    def needed(self, wanted: Iterable[Tensor], stages: Mapping[Tensor, Stage]) -> list[Tensor]:
        """The assigned values that the wanted tensors depend on. `stages` are all, in their order."""
        if not self._parts:
            return []
        needs: defaultdict[Tensor, list[Tensor]] = defaultdict(list)
        for value, assignment in self.assigned.items():
            needs[assignment.variable] += (value, *assignment.reads)
        order = list(stages)
        for part in parts(tuple(self._parts)):
            if isinstance(part, Loop):
                for now, following in part.carried:
                    needs[now].append(following)
            for span in spans((part,)) if controls(part) else ():
                for place in span:
                    needs[order[place]] += controls(part)
        stack = [*wanted, *(size.value for size in new_sizes(tuple(self._parts)))]
        found = set(stack)
        while stack:
            tensor = stack.pop()
            new = {*needs[tensor], *(stages[tensor].inputs if tensor in stages else ())} - found
            found |= new
            stack += new
        return [value for value in self.assigned if value in found]

    def structured(self, graph: StageGraph, order: Sequence[Tensor]) -> StageGraph:
        """The graph with its flow. `order` has the outputs of all stages that were made, needed or not."""
        if not self._parts:
            return graph
        self._close()
        numbers = {tensor.name: place for place, tensor in enumerate(order)}
        places = [len(order)]
        for stage in reversed(graph.stages):  # one that a rewrite added lies just before its reader
            places.append(numbers.get(stage.output.name, places[-1]))
        places = places[:0:-1]
        assigned = {value.name: assignment for value, assignment in self.assigned.items()}
        stages = tuple(_assigning(stage, assigned.get(stage.output.name)) for stage in graph.stages)
        written = {stage.output for stage in stages}

        def kept(flow: Flow) -> Flow:
            found: list[Part] = []
            for part in flow:
                if isinstance(part, Straight):
                    first, end = (bisect_left(places, edge) for edge in (part.span.start, part.span.stop))
                    if found and isinstance(before := found[-1], Straight):
                        first = before.span.start
                        found.pop()
                    part = Straight(range(first, end))
                elif not isinstance(part, NewSize):
                    part = within(part, kept)
                if isinstance(part, Loop):
                    pairs = ((carried(now), carried(following)) for now, following in part.carried)
                    part = replace(part, carried=tuple(pair for pair in pairs if pair[1] in written))
                if isinstance(part, NewSize) or any(spans((part,))):
                    found.append(part)
            return tuple(found)

        flow = kept((*self._parts, Straight(range(len(order), len(order) + 1))))  # what rewrites added last
        is_straight = all(isinstance(part, Straight) for part in flow)
        return replace(graph, stages=stages, flow=() if is_straight else flow)

    def _close(self) -> None:
        if (made := self._stages.made()) > self._placed:
            self._parts.append(Straight(range(self._placed, made)))
            self._placed = made


def _truncate(table: dict[Any, Any], length: int) -> None:
    while len(table) > length:
        table.popitem()


def _assigning(stage: Stage, assignment: _Assignment | None) -> Stage:
    if assignment is None:
        return stage
    body = Shifted(stage.body, assignment.rows) if assignment.rows else stage.body
    return Stage(carried(assignment.variable), body, stage.nodes, Box((0,) * len(stage.shape), stage.shape))
