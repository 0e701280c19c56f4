"""The schedules that the skeletons in registers offer for a kernel, and building any schedule."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from ridgefuse.codegen.loops.nest import Nest, stride
from ridgefuse.codegen.loops.reductions import FOLD_TERMS, Sweep
from ridgefuse.codegen.refusal import Refused
from ridgefuse.codegen.skeletons.attention import build_attention
from ridgefuse.codegen.skeletons.block_attention import AttentionBlocking, attention_of
from ridgefuse.codegen.skeletons.block_product import Blocking
from ridgefuse.codegen.skeletons.matrix_attention import build_matrix_attention
from ridgefuse.codegen.skeletons.matrix_tile import build_matrix_tile
from ridgefuse.codegen.skeletons.products import Sides, product_of, sides_of
from ridgefuse.codegen.skeletons.register_tile import build_tiled
from ridgefuse.codegen.skeletons.schedule import (
    AnySchedule,
    AttentionSchedule,
    BlockSchedule,
    Forms,
    Schedule,
    SequenceSchedule,
    Skeleton,
    TransposeSchedule,
)
from ridgefuse.codegen.skeletons.sequence import build_sequence
from ridgefuse.codegen.skeletons.shared_attention import build_shared_attention
from ridgefuse.codegen.skeletons.shared_tile import build_shared_tile
from ridgefuse.codegen.skeletons.transpose import build_transpose, transpose_of
from ridgefuse.ir.expr import Op, Read
from ridgefuse.ir.index import Div, Index, Var
from ridgefuse.ir.node import walk
from ridgefuse.ir.program import Program
from ridgefuse.ir.values import Fold, Form
from ridgefuse.target.device import DeviceInfo, Features

# The longest window that is unrolled whole.
_WINDOW = 7
_FEWEST_TRANSFORMED = 8
_ATTENTION_WIDTHS = (128, 64, 32, 16, 4)
Sizes = tuple[int, ...]


@dataclass(frozen=True)
class Direction:
    """Axes, fastest first, along which a tile may grow to `most` elements."""

    axes: tuple[int, ...]
    most: int


@dataclass(frozen=True)
class Family:
    """Schedules that differ only in their tile, their unrolling and the size of their workgroups."""

    skeleton: Skeleton
    lanes: tuple[int, ...]
    groups: tuple[int, ...]
    directions: tuple[Direction, ...]
    teams: tuple[tuple[int, int], ...]  # invocations per workgroup, and per reduction
    fixed: tuple[tuple[int, int], ...] = ()  # axes whose tile size is settled

    def tiles(self, extents: Sizes) -> Iterator[Sizes]:
        ones = dict.fromkeys(range(len(extents)), 1)
        for parts in product(
            *(_growths(direction, extents) for direction in self.directions), [dict(self.fixed)]
        ):
            sizes = ones.copy()
            for part in parts:
                sizes.update(part)
            yield tuple(sizes.values())


def build(nest: Nest, schedule: AnySchedule, device: DeviceInfo) -> Program:
    match schedule:
        case SequenceSchedule() if len(schedule.steps) == len(nest.earlier) + 1 > 1:
            return build_sequence(nest, schedule, device)
        case _ if nest.earlier:
            pass
        case Schedule():
            return (build_attention if nest.is_online else build_tiled)(nest, schedule, device)
        case BlockSchedule(shape=shape) if (found := product_of(nest)) and (
            not shape or shape.operands == found.kind
        ):
            return (build_matrix_tile if shape else build_shared_tile)(
                Blocking(nest, found, schedule), device
            )
        case AttentionSchedule(shape=shape) if (attention := attention_of(nest)) and (
            attention.halves or not shape
        ):
            return (build_matrix_attention if shape else build_shared_attention)(
                nest, AttentionBlocking(attention, schedule), device
            )
        case TransposeSchedule() if transpose := transpose_of(nest):
            return build_transpose(nest, transpose, schedule, device)
    raise Refused(f"it is not what the {schedule.skeleton} skeleton computes")


def access_forms(features: Features) -> list[Forms]:
    uniform: list[Form] = ["storage", "texel", *(["address"] if features.device_address else [])]  # type: ignore[list-item]
    varying: list[Form] = ["storage", "texel"]
    widths = (False, True) if features.int64 else (False,)
    forms = [Forms(*pair, False, wide) for pair in product(varying, uniform) for wide in widths]
    if features.subgroup_shuffle and features.subgroup_size > 1:
        forms += [Forms(form, form, True, wide) for form in varying for wide in widths]
    return forms


def families(nest: Nest, device: DeviceInfo, lanes: int) -> tuple[Family, ...]:
    """`lanes` is the size of the device's subgroups, dependable or not."""
    found = _families(nest, device, lanes)
    return tuple(replace(family, directions=()) for family in found) if _is_emulated(nest) else found


