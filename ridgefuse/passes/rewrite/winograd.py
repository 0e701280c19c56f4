"""3×3 convolutions by Winograd's minimal filtering, where the cost model finds that quicker.

A tile of m×m outputs takes (m + 2)² multiplications for each pair of channels instead of 9m²: transform
the input, multiply by the transformed weights, and transform back. An infinity or NaN in the input
reaches its whole tile, and rounding errors are a few times those of the direct sum.
"""

from __future__ import annotations

import math
from collections.abc import Container
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np

from ridgefuse.ir.constants import Constant, computed, literal
from ridgefuse.ir.expr import Expr, Op, Read, Reduce, Tensor, guard, reduce, substitute
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.index import ZERO, Index, Var
from ridgefuse.ir.stage import Stage, axes, define
from ridgefuse.ir.types import Array
from ridgefuse.passes.fusion.groups import group_of
from ridgefuse.passes.tiling.pricing import Pricer

# The points at which the polynomials are evaluated, besides infinity. Small ones keep rounding small.
_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 0.5, -2)}
_FEWEST_CHANNELS = 16


@dataclass(frozen=True)
class Winograd:
    stages: tuple[Stage, Stage, Stage]
    weights: Stage  # over the old weights and a table
    tables: dict[Tensor, Array]


def choose_winograd(graph: StageGraph, pricer: Pricer) -> StageGraph:
    constants: dict[Tensor, Constant] = dict(graph.constants)
    stages: list[Stage] = []
    chosen: dict[object, int | None] = {}  # by structure, so that a repeated layer is priced once
    for stage in graph.stages:
        if not isinstance(stage.body, Reduce) or len(stage.body.over) != 3:
            stages.append(stage)
            continue
        group = group_of(stage, constants)
        key = group.kernel, pricer.layouts_of(group)
        if key not in chosen:
            chosen[key] = _best_tile(stage, constants, pricer)
        tile = chosen[key]
        found = winograd_stages(stage, constants, tile) if tile else None
        if found:
            constants.update({table: literal(values) for table, values in found.tables.items()})
            constants[found.weights.output] = computed(found.weights, constants)
            pricer.pinned.update(part.output for part in found.stages[:2])
        stages += found.stages if found else [stage]
    return replace(graph, stages=tuple(stages), constants=constants)


