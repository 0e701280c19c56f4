"""Sizes that a run computes from its data: their names, their capacities and the values that are assumed."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from ridgefuse.importer.file import ModelFile
from ridgefuse.importer.ranges import Dim, usual, whole_number
from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.flow import Flow, NewSize, Part, expanded, new_sizes
from ridgefuse.ir.index import Index
from ridgefuse.ir.size import Symbol, capacity, typical

FIRST_CAPACITY = 1024  # where the model sets no bound
_FIRST_ELEMENTS = 1 << 20  # of a tensor with several such extents
_MOST_ASSUMED = 256


@dataclass(frozen=True)
class Findings:
    """What runs have shown of the sizes in their data. A pair is a name and a number."""

    capacities: frozenset[tuple[str, int]] = frozenset()
    values: frozenset[tuple[str, int]] = frozenset()  # the plan is for these alone
    padded: bool = False  # some sequence is shorter than its cache, which then cannot be appended to in place

    def with_value(self, name: str, size: int) -> Findings:
        return replace(self, values=self.values | {(name, size)})

    def with_room(self, names: Iterable[str], size: int) -> Findings:
        old, room = dict(self.capacities), 1 << (size - 1).bit_length()
        grown = old | {name: max(room, old.get(name, 0)) for name in names}
        return replace(self, capacities=frozenset(grown.items()))

    def __str__(self) -> str:
        return f"{sorted(self.capacities)} {sorted(self.values)} {self.padded}"


def is_computed_name(file: ModelFile, name: str) -> bool:
    """A computed size has its node's name, and a number in brackets from that node's second on."""
    is_dimension = any(name in spec.shape for spec in file.declared_inputs)
    return not is_dimension and not file.nodes.keys().isdisjoint((name, re.sub(r"\[\d+\]$", "", name)))


@dataclass
class ComputedSizes:
    """It outlasts the attempts at one import."""

    first_offset: int
    given: Mapping[str, int | Dim]
    findings: Findings
    pins: dict[str, str]  # for those that cannot be live, the node that needs each fixed
    cramped: set[str] = field(default_factory=set)  # their bounds make some later tensor too large

    def new(
        self,
        node: str,
        earlier: Mapping[str, NewSize],
        value: Tensor,
        most: int | None,
        hint: int,
        among: int,
    ) -> NewSize:
        """`most` is the model's bound, and `hint` a likely value or 0. `among` is as a Context has it."""
        number = sum(size.node == node for size in earlier.values())
        name = f"{node}[{number}]" if number else node
        given, found = self.given.get(name), dict(self.findings.values).get(name)
        guess = min(FIRST_CAPACITY, round(_FIRST_ELEMENTS ** (1 / among)))
        bound = guess if most is None else capacity(most)
        low, high = 0, min(bound, guess) if name in self.cramped else bound
        size = hint or min(max((guess if most is None else typical(most)) // 4, 2), _MOST_ASSUMED)
        if grown := dict(self.findings.capacities).get(name, 0):
            high, size = max(high, grown), grown - grown // 4
        if isinstance(given, Dim):
            low, high = given.min, given.max
        if given is not None:
            size = usual(given) if isinstance(given, Dim) else whole_number(f"the size {name!r}", given)
            high = max(high, size)
        high = high if most is None else min(high, bound)
        low, size = min(low, high), min(size, high)
        if is_pinned := found is not None or name in self.pins:
            low = high = size = size if found is None else found
        symbol = Symbol(name, low, high, size, self.first_offset + 4 * len(earlier), True)
        may_outgrow = not is_pinned and (most is None or high < bound)
        return NewSize(node, symbol, value, may_outgrow, given is not None, needy=self.pins.get(name, ""))

    def give_way(self, symbols: frozenset[Symbol], node: str, *, too_large: bool) -> None:
        """So that the next attempt gets past a node that could not take these sizes."""
        roomy = {symbol.name for symbol in symbols if too_large and symbol.high > FIRST_CAPACITY}
        if roomy - self.cramped:
            self.cramped |= roomy
        else:
            self.pins |= {symbol.name: node for symbol in symbols}


def with_conditions(flow: Flow, conditions: Mapping[Index, str]) -> tuple[Flow, dict[Index, str]]:
    """Each condition goes to the last computed size in it. Those that have none are returned."""
    places = {size.symbol: place for place, size in enumerate(new_sizes(flow))}
    groups = defaultdict[int, dict[Index, str]](dict)
    for condition, node in conditions.items():
        if all(symbol in places for symbol in condition.symbols if symbol.computed):
            groups[max(places.get(symbol, -1) for symbol in condition.symbols)][condition] = node

    def checking(part: Part) -> Flow:
        if isinstance(part, NewSize) and (own := groups[places[part.symbol]]):
            part = replace(part, conditions=tuple(own), needy=part.needy or next(iter(own.values())))
        return (part,)

    return expanded(flow, checking), groups[-1]
