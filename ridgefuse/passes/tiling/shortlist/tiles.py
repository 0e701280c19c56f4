"""Rough counts for the schedules that keep a tile in registers."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress, product
from typing import Any

import numpy as np

from ridgefuse.codegen.loops.builder import TEAM_RADIX
from ridgefuse.codegen.loops.nest import Nest, Output, stride
from ridgefuse.codegen.loops.words import left_to_device
from ridgefuse.codegen.skeletons.candidates import Family, Sizes, coarse_variables, families, unrollings
from ridgefuse.codegen.skeletons.register_tile import strip_width, tile_registers
from ridgefuse.codegen.skeletons.schedule import Forms, Schedule, in_strips
from ridgefuse.costmodel.counts import LONG_BODY, counts_of, operation_counts, product_class
from ridgefuse.costmodel.timing import spilled
from ridgefuse.ir.expr import Expr, Guard, Op, Read
from ridgefuse.ir.index import Index, Var
from ridgefuse.ir.node import NO_VARIABLES, walk
from ridgefuse.ir.program import BASE_REGISTERS, LOADED_AT_ONCE
from ridgefuse.ir.types import WIDE_TYPES, Array, per_word
from ridgefuse.ir.values import Fold, Register, Unrolled
from ridgefuse.passes.tiling.shortlist.rough import (
    MOST_CODE,
    NARROWING,
    UNFIT,
    RoughWork,
    load_counts,
    read_bytes,
    rough_ms,
)
from ridgefuse.target.classes import LINE_BYTES, store_class
from ridgefuse.target.schema import Target

# Larger tiles take a driver seconds to compile, and gain little.
MOST_RESULTS = 256
# More sums than this spread their loads no further to speak of, and cost far more to carry round a loop:
# products with 192 to 256 took 15% to 40% longer on lavapipe than their counts say.
MOST_SUMS = 128
# What a driver makes of a word's load or store, and of an exp, in instructions.
_ACCESS_CODE, _SPECIAL_CODE = 12, 16
# A family, a tile, an unrolling, and the invocations in a workgroup and in a team.
Row = tuple[Family, Sizes, tuple[Sizes, ...], tuple[int, int]]


@dataclass(frozen=True, eq=False)
class Candidates:
    """Schedules as rows of arrays. Columns are the nest's axes, and then its sweeps' variables."""

    rows: list[Row]
    sizes: Array
    steps: Array
    in_lanes: Array
    looped: Array
    fastest: Array  # the axis along which neighbouring invocations differ
    invocations: Array
    team: Array
    workgroups: Array
    divisible: Array  # a contraction with more uniform columns than one strip holds


def ranked_tiles(nest: Nest, target: Target, forms: Forms) -> Iterator[tuple[float, Schedule]]:
    candidates = candidates_of(nest, target)
    times, strips = _Sketch(nest, candidates, target, forms).times_ms()
    for row in np.argsort(times, kind="stable"):
        schedule = schedule_at(nest, candidates, row, target, forms)
        yield float(times[row]), in_strips(schedule) if strips[row] else schedule


def candidates_of(nest: Nest, target: Target) -> Candidates:
    return _candidates(
        tuple(var.typical for var in nest.axes),
        tuple(var.typical for sweep in nest.sweeps for var in sweep.over),
        families(nest, target.device, target.machine.lanes),
        unrollings(nest),
    )


def schedule_at(nest: Nest, candidates: Candidates, row: int, target: Target, forms: Forms) -> Schedule:
    family, tile, unroll, (invocations, team) = candidates.rows[row]
    lanes, groups = (
        math.prod(nest.axes[axis].typical for axis in part) for part in (family.lanes, family.groups)
    )
    fits = math.prod(tile) + BASE_REGISTERS < target.machine.registers
    if forms.shuffled and invocations % target.device.features.subgroup_size:
        forms = Forms(forms.varying, forms.uniform, False, forms.wide)
    return Schedule(
        family.skeleton,
        tile,
        unroll,
        family.lanes,
        family.groups,
        invocations,
        forms,
        team,
        groups_inside=lanes > groups,  # the smaller operand is the one that is read again and again
        steps_outside=fits,
    )


@lru_cache(maxsize=256)
def _candidates(
    extents: Sizes, reduced: Sizes, offered: tuple[Family, ...], unrolls: tuple[tuple[Sizes, ...], ...]
) -> Candidates:
    rows: list[Row] = []
    blocks, most = [], MOST_SUMS if reduced else MOST_RESULTS
    flat = np.array([[size for sweep in unroll for size in sweep] for unroll in unrolls], float)
    for family in offered:
        tiles = [tile for tile in dict.fromkeys(family.tiles(extents)) if math.prod(tile) <= most]
        tile, unroll, team = np.indices((len(tiles), len(unrolls), len(family.teams))).reshape(3, -1)
        # Each multiply-add is at least one instruction of the kernel's code.
        longest = np.array([max(map(math.prod, way), default=1) for way in unrolls])[unroll]
        short = (np.array(tiles, float).prod(1)[tile] * longest <= MOST_CODE) | (longest == 1)
        tile, unroll, team = tile[short], unroll[short], team[short]
        rows += compress(product([family], tiles, unrolls, family.teams), short.tolist())
        roles = [
            1 if axis in family.lanes else 0 if axis in family.groups else 2 for axis in range(len(extents))
        ]
        roles.append(family.lanes[-1] if family.lanes else -1)
        parts = (
            np.array(tiles, float)[tile],
            flat[unroll],
            np.array(family.teams)[team],
            np.tile(roles, (len(tile), 1)),
        )
        blocks.append(np.hstack(parts))
    table, axes, columns = np.vstack(blocks), len(extents), len(extents) + len(reduced)
    sizes, invocations, teams, role = (
        table[:, :columns],
        table[:, columns],
        table[:, columns + 1],
        table[:, columns + 2 : -1],
    )
    steps = np.ceil(np.array(extents + reduced) / sizes)
    lanes, groups = (np.where(role == kind, steps[:, :axes], 1).prod(1) for kind in (1, 0))
    workgroups = np.ceil(lanes * teams / invocations) * groups
    in_lanes = (role == 1) & (steps[:, :axes] > 1)
    across, down = (np.where(role == kind, sizes[:, :axes], 1).prod(1) for kind in (0, 1))
    divisible = (across > strip_width(down)) & (offered[0].skeleton == "contraction")
    fastest = table[:, -1].astype(int)
    return Candidates(
        rows, sizes, steps, in_lanes, role == 2, fastest, invocations, teams, workgroups, divisible
    )


class _Sketch:
    def __init__(self, nest: Nest, candidates: Candidates, target: Target, forms: Forms) -> None:
        self.nest, self.candidates, self.target, self.forms = nest, candidates, target, forms
        variables = (*nest.axes, *(var for sweep in nest.sweeps for var in sweep.over))
        self.columns = {var: column for column, var in enumerate(variables)}
        self.products: dict[frozenset[Var], Array] = {}
        self.coarse: dict[Var, tuple[Var, int]] = {}  # stand-ins for a variable divided by a step
        self.code = np.zeros(len(candidates.rows))  # the printed kernel's length, in instructions
        self.work = RoughWork()
        self.again_bytes: Any = 0
        self.results: dict[Expr, frozenset[Var]] = dict(nest.result_axes.items())

    def times_ms(self) -> tuple[Array, Array]:
        """Each schedule's time, and whether that is in strips."""
        nest, each, costs, work = self.nest, self.candidates, self.target.costs_ns, self.work
        axes = len(nest.axes)
        tile = each.sizes[:, :axes].prod(1)
        all_trips = chain = fmas = carried = np.zeros(len(tile))
        longest = tile
        for sweep in nest.sweeps:
            steps = each.steps[:, [self.columns[var] for var in sweep.over]]
            trips = steps.prod(1) / steps.max(1) * np.ceil(steps.max(1) / each.team)
            roots, length, slots = list[Expr](), np.zeros(len(tile)), np.zeros(len(tile))
            for reduction in sweep.reductions:
                used = nest.result_axes[reduction.result]
                times = self.copies(used.union(sweep.over))
                slots, length = slots + self.copies(used), length + times
                if kind := product_class(reduction.reducer, reduction.body):
                    roots += reduction.factors
                    work.add({kind: trips * times})
                else:
                    roots.append(reduction.body)
                    combining = operation_counts(reduction.reducer, reduction.body.dtype)
                    work.add(combining, trips * times)
                    if reduction.body.dtype in WIDE_TYPES:
                        self.code = self.code + times * combining["alu"]
            work.add({"loop": 1, "carried": slots}, trips * (trips > 1))
            # An online sweep also rescales its sums.
            work.add({"fetch": np.maximum(1.5 * length - LONG_BODY, 0), "alu": slots * sweep.online}, trips)
            words = self.add_values(roots, frozenset(sweep.over), trips)
            chain = chain + trips * np.maximum(words / len(sweep.reductions) / LOADED_AT_ONCE, 1)
            self.add_team(slots)
            all_trips, fmas = all_trips + trips, fmas + trips * length
            longest, carried = np.maximum(longest, length), carried + trips * slots
        columns = np.ceil(np.where(each.looped, each.steps[:, :axes], 1).prod(1) / each.team)
        values = [left_to_device(output.value, self.target.device.features) for output in nest.outputs]
        self.add_values(values, frozenset(nest.axes), columns)
        for output in nest.outputs:
            self.add_stores(output, columns * tile)

        registers = tile_registers(nest, self.copies)
        spill_ns, blocks = (
            spilled(self.target.machine, registers) * costs["spill"],
            carried / self.strip_sums(),
        )
        strips = (
            ((fmas - carried) * spill_ns > blocks * costs["strip"])
            & each.divisible
            & (not self.forms.shuffled)
        )
        strips &= "fma" in work
        work.add({"strip": blocks * strips})
        code = self.code + longest + tile * len(nest.outputs) * _ACCESS_CODE / 2
        times_ms = rough_ms(
            nest,
            self.target,
            work,
            self.again_bytes,
            workgroups=each.workgroups,
            invocations=each.invocations,
            registers=registers,
            shared_bytes=0,
            length=code,
            unspilled=(fmas - carried) * strips,
            chain=chain + columns * any(type(node) is Read for node in walk(values)),
        )
        cap = self.target.device.limits.loop_trips or math.inf
        unfit = (code > max(MOST_CODE, 2 * code.min())) | (1.5 * all_trips + columns > cap)
        return np.asarray(
            np.where(unfit, UNFIT, 1) * np.where(self.fills_words(), 1, 1e3 * UNFIT) * times_ms
        ), strips

    def strip_sums(self) -> Array:
        rows = np.where(self.candidates.in_lanes, self.candidates.sizes[:, : len(self.nest.axes)], 1).prod(1)
        return np.asarray(rows * strip_width(rows))

    def copies(self, variables: frozenset[Var]) -> Array:
        if variables not in self.products:
            # A variable's coarse form adds nothing where the variable itself is there.
            counted = [
                var for var in variables if var not in self.coarse or self.coarse[var][0] not in variables
            ]
            self.products[variables] = math.prod(
                map(self.size, counted), start=np.ones(len(self.candidates.rows))
            )
        return self.products[variables]

    def size(self, var: Var) -> Array:
        if var in self.coarse:
            fine, step = self.coarse[var]
            return np.asarray(np.ceil(self.size(fine) / step))
        return np.array(var.extent) if type(var) is Unrolled else self.candidates.sizes[:, self.columns[var]]

    def read_variables(self, read: Read) -> frozenset[Var]:
        steps = {} if self.nest.is_constant(read) else coarse_variables(read.indices[0])
        coarse = {Var(f"{var}/{step}", var.extent): (var, step) for var, step in steps.items()}
        self.coarse.update(coarse)
        return read.variables.difference(steps).union(coarse)

    def add_team(self, slots: Array) -> None:
        team, features = self.candidates.team, self.target.device.features
        if team.max() > 1:
            near = np.minimum(team, features.subgroup_size if features.subgroup_shuffle else 1).clip(1)
            parts = team / near
            rounds = np.ceil(np.log(parts) / np.log(TEAM_RADIX))
            self.work.add({"shuffle": 1, "alu": 1}, slots * np.log2(near))
            through_memory = {
                "store.shared1": 1,
                "load.shared1": np.minimum(parts, TEAM_RADIX),
                "alu": np.minimum(parts, TEAM_RADIX),
            }
            self.work.add(through_memory, slots * rounds)
            self.work.add({"barrier": rounds})

    def add_values(self, roots: Sequence[Expr], loop: frozenset[Var], trips: Array) -> Any:
        """Expressions in a loop. What does not depend on it is paid once. Returns a trip's loaded words."""
        loaded: Any = 0
        arithmetic: defaultdict[frozenset[Var], Counter[str]] = defaultdict(Counter)
        used: dict[object, frozenset[Var]] = {}
        nodes = [node for node in walk(roots) if isinstance(node, Expr)]
        products = {
            n.body: kind for n in nodes if type(n) is Fold and (kind := product_class(n.reducer, n.body))
        }
        for node in nodes:
            variables = NO_VARIABLES.union(*[used.get(child, child.variables) for child in node.children])
            if type(node) is Register:
                variables = self.results[node]
            elif type(node) is Read:
                variables = self.read_variables(node)
                inside = not loop.isdisjoint(node.variables)
                loaded = loaded + inside * self.add_read(node, variables, trips if inside else 1)
            elif node in products:
                arithmetic[variables][products[node]] += 1
            elif type(node) is Op:
                arithmetic[variables].update(counts_of(node))
            elif type(node) is Fold and node.body not in products:
                arithmetic[variables].update(operation_counts(node.reducer, node.dtype))
            elif type(node) is Guard and type(node.inside) is not Guard:
                arithmetic[variables]["alu"] += 1
            used[node] = variables.difference(node.over) if type(node) is Fold else variables
        for variables, kinds in arithmetic.items():
            copies = self.copies(variables)
            self.work.add(kinds, copies * (1 if loop.isdisjoint(variables) else trips))
            self.code = self.code + copies * (kinds.total() + _SPECIAL_CODE * kinds["special"])
        return loaded

    def add_read(self, read: Read, variables: frozenset[Var], times: Any) -> Array:
        """Returns the words that it loads each time."""
        nest, each = self.nest, self.candidates
        words = self.copies(variables) * (2 if read.dtype in WIDE_TYPES else 1)
        axes = [column for column, var in enumerate(nest.axes) if var in read.variables]
        uniform = ~each.in_lanes[:, axes].any(1) & (each.team == 1)
        sharing = (
            per_word(read.dtype) if nest.is_constant(read) or nest.layouts[read.tensor.name].packed else 1
        )
        if sharing > 1:
            self.work.add({"alu": words * times * (1 if sharing == 2 else 2)})
        if nest.is_constant(read):
            vector = words % (4 * sharing) == 0
            words = np.ceil(words / sharing)
        else:
            position = read.indices[0]
            words, vector = self.overlapped(position, words), self.is_vector(position, 4 * sharing)
            words = words / np.where(self.is_vector(position, sharing), sharing, 1) if sharing > 1 else words
            self.work.add(
                {"scatter": self.scatter(position, np.where(vector, 4, 1), sharing) * words * times}
            )
        for shared, width in product((False, True), (1, 4)):
            rows = (uniform == shared) & (vector == (width == 4))
            if rows.any():
                self.work.add(load_counts(self.target, self.forms, width, shared), words * times * rows)
        self.code = self.code + words * np.where(uniform, 3, _ACCESS_CODE * np.where(vector, 0.5, 1))
        # It is fetched once more by each workgroup along the axes that it does not have.
        others = [column for column in range(len(nest.axes)) if column not in axes]
        if others:
            repeats = np.where(each.looped[:, others], 1, each.steps[:, others]).prod(1)
            spread = np.where(each.in_lanes[:, others], each.steps[:, others], 1).prod(1)
            own = np.array([var in read.variables for var in nest.axes] + [False])[each.fastest]
            first = np.where(own, each.steps[np.arange(len(spread)), each.fastest], 1)
            together = np.minimum(spread, np.maximum(each.invocations / each.team / first, 1))
            self.again_bytes = self.again_bytes + read_bytes(nest, read) * (repeats / together - 1)
        return words

    def overlapped(self, position: Index, words: Array) -> Array:
        """Take out the elements that neighbouring windows share."""
        steps = {var: stride(position, var) for var in sorted(position.variables, key=str)}
        for axis in self.nest.axes:
            for window, step in steps.items():
                if window not in self.nest.axes and 0 < step <= steps.get(axis, 0) < step * window.extent:
                    tile, taps = self.size(axis), self.size(window)
                    words = words * np.minimum(((tile - 1) * steps[axis] / step + taps) / (tile * taps), 1)
        return words

    def is_vector(self, position: Index, width: int) -> Array:
        vector = np.ones(len(self.candidates.rows), bool)
        found = False
        for atom, factor in position.terms:
            if factor % width:
                if len(atom.variables) > 1:
                    return ~vector
                for var in atom.variables:
                    size = self.size(var)
                    vector = vector & ((size * factor % width == 0) | (size >= var.extent))
                    found = found or (factor == 1 and var.extent > 2)
        return vector & found

    def scatter(self, position: Index, width: Array, sharing: int) -> Array:
        """Lines beyond the fewest, for each word."""
        each, lanes = self.candidates, self.target.machine.lanes
        strides = np.array([*(stride(position, var) for var in self.nest.axes), 0])
        rows = np.arange(len(each.fastest))
        apart = strides[each.fastest] * (each.sizes[rows, each.fastest] if self.nest.axes else 0)
        # A team's members are neighbours along its longest sum.
        summed = [var for sweep in self.nest.sweeps for var in sweep.over if var in position.variables]
        if summed and each.team.max() > 1:
            longest = max(summed, key=lambda var: var.typical)
            apart = np.where(each.team > 1, stride(position, longest) * self.size(longest), apart)
        else:
            apart = apart * (each.team == 1)
        lines = np.minimum(apart * 4 / sharing / LINE_BYTES, 1) * lanes - lanes * width * 4 / LINE_BYTES
        return np.asarray(np.maximum(lines, 0) / width)

    def add_stores(self, output: Output, values: Array) -> None:
        position, dtype = output.position, output.memory.dtype
        sharing = per_word(dtype) if self.nest.layouts[output.memory.name].packed else 1
        values = values * (2 if dtype in WIDE_TYPES else 1)
        width = np.where(self.is_vector(position, 4) & (position.offset % 4 == 0), 4 // sharing, 1)
        for words in (4,) * (sharing > 1) + (8,) * self.forms.wide:
            whole = self.is_vector(position, words * sharing) & (position.offset % (words * sharing) == 0)
            width = np.where(whole, words, width)
        for words in np.unique(width).tolist():
            self.work.add({store_class("storage", words): (width == words) / words}, values / sharing)
        self.work.add(
            {"scatter": self.scatter(position, width, sharing) / sharing, "alu": NARROWING * (sharing > 1)},
            values,
        )

    def fills_words(self) -> Array:
        fills = np.ones(len(self.candidates.rows), bool)
        for output in self.nest.outputs:
            if self.nest.layouts[output.memory.name].packed:
                whole = self.copies(frozenset(self.nest.axes)) == output.memory.size
                fills = fills & (whole if output.memory.size < 3 else self.is_vector(output.position, 4))
        return fills
