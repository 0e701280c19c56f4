"""Products with weights that are quantised in blocks, or to under 8 bits, unpack them as they multiply.

They have one layout, which suits a product with one vector and with many alike.
"""

from __future__ import annotations

import math
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import NamedTuple

from ridgefuse.codegen.skeletons.products import core_of
from ridgefuse.ir.constants import Constant, computed
from ridgefuse.ir.expr import Expr, Op, Read, Reduce, Tensor, guard, read_replacer, reduce, substitute
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.index import Index, Var
from ridgefuse.ir.node import walk
from ridgefuse.ir.size import is_live
from ridgefuse.ir.stage import Stage, axes, define, tensors_read
from ridgefuse.ir.types import BYTE_TYPES, TINY_INTEGERS
from ridgefuse.passes.overrides import Overrides
from ridgefuse.passes.rewrite.simplify import inlined, prune
from ridgefuse.passes.tiling.pricing import Pricer

_RUNS = (32, 16, 8)  # of terms under one scale; 32 values of 4 bits are one load
_FEW_ROWS = 8  # with more, a scaled weight is used so often that its scaling costs little


class _Product(NamedTuple):
    """The sum along a variable of `other * steps * scale`."""

    along: Var
    other: Expr
    steps: Expr
    scale: Expr


def unpack_in_products(graph: StageGraph, overrides: Overrides, *, fusing: bool) -> StageGraph:
    constants, stages, orders = graph.constants, [], dict[str, list[int]]()
    widening: dict[Tensor, Stage] = {}  # each in terms of constants alone
    for stage in graph.stages:
        sources = {
            tensor: source
            for tensor in stage.inputs
            if (source := widening.get(tensor))
            and (fusing or source.nodes[-1:] == stage.nodes[-1:])
            and not overrides.forbids((*source.nodes, *stage.nodes))
        }
        whole = inlined(stage, sources)
        if found := _product(whole, constants):
            stage, orders = whole, _orders(found, constants) | orders
        elif _only_unpacks(whole, constants):
            widening[stage.output] = whole
        stages.append(stage)
    return _turned(replace(graph, stages=tuple(stages)), orders) if orders else graph


def choose_scaled_sums(graph: StageGraph, pricer: Pricer) -> StageGraph:
    """Scale each block's sum instead of each weight, where that is quicker."""

    def best(stage: Stage) -> Stage:
        found = _product(stage, graph.constants)
        scaled = found and _rows(stage, found) <= _FEW_ROWS and _scaled_sums(found)
        if not scaled:
            return stage
        return min(replace(stage, body=scaled), stage, key=lambda s: pricer.stages_ms([s], graph.constants))

    return replace(graph, stages=tuple(map(best, graph.stages)))


def _only_unpacks(stage: Stage, constants: Container[Tensor]) -> bool:
    of_weights = stage.inputs and all(tensor in constants for tensor in stage.inputs) and not stage.is_live
    return bool(of_weights) and not stage.box and Reduce not in map(type, walk([stage.body]))


def _product(stage: Stage, constants: Container[Tensor]) -> _Product | None:
    match stage.body:
        case Reduce(reducer="add", over=(along,), body=Op(name="mul", args=factors), dtype="float32"):
            pairs = factors, factors[::-1]
        case _:
            return None
    for other, weight in pairs:
        core = core_of(weight)
        if type(core) is Op and core.name == "mul" and all(t in constants for t in tensors_read([core])):
            steps, scale = core.args
            types = {tensor.dtype for tensor in tensors_read([steps])}
            in_blocks = along in scale.variables and not types.isdisjoint(BYTE_TYPES)
            if (in_blocks or not types.isdisjoint(TINY_INTEGERS)) and not is_live(along.live):
                return _Product(along, other, steps, scale)
    return None


def _orders(product: _Product, constants: Mapping[Tensor, Constant]) -> dict[str, list[int]]:
    """The order of each weight's axes, by its key. Values run along the sum, and scales across it."""
    reads = [node for node in walk([product.steps, product.scale]) if type(node) is Read]
    values = max(reads, key=lambda read: read.tensor.size)

    def order(read: Read) -> list[int]:
        summed = [product.along in index.variables for index in read.indices]
        return sorted(range(len(summed)), key=summed.__getitem__, reverse=read is not values)

    return {constants[read.tensor].key: order(read) for read in reads}


def _turned(graph: StageGraph, orders: Mapping[str, list[int]]) -> StageGraph:
    """Every reader takes the one copy, as a lookup in a table that is also the output head does."""
    constants = dict(graph.constants)

    def turned(read: Read) -> Expr:
        source = read.tensor
        order = orders.get(graph.constants[source].key, []) if source in graph.constants else []
        if order == sorted(order):
            return read
        copy = define(
            f"{source.name}:turned",
            [source.shape[axis] for axis in order],
            lambda *at: source[[at[order.index(axis)] for axis in range(source.rank)]],
        )
        constants[copy.output] = computed(copy, constants)
        return copy.output[[read.indices[axis] for axis in order]]

    rewrite = read_replacer(turned)
    stages = tuple(replace(stage, body=rewrite(stage.body)) for stage in graph.stages)
    return prune(replace(graph, stages=stages, constants=constants))


def _rows(stage: Stage, product: _Product) -> int:
    return math.prod(var.typical for var in axes(stage.shape) if var not in product.steps.variables)


def _scaled_sums(product: _Product) -> Expr | None:
    along = product.along

    def shares_scale(run: int) -> bool:
        block, step = Var("_block", -(-along.extent // run)), Var("_step", run)
        return step not in substitute(product.scale, {along: block.index * run + step.index}).variables

    def term(k: Index) -> Expr:
        other, steps = (substitute(factor, {along: k}) for factor in (product.other, product.steps))
        return guard(k, along.extent, other, 0) * steps

    def scaled(block: Index) -> Expr:
        total = reduce("add", [run], lambda step: term(block * run + step))
        return total * substitute(product.scale, {along: block * run})

    run = next(filter(shares_scale, _RUNS), 0)
    return reduce("add", [-(-along.extent // run)], scaled) if 0 < run < along.extent else None
