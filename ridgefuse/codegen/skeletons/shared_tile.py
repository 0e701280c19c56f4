"""The contraction skeleton for GPUs: a workgroup stages blocks of both operands in shared memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ridgefuse.codegen.loops.builder import Builder, looped
from ridgefuse.codegen.loops.nest import Nest, stride
from ridgefuse.codegen.refusal import Refused
from ridgefuse.codegen.skeletons.schedule import Forms, SharedSchedule
from ridgefuse.ir.expr import Expr, Read, const, guard, substitute
from ridgefuse.ir.index import Index, Var, flatten, unflatten
from ridgefuse.ir.node import walk
from ridgefuse.ir.program import (
    Access,
    Assign,
    Barrier,
    Component,
    Load,
    Program,
    Register,
    Statement,
    Store,
    Unrolled,
    in_range,
)
from ridgefuse.target.device import DeviceInfo

# Vectors of four words in one pass over shared memory's 32 banks.
_BANK_VECTORS = 8


@dataclass(frozen=True)
class Sides:
    """A product's axes: those of only one operand, for each, and those of both."""

    operands: tuple[Expr, Expr]
    own: tuple[tuple[Var, ...], tuple[Var, ...]]
    batch: tuple[Var, ...]

    @property
    def extents(self) -> list[int]:
        return [math.prod(var.extent for var in own) for own in self.own]

    def swapped(self) -> Sides:
        return Sides(self.operands[::-1], self.own[::-1], self.batch)


def sides_of(nest: Nest) -> Sides | None:
    """The sides of the kernel's longest sum of products, if it has one."""
    products = [(sweep, r) for sweep in nest.sweeps for r in sweep.reductions if len(r.factors) == 2]
    if not products:
        return None
    _, reduction = max(products, key=lambda pair: len(nest.result_axes[pair[1].result]))
    left, right = reduction.factors
    rows = tuple(var for var in nest.axes if var in left.variables and var not in right.variables)
    columns = tuple(var for var in nest.axes if var in right.variables and var not in left.variables)
    return Sides((left, right), (rows, columns), tuple(v for v in nest.axes if v not in rows + columns))


def can_stage(nest: Nest) -> bool:
    sides = sides_of(nest)
    lone = len(nest.result_axes) == 1 and next(iter(nest.result_axes)).dtype in ("float32", "int32")
    return lone and sides is not None and all(sides.own)


def build_staged(nest: Nest, schedule: SharedSchedule, device: DeviceInfo) -> Program:
    if not can_stage(nest):
        raise Refused("it is not one product of two matrices")
    return _Staged(nest, schedule, device).build()


