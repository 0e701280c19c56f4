"""Small tensors that are computed from shapes alone, kept element by element as formulas of live sizes.

Exporters spell a shape as Shape, Gather, Concat, Where and arithmetic. What comes out as a plain number is a
constant again, and the rest can still be a Reshape's or a Slice's extents.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, reduce
from itertools import product
from typing import Any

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
    const,
    op,
    operand_value,
    substitute,
)
from ridgefuse.ir.index import constant, flatten
from ridgefuse.ir.node import Node, walk
from ridgefuse.ir.size import NeedsStatic, Size, assuming, index_of, is_live, larger, sized, smaller
from ridgefuse.ir.stage import Stage, tensors_read
from ridgefuse.ir.types import INT_MAX, Array, is_float

_MOST_ELEMENTS = 64
_DEEPEST = 16  # stages that an element is traced through
# Floats hold a size's sums and products with such fractions exactly.
_FINEST = 1024
# A numerator, and a denominator that is a positive number.
Ratio = tuple[int, int]


class _Unknown(Exception):
    """An element needs more than shapes."""


class ShapeValues:
    def __init__(self, arrays: Mapping[Tensor, Array]) -> None:
        self._arrays = arrays
        self.elements: dict[Tensor, Sequence[Expr]] = {}  # in row-major order

    def of(self, stage: Stage) -> list[Expr] | None:
        """The stage's elements, if live sizes and small constants decide them."""
        if is_live(*stage.shape) or stage.output.size > _MOST_ELEMENTS:
            return None
        others = [tensor for tensor in stage.inputs if tensor not in self._arrays]
        if not (others or stage.body.symbols) or not all(tensor in self.elements for tensor in others):
            return None
        with suppress(_Unknown), assuming(None):
            places = product(*(map(constant, range(extent)) for extent in stage.shape))
            return [self._folded(stage.at(place)) for place in places]
        return None

    def traced(self, tensor: Tensor, stage_of: Callable[[Tensor], Stage | None]) -> list[Any]:
        """Each element as a number or a live size, or else as an expression of what a run computes."""

        @cache
        def trace(node: Node, depth: int) -> Any:
            if isinstance(node, Reduce | Require):
                return node
            node = node.map(lambda child: trace(child, depth))
            if not isinstance(node, Read) or any(index.terms for index in node.indices):
                return _simplest(node) if isinstance(node, Op | Guard) else node
            if node.tensor in self.elements or node.tensor in self._arrays:
                return self._folded(node)
            stage = stage_of(node.tensor) if depth < _DEEPEST and node.tensor.room <= _MOST_ELEMENTS else None
            if stage is None or any(isinstance(each, Reduce | Require) for each in walk([stage.body])):
                return node
            return trace(stage.at(node.indices), depth + 1)

        with assuming(None):
            found = [trace(tensor[place], 0) for place in product(*map(range, tensor.shape))]
        return [element if tensors_read([element]) else number(element) for element in found]

    def _folded(self, node: Node) -> Any:
        if isinstance(node, Reduce):
            if node.length > _MOST_ELEMENTS or is_live(*(var.live for var in node.over)):
                raise _Unknown
            places = product(*(map(constant, range(var.extent)) for var in node.over))
            terms = (
                self._folded(substitute(node.body, dict(zip(node.over, at, strict=True)))) for at in places
            )
            reducer = node.reducer
            return reduce(lambda a, b: _simplest(op(reducer, a, b)), terms)
        node = node.map(self._folded)
        if isinstance(node, Read):
            position = flatten(node.indices, node.tensor.shape)
            if position.terms:
                raise _Unknown
            place = min(max(position.offset, 0), node.tensor.size - 1)
            known = self.elements.get(node.tensor)
            return known[place] if known else const(self._arrays[node.tensor].flat[place], node.dtype)
        if isinstance(node, Require):
            raise _Unknown
        return _simplest(node) if isinstance(node, Op | Guard) else node


