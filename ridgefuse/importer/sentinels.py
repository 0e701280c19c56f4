"""int64 constants past 32 bits that only mark a place, as the fill of a masked maximum does.

The nearer end of int32 stands for such a sentinel while values are moved, selected and compared.
Any other use of one is a fault of the run.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import cache
from typing import Any

from ridgefuse.importer.narrow import decided, refusal_of, too_large
from ridgefuse.ir.expr import Const, Expr, Guard, Op, Read, Reduce, Require, Tensor, const, op, require
from ridgefuse.ir.node import Node, walk
from ridgefuse.ir.stage import Stage
from ridgefuse.ir.types import INT_MAX, INT_MIN

_ORDERING = ("where", "max", "min", "eq", "lt", "le")
Marks = frozenset[Const]  # the sentinels that a value may be


class Sentinels:
    def __init__(self) -> None:
        self._marks: dict[Tensor, Marks] = {}

    def narrowed(self, stage: Stage) -> Stage:
        """The stage with no constant past 32 bits. Refuses one that does arithmetic with such a constant."""
        if self._marks.keys().isdisjoint(stage.inputs):
            if not any(map(too_large, walk([stage.body]))):
                return stage
            stage = replace(stage, body=decided(stage.body))
        body, marks = self._narrowed(stage.body)
        if marks:
            self._marks[stage.output] = marks
        return replace(stage, body=body)

    def without_marks(self, stage: Stage) -> Stage:
        """For a stage whose values leave the device."""
        marks = self._marks.get(stage.output)
        return replace(stage, body=_unmarked(stage.body, marks)) if marks else stage

    def _narrowed(self, body: Expr) -> tuple[Expr, Marks]:
        @cache
        def visit(node: Node) -> tuple[Any, Marks]:
            if isinstance(node, Const) and too_large(node):
                return _end(node), frozenset([node])
            marks: Marks = frozenset().union(*(visit(child)[1] for child in node.children))
            keeps = _keeps_order(node)
            if keeps and len(set(map(_end, marks))) < len(marks):
                raise refusal_of(max(marks, key=lambda mark: abs(mark.value)))

            def operand(child: Node) -> Any:
                value, own = visit(child)
                if not keeps and isinstance(child, Const) and own:
                    raise refusal_of(child)
                if not isinstance(child, Expr) or child.dtype != "int64":
                    return value
                # Beside a sentinel, a value that really is int32's end would be taken for it.
                return _unmarked(value, marks - own if keeps else own)

            if isinstance(node, Read):
                return node.rebuilt(operand), self._marks.get(node.tensor, frozenset())
            passes_on = keeps and isinstance(node, Expr) and node.dtype == "int64"
            return node.rebuilt(operand), marks if passes_on else frozenset()

        return visit(body)


def _keeps_order(node: Node) -> bool:
    if isinstance(node, Op | Reduce):
        return (node.name if isinstance(node, Op) else node.reducer) in _ORDERING
    return isinstance(node, Guard | Require)


def _end(sentinel: Const) -> Const:
    return const(INT_MAX if sentinel.value > 0 else INT_MIN, "int64")


def _unmarked(value: Expr, marks: Collection[Const]) -> Expr:
    result = value
    for mark in sorted(marks, key=str):
        result = require(result, op("not", op("eq", value, _end(mark))), "overflow")
    return result
