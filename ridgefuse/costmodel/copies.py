"""How many different values an expression takes when its statement is unrolled.

Neighbouring outputs of a sliding window read the same elements, so this is often less than the product
of the unrolled variables' extents.
"""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from ridgefuse.ir.evaluate import evaluate_index
from ridgefuse.ir.expr import Lookup
from ridgefuse.ir.index import Atom, Index, weighted
from ridgefuse.ir.node import Node
from ridgefuse.ir.values import Fold, Unrolled

# Indices of unrolled variables alone. Two copies of an expression are equal where all of these are.
Signature = frozenset[Index]
NONE: Signature = frozenset()


def signature(node: Node, known: dict[Node, Signature]) -> Signature:
    """`known` holds the signatures of the node's children."""
    if type(node) is Unrolled:
        return frozenset((node.index,))
    if type(node) is Index:
        static = tuple([term for term in node.terms if known[term[0]] and _is_static(term[0])])
        mixed = [known[atom] for atom, _ in node.terms if not _is_static(atom)]
        return _independent(static).union(*mixed)
    if isinstance(node, Atom) and node.variables and _is_static(node):
        return frozenset((node.index,))
    if type(node) is Fold:
        kept = [
            [term for term in part.terms if term[0].variables.isdisjoint(node.over)]
            for part in known[node.body]
        ]
        whole = frozenset(weighted(terms) for terms in kept if terms)
        covered = frozenset[Node]().union(*(part.variables for part in whole))
        return whole.union(var.index for var in node.variables - covered if type(var) is Unrolled)
    return NONE.union(*[known[child] for child in node.children])


@lru_cache(maxsize=1 << 12)
def copies(parts: Signature) -> int:
    variables = frozenset[Unrolled]().union(*(part.variables for part in parts))
    direct = {var for var in variables if var.index in parts}
    tangled = [part for part in parts if not part.variables <= direct]
    involved = list(frozenset[Unrolled]().union(*(part.variables for part in tangled)))
    count = math.prod(var.extent for var in direct.difference(involved))
    if not tangled:
        return count
    grid = dict(zip(involved, np.indices([var.extent for var in involved]), strict=True))
    code = 0
    for part in (*tangled, *(var.index for var in direct.intersection(involved))):
        code = code * (part.high - part.low + 1) + evaluate_index(part, grid) - part.low
    return count * len(np.unique(code))


def _is_static(atom: Atom) -> bool:
    if type(atom) is Unrolled:
        return True
    if type(atom) is Lookup or not atom.children:
        return False
    return all(
        _is_static(inner) for child in atom.children for inner in child.children if isinstance(inner, Atom)
    )


@lru_cache(maxsize=1 << 12)
def _independent(terms: tuple[tuple[Atom, int], ...]) -> Signature:
    """Split a sum where one term's step is past all that the smaller terms can add up to."""
    groups: list[list[tuple[Atom, int]]] = []
    span = 0
    for atom, factor in reversed(terms):
        if abs(factor) > span:
            groups.append([])
        groups[-1].append((atom, factor))
        span += abs(factor) * (atom.high - atom.low)
    parts = []
    for group in groups:
        common = math.gcd(*(factor for _, factor in group)) * (1 if group[0][1] > 0 else -1)
        parts.append(weighted((atom, factor // common) for atom, factor in group))
    return frozenset(parts)
