"""Fusion decisions forced by node name."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import combinations

import networkx as nx

from ridgefuse.errors import InputError
from ridgefuse.ir.graph import StageGraph
from ridgefuse.passes.algorithms import Bar
from ridgefuse.passes.options import Options


@dataclass(frozen=True)
class Overrides:
    together: tuple[frozenset[str], ...] = ()
    apart: tuple[frozenset[str], ...] = ()  # pairs
    barred: frozenset[Bar] = frozenset()  # to fit in `max_memory`

    def forces(self, first: Collection[str], second: Collection[str]) -> bool:
        return any(not names.isdisjoint(first) and not names.isdisjoint(second) for names in self.together)

    def forbids(self, nodes: Iterable[str]) -> bool:
        return bool(self.apart) and any(map(frozenset(nodes).issuperset, self.apart))


def resolve(options: Options, graph: StageGraph) -> Overrides:
    if not options.fuse and not options.split:
        return Overrides()
    flow = nx.DiGraph()
    makers = {stage.output: stage.nodes[-1] for stage in graph.stages}
    for stage in graph.stages:
        flow.add_node(stage.nodes[-1])
        sources = (makers[tensor] for tensor in stage.inputs if tensor in makers)
        flow.add_edges_from((source, stage.nodes[-1]) for source in sources if source != stage.nodes[-1])
    together, apart = list[frozenset[str]](), list[frozenset[str]]()
    for entry in options.fuse:
        names = _names(entry, flow)
        if len(names) == 1:
            # The producer that runs last is the one that the node can always join.
            names.append(max(_producers(names[0], flow), key=list(flow).index))
        after = set[str]().union(*(nx.descendants(flow, name) for name in names))
        before = set[str]().union(*(nx.ancestors(flow, name) for name in names))
        together.append(frozenset(names) | (after & before))
    for entry in options.split:
        names = _names(entry, flow)
        pairs = combinations(names, 2) if names[1:] else ((names[0], p) for p in _producers(names[0], flow))
        apart += map(frozenset, pairs)
    for pair in apart:
        if any(pair <= names for names in together):
            raise InputError(f"{' and '.join(map(repr, sorted(pair)))} cannot be both fused and split")
    return Overrides(tuple(together), tuple(apart))


def _names(entry: str, flow: nx.DiGraph) -> list[str]:
    names = [entry] if entry in flow else list(dict.fromkeys(name.strip() for name in entry.split(",")))
    for name in names:
        if name not in flow:
            close = get_close_matches(name, flow, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else "`ridgefuse predict` lists the nodes."
            raise InputError(f"no node named {name!r} does any work when the model runs.\n{hint}")
    return names


def _producers(name: str, flow: nx.DiGraph) -> list[str]:
    producers = list(flow.predecessors(name))
    if not producers:
        raise InputError(f"node {name!r} reads only inputs and weights.\nName a second node: {name},OTHER")
    return producers
