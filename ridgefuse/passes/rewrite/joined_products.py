"""Products of a few rows with several weights, such as a step's queries, keys and values, as one product.

Fusing them as siblings would give each invocation several sums, and leave much of a GPU idle. Two products of
one width are left to that, since a gate then has both of its results at hand.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from ridgefuse.ir.constants import Constant, Loadable, digest
from ridgefuse.ir.expr import Expr, Read, Reduce, Tensor, read_replacer, substitute
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.index import ZERO, Index
from ridgefuse.ir.node import walk
from ridgefuse.ir.size import is_live, typical
from ridgefuse.ir.stage import Stage, axes, define
from ridgefuse.passes.algorithms import Way
from ridgefuse.passes.overrides import Overrides
from ridgefuse.passes.rewrite.simplify import inlined, joined_nodes, prune
from ridgefuse.passes.tiling.pricing import Pricer

_FEW_ROWS = 8  # with more, each product gains more from its own epilogue


def join_products(graph: StageGraph, pricer: Pricer, overrides: Overrides, *, always: bool) -> StageGraph:
    """With `always`, the weights are joined even where the products are not, as other plans may need."""
    constants, families = dict(graph.constants), defaultdict[Hashable, list[Stage]](list)
    for stage in graph.stages:
        if pattern := _pattern(stage, constants):
            families[stage.shape[:-1], pattern].append(stage)
    changed, views = dict[Stage, list[Stage]](), dict[Tensor, Stage]()
    for members in families.values():
        is_few = math.prod(map(typical, members[0].shape[:-1])) <= _FEW_ROWS
        if len(members) + len({stage.shape for stage in members}) < 4 or not (is_few or always):
            continue
        whole = _joined(members, constants)
        starts = list(accumulate((stage.shape[-1] for stage in members), initial=0))
        if is_few and not overrides.forbids(whole.nodes) and _pays(whole, members, pricer, constants):
            own = [
                _columns(stage, whole.output.__getitem__, at)
                for stage, at in zip(members, starts, strict=False)
            ]
            views |= {view.output: view for view in own}
            changed |= {stage: [view] for stage, view in zip(members, own, strict=True)}
            changed[members[0]].insert(0, whole)
        elif always:
            changed |= {
                stage: [_columns(stage, whole.at, at)] for stage, at in zip(members, starts, strict=False)
            }
    if not changed:
        return graph
    stages = (new for stage in graph.stages for new in changed.get(stage, [stage]))
    folded = (inlined(s, {t: replace(views[t], nodes=()) for t in s.inputs if t in views}) for s in stages)
    return prune(replace(graph, stages=tuple(folded), constants=constants))


def _weights(stage: Stage) -> list[Read]:
    """The reads that differ from column to column."""
    column = axes(stage.shape)[-1]
    return [node for node in walk([stage.body]) if type(node) is Read and column in node.variables]


def _pattern(stage: Stage, constants: Mapping[Tensor, Constant]) -> Expr | None:
    """A product's body without its own weights, if each of those has an axis for the columns alone."""
    if not isinstance(stage.body, Reduce) or stage.box or not stage.shape or is_live(stage.shape[-1]):
        return None
    column, blanks = axes(stage.shape)[-1], dict[Read, Expr]()
    for number, read in enumerate(_weights(stage)):
        along = [axis for axis, index in enumerate(read.indices) if column in index.variables]
        shape, indices = list(read.tensor.shape), list(read.indices)
        if read.tensor not in constants or [(indices[a], shape[a]) for a in along] != [
            (column.index, column.extent)
        ]:
            return None
        shape[along[0]], indices[along[0]] = 0, ZERO
        blanks[read] = Read(Tensor(str(number), tuple(shape), read.dtype), tuple(indices))
    pattern: Expr = read_replacer(lambda read: blanks.get(read, read))(stage.body)
    return pattern if blanks and column not in pattern.variables else None


def _joined(members: Sequence[Stage], constants: dict[Tensor, Constant]) -> Stage:
    first, width = members[0], sum(stage.shape[-1] for stage in members)
    column, wide = axes(first.shape)[-1], dict[Tensor, Tensor]()
    for reads in zip(*map(_weights, members), strict=True):
        own, axis = reads[0].tensor, reads[0].indices.index(column.index)
        wide[own] = Tensor(
            f"{own.name}:joined", (*own.shape[:axis], width, *own.shape[axis + 1 :]), own.dtype
        )
        constants[wide[own]] = _concatenated([constants[read.tensor] for read in reads], axis, wide[own])
    body = read_replacer(lambda read: Read(wide.get(read.tensor, read.tensor), read.indices))(first.body)
    shape = (*first.shape[:-1], width)
    return define(
        f"{first.output.name}:joined",
        shape,
        lambda *i: substitute(body, {column: i[-1]}),
        joined_nodes(members),
    )


def _concatenated(parts: Sequence[Constant], axis: int, whole: Tensor) -> Loadable:
    key = digest(f"joined along {axis}", *(part.key for part in parts))
    return Loadable(
        key, whole.shape, whole.dtype, lambda: np.concatenate([part.value() for part in parts], axis)
    )


def _columns(stage: Stage, element: Callable[[Sequence[Index]], Expr], start: int) -> Stage:
    *rows, column = (var.index for var in axes(stage.shape))
    return replace(stage, body=element([*rows, column + start]))


def _pays(
    whole: Stage, members: Sequence[Stage], pricer: Pricer, constants: Mapping[Tensor, Constant]
) -> bool:
    ways = [
        Way.of(name, pricer.stages_ms(stages, constants), [whole], constants)
        for name, stages in (("separate products", members), ("one product of joined weights", [whole]))
    ]
    return bool(pricer.chooser.choose("products", whole.output.name, whole.nodes, ways))
