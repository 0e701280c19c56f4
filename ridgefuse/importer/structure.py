"""The structure of an ONNX graph: the order of its nodes, their names, and the graphs inside them."""

from __future__ import annotations

import heapq
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence

from onnx import AttributeProto, GraphProto, NodeProto

from ridgefuse.errors import ModelError


class Names:
    """Hands out names that differ from each other and from those that were taken at the start."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._next: dict[str, int] = defaultdict(int)

    def fresh(self, stem: str) -> str:
        while True:
            self._next[stem] += 1
            name = f"{stem}_{self._next[stem]}"
            if name not in self._taken:
                self._taken.add(name)
                return name

    def own(self, name: str, stem: str) -> str:
        """`name` if it is one and is free, and otherwise a fresh one."""
        if not name or name in self._taken:
            return self.fresh(stem)
        self._taken.add(name)
        return name


def node_names(nodes: Sequence[NodeProto]) -> list[str]:
    """The nodes' own names, except where one is empty or repeated."""
    names, seen, result = Names(node.name for node in nodes), set(), []
    for node in nodes:
        usable = node.name and node.name not in seen
        result.append(node.name if usable else names.fresh(node.name or node.op_type))
        seen.add(node.name)
    return result


def module_of(node: NodeProto) -> str:
    """A node's place in the source model, such as "layer1/0/conv1"."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            # A Python list of the enclosing modules' full names, and then the node's own.
            scopes: list[str] = re.findall(r"'([^']*)'", str(entry.value))
            return scopes[-2].replace(".", "/") if len(scopes) > 1 else ""
    parts, previous = [], ""
    for part in filter(None, node.name.split("/")[:-1]):
        parts.append(part.removeprefix(f"{previous}."))  # exporters write layer1/layer1.0
        previous = part
    return "/".join(parts).replace(".", "/")


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            yield attribute.g
        elif attribute.type == AttributeProto.GRAPHS:
            yield from attribute.graphs


def given(graph: GraphProto) -> set[str]:
    """The values that a graph has before any of its nodes runs."""
    sparse = (tensor.values for tensor in graph.sparse_initializer)
    return {value.name for value in (*graph.input, *graph.initializer, *sparse)}


def reads(node: NodeProto) -> list[str]:
    """The values that a node needs: its inputs, and what its subgraphs take from outside."""
    names = [*node.input, *(name for graph in subgraphs(node) for name in outer_reads(graph))]
    return [name for name in dict.fromkeys(names) if name]


def outer_reads(graph: GraphProto) -> list[str]:
    own = given(graph).union(*(node.output for node in graph.node))
    used = [name for node in graph.node for name in reads(node)] + [out.name for out in graph.output]
    return [name for name in used if name not in own]


def running_order(nodes: Sequence[NodeProto], names: Sequence[str], known: Container[str]) -> list[int]:
    """The nodes' places, in an order in which they can run: their own, if it is one."""
    producers: dict[str, int] = {}
    for place, node in enumerate(nodes):
        for output in filter(None, node.output):
            if output in producers:
                raise ModelError(f"node {names[place]!r} defines {output!r} a second time")
            producers[output] = place
    needs: list[set[int]] = [set() for _ in nodes]
    readers: list[list[int]] = [[] for _ in nodes]
    for place, node in enumerate(nodes):
        for name in reads(node):
            if name in producers:
                needs[place].add(producers[name])
                readers[producers[name]].append(place)
            elif name not in known:
                raise ModelError(f"node {names[place]!r} reads {name!r}, which nothing defines")
    ready, order = [place for place, needed in enumerate(needs) if not needed], []
    while ready:
        order.append(done := heapq.heappop(ready))
        for reader in readers[done]:
            if done in needs[reader]:
                needs[reader].remove(done)
                if not needs[reader]:
                    heapq.heappush(ready, reader)
    if len(order) < len(nodes):
        cycle = [repr(names[place]) for place in _cycle(needs)]
        shown = ", ".join(cycle[:8]) + (", …" if len(cycle) > 8 else "")
        raise ModelError(f"the graph has a cycle through the nodes {shown}")
    return order


def _cycle(needs: Sequence[set[int]]) -> list[int]:
    place = next(place for place, needed in enumerate(needs) if needed)
    path: dict[int, int] = {}
    while place not in path:
        path[place] = len(path)
        place = min(needs[place])
    return sorted(list(path)[path[place] :])
