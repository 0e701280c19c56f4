"""The map, row and contraction skeletons: each invocation keeps a tile of results in registers.

They differ only in their schedule. A map spreads every axis over invocations. A contraction spreads one
operand's axes over invocations and the other's over workgroups, so that the second is uniform. A row
loops over the axes along which its reductions are the same, alone or in a team.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ridgefuse.codegen.loops.builder import Bound, Builder, looped, slot_of, unrolled
from ridgefuse.codegen.loops.nest import Nest, guarded_variables
from ridgefuse.codegen.loops.reductions import Reduction, Sweep
from ridgefuse.codegen.skeletons.schedule import Schedule
from ridgefuse.ir.expr import Expr, Read, Reducer, guard, identity, substituter
from ridgefuse.ir.index import ZERO, Index, Var, unflatten
from ridgefuse.ir.node import walk
from ridgefuse.ir.program import BASE_REGISTERS, LOADED_AT_ONCE, Program
from ridgefuse.ir.size import is_live, steps_in, typical
from ridgefuse.ir.statements import Assign, Strips
from ridgefuse.ir.values import Register
from ridgefuse.target.device import DeviceInfo

# A tile this large runs its reduction as one loop: carrying it round nested ones costs more.
_ONE_LOOP_TILE = 32
# The sums in a strip: enough to keep two multiply-add units busy, and half of the smallest register file.
_STRIP_SUMS = 8


class Pass(NamedTuple):
    """Loops over a sweep or a part of it, their unrolled steps, and where every variable stands inside."""

    loops: list[Var]
    steps: tuple[Var, ...]
    indices: dict[Var, Index]


class _Walk(NamedTuple):
    """From `first` on, each trip takes each member of a team through `size` values of a variable."""

    first: int
    trips: int
    team: int
    size: int


def strip_width(rows: Any) -> Any:
    """The uniform columns in a strip, where each invocation has this many rows. For numbers or arrays."""
    return np.maximum(np.round(_STRIP_SUMS / rows), 1)


def tile_registers(nest: Nest, copies: Callable[[frozenset[Var]], Any]) -> Any:
    """A tile's sums and the operands in flight, given how many values some variables take once unrolled.

    For numbers or arrays.
    """
    sums = sum(copies(nest.result_axes[each.result]) for sweep in nest.sweeps for each in sweep.reductions)
    statements = [[each.body for each in sweep.reductions] for sweep in nest.sweeps]
    loaded = (
        sum(copies(node.variables) for node in walk(roots) if type(node) is Read)
        for roots in (*statements, [output.value for output in nest.outputs])
    )
    return BASE_REGISTERS + sums + np.minimum(reduce(np.maximum, loaded), LOADED_AT_ONCE)


def build_tiled(nest: Nest, schedule: Schedule, device: DeviceInfo) -> Program:
    return Tiled(nest, schedule, device).build()


class Tiled(Builder):
    def __init__(self, nest: Nest, schedule: Schedule, device: DeviceInfo) -> None:
        super().__init__(nest, device, schedule.forms)
        self.schedule = schedule
        self.steps = [steps_in(var.live, size) for var, size in zip(nest.axes, schedule.tile, strict=True)]
        self.tiles = [unrolled(f"u{axis}", size) for axis, size in enumerate(schedule.tile)]
        self.indices: dict[Var, Index] = {}
        self.bounds: list[Bound] = []
        self.invocation = Var("invocation", schedule.invocations)
        self.member = Var("member", schedule.team)

    def build(self) -> Program:
        return self.finish(
            str(self.schedule), self.emit("workgroup"), self.invocation, self.needed_registers()
        )

    def needed_registers(self) -> int:
        sizes = dict(zip(self.nest.axes, self.schedule.tile, strict=True))
        for sweep, unroll in zip(self.nest.sweeps, self.schedule.unroll, strict=True):
            sizes.update(zip(sweep.over, unroll, strict=True))
        return int(tile_registers(self.nest, lambda over: math.prod(sizes.get(v, v.extent) for v in over)))

    def emit(self, name: str) -> Var:
        """Add the kernel's statements. Returns the variable, of this name, that numbers its workgroups."""
        workgroup = self._launch(name)
        for number, sweep in enumerate(self.nest.sweeps):
            self.sweep(sweep, self.schedule.unroll[number], number)
        self._results()
        return workgroup

    def _launch(self, name: str) -> Var:
        schedule = self.schedule
        lanes = [self.steps[axis] for axis in schedule.lanes]
        groups = [self.steps[axis] for axis in schedule.groups]
        teams = schedule.invocations // schedule.team
        chunks, others = -(-math.prod(lanes) // teams), math.prod(groups)
        workgroup = Var(name, chunks * others)
        if schedule.groups_inside:
            chunk, group = workgroup.index // others, workgroup.index % others
        else:
            chunk, group = workgroup.index % chunks, workgroup.index // chunks
        position = chunk * teams + self.invocation.index // schedule.team
        outer = self.spread(group, [f"tile{axis}" for axis in schedule.groups], groups)
        inner = self.spread(position, [f"tile{axis}" for axis in schedule.lanes], lanes)
        self.spread(self.invocation.index % schedule.team, [self.member.name], [schedule.team])
        for axis, var in zip((*schedule.groups, *schedule.lanes), (*outer, *inner), strict=True):
            self._place(axis, var.index)
        if math.prod(lanes) == 1 or is_live(*lanes) or position.symbols:
            self.bounds.append((position, math.prod(lanes)))
        self.across_invocations = [var for var in (*inner, self.member) if var.extent > 1]
        self.across_workgroups += outer
        self.launch_order = [*inner, *outer] if schedule.groups_inside else [*outer, *inner]
        if schedule.team == 1 and self.across_invocations:
            self.split = {self.across_invocations[-1]: min(teams, self.lane.extent or teams)}
        return workgroup

    def _place(self, axis: int, step: Index) -> None:
        var = self.nest.axes[axis]
        self.indices[var] = step * self.schedule.tile[axis] + self.tiles[axis][1]
        self.bounds.append((self.indices[var], var.live))

    def tile_of(self, reduction: Reduction) -> tuple[tuple[Var, ...], tuple[Var, ...]]:
        """The unrolled variables along which its result differs: the workgroups', and the invocations'."""
        used = self.nest.result_axes[reduction.result]
        outer, inner = (
            tuple(var for axis in axes if self.nest.axes[axis] in used for var in self.tiles[axis][0])
            for axes in (self.schedule.groups, self.schedule.lanes)
        )
        return outer, inner

    def passes(self, sweep: Sweep, unroll: tuple[int, ...], number: int, *, joined: bool) -> list[Pass]:
        """A sweep of live length runs its whole trips with no guard, and then the rest a step at a time."""
        sizes = dict(zip(sweep.over, unroll, strict=True))
        shared = max(sweep.over, key=lambda var: var.typical / sizes[var])
        # Guarded variables loop outermost, which takes their guards out of the innermost loop.
        guarded = frozenset[Var]().union(*(guarded_variables(r.body) for r in sweep.reductions))
        walks = {}
        for var in sorted(sweep.over, key=lambda var: var not in guarded):
            team = self.schedule.team if var is shared else 1
            walks[var] = _Walk(0, steps_in(var.live, sizes[var] * team), team, sizes[var])
        ragged = [var for var in sweep.over if is_live(var.live % sizes[var])]
        if not ragged:
            return [self._pass(walks, f"k{number}", joined)]
        var = max(ragged, key=sizes.__getitem__)
        course = walks[var]
        whole = var.live // (course.size * course.team)
        done = whole * course.size * course.team
        parts = {
            f"k{number}": course._replace(trips=whole),
            f"k{number}_rest": _Walk(done, -((done - var.live) // course.team), course.team, 1),
        }
        return [self._pass(walks | {var: own}, name, joined) for name, own in parts.items() if own.trips]

    def _pass(self, walks: dict[Var, _Walk], name: str, joined: bool) -> Pass:
        trips = [course.trips for course in walks.values()]
        if joined and not is_live(*trips[1:]):
            loops = [Var(name, math.prod(trips))]
            counters = unflatten(loops[0].index, trips)
        else:
            loops = [Var(f"{name}_{depth}", count) for depth, count in enumerate(trips)]
            counters = tuple(loop.index for loop in loops)
        steps, indices = list[Var](), dict(self.indices)
        for depth, ((var, course), counter) in enumerate(zip(walks.items(), counters, strict=True)):
            digits, within = unrolled(f"s{depth}", course.size)
            member = self.member.index if course.team > 1 else ZERO
            indices[var] = (counter * course.team + member) * course.size + within + course.first
            steps += digits
        return Pass(loops, tuple(steps), indices)

    def sweep(self, sweep: Sweep, unroll: tuple[int, ...], number: int) -> None:
        schedule, sums = self.schedule, {}
        for reduction in sweep.reductions:
            tile = sum(self.tile_of(reduction), ())
            sums[reduction] = Register(reduction.result.name, slot_of(tile), reduction.result.dtype, None)
            self.body.append(
                Assign(tile, sums[reduction], identity(reduction.reducer, sums[reduction].dtype))
            )
        joined = math.prod(schedule.tile) >= _ONE_LOOP_TILE
        for loops, steps, indices in self.passes(sweep, unroll, number, joined=joined):
            place, statements = substituter(indices), []
            for reduction, register in sums.items():
                outer, inner = self.tile_of(reduction)
                neutral = identity(reduction.reducer, register.dtype)
                over = (*steps, *outer, *inner) if schedule.steps_outside else (*outer, *steps, *inner)
                # Guarding the factors costs less than guarding each product.
                term = reduction.term([padded(place(f), sweep, indices, neutral) for f in reduction.factors])
                width = int(strip_width(math.prod(var.extent for var in inner)))
                strips = Strips(outer, width) if schedule.strips and not schedule.steps_outside else None
                statements.append(
                    Assign(over, register, self.lower(term, loops, over), reduction.reducer, strips)
                )
            self.body += looped(loops, statements)
        for reduction, register in sums.items():
            tile = sum(self.tile_of(reduction), ())
            self.registers[reduction.result] = self.total(register, reduction.reducer, tile)

    def total(self, part: Register, reducer: Reducer, tile: tuple[Var, ...]) -> Expr:
        return self.team_total(part, reducer, tile, self.schedule.team, self.invocation)

    def _results(self) -> None:
        schedule = self.schedule
        columns = [axis for axis, var in enumerate(self.nest.axes) if var not in self.indices]
        shared = max(columns, key=lambda axis: typical(self.steps[axis]), default=None)
        loops = []
        for axis in columns:
            team = schedule.team if axis == shared else 1
            loops.append(Var(f"column{axis}", -(-self.steps[axis] // team)))
            self._place(axis, loops[-1].index * team + (self.member.index if team > 1 else ZERO))
        if shared is None:
            self.bounds.append((self.member.index, 1))
        over = tuple(var for digits, _ in self.tiles for var in digits)
        self.body += looped(loops, self.write(self.indices, loops, over, self.bounds))


def padded(value: Expr, sweep: Sweep, indices: dict[Var, Index], neutral: Expr) -> Expr:
    """`value`, made neutral past the sweep's end."""
    for var in sweep.over:
        value = guard(indices[var], var.live, value, neutral)
    return value