def _is_emulated(nest: Nest) -> bool:
    """A float64 operation is a hundred instructions. Copies of it save nothing, and crash some compilers."""
    return any(type(node) is Op and node.dtype == "float64" and node.name == "mul" for node in nest.nodes)


def _families(nest: Nest, device: DeviceInfo, lanes: int) -> tuple[Family, ...]:
    number = {var: axis for axis, var in enumerate(nest.axes)}
    everything = tuple(range(len(nest.axes)))
    sizes = sorted({min(size, device.limits.invocations) for size in (lanes, max(64, lanes), 256)})
    alone = tuple((size, 1) for size in sizes[:2])
    longest = max((math.prod(var.typical for var in sweep.over) for sweep in nest.sweeps), default=0)
    teams = tuple((size, team) for size in sizes for team in sizes if 1 < team <= min(size, longest // 2))
    teams = tuple(pair for pair in teams if pair[0] in (pair[1], sizes[1]) and not pair[1] & (pair[1] - 1))
    if not nest.is_online and any(type(node) is Fold for node in nest.nodes):
        # Each step is a sum itself, so even a few are worth sharing.
        teams += tuple((sizes[1], team) for team in (4, 8, 16) if team <= longest and team < lanes)

    if nest.is_online:
        return tuple(dict.fromkeys(_attentions(nest, alone, teams)))
    rows = frozenset[Var]().union(*nest.result_axes.values())
    if nest.sweeps and len(rows) < len(nest.axes):
        spread = tuple(axis for axis in everything if nest.axes[axis] in rows)
        columns = tuple(axis for axis in everything if axis not in spread)
        directions = Direction(columns[-1:], 8), Direction(spread[-1:], 8)
        return (Family("row", spread, (), directions, alone + teams),)
    if not nest.sweeps and (fixed := _sharing_reads(nest)):
        free = [axis for axis in everything if axis not in dict(fixed)]
        return (Family("map", everything, (), (Direction(tuple(free[-1:]), 8),), alone, fixed),)
    sides = sides_of(nest)
    if sides and all(sides.own):
        return tuple(_contractions(nest, sides, alone, teams))

    second = {number[var] for var in _contiguous_in_inputs(nest)} | set(everything[-2:-1])
    first = Direction(everything[-1:], 16)
    pairs: list[tuple[Direction, ...]] = [
        (first, Direction((a,), 8)) for a in sorted(second - set(first.axes))
    ]
    found = [
        Family("map", everything, (), pair, tuple((size, 1) for size in sizes))
        for pair in pairs or [(first,)]
    ]
    found += [Family("row", everything, (), (Direction(first.axes, 8),), teams)] if teams else []
    # Where weights differ along only some axes, giving those to workgroups makes the weights uniform.
    weighted = frozenset[Var]().union(
        *(n.variables for n in nest.nodes if type(n) is Read and nest.is_constant(n))
    )
    groups = tuple(axis for axis in everything if nest.axes[axis] in weighted)
    if 0 < len(groups) < len(everything):
        rest = tuple(axis for axis in everything if axis not in groups)
        found.append(
            Family("map", rest, groups, (Direction(groups[-1:], 8), Direction(rest[:-3:-1], 16)), alone)
        )
    return tuple(found)


def unrollings(nest: Nest) -> tuple[tuple[Sizes, ...], ...]:
    """The ways to unroll all of a kernel's sweeps; each way gives a size for each of their variables."""
    each = [_unrollings(nest, sweep) for sweep in nest.sweeps]
    ways = 1 if _is_emulated(nest) else max(map(len, each), default=1)
    return tuple(
        dict.fromkeys(tuple(options[min(way, len(options) - 1)] for options in each) for way in range(ways))
    )


def activation_positions(nest: Nest, sweep: Sweep | None = None) -> list[Index]:
    nodes = walk(reduction.body for reduction in sweep.reductions) if sweep else nest.nodes
    return [node.indices[0] for node in nodes if type(node) is Read and not nest.is_constant(node)]


def _contractions(
    nest: Nest, sides: Sides, alone: tuple[tuple[int, int], ...], teams: tuple[tuple[int, int], ...]
) -> Iterator[Family]:
    def numbered(variables: Sequence[Var]) -> tuple[int, ...]:
        return tuple(axis for axis, var in enumerate(nest.axes) if var in variables)

    for mine, other in (sides.own, sides.own[::-1]):
        lanes, uniform = numbered(mine), numbered(other)
        directions = Direction(lanes[:-3:-1], 8), Direction(uniform[:-3:-1], 32)
        yield Family("contraction", lanes, numbered((*sides.batch, *other)), directions, alone)
    small = tuple(Direction(numbered(own)[-1:], 8) for own in sides.own)
    yield Family("contraction", numbered(nest.axes), (), small, alone[-1:] + teams[:1])


def _attentions(
    nest: Nest, alone: tuple[tuple[int, int], ...], teams: tuple[tuple[int, int], ...]
) -> Iterator[Family]:
    """Each tile of a query's results works its scores out again, so those tiles are few and wide."""
    peak, _, mixed = next(sweep for sweep in nest.sweeps if sweep.online).reductions
    everything, scored = tuple(range(len(nest.axes))), nest.result_axes[peak.result]
    queries = tuple(a for a in everything if nest.axes[a] in scored - mixed.factors[1].variables)
    others = tuple(axis for axis in everything if axis not in queries)
    for most in _ATTENTION_WIDTHS:
        fixed, room = [], most
        for axis in reversed([a for a in everything if nest.axes[a] not in scored]):
            fixed.append((axis, min(nest.axes[axis].extent, room)))
            room //= fixed[-1][1]
        grown = (Direction(queries[-1:], 4),)
        yield Family("attention", everything, (), grown, alone[-1:] + teams, tuple(fixed))
        if queries:
            yield Family("attention", queries, others, grown, alone, tuple(fixed))


def coarse_variables(position: Index) -> dict[Var, int]:
    """The variables that move `position` only once in so many steps."""
    found = {}
    for atom, _ in position.terms:
        if (
            type(atom) is Div
            and type(var := atom.numerator.terms[0][0]) is Var
            and atom.numerator is var.index
        ):
            found[var] = atom.divisor
    return {
        var: step for var, step in found.items() if sum(var in a.variables for a, _ in position.terms) == 1
    }


def _sharing_reads(nest: Nest) -> tuple[tuple[int, int], ...]:
    """Axes along which a few neighbouring outputs are made of the same inputs, as in a small transform."""
    positions = activation_positions(nest)
    # A transform reads several places of one tensor, which differ only by constants.
    terms, reads = next(iter(Counter(position.terms for position in positions).most_common(1)), ((), 0))
    if reads < _FEWEST_TRANSFORMED:
        return ()
    position = Index(terms, 0)
    steps = {var: var.extent for var in nest.axes if var not in position.variables} | coarse_variables(
        position
    )
    fixed = tuple(
        (axis, steps[var]) for axis, var in enumerate(nest.axes) if steps.get(var, math.inf) <= _WINDOW
    )
    return fixed if math.prod(size for _, size in fixed) <= FOLD_TERMS else ()


def _contiguous_in_inputs(nest: Nest) -> list[Var]:
    return [var for position in activation_positions(nest) for var in nest.axes if stride(position, var) == 1]


def _sizes(extent: int, most: int) -> list[int]:
    """Tile sizes for one axis: vectors and their multiples, and whatever divides it."""
    vectors = [
        size for size in (1, 2, 4, 8, 16, 24, 32) if (size < extent + 4 and size != extent + 1) or size == 1
    ]
    exact = [size for size in (2, 3, 4, 5, 6, 7, 12, 14) if extent % size == 0 or size == 4 > extent]
    return sorted(size for size in {*vectors, *exact} if size <= most)


def _growths(direction: Direction, extents: Sizes) -> list[dict[int, int]]:
    if not direction.axes:
        return [{}]
    first, extent = direction.axes[0], extents[direction.axes[0]]
    growths = [{first: size} for size in _sizes(extent, direction.most)]
    if len(direction.axes) > 1 and 2 * extent <= direction.most:
        second = direction.axes[1]
        growths += [{first: extent, second: n} for n in _sizes(extents[second], direction.most // extent)[1:]]
    return growths


def _unrollings(nest: Nest, sweep: Sweep) -> list[Sizes]:
    positions = activation_positions(nest, sweep)

    def step(var: Var) -> int:
        return min(
            (stride(position, var) for position in positions if var in position.variables), default=1 << 30
        )

    ranked = sorted(sweep.over, key=step)
    windows = [var for var in ranked[1:] if var.extent <= _WINDOW]
    # Where the nearest variable is itself a short window, a long one is still worth unrolling.
    long = next((var for var in ranked if var.extent > _WINDOW), None)
    nearest = ranked[0]
    firsts = [{nearest: size} for size in (4, 8, 16) if size <= nearest.typical] if nearest is long else []
    firsts = firsts or [{nearest: nearest.typical}]
    if long and nearest is not long:
        firsts += [{nearest: nearest.extent, long: size} for size in (2, 4)]
    wholes = [{var: var.extent for var in windows[:count]} for count in range(min(len(windows), 2) + 1)]
    ways = [{}, *(first | whole for whole in wholes for first in firsts)]
    return [tuple(way.get(var, 1) for var in sweep.over) for way in ways]
