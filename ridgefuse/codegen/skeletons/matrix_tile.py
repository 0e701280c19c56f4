"""The contraction skeleton for matrix units: subgroups multiply blocks from shared memory.

It is offered only where both operands are float16 or packed bytes already, so it rounds nothing that
others would not. Sums have 32 bits, and pass through shared memory so that any epilogue can follow.
"""

from __future__ import annotations

import math

from ridgefuse.codegen.loops.builder import looped, unrolled
from ridgefuse.codegen.loops.nest import Nest
from ridgefuse.codegen.refusal import Refused
from ridgefuse.codegen.skeletons.schedule import MatrixSchedule
from ridgefuse.codegen.skeletons.shared_tile import Blocked, can_stage, sides_of, unflattened
from ridgefuse.ir.expr import Const, Expr, Guard, Op, cast, guard, op, substitute
from ridgefuse.ir.index import Index, Var
from ridgefuse.ir.program import (
    Access,
    Barrier,
    Component,
    Load,
    Matrices,
    MatrixProduct,
    MatrixStart,
    MatrixStore,
    Place,
    Program,
    Statement,
    Store,
    Unrolled,
    in_range,
)
from ridgefuse.target.device import DeviceInfo


def matrix_operands(nest: Nest) -> str | None:
    """The type of the kernel's operands, if it is one product that matrix units could do."""
    sides = sides_of(nest)
    if sides is None or not can_stage(nest):
        return None
    if isinstance(term := nest.sweeps[0].reductions[0].body, Op) and term.name == "dot":
        return "int8"
    return "float16" if all(map(_is_half, sides.operands)) else None


def build_matrices(nest: Nest, schedule: MatrixSchedule, device: DeviceInfo) -> Program:
    if schedule.shape not in device.features.matrices:
        raise Refused("the target has no cooperative matrices of that shape")
    if matrix_operands(nest) != schedule.shape.operands:
        raise Refused(f"it is not one product of two {schedule.shape.operands} matrices")
    return _Matrices(nest, schedule, device).build()


def _is_half(value: Expr) -> bool:
    if isinstance(value, Guard):
        return _is_half(value.inside) and _is_half(value.outside)
    if isinstance(value, Op) and value.name == "cast" and value.dtype == "float32":
        return value.args[0].dtype == "float16"
    return isinstance(value, Const) and value.value == 0


class _Matrices(Blocked):
    def __init__(self, nest: Nest, schedule: MatrixSchedule, device: DeviceInfo) -> None:
        size = device.features.subgroup_size
        super().__init__(nest, device, schedule.forms, schedule.block, math.prod(schedule.subgroups) * size)
        self.schedule, self.uses_subgroups = schedule, True
        self.width = math.gcd(schedule.shape.row_words, 4)  # of the operands' vectors in shared memory
        self.vectors = schedule.shape.row_words // self.width  # in a row of one matrix
        # Sums leave shared memory along their rows, so the columns must be the output's fastest axis.
        if nest.axes[-1] in self.sides.own[0]:
            self.sides = self.sides.swapped()

    def build(self) -> Program:
        schedule, block = self.schedule, self.block[:2]
        workgroup, indices, starts = self.launch()
        subgroup = self.invocation.index // self.lane.extent
        places = subgroup // schedule.subgroups[1], subgroup % schedule.subgroups[1]
        firsts = [
            place * (size // n) for place, size, n in zip(places, block, schedule.subgroups, strict=True)
        ]
        matrices = Matrices(schedule.shape, schedule.tile)

        pitch = schedule.products * self.vectors + 1  # the odd vector spreads rows over the banks
        fills: list[Statement] = []
        operands, step = [], Var("step", schedule.products)
        for side, name in enumerate(("rows", "columns")):
            access = self.memory.shared(name, self.width * block[side] * pitch, self.width, "int32")
            fills.append(self._fill(side, indices, starts[side], access, pitch))
            operands.append(Place(access, firsts[side] * pitch + step.index * self.vectors, pitch))
        product = looped([step], [MatrixProduct(matrices, operands[0], operands[1])])
        self.body.append(MatrixStart(matrices))
        self.body += looped([self.loop], [*fills, Barrier(), *product, Barrier()])

        across = block[1] // 4
        sums = self.memory.shared("sums", 4 * block[0] * across, 4, schedule.shape.accumulator)
        self.body += [
            MatrixStore(matrices, Place(sums, firsts[0] * across + firsts[1] // 4, across)),
            Barrier(),
        ]
        trip, lane = Var("part", block[0] * across // self.invocation.extent), Unrolled("u_l", 4)
        trip_index = trip.index * self.invocation.extent + self.invocation.index
        result = self.nest.sweeps[0].reductions[0].result
        self.registers[result] = Component(Load(sums, trip_index, block[0] * across, None), lane.index)
        positions = starts[0] + trip_index // across, starts[1] + trip_index % across * 4 + lane.index
        for own, position in zip(self.sides.own, positions, strict=True):
            indices.update(unflattened(position, own))
        bounds = list(zip(positions, self.sides.extents, strict=True))
        self.body += looped([trip], self.write(indices, [trip], [lane], bounds))
        return self.finish(str(schedule), workgroup, self.invocation)

    def _fill(self, side: int, batch: dict[Var, Index], start: Index, access: Access, pitch: int) -> Store:
        """Copy one operand's block into shared memory, with the reduction along its rows."""
        rows, layers = self.block[side], self.schedule.products * self.vectors
        steps = self.block[2] // layers  # in one vector
        lanes, within = unrolled("fill_in", steps)
        round_ = Unrolled("fill_h", -(-rows * layers // self.invocation.extent))
        piece = round_.index * self.invocation.extent + self.invocation.index
        if self.runs_down(side):
            row, layer = piece // layers % rows, piece % layers
        else:
            row, layer = piece % rows, piece // rows % layers
        reduced = self.loop.index * self.block[2] + layer * steps + within
        indices = {
            **batch,
            **unflattened(start + row, self.sides.own[side]),
            **unflattened(reduced, self.reduced),
        }
        value = guard(reduced, self.length, substitute(self.sides.operands[side], indices), 0)
        over = (round_,) if round_.extent > 1 else ()
        value = self.lower(value, [self.loop], (*over, *lanes))
        if not self.schedule.shape.of_bytes:
            value = cast(op("unrounded", value), "float16")
        return Store(over, access, row * pitch + layer, lanes, value, in_range(piece, rows * layers))
