"""3×3 convolutions by Winograd's minimal filtering, where the cost model finds that quicker.

A tile of m×m outputs takes (m + 2)² multiplications for each pair of channels instead of 9m²: transform
the input, multiply by the transformed weights, and transform back. With tiles of 2×2, an output still
depends on its own window alone, and sums of small whole numbers are exact. In larger tiles the other inputs
cancel only up to rounding, so those need `fast_math`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np

from ridgefuse.ir.constants import Constant, computed, literal
from ridgefuse.ir.expr import Expr, Op, Read, Reduce, Tensor, as_result, cast, guard, reduce, substitute
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.index import ZERO, Index, Var
from ridgefuse.ir.stage import Stage, axes, define
from ridgefuse.ir.types import Array
from ridgefuse.passes.algorithms import Way
from ridgefuse.passes.fusion.groups import group_of
from ridgefuse.passes.options import Options
from ridgefuse.passes.rewrite.precision import halved, retyped
from ridgefuse.passes.tiling.pricing import Pricer

# The points at which the polynomials are evaluated, besides infinity. Small ones keep rounding small.
_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 0.5, -2)}
_FEWEST_CHANNELS = 16


@dataclass(frozen=True)
class Winograd:
    stages: tuple[Stage, Stage, Stage]
    weights: Stage  # over the old weights and a table
    tables: dict[Tensor, Array]


def choose_winograd(graph: StageGraph, pricer: Pricer, options: Options) -> StageGraph:
    tiles, features = tuple(_POINTS) if options.fast_math else (2,), pricer.target.device.features
    # Rounding the transforms adds an error that a float16 file does not ask for, and matrix units do without.
    halves = pricer.tiler.half_sums and all(shape.of_bytes for shape in features.matrices)
    constants: dict[Tensor, Constant] = dict(graph.constants)
    stages: list[Stage] = []
    priced: dict[object, dict[int | None, Way]] = {}  # by structure, so that a repeated layer is priced once
    for stage in graph.stages:
        if not isinstance(stage.body, Reduce) or len(stage.body.over) != 3:
            stages.append(stage)
            continue
        group = group_of(stage, constants)
        key = group.kernel, pricer.layouts_of(group)
        if key not in priced:
            priced[key] = _ways(stage, constants, pricer, tiles, halves)
        tile, ways = None, priced[key]
        if ways:
            tile = list(ways)[
                pricer.chooser.choose("convolution", stage.output.name, stage.nodes, [*ways.values()])
            ]
        found = winograd_stages(stage, constants, tile, halves=halves) if tile else None
        if found:
            constants.update({table: literal(values) for table, values in found.tables.items()})
            constants[found.weights.output] = computed(found.weights, constants)
            if halves:
                half, constants[half] = halved(found.weights.output, constants[found.weights.output])
            pricer.pinned.update(part.output for part in found.stages[:2])
        stages += found.stages if found else [stage]
    return replace(graph, stages=tuple(stages), constants=constants)


def winograd_stages(
    stage: Stage, constants: Container[Tensor], tile: int, prefix: str = "", *, halves: bool = False
) -> Winograd | None:
    """The stage by tiles of `tile` × `tile` outputs, if it is a float32 3×3 convolution of stride 1.

    With `halves`, the transformed input and weights are float16.
    """
    match = _match(stage, constants)
    if match is None:
        return None
    image, weight, (c, i, j) = match
    (batch, outputs, height, width), (n, o, y, x) = stage.shape, axes(stage.shape)
    span, name = tile + 2, f"{prefix}{stage.output.name}"
    inner, outer = math.gcd(c.extent, 8), math.gcd(outputs, 8)
    grid = (batch, -(-height // tile), -(-width // tile))
    before, filtering, after = _matrices(tile)
    spread = Tensor(f"{prefix}winograd{tile}", filtering.shape, "float32")

    def transformed(a: Index, b: Index, block: Index, at: Index, ty: Index, tx: Index, lane: Index) -> Expr:
        def pixel(row: Index, column: Index) -> Expr:
            value = substitute(image, {n: at, c: block * inner + lane, y: row, x: column, i: ZERO, j: ZERO})
            # A last tile may reach past the input. What it finds there would leak into its real outputs.
            return guard(row, height + 2, guard(column, width + 2, value, 0), 0)

        value = _applied(
            before, b, lambda q: _applied(before, a, lambda p: pixel(ty * tile + p, tx * tile + q))
        )
        return as_result(value, "float16" if halves else "float32")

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
    stored = retyped(weights.output, "float16", ":fp16") if halves else weights.output

    def multiplied(a: Index, b: Index, block: Index, at: Index, ty: Index, tx: Index, lane: Index) -> Expr:
        def term(k: Index) -> Expr:
            pixels = first.output[a, b, k // inner, at, ty, tx, k % inner]
            return cast(pixels, "float32") * cast(stored[a, b, block * outer + lane, k], "float32")

        return reduce("add", [c.extent], term)

    second = define(
        f"{stage.output.name}:products", (span, span, outputs // outer, *grid, outer), multiplied, stage.nodes
    )

    def restored(at: Index, out: Index, row: Index, column: Index) -> Expr:
        place = out // outer, at, row // tile, column // tile, out % outer
        return _applied(
            after,
            column % tile,
            lambda b: _applied(after, row % tile, lambda a: second.output[(a, b, *place)]),
        )

    third = define(stage.output.name, stage.shape, restored, stage.nodes)
    return Winograd((first, second, third), weights, {spread: filtering})


def _applied(matrix: Array, row: Index, value: Callable[[int], Expr]) -> Expr:
    """One element of the matrix times a vector. A value whose factor is 0 takes no part, whatever it is."""
    values, choices = [value(place) for place in range(matrix.shape[1])], list[Expr]()
    for factors in matrix.tolist():
        (first, lead), *terms = sorted(
            ((f, v) for f, v in zip(factors, values, strict=True) if f), key=lambda term: -term[0]
        )
        total = lead * first
        for factor, term in terms:
            total = total + term * factor if factor > 0 else total - term * -factor
        choices.append(total)
    chosen = choices[-1]
    for number in reversed(range(len(choices) - 1)):
        chosen = guard(row, number + 1, choices[number], chosen)
    return chosen


def _ways(
    stage: Stage, constants: Container[Tensor], pricer: Pricer, tiles: Sequence[int], halves: bool
) -> dict[int | None, Way]:
    """By the size of tile, the direct sum first. None at all where that is the only one."""
    ways: dict[int | None, Way] = {}
    for tile in tiles:
        if found := winograd_stages(stage, constants, tile, halves=halves):
            name, weights = f"Winograd F({tile}×{tile}, 3×3)", found.stages[1].inputs[1:]
            steps = [f"{name}, {step}" for step in ("input transform", "products", "output transform")]
            ways[tile] = Way.of(name, pricer.stages_ms(found.stages, weights), found.stages, weights, steps)
    if not ways:
        return {}
    return {
        None: Way.of("direct convolution", pricer.stages_ms([stage], constants), [stage], constants),
        **ways,
    }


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
    read = weight.args[0] if isinstance(weight, Op) and weight.name == "cast" else weight
    dense = isinstance(read, Read) and read.tensor in constants and weight.variables == {o, c, i, j}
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
