"""Stages evaluated with numpy: this folds constants, packs weights and checks microbenchmarks."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ridgefuse.errors import ModelError
from ridgefuse.ir.expr import (
    Const,
    Expr,
    Guard,
    IndexValue,
    Lookup,
    Op,
    Read,
    Reduce,
    Require,
    Shifted,
    Tensor,
)
from ridgefuse.ir.faults import MESSAGES, faults
from ridgefuse.ir.index import Div, Formula, Index, Mod, Var, flatten
from ridgefuse.ir.node import Node
from ridgefuse.ir.scalar import OPS
from ridgefuse.ir.stage import Stage, axes
from ridgefuse.ir.types import Array, is_float, working

# Larger grids are evaluated in halves, which bounds the memory of index arrays and keeps them in cache.
_GRID_ELEMENTS = 1 << 20
Ranges = dict[Var, range]


def evaluate(stage: Stage, arrays: Mapping[Tensor, Array]) -> Array:
    """The stage's elements, given those of its inputs."""
    if 0 in stage.shape:
        return np.zeros(stage.shape, stage.output.dtype)
    flat = {tensor: np.asarray(arrays[tensor]).reshape(-1) for tensor in stage.inputs}
    ranges = {var: range(var.extent) for var in axes(stage.shape)}
    with np.errstate(all="ignore"):
        for kind, fault in faults(stage.body).items():
            if np.any(_Grid(ranges, flat).value(fault)):
                raise ModelError(f"in {', '.join(map(repr, stage.nodes)) or 'a constant'}, {MESSAGES[kind]}")
        result = np.empty(stage.shape, stage.output.dtype)
        _fill(result, stage.body, ranges, flat)
    return result


def evaluate_index(index: Index, values: Mapping[Var, Any]) -> Any:
    """An index without lookups, at integers or arrays of them."""
    grid = _Grid({}, {})
    grid.done.update(values.items())
    return grid.value(index)


def _fill(result: Array, body: Expr, ranges: Ranges, flat: Mapping[Tensor, Array]) -> None:
    if result.size <= _GRID_ELEMENTS:
        result[...] = _Grid(ranges, flat).value(body)
        return
    axis, var = next((axis, var) for axis, var in enumerate(ranges) if len(ranges[var]) > 1)
    middle = len(ranges[var]) // 2
    for half in (slice(None, middle), slice(middle, None)):
        _fill(result[(slice(None),) * axis + (half,)], body, {**ranges, var: ranges[var][half]}, flat)


class _Grid:
    """Values over a grid of variables. The last variable is the last axis of every array."""

    def __init__(self, ranges: Ranges, flat: Mapping[Tensor, Array]) -> None:
        self.ranges, self.flat = ranges, flat
        self.done: dict[Node, Any] = {}
        for place, (var, span) in enumerate(reversed(ranges.items())):
            self.done[var] = np.arange(span.start, span.stop).reshape((-1,) + (1,) * place)

    def value(self, node: Node) -> Any:
        if node not in self.done:
            self.done[node] = self._compute(node)
        return self.done[node]

    def _compute(self, node: Node) -> Any:
        match node:
            case Index():
                terms = sorted((factor * self.value(atom) for atom, factor in node.terms), key=np.size)
                return sum(terms, node.offset)
            case Div():
                return self.value(node.numerator) // node.divisor
            case Mod():
                return self.value(node.numerator) % node.divisor
            case Formula():
                return node.of(self.value(node.left), self.value(node.right))
            case Lookup():
                return np.clip(np.asarray(self.value(node.value), np.int64), 0, node.high)
            case Const():
                return np.asarray(node.value, working(node.dtype))
            case IndexValue():
                return np.asarray(self.value(node.index), np.int32)
            case Read():
                position = self.value(flatten(node.indices, node.tensor.shape))
                return np.asarray(self.flat[node.tensor].take(position, mode="clip"), working(node.dtype))
            case Op(name="cast", args=(Op(name="unrounded") as value,)):
                return self.value(value)
            case Op(name="cast"):
                return np.asarray(self.value(node.args[0]).astype(node.dtype), working(node.dtype))
            case Op():
                return np.asarray(OPS[node.name].numpy(*map(self.value, node.args)), working(node.dtype))
            case Guard():
                index = self.value(node.index)
                inside = (index >= 0) & (index < node.extent)
                return np.where(inside, self.value(node.inside), self.value(node.outside))
            case Require() | Shifted():
                return self.value(node.value)
            case Reduce():
                return self._reduce(node, {var: range(var.extent) for var in node.over})
        raise TypeError(f"{type(node).__name__} has no numpy value")

    def _reduce(self, node: Reduce, over: Ranges) -> Any:
        # The reduced variables go first, so that the result lines up with this grid's arrays.
        # A variable that is shadowed or unused keeps its axis under another name.
        outer = {
            var if var in node.variables else Var(f"unused{place}", 1): span
            for place, (var, span) in enumerate(self.ranges.items())
        }
        ranges = {**over, **outer}
        body, combine = node.body, OPS[node.reducer].numpy
        assert isinstance(combine, np.ufunc)
        product = node.reducer == "add" and isinstance(body, Op) and body.name == "mul"
        parts = body.children if product and is_float(body.dtype) else (body,)
        size = max(math.prod(len(ranges[var]) for var in part.variables) for part in parts)
        widest = max(over, key=lambda var: len(over[var]))
        if size > 4 * _GRID_ELEMENTS and (middle := len(over[widest]) // 2):
            halves = over[widest][:middle], over[widest][middle:]
            return combine(*(self._reduce(node, {**over, widest: half}) for half in halves))
        grid = _Grid(ranges, self.flat)
        reduced = tuple(len(span) for span in over.values())
        values = []
        for part in parts:
            value = np.asarray(grid.value(part))
            value = value.reshape((1,) * (len(ranges) - value.ndim) + value.shape)
            kept = value.shape[len(over) :]
            values.append(np.broadcast_to(value, reduced + kept).reshape(-1, *kept))
        if len(values) == 2:
            return np.asarray(np.einsum("k...,k...->...", *values, optimize=True))
        return np.asarray(combine.reduce(values[0], axis=0, dtype=working(node.dtype)))
