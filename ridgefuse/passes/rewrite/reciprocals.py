"""Multiplying by a reciprocal in place of dividing, where the quotient's last bit cannot show.

A correctly rounded division takes some forty instructions. The product is the same for a power of two, and
else may be one rounding further off. That is less than the error of an approximated function, whether the
quotient is its argument or the divisor its result.
"""

from __future__ import annotations

import math
from dataclasses import replace
from enum import IntEnum

from ridgefuse.ir.expr import Const, Expr, Guard, Op, Read, Reduce, Tensor, rewriter
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.node import Node, walk
from ridgefuse.ir.stage import Stage

_APPROXIMATED = ("exp", "expm1", "sigmoid", "tanh", "erf")
# Both such a divisor and its reciprocal are normal floats.
_SMALLEST, _LARGEST = 2.0**-126, 2.0**126


class _Slack(IntEnum):
    """How little a value's last bit matters."""

    NONE = 0
    RELATIVE = 1  # it only scales the argument of an approximated function; a sum could cancel, and show it
    SCORE = 2  # it is part of a softmax's scores, whose peak is taken from the same values


def multiply_by_reciprocals(graph: StageGraph, *, everywhere: bool) -> StageGraph:
    """With `everywhere`, no division by a constant is kept for its last bit."""
    origins = _Origins(graph)
    slacks = dict.fromkeys((*graph.outputs.values(), *graph.external_reads), _Slack.NONE)
    stages = []
    for stage in reversed(graph.stages):
        within: dict[Node, _Slack] = {stage.body: slacks.get(stage.output, _Slack.NONE)}
        for node in reversed(list(walk([stage.body]))):
            if isinstance(node, Read):
                slacks[node.tensor] = min(within[node], slacks.get(node.tensor, within[node]))
            passed = _passed_on(node, within[node], origins)
            within.update({child: min(passed, within.get(child, passed)) for child in node.children})
        if divisions := [slack for node, slack in within.items() if _name(node) == "div"]:
            stage = _multiplying(stage, origins, loose=everywhere or all(divisions))
        stages.append(stage)
    return replace(graph, stages=tuple(reversed(stages)))


class _Origins:
    """What computes a float, looking through stages and conversions."""

    def __init__(self, graph: StageGraph) -> None:
        self._of: dict[Tensor, Node] = {}
        for stage in graph.stages:
            if stage.box is None:
                self._of[stage.output] = self.of(stage.body)

    def of(self, node: Node) -> Node:
        while _name(node) in ("cast", "unrounded"):
            node = node.children[0]
        return self._of.get(node.tensor, node) if isinstance(node, Read) else node

    def is_shifted(self, node: Node) -> bool:
        """Whether it is a value less a maximum."""
        return _name(node) == "sub" and _name(self.of(node.children[1])) == "max of"

    def is_normaliser(self, divisor: Node) -> bool:
        """Whether it is a norm's root or a softmax's total. Neither is too large to have a reciprocal."""
        node = self.of(divisor)
        if _name(node) in ("add", "max") and isinstance(self.of(node.children[1]), Const):
            node = self.of(node.children[0])
        if _name(node) == "add of" and _name(term := self.of(node.children[0])) == "exp":
            return self.is_shifted(self.of(term.children[0]))
        return _name(node) == "sqrt"


def _name(node: Node) -> str:
    """That of an operation or a reduction which gives a float of at most 32 bits."""
    if isinstance(node, Op | Reduce) and node.dtype in ("float16", "float32"):
        return node.name if isinstance(node, Op) else f"{node.reducer} of"
    return ""


def _passed_on(node: Node, slack: _Slack, origins: _Origins) -> _Slack:
    """The slack of a node's operands, given its own."""
    name = _name(node)
    if name in _APPROXIMATED:
        return _Slack.RELATIVE
    if slack and origins.is_shifted(node):
        return _Slack.SCORE
    widens = name == "cast" and isinstance(node, Op) and node.dtype == "float32"
    if (
        widens
        or isinstance(node, Guard)
        or name in ("mul", "div", "neg", "where", "max", "max of", "unrounded")
    ):
        return slack
    return slack if slack is _Slack.SCORE and name in ("add", "sub", "cast") else _Slack.NONE


def _multiplying(stage: Stage, origins: _Origins, *, loose: bool) -> Stage:
    def serves(dividend: Expr, divisor: Expr) -> bool:
        if isinstance(divisor, Const):
            size = abs(divisor.value)
            return _SMALLEST <= size <= _LARGEST and (loose or math.frexp(size)[0] == 0.5)
        return not dividend.variables <= divisor.variables and origins.is_normaliser(divisor)

    def rule(node: Node) -> Node:
        if isinstance(node, Op) and _name(node) == "div" and serves(*node.args):
            return node.args[0] * (1 / node.args[1])
        return node

    return replace(stage, body=rewriter(rule)(stage.body))
