"""The base of indices and expressions: immutable and interned, so equal nodes are one object."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

Rewrite = Callable[[Any], Any]
NO_VARIABLES: frozenset[Any] = frozenset()

_nodes: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()
_lock = threading.RLock()


class Interned(type):
    if not TYPE_CHECKING:  # so that type checkers go on reading each class's __init__

        def __call__(cls, *fields):
            key = (cls, *fields)
            node = _nodes.get(key)
            if node is None:
                node = super().__call__(*fields)
                with _lock:
                    node = _nodes.setdefault(key, node)
            return node


class Node(metaclass=Interned):
    """Built from positional, hashable fields. The node's value depends on its `variables` and `symbols`."""

    variables: frozenset[Any] = NO_VARIABLES
    symbols: frozenset[Any] = frozenset()
    children: tuple[Node, ...] = ()

    def map(self, rewrite: Rewrite) -> Any:
        """This node, rebuilt and simplified, with `rewrite` applied to each child."""
        return self

    def rebuilt(self, rewrite: Rewrite) -> Any:
        """Like `map`, but quick where no child changes. `rewrite` is called twice, so it should remember."""
        for child in self.children:
            if rewrite(child) is not child:
                return self.map(rewrite)
        return self

    def __repr__(self) -> str:
        return str(self)

    def _adopt(self, children: tuple[Node, ...]) -> None:
        self.children = children
        variables = NO_VARIABLES
        for child in children:
            if child.symbols:
                self.symbols = self.symbols | child.symbols
            if not child.variables <= variables:
                variables = variables | child.variables if variables else child.variables
        self.variables = variables


def walk(roots: Iterable[Node]) -> Iterator[Node]:
    """Each node under `roots` once, children first, in a repeatable order."""
    seen: set[Node] = set()
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(roots))]
    while stack:
        parent, children = stack[-1]
        for child in children:
            if child not in seen:
                seen.add(child)
                stack.append((child, iter(child.children)))
                break
        else:
            stack.pop()
            if parent is not None:
                yield parent