def number(element: Expr) -> Any:
    """A Python number or a live size. Raises NeedsStatic where it is neither."""
    if isinstance(element, Const):
        return element.value
    numerator, denominator = _ratio(element)
    if denominator != 1:
        raise NeedsStatic(element.symbols)
    return numerator


def _simplest(value: Expr) -> Expr:
    with suppress(NeedsStatic):
        if not is_float(value.dtype):
            whole = index_of(found := number(value))
            if not whole.terms or max(-whole.low, whole.high) <= INT_MAX:
                return operand_value(found, value.dtype)
    return value


def _ratio(value: Expr) -> Ratio:
    if value.dtype in ("int64", "int32", "bool", "float32", "float64"):
        if isinstance(value, Const):
            if math.isfinite(value.value):
                return value.value.as_integer_ratio()
        elif isinstance(value, IndexValue):
            return sized(value.index), 1
        elif isinstance(value, Guard):
            return _ratio(value.inside if 0 <= sized(value.index) < value.extent else value.outside)
        elif isinstance(value, Op):
            if value.name == "where":
                return _ratio(value.args[1 if _ratio(value.args[0])[0] else 2])
            operands = _needing(value, lambda: list(map(_ratio, value.args)))
            if (found := _applied(value, *operands)) is not None:
                return found
    raise NeedsStatic(value.symbols)


def _needing(value: Expr, work: Callable[[], list[Ratio]]) -> list[Ratio]:
    """A constant that is no ratio has no symbols of its own to blame."""
    try:
        return work()
    except NeedsStatic as need:
        raise NeedsStatic(need.symbols or value.symbols) from None


def _applied(value: Op, first: Ratio, second: Ratio = (0, 1)) -> Ratio | None:
    name, (a, m), (b, n) = value.name, first, second
    if name == "cast" and not is_float(value.dtype):
        return (int(not _equal(a, 0)) if value.dtype == "bool" else _truncated(a, m)), 1
    if name in ("floor", "ceil"):
        return (a // m if name == "floor" else -(-a // m)), 1
    if _FINEST % m or _FINEST % n:
        return None
    if name in ("cast", "unrounded", "neg", "abs"):
        return (-a if name == "neg" or (name == "abs" and a < 0) else a), m
    if name == "mul":
        return _reduced(a * b, m * n)
    if name == "div" and is_float(value.dtype):
        return None if is_live(b) or b <= 0 else _reduced(a * n, m * b)
    if name in ("div", "mod", "fmod") and not is_float(value.dtype) and b > 0:
        return {"div": _truncated(a, b), "mod": a % b}.get(name, a - _truncated(a, b) * b), 1
    if name in _COMPARISONS:
        return int(_COMPARISONS[name](a * n, b * m)), 1
    if value.dtype == "bool":
        return (_LOGIC[name](a, b), 1) if name in _LOGIC else None
    return _reduced(_SUMS[name](a * n, b * m), m * n) if name in _SUMS else None


def _reduced(numerator: int, denominator: int) -> Ratio:
    index = index_of(numerator)
    common = math.gcd(denominator, index.offset, *(factor for _, factor in index.terms))
    return numerator // common, denominator // common


def _truncated(numerator: int, denominator: int) -> int:
    return numerator // denominator if denominator == 1 or numerator >= 0 else -(-numerator // denominator)


def _equal(a: int, b: int) -> bool:
    difference = a - b
    if isinstance(difference, Size) and not difference.typical:
        raise NeedsStatic(difference.symbols)
    return difference >= 0 >= difference


_COMPARISONS: dict[str, Callable[[int, int], bool]] = {"eq": _equal, "lt": operator.lt, "le": operator.le}
_SUMS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "min": smaller,
    "max": larger,
}
_LOGIC: dict[str, Callable[[int, int], int]] = {
    "and": min,
    "min": min,
    "or": max,
    "max": max,
    "xor": operator.xor,
    "not": lambda a, _: 1 - a,
}
