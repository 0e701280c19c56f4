"""int64 values that provably fit in a word, such as positions and counts, computed and stored in one."""

from __future__ import annotations

from collections.abc import Container
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from operator import add, mul, sub
from typing import Any

import numpy as np
from ml_dtypes import iinfo

from ridgefuse.importer.refusals import MissingWeights
from ridgefuse.ir.constants import Constant, Loadable, digest
from ridgefuse.ir.expr import (
    Const,
    Expr,
    Guard,
    IndexValue,
    Op,
    Read,
    Reduce,
    Require,
    Tensor,
    cast,
    guard,
    op,
    reduce_over,
    require,
    rewriter,
)
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.size import index_of
from ridgefuse.ir.types import INT_MAX, INT_MIN, Array, DType, arithmetic

Span = tuple[int, int]  # the least and the greatest value
# These are monotonic in each operand.
_MONOTONIC: dict[str, Any] = {f.__name__: f for f in (add, sub, mul, max, min)}


def narrowed(graph: StageGraph, kept: Container[Tensor]) -> StageGraph:
    """The `kept` tensors keep their type, as the graph's inputs and outputs do."""
    tensors = (*graph.inputs, *graph.constants, *(stage.output for stage in graph.stages))
    if all(tensor.dtype != "int64" for tensor in tensors):
        return graph
    narrower, outputs = _Narrower(), set(graph.outputs.values())
    constants, stages = {}, []
    for tensor, constant in graph.constants.items():
        if tensor.dtype == "int64" and tensor.size and tensor not in outputs and tensor not in kept:
            with suppress(MissingWeights):
                values = constant.value()
                tensor = narrower.stored(tensor, (int(values.min()), int(values.max())))
        if tensor.dtype != constant.dtype:
            constant = Loadable(
                digest(constant.key, "int32"), tensor.shape, "int32", partial(_words, constant)
            )
        constants[tensor] = constant
    for stage in graph.stages:
        body, tensor = narrower.rewrite(stage.body), stage.output
        if arithmetic(tensor.dtype) == "int" and not stage.box:
            tensor = narrower.stored(tensor, narrower.span(body), fixed=tensor in outputs or tensor in kept)
        if isinstance(stage.body, Reduce) and tensor.dtype == "int64":  # passes look for one at the root
            body = reduce_over(stage.body.reducer, stage.body.over, narrower.rewrite(stage.body.body))
        stages.append(replace(stage, output=tensor, body=cast(body, tensor.dtype)))
    return replace(graph, stages=tuple(stages), constants=constants)


def _words(constant: Constant) -> Array:
    return constant.value().astype(np.int32)


def _fits(span: Span) -> bool:
    return span[0] >= INT_MIN and span[1] <= INT_MAX


def _whole(dtype: DType) -> Span:
    return (0, 1) if dtype == "bool" else (int(iinfo(dtype).min), int(iinfo(dtype).max))


class _Narrower:
    def __init__(self) -> None:
        self._words: dict[Tensor, Tensor] = {}
        self._spans: dict[Tensor | Expr, Span] = {}
        self.rewrite = rewriter(self._rule)

    def stored(self, tensor: Tensor, span: Span, *, fixed: bool = False) -> Tensor:
        if tensor.dtype == "int64" and _fits(span) and not fixed:
            self._words[tensor] = Tensor(tensor.name, tensor.shape, "int32")
        tensor = self._words.get(tensor, tensor)
        self._spans[tensor] = span
        return tensor

    def span(self, value: Expr) -> Span:
        if value not in self._spans:
            found, (least, most) = self._bounds(value), _whole(value.dtype)
            self._spans[value] = found if found and least <= found[0] and found[1] <= most else (least, most)
        return self._spans[value]

    def _rule(self, node: Any) -> Any:
        if type(node) is Read:
            return cast(Read(self._words.get(node.tensor, node.tensor), node.indices), node.dtype)
        wide = [each for each in (node, *node.children) if isinstance(each, Expr) and each.dtype == "int64"]
        if not wide or not all(_fits(self.span(each)) for each in wide):
            return node

        def word(value: Expr) -> Expr:
            return cast(value, "int32") if value.dtype == "int64" else value

        match node:
            case Op(name="cast", dtype=dtype) if dtype != "int64":
                return cast(word(node.args[0]), dtype)
            case Op() if node.name not in ("cast", "bits64", "from_bits64", "ushr", "udiv"):
                return cast(op(node.name, *map(word, node.args)), node.dtype)
            case Guard():
                return cast(guard(node.index, node.extent, word(node.inside), word(node.outside)), "int64")
            case Require():
                return cast(require(word(node.value), node.holds, node.kind), "int64")
            case Reduce():
                return cast(reduce_over(node.reducer, node.over, word(node.body)), "int64")
        return node

    def _bounds(self, value: Expr) -> Span | None:
        """Those of the value before it wraps around, if any are known."""
        match value:
            case Const():
                return int(value.value), int(value.value)
            case IndexValue():
                return value.index.low, value.index.high
            case Read():
                return self._spans.get(value.tensor)
            case Require(value=inner) | Op(name="cast", args=(inner,)) if arithmetic(inner.dtype) != "float":
                return self.span(inner)
            case Guard(inside=one, outside=other) | Op(name="where", args=(_, one, other)):
                ends = *self.span(one), *self.span(other)
                return min(ends), max(ends)
            case Reduce(reducer="max" | "min") if all(index_of(var.live).low > 0 for var in value.over):
                return self.span(value.body)
            case Reduce(reducer="add"):
                low, high = self.span(value.body)
                return min(low, 0) * value.length, max(high, 0) * value.length
            case Op() if value.dtype != "bool" and all(arg.dtype == value.dtype for arg in value.args):
                return _of_operation(value.name, self.span(value.args[0]), self.span(value.args[-1]))
        return None


def _of_operation(name: str, left: Span, right: Span) -> Span | None:
    size, divisor = max(map(abs, left)), max(map(abs, right))
    if name in _MONOTONIC:
        ends = [_MONOTONIC[name](a, b) for a, b in product(left, right)]
        return min(ends), max(ends)
    if name in ("neg", "abs", "sign", "div", "shr"):
        return -size, size
    if name in ("mod", "fmod"):
        return -divisor, divisor
    if name == "and" and max(left[0], right[0]) >= 0:
        return 0, min(high for low, high in (left, right) if low >= 0)
    return None
