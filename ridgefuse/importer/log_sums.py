"""Logarithms of sums of exponentials, kept accurate where one term is 1 and the others are tiny.

That is the log-probability of a confident class. Its sum rounds to 1 and its logarithm to 0, unless
the small terms are added up apart. Exporters spell it out in several nodes, so it is found in stages.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from ridgefuse.ir.expr import Expr, Op, Read, Reduce, Tensor, as_result, op, reduce_over, rewriter
from ridgefuse.ir.node import Node, walk
from ridgefuse.ir.stage import Stage
from ridgefuse.ir.types import is_float


def sharpen_log_sums(stages: Mapping[Tensor, Stage], fresh_name: Callable[[str], str]) -> list[Stage]:
    """The stages in their order, with sums added where needed. The sums that they replace are left in."""
    result: list[Stage] = []

    def sharpened(node: Node) -> Node:
        total = _source(node.args[0], stages) if _is(node, "log") and isinstance(node, Op) else None
        stage = stages.get(total.tensor) if isinstance(total, Read) else None
        if not (
            stage and isinstance(total, Read) and isinstance(node, Op) and _sums_exponentials(stage, stages)
        ):
            return node
        halves = _large_and_small(stage, fresh_name)
        result.extend(halves)
        large, small = (half.output[total.indices] for half in halves)
        return as_result(
            op("where", op("le", 1, large), op("log1p", large - 1 + small), op("log", small)), node.dtype
        )

    for stage in stages.values():
        if any(_is(node, "log") for node in walk([stage.body])):
            stage = replace(stage, body=rewriter(sharpened)(stage.body))
        result.append(stage)
    return result


def _is(node: Node, name: str) -> bool:
    return isinstance(node, Op) and node.name == name


def _source(value: Expr, stages: Mapping[Tensor, Stage]) -> Expr:
    """`value` before it was moved, or converted between float types within one node."""
    while True:
        stage = stages.get(value.tensor) if isinstance(value, Read) else None
        if isinstance(value, Op) and value.name in ("cast", "unrounded") and is_float(value.args[0].dtype):
            value = value.args[0]
        elif stage and isinstance(value, Read) and _only_passes_on(stage, stages):
            value = stage.at(value.indices)
        else:
            return value


def _only_passes_on(stage: Stage, stages: Mapping[Tensor, Stage]) -> bool:
    # A Cast node of the model's own asks for its rounding.
    within_node = all(read in stages and stages[read].nodes == stage.nodes for read in stage.inputs)
    return isinstance(stage.body, Read) or (_is(stage.body, "cast") and within_node)


def _sums_exponentials(stage: Stage, stages: Mapping[Tensor, Stage]) -> bool:
    body = stage.body
    if not isinstance(body, Reduce) or body.reducer != "add" or body.dtype not in ("float32", "float64"):
        return False
    term = _source(body.body, stages)
    return _is(stages[term.tensor].body if isinstance(term, Read) and term.tensor in stages else term, "exp")


def _large_and_small(stage: Stage, fresh_name: Callable[[str], str]) -> list[Stage]:
    total = stage.body
    assert isinstance(total, Reduce)
    is_large = op("le", 1, total.body)
    return [
        Stage(
            Tensor(fresh_name(stage.output.name), stage.shape, total.dtype),
            reduce_over("add", total.over, term),
            stage.nodes,
        )
        for term in (op("where", is_large, total.body, 0), op("where", is_large, 0, total.body))
    ]
