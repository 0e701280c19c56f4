"""A kernel's reductions, taken out of its values and put in an order in which they can run."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any

from ridgefuse.codegen.refusal import Refused
from ridgefuse.ir.expr import Expr, FaultKind, Op, Reduce, Reducer, Require, guard, identity, op, substitute
from ridgefuse.ir.faults import faults
from ridgefuse.ir.index import ZERO, Var
from ridgefuse.ir.kernel import Kernel
from ridgefuse.ir.node import Node, walk
from ridgefuse.ir.softmax import SoftmaxSum, softmax_sum
from ridgefuse.ir.stage import axes
from ridgefuse.ir.values import Fold, Register, Unrolled

# A reduction inside another is written out in full; this admits windows up to 7×7.
FOLD_TERMS = 49
# Such reductions inside each other multiply, and a driver takes seconds to compile thousands of terms.
_NESTED_FOLD_TERMS = 256
# An attention's score is written out too, since it is needed only once for each key.
_SCORE_TERMS = 256


@dataclass(frozen=True)
class Reduction:
    result: Register  # stands for its value in later expressions
    reducer: Reducer
    body: Expr

    @property
    def factors(self) -> tuple[Expr, ...]:
        """The two operands of a sum of products, or else the body alone."""
        body = self.body
        product = self.reducer == "add" and isinstance(body, Op) and body.name in ("mul", "dot")
        return body.children if product else (body,)  # type: ignore[return-value]

    def term(self, factors: Sequence[Expr]) -> Expr:
        """The body, made of other factors."""
        return op(self.body.name, *factors) if isinstance(self.body, Op) and factors[1:] else factors[0]


@dataclass(frozen=True)
class Sweep:
    """Reductions that run over the same variables and can share their loops.

    An online softmax has three: the scores' peak, the sum of `exp(score - peak)`, and that sum weighted
    by values and by `headroom`. The sums are rescaled whenever the peak grows.
    """

    over: tuple[Var, ...]
    reductions: tuple[Reduction, ...]
    online: bool = False

    @property
    def length(self) -> int:
        """The most that it can be."""
        return math.prod(var.extent for var in self.over)

    @property
    def live(self) -> int:
        return math.prod(var.live for var in self.over)


def headroom(keys: int) -> float:
    """What an online softmax scales its weighted sum by, so that it stays within its values' range."""
    return 0.5 ** (keys - 1).bit_length()


def over_any(node: Reduce, quotient: Expr) -> Expr:
    """A sum that is weighted by a softmax, given as a quotient. With no keys at all, that would be 0 / 0."""
    return guard(ZERO, math.prod(var.live for var in node.over), quotient, 0)


@lru_cache(maxsize=256)
def sweeps_of(kernel: Kernel) -> tuple[tuple[Sweep, ...], list[Expr], tuple[tuple[FaultKind, Expr], ...]]:
    """The sweeps, and in terms of their results the values to write and the faults to flag."""
    found = _Extraction(frozenset(axes(kernel.shape)))
    values = [found.extract(write.value) for write in kernel.writes]
    checks = [pair for write in kernel.writes for pair in faults(write.value).items()]
    flags = tuple((kind, found.extract(fault)) for kind, fault in checks)
    ordered = sorted(found.groups.items(), key=lambda group: group[0][0])
    return tuple(Sweep(over, tuple(members), bool(key[2])) for key, (over, members) in ordered), values, flags


class _Extraction:
    def __init__(self, domain: frozenset[Var]) -> None:
        self.domain = domain
        # By depth and extents; an online softmax shares its loop with nothing, so it is its own key too.
        self.groups: dict[
            tuple[int, tuple[int, ...], Reduce | None], tuple[tuple[Var, ...], list[Reduction]]
        ] = {}
        self.depths: dict[Node, int] = {}
        self.done: dict[tuple[Node, int], Any] = {}
        self.terms: dict[tuple[Var, ...], int] = {}  # of each Fold, with those inside it
        self.numbers = count()

    def extract(self, node: Node, most_terms: int = FOLD_TERMS) -> Any:
        if (node, most_terms) not in self.done:
            result: Node
            if isinstance(node, Require):
                result = self.extract(node.value, most_terms)
            elif not isinstance(node, Reduce):
                result = node.rebuilt(lambda child: self.extract(child, most_terms))
            elif not node.variables <= self.domain:
                result = self._nested(node, most_terms)
            elif most_terms != FOLD_TERMS:
                result = self.extract(node)
            elif weighted := softmax_sum(node):
                result = self._online(node, weighted)
            else:
                result = self._closed(node)
            self.done[node, most_terms] = result
        return self.done[node, most_terms]

    def _nested(self, node: Reduce, most_terms: int) -> Expr:
        if node.length > most_terms:
            raise Refused(f"a reduction of {node.length} terms would be repeated inside another")
        body = self.extract(node.body)
        length = node.length * max((self.terms[inner.over] for inner in _folds(body)), default=1)
        if length > _NESTED_FOLD_TERMS:
            raise Refused(f"reductions inside each other would be written out as {length} terms")
        over = tuple(Unrolled(f"f{next(self.numbers)}", var.extent) for var in node.over)
        self.terms[over] = length
        body = _renamed(body, node.over, over)
        for var, step in zip(node.over, over, strict=True):
            body = guard(step.index, var.live, body, identity(node.reducer, node.dtype))
        return Fold(node.reducer, over, body)

    def _closed(self, node: Reduce) -> Expr:
        body = self.extract(node.body)
        name = "sum" if node.reducer == "add" else node.reducer
        return self._add(node, self._depth(body), name, node.reducer, body)

    def _online(self, node: Reduce, weighted: SoftmaxSum) -> Expr:
        score, value = self.extract(weighted.score, _SCORE_TERMS), self.extract(weighted.value)
        depth = self._depth(score, value)
        peak = self._add(node, depth, "peak", "max", score, online=True)
        weight = op("exp", score - peak)
        total = self._add(node, depth, "total", "add", weight, online=True)
        mixed = self._add(node, depth, "mixed", "add", Op("mul", (weight, value), node.dtype), online=True)
        # The kernel may also write the softmax's own statistics, as one over a part of the keys does.
        self.done[weighted.peak, FOLD_TERMS], self.done[weighted.total, FOLD_TERMS] = peak, total
        return over_any(node, weighted.normalised(mixed, total, 1 / headroom(node.length)))

    def _depth(self, *bodies: Expr) -> int:
        return 1 + max((self.depths.get(inner, 0) for inner in walk(bodies)), default=0)

    def _add(
        self, node: Reduce, depth: int, name: str, reducer: Reducer, body: Expr, *, online: bool = False
    ) -> Register:
        """Put a reduction over `node`'s variables into a sweep."""
        extents = tuple(var.live for var in node.over)
        named = tuple(Var(f"r{len(self.groups)}_{place}", extent) for place, extent in enumerate(extents))
        over, members = self.groups.setdefault((depth, extents, node if online else None), (named, []))
        result = Register(f"{name}{len(self.depths)}", ZERO, node.dtype, None)
        self.depths[result] = depth
        members.append(Reduction(result, reducer, _renamed(body, node.over, over)))
        return result


def _folds(expr: Expr) -> Iterator[Fold]:
    return (node for node in walk([expr]) if isinstance(node, Fold))


def _renamed(body: Expr, old: Sequence[Var], new: Sequence[Var]) -> Expr:
    return substitute(body, {a: b.index for a, b in zip(old, new, strict=True)})