class Blocked(Builder):
    """A product in blocks of rows, columns and depth, one workgroup to a block."""

    def __init__(
        self, nest: Nest, device: DeviceInfo, forms: Forms, block: tuple[int, int, int], invocations: int
    ) -> None:
        super().__init__(nest, device, forms)
        sides = sides_of(nest)
        assert sides is not None
        self.sides, self.block = sides, block
        self.invocation = Var("invocation", invocations)
        self.across_invocations = [self.invocation]
        over = nest.sweeps[0].over
        self.reduced = sorted(over, key=lambda var: -min(self._stride(side, var) for side in sides.operands))
        self.length = math.prod(var.extent for var in over)
        self.loop = Var("k", -(-self.length // block[2]))

    def launch(self) -> tuple[Var, dict[Var, Index], list[Index]]:
        """The workgroup, its place on the batch axes, and its first row and column."""
        sides, block = self.sides, self.block
        counts = [var.extent for var in sides.batch] + [-(-sides.extents[s] // block[s]) for s in (0, 1)]
        workgroup = Var("workgroup", math.prod(counts))
        names = [f"batch{place}" for place in range(len(sides.batch))] + ["row_block", "column_block"]
        self.across_workgroups = self.launch_order = self.spread(workgroup.index, names, counts)
        *batch, row, column = self.across_workgroups
        indices = {axis: var.index for axis, var in zip(sides.batch, batch, strict=True)}
        return workgroup, indices, [row.index * block[0], column.index * block[1]]

    def runs_down(self, side: int) -> bool:
        operand, own = self.sides.operands[side], self.sides.own[side]
        return self._stride(operand, self.reduced[-1]) == 1 and self._stride(operand, own[-1]) != 1

    def _stride(self, operand: Expr, var: Var) -> int:
        reads = [n for n in walk([operand]) if isinstance(n, Read) and not self.nest.is_constant(n)]
        return min((stride(r.indices[0], var) for r in reads if var in r.variables), default=1 << 30)


class _Staged(Blocked):
    def __init__(self, nest: Nest, schedule: SharedSchedule, device: DeviceInfo) -> None:
        super().__init__(nest, device, schedule.forms, schedule.block, schedule.invocations)
        self.schedule = schedule

    def build(self) -> Program:
        sides, (*block, depth), tile = self.sides, self.schedule.block, self.schedule.tile
        workgroup, indices, starts = self.launch()
        threads = [b // t for b, t in zip(block, tile, strict=True)]
        # Neighbouring invocations take neighbouring outputs, so that their stores coalesce.
        fast = int(self.nest.axes[-1] not in sides.own[0])
        places = {
            fast: self.invocation.index % threads[fast],
            1 - fast: self.invocation.index // threads[fast],
        }

        step = Unrolled("step", depth)
        fills: list[Statement] = []
        factors, digits, bounds = [], list[Var](), []
        for side, start in enumerate(starts):
            size = self._row(side, step.index).high + block[side] // 4
            access = self.memory.shared(("rows", "columns")[side], size * 4, 4, sides.operands[0].dtype)
            fills.append(self._fill(side, indices, start, access))
            vector, lane = Unrolled(f"u{side}_h", tile[side] // 4), Unrolled(f"u{side}_l", 4)
            along = vector.index * threads[side] + places[side]
            loaded = Load(access, self._row(side, step.index) + along, size, self.loop)
            factors.append(Component(loaded, lane.index))
            digits += [var for var in (vector, lane) if var.extent > 1]
            bounds.append((start + along * 4 + lane.index, sides.extents[side]))
        for own, (position, _) in zip(sides.own, bounds, strict=True):
            indices.update(unflattened(position, own))

        reduction = self.nest.sweeps[0].reductions[0]
        result = reduction.result
        slot = flatten([var.index for var in digits], [var.extent for var in digits])
        total = self.registers[result] = Register(result.name, slot, result.dtype, None)
        product = Assign((step, *digits), total, reduction.term(factors), "add")
        self.body.append(Assign(tuple(digits), total, const(0, total.dtype)))
        self.body += looped([self.loop], [*fills, Barrier(), product, Barrier()])
        self.body += self.write(indices, [], digits, bounds)
        return self.finish(str(self.schedule), workgroup, self.invocation)

    def _fill(self, side: int, batch: dict[Var, Index], start: Index, access: Access) -> Store:
        """Copy one operand's block into shared memory, transposing it in registers where needed."""
        operand, own = self.sides.operands[side], self.sides.own[side]
        vectors, depth = self.schedule.block[side] // 4, self.schedule.block[2]
        lane = Unrolled("fill_l", 4)
        # An operand that is contiguous along the reduction is read in 4×4 pieces.
        down = self.runs_down(side)
        deep = Unrolled("fill_k", 4 if down else 1)
        layers = depth // deep.extent
        round_ = Unrolled("fill_h", -(-vectors * layers // self.invocation.extent))
        piece = round_.index * self.invocation.extent + self.invocation.index
        # Spare invocations store nothing, and repeat others' loads rather than fetch beyond the block.
        if down:
            along, layer = piece // layers % vectors, piece % layers
        else:
            along, layer = piece % vectors, piece // vectors % layers
        step = layer * deep.extent + deep.index
        reduced = self.loop.index * depth + step
        indices = {
            **batch,
            **unflattened(start + along * 4 + lane.index, own),
            **unflattened(reduced, self.reduced),
        }
        value = guard(reduced, self.length, substitute(operand, indices), 0)
        over = tuple(var for var in (round_, deep) if var.extent > 1)
        value = self.lower(value, [self.loop], (*over, lane))
        position = self._row(side, step) + along
        return Store(over, access, position, (lane,), value, in_range(piece, vectors * layers))

    def _row(self, side: int, step: Index) -> Index:
        """Where one step's vectors start in shared memory.

        Neighbouring invocations that transpose write four steps apart, so padding after every fourth
        step spreads them evenly over the banks.
        """
        layers = self.schedule.block[2] // 4
        padding = max(_BANK_VECTORS // layers, 1) if self.runs_down(side) else 0
        return step * (self.schedule.block[side] // 4) + step // 4 * padding


def unflattened(position: Index, variables: Sequence[Var]) -> dict[Var, Index]:
    return dict(zip(variables, unflatten(position, [var.extent for var in variables]), strict=True))
