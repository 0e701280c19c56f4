"""Products of quantised tensors by dot products of four bytes at a time, where the cost model prefers that.

Both operands are packed as signed bytes, and their zero points are taken out of the sum:
`Σ(a - p)(b - q) = Σab - qΣa - pΣb + npq`. Padding holds the zero point. The sum is exact.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce as chained

import numpy as np

from ridgefuse.ir.constants import computed
from ridgefuse.ir.expr import (
    Const,
    Expr,
    Guard,
    Op,
    Read,
    Reduce,
    Tensor,
    cast,
    const,
    guard,
    op,
    reduce_over,
    substitute,
)
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.index import Index, Var
from ridgefuse.ir.layout import blocked, innermost
from ridgefuse.ir.size import is_live
from ridgefuse.ir.stage import Stage, axes, define
from ridgefuse.ir.types import INT_MAX
from ridgefuse.passes.algorithms import Way
from ridgefuse.passes.overrides import Overrides
from ridgefuse.passes.rewrite.simplify import inlined, prune
from ridgefuse.passes.tiling.pricing import Pricer

_ONES = 0x01010101
_LONGEST = INT_MAX // 255**2


@dataclass(frozen=True)
class _Operand:
    """`(read - zero) * scale` inside the guards, and 0 outside."""

    guards: tuple[Guard, ...]
    read: Read
    zero: Expr
    scale: Expr | None

    @property
    def shift(self) -> int:
        """What makes its bytes signed."""
        return 128 if self.read.dtype == "uint8" else 0

    def axis_along(self, var: Var) -> int | None:
        """The one axis on which each four values of `var` are an aligned word, or the last a part."""
        moved = [axis for axis, index in enumerate(self.read.indices) if var in index.variables]
        if len(moved) != 1 or is_live(var.live) or any(var in each.index.variables for each in self.guards):
            return None
        index = self.read.indices[moved[0]]
        aligned = index.factor(var) == 1 and index % 4 is var.index % 4
        direct = var not in (index - var.index).variables
        extent = self.read.tensor.shape[moved[0]]
        whole = var.extent % 4 == extent % 4 == 0 or (index is var.index and var.extent == extent)
        return moved[0] if aligned and direct and whole else None


@dataclass(frozen=True)
class Dots:
    preparations: tuple[Stage, ...]  # packed operands, and their sums
    product: Stage
    result: Stage
    packed_axes: dict[Tensor, int]


def choose_dots(graph: StageGraph, pricer: Pricer, overrides: Overrides, *, fusing: bool) -> StageGraph:
    if not pricer.target.device.features.int8_dot or "dot" not in pricer.target.costs_ns:
        return graph
    constants, stages = dict(graph.constants), list[Stage]()
    centred: dict[Tensor, Stage] = {}
    for stage in graph.stages:
        found = None
        if isinstance(stage.body, Reduce):
            reachable = {
                tensor: source
                for tensor in stage.inputs
                if (source := centred.get(tensor))
                and (fusing or source.nodes[-1:] == stage.nodes[-1:])
                and not overrides.forbids((*source.nodes, *stage.nodes))
            }
            found = dot_stages(inlined(stage, reachable))
        elif not stage.box and _operand(stage.body):
            centred[stage.output] = stage
        if found and _gains(stage, found, reachable, constants, pricer):
            for part in found.preparations:
                if all(tensor in constants for tensor in part.inputs) and not part.is_live:
                    constants[part.output] = computed(part, constants)
                else:
                    stages.append(part)
            stages += [found.product, found.result]
        else:
            stages.append(stage)
    return prune(replace(graph, stages=tuple(stages), constants=constants))


def byte_products(graph: StageGraph) -> set[Stage]:
    """The stages that could be done by dot products."""
    centred = {s.output: s for s in graph.stages if not s.box and _operand(s.body)}
    sums = (stage for stage in graph.stages if isinstance(stage.body, Reduce))
    return {s for s in sums if dot_stages(inlined(s, {t: centred[t] for t in s.inputs if t in centred}))}


def dot_stages(stage: Stage) -> Dots | None:
    """The stage by dot products, if it multiplies two tensors of bytes."""
    body = stage.body
    if not isinstance(body, Reduce) or body.reducer != "add" or body.length > _LONGEST or stage.box:
        return None
    operands = [operand for factor in _arguments(body.body, "mul") if (operand := _operand(factor))]
    parameters = [part for each in operands for part in (each.zero, each.scale) if part]
    if len(operands) != 2 or any(not part.variables.isdisjoint(body.over) for part in parameters):
        return None
    fitting = [var for var in body.over if all(each.axis_along(var) is not None for each in operands)]
    along = min(fitting, key=lambda var: -var.extent % 4 / var.extent, default=None)
    if along is None:
        return None
    word = Var("_word", -(-along.extent // 4))
    # The bytes past the end of the last word are 0, so they add nothing to any sum.
    ones = guard(word.index, along.extent // 4, const(_ONES, "int32"), _ONES >> 8 * (-along.extent % 4))
    over = [word if var is along else var for var in body.over]
    name, shape = stage.output.name, stage.shape

    def named(suffix: str, own: Sequence[int], value: Expr) -> Stage:
        return Stage(Tensor(f"{name}:{suffix}", tuple(own), "int32"), value, stage.nodes)

    preparations, packed_axes, words, sums = [], {}, [], []
    zeros = [each.zero - each.shift for each in operands]
    for side, each in enumerate(operands):
        axis = each.axis_along(along)
        assert axis is not None
        packed = define(
            f"{name}:words{side}", _quartered(each.read.tensor, axis), _packer(each, axis), stage.nodes
        )
        at = [substitute(index, {along: word.index * 4}) for index in each.read.indices]
        value = packed.output[[index // 4 if own == axis else index for own, index in enumerate(at)]]
        for outer in reversed(each.guards):
            value = guard(outer.index, outer.extent, value, op("and", zeros[side], 255) * ones)
        summed = reduce_over("add", over, op("dot", value, _ONES))
        own = [var.live if var in summed.variables else 1 for var in axes(shape)]
        sums.append(named(f"sums{side}", own, summed))
        preparations.append(packed)
        packed_axes[packed.output] = axis
        words.append(value)

    product = named("dots", shape, reduce_over("add", over, op("dot", *words)))
    total = product.output[[var.index for var in axes(shape)]]
    needed = [zero is not const(0, "int32") for zero in zeros]
    for side in (0, 1):
        if needed[1 - side]:
            preparations.append(sums[side])
            total -= zeros[1 - side] * sums[side].output[[var.index for var in axes(sums[side].shape)]]
    if all(needed):
        total += zeros[0] * zeros[1] * math.prod(var.live for var in body.over)
    result = cast(total, body.dtype)
    for each in operands:
        result = result * each.scale if each.scale else result
    return Dots(tuple(preparations), product, replace(stage, body=result), packed_axes)


def _gains(
    stage: Stage, dots: Dots, sources: Mapping[Tensor, Stage], constants: Container[Tensor], pricer: Pricer
) -> bool:
    """Weights would be expanded as they are loaded, and the corrections fused, so both are priced so."""
    fixed = {
        tensor
        for part in (stage, dots.result, *dots.preparations, *sources.values())
        for tensor in part.inputs
    }
    fixed = {tensor for tensor in fixed if tensor in constants}
    weights = {tensor: source for tensor, source in sources.items() if fixed.issuperset(source.inputs)}
    running = []
    for part in dots.preparations:
        if fixed.issuperset(part.inputs) and not part.is_live:
            fixed.add(part.output)
        else:
            running.append(part)
    for tensor, axis in dots.packed_axes.items():
        if pricer.layouts and axis < tensor.rank - 1:
            whole = tensor.shape[axis] % 4 == 0
            pricer.layouts[tensor] = blocked(tensor.rank, axis, 4) if whole else innermost(tensor.rank, axis)
    pricer.layouts |= {dots.product.output: pricer.layout(stage.output)} if pricer.layouts else {}
    running.append(inlined(dots.result, {dots.product.output: dots.product}))
    expanded = [inlined(stage, weights)]
    ways = [
        Way.of("expanded products", pricer.stages_ms(expanded, fixed), expanded, fixed),
        Way.of("int8 dot products", pricer.stages_ms(running, fixed), running, fixed),
    ]
    return bool(pricer.chooser.choose("quantised product", stage.output.name, stage.nodes, ways))


def _arguments(expr: Expr, name: str) -> tuple[Expr, ...]:
    return expr.args if isinstance(expr, Op) and expr.name == name else ()


def _operand(expr: Expr) -> _Operand | None:
    guards, scale = [], None
    while isinstance(expr, Guard) and isinstance(expr.outside, Const) and expr.outside.value == 0:
        guards.append(expr)
        expr = expr.inside
    if expr.dtype == "float32":
        expr, scale = _arguments(expr, "mul") or (expr, None)
        expr = next(iter(_arguments(expr, "cast")), expr)
    wide, zero = _arguments(expr, "sub") or (expr, const(0, "int32"))
    read = next(iter(_arguments(wide, "cast")), None)
    if wide.dtype != "int32" or not isinstance(read, Read) or read.dtype not in ("int8", "uint8"):
        return None
    if isinstance(zero, Const):
        is_byte = np.iinfo(read.dtype).min <= zero.value <= np.iinfo(read.dtype).max
    else:
        is_byte = [source.dtype for source in _arguments(zero, "cast")] == [read.dtype]
    return _Operand(tuple(guards), read, zero, scale) if is_byte else None


def _quartered(tensor: Tensor, axis: int) -> list[int]:
    return [-(-extent // 4) if own == axis else extent for own, extent in enumerate(tensor.shape)]


def _packer(operand: _Operand, axis: int) -> Callable[..., Expr]:
    def byte(at: Sequence[Index], place: int) -> Expr:
        value = operand.read.tensor[[*at[:axis], at[axis] * 4 + place, *at[axis + 1 :]]]
        signed = op("and", cast(value, "int32") - operand.shift, 255)
        return guard(at[axis] * 4 + place, operand.read.tensor.shape[axis], signed, 0) * (1 << 8 * place)

    return lambda *at: chained(lambda a, b: op("or", a, b), (byte(at, place) for place in range(4)))