def winograd_stages(
    stage: Stage, constants: Container[Tensor], tile: int, prefix: str = ""
) -> Winograd | None:
    """The stage by tiles of `tile` × `tile` outputs, if it is a float32 3×3 convolution of stride 1."""
    match = _match(stage, constants)
    if match is None:
        return None
    image, weight, (c, i, j) = match
    (batch, outputs, height, width), (n, o, y, x) = stage.shape, axes(stage.shape)
    span, name = tile + 2, f"{prefix}{stage.output.name}"
    inner, outer = math.gcd(c.extent, 8), math.gcd(outputs, 8)
    grid = (batch, -(-height // tile), -(-width // tile))
    before, filtering, after = _matrices(tile)
    into, spread, back = (
        Tensor(f"{prefix}winograd{tile}:{k}", m.shape, "float32") for k, m in enumerate(_matrices(tile))
    )

    def transformed(a: Index, b: Index, block: Index, at: Index, ty: Index, tx: Index, lane: Index) -> Expr:
        def pixel(row: Index, column: Index) -> Expr:
            value = substitute(image, {n: at, c: block * inner + lane, y: row, x: column, i: ZERO, j: ZERO})
            # A last tile may reach past the input. What it finds there would leak into its real outputs.
            return guard(row, height + 2, guard(column, width + 2, value, 0), 0)

        def column(q: Index) -> Expr:
            return reduce("add", [span], lambda p: pixel(ty * tile + p, tx * tile + q) * into[a, p])

        return reduce("add", [span], lambda q: column(q) * into[b, q])

    def filtered(a: Index, b: Index, out: Index, channel: Index) -> Expr:
        return reduce(
            "add",
            (3, 3),
            lambda p, q: substitute(weight, {o: out, c: channel, i: p, j: q}) * spread[a, b, p, q],
        )

    first = define(
        f"{stage.output.name}:tiles", (span, span, c.extent // inner, *grid, inner), transformed, stage.nodes
    )
    weights = define(f"{name}:weights", (span, span, outputs, c.extent), filtered, stage.nodes)

    def multiplied(a: Index, b: Index, block: Index, at: Index, ty: Index, tx: Index, lane: Index) -> Expr:
        def term(k: Index) -> Expr:
            return (
                first.output[a, b, k // inner, at, ty, tx, k % inner]
                * weights.output[a, b, block * outer + lane, k]
            )

        return reduce("add", [c.extent], term)

    second = define(
        f"{stage.output.name}:products", (span, span, outputs // outer, *grid, outer), multiplied, stage.nodes
    )

    def restored(at: Index, out: Index, row: Index, column: Index) -> Expr:
        def line(b: Index) -> Expr:
            place = out // outer, at, row // tile, column // tile, out % outer
            return reduce("add", [span], lambda a: second.output[(a, b, *place)] * back[row % tile, a])

        return reduce("add", [span], lambda b: line(b) * back[column % tile, b])

    third = define(stage.output.name, stage.shape, restored, stage.nodes)
    return Winograd((first, second, third), weights, {into: before, spread: filtering, back: after})


def _best_tile(stage: Stage, constants: Container[Tensor], pricer: Pricer) -> int | None:
    times: dict[int | None, float] = {}
    for tile in _POINTS:
        if found := winograd_stages(stage, constants, tile):
            times[tile] = pricer.stages_ms(found.stages, {*found.tables, found.weights.output})
    if times:
        times[None] = pricer.stages_ms([stage], constants)
    return min(reversed(times), key=times.__getitem__, default=None)  # the direct sum wins a tie


def _match(stage: Stage, constants: Container[Tensor]) -> tuple[Expr, Expr, tuple[Var, ...]] | None:
    """The image and the weight whose product is summed, and the channel and window variables."""
    body = stage.body
    if not (isinstance(body, Reduce) and body.reducer == "add" and body.dtype == "float32" and not stage.box):
        return None
    if len(stage.shape) != 4 or [var.extent for var in body.over[1:]] != [3, 3]:
        return None
    if not (isinstance(body.body, Op) and body.body.name == "mul"):
        return None
    (image, weight), (c, i, j), (_, o, y, x) = body.body.args, body.over, axes(stage.shape)
    slid = substitute(image, {y: y.index + i.index, x: x.index + j.index, i: ZERO, j: ZERO})
    dense = isinstance(weight, Read) and weight.tensor in constants and weight.variables == {o, c, i, j}
    wide = all(extent >= _FEWEST_CHANNELS and extent % 4 == 0 for extent in (c.extent, o.extent))
    slides = slid is image and {y, x} <= image.variables and o not in image.variables
    return (image, weight, body.over) if dense and wide and slides else None


@cache
def _matrices(tile: int) -> tuple[Array, Array, Array]:
    """Toom-Cook's matrices for the input, for the weights (both of their axes at once) and for the output."""

    def evaluation(terms: int) -> Array:
        powers = [[float(point) ** power for power in range(terms)] for point in _POINTS[tile]]
        return np.array([*powers, [0] * (terms - 1) + [1]])

    interpolation = np.linalg.inv(evaluation(tile + 2)).T
    # Moving each row's scale into the weights, which are transformed once, leaves the input's matrix exact.
    scales = np.array([math.prod(p - q for q in _POINTS[tile] if q != p) for p in _POINTS[tile]] + [1.0])
    before, weights = np.round(interpolation * scales[:, None], 9), evaluation(3) / scales[:, None]
    both = np.array([np.outer(weights[a], weights[b]) for a, b in product(range(tile + 2), repeat=2)])
    matrices = before, both.reshape(tile + 2, tile + 2, 3, 3), evaluation(tile).T
    return tuple(np.ascontiguousarray(matrix, np.float32) for matrix in matrices)  # type: ignore[return-value]
