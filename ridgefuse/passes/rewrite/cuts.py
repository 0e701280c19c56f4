"""Two ways to make one stage into several that compute the same."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from ridgefuse.ir.expr import Expr, Op, Reduce, guard, identity, reduce, substitute
from ridgefuse.ir.index import Index, Var
from ridgefuse.ir.size import larger, smaller
from ridgefuse.ir.stage import Box, Stage, axes, define


def cut(stage: Stage, axis: int, edges: Sequence[int]) -> list[Stage]:
    """The stage as boxes that lie between `edges` along an axis."""
    origin = stage.box.start if stage.box else (0,) * len(stage.shape)
    parts = []
    for low, high in pairwise(edges):
        extent = larger(smaller(stage.shape[axis], high) - low, 0)
        shape = (*stage.shape[:axis], extent, *stage.shape[axis + 1 :])
        shift = [low * (place == axis) for place in range(len(shape))]
        body = stage.at([var.index + offset for var, offset in zip(axes(shape), shift, strict=True)])
        start = tuple(first + offset for first, offset in zip(origin, shift, strict=True))
        parts.append(Stage(stage.output, body, stage.nodes, Box(start, shape)))
    return parts


def in_parts(stage: Stage, body: Reduce, parts: int, *, typically: bool = False) -> list[Stage]:
    """A stage that reduces parts of the longest variable, and one that combines the parts.

    A live variable has that many parts at its capacity, or else `typically`.
    """
    long = max(body.over, key=lambda var: var.extent)
    chunk = -(-(long.typical if typically else long.extent) // (8 * parts)) * 8
    parts = -(-long.live // chunk)
    neutral = identity(body.reducer, body.dtype)

    def partial(part: Index, *at: Index) -> Expr:
        def term(*steps: Index) -> Expr:
            indices: dict[Var, Index] = dict(
                zip((*axes(stage.shape), *body.over), (*at, *steps), strict=True)
            )
            indices[long] += part * chunk
            value = substitute(body.body, indices)
            if body.reducer == "add" and isinstance(value, Op) and value.name == "mul":
                left, right = (guard(indices[long], long.live, factor, neutral) for factor in value.args)
                return left * right
            return guard(indices[long], long.live, value, neutral)

        return reduce(body.reducer, [chunk if var is long else var.live for var in body.over], term)

    first = define(f"{stage.output.name}:parts", (parts, *stage.shape), partial, stage.nodes)
    at = [var.index for var in axes(stage.shape)]
    return [first, replace(stage, body=reduce(body.reducer, [parts], lambda part: first.output[(part, *at)]))]
