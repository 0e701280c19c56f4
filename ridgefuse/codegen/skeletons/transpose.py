"""The transpose skeleton: a map whose largest input runs along another axis than its output does.

Square blocks of that input are turned in shared memory, so that its loads and the stores both coalesce.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache

from ridgefuse.codegen.loops.accesses import typed
from ridgefuse.codegen.loops.builder import unrolled
from ridgefuse.codegen.loops.nest import Nest, is_gathered, stride
from ridgefuse.codegen.skeletons.blocks import Block, Blocked, Element
from ridgefuse.codegen.skeletons.products import Operand
from ridgefuse.codegen.skeletons.schedule import TransposeSchedule
from ridgefuse.ir.expr import Read, read_replacer
from ridgefuse.ir.index import ZERO, Index, Var
from ridgefuse.ir.program import BASE_REGISTERS, Program
from ridgefuse.ir.size import steps_in
from ridgefuse.ir.statements import Barrier
from ridgefuse.ir.types import WIDE_TYPES, is_float
from ridgefuse.ir.values import TRUE, Component, Load, Register, Unrolled
from ridgefuse.target.device import DeviceInfo

_SHORTEST_AXIS = 16
# An invocation turns four vectors at a time.
TRANSPOSE_REGISTERS = BASE_REGISTERS + 16


@dataclass(frozen=True, eq=False)
class Transpose:
    operand: Operand
    written: Var  # the axis along which the output runs
    read: Var  # and the input
    run: int  # the neighbouring results that make 16 bytes

    def block(self, side: int) -> Block:
        dtype = "float32" if is_float(self.operand.value.dtype) else "int32"
        return Block(dtype, side, side, (4, 4 * min(self.operand.sharing, 2)), (4, 1), False, run=self.run)


@lru_cache(maxsize=64)
def transpose_of(nest: Nest) -> Transpose | None:
    reads = [n for n in nest.nodes if type(n) is Read and not nest.is_constant(n) and not is_gathered(n)]
    if nest.sweeps or not nest.axes or nest.axes[-1].extent < _SHORTEST_AXIS:
        return None
    run = 8 if nest.layouts[nest.outputs[0].memory.name].packed else 4
    for read in reads:
        turned = read.variables == set(nest.axes) and stride(read.indices[0], nest.axes[-1]) > 1
        if turned and read.dtype not in WIDE_TYPES:
            for var in nest.axes:
                if var.extent >= _SHORTEST_AXIS and stride(read.indices[0], var) == 1:
                    return Transpose(Operand(nest, read, 0), nest.axes[-1], var, run)
    return None


def build_transpose(
    nest: Nest, transpose: Transpose, schedule: TransposeSchedule, device: DeviceInfo
) -> Program:
    source, side, block = transpose.operand.value, schedule.side, transpose.block(schedule.side)
    turned = Register("turned", ZERO, source.dtype, None)
    rest = nest.rewritten(read_replacer(lambda read: turned if read is source else read))
    builder = Blocked(rest, device, schedule.forms, schedule.invocations)
    axes = transpose.read, transpose.written
    rows, columns = (steps_in(var.live, side) for var in axes)
    workgroup, batch, (row, column) = builder.launch(
        [var for var in nest.axes if var not in axes], row_block=rows, column_block=columns
    )

    def element(place: Index, step: Index) -> Element:
        return Element(
            batch | {transpose.written: column * side + place, transpose.read: row * side + step}, (), TRUE
        )

    access = builder.array("block", block)
    builder.body += [*builder.fill(access, block, transpose.operand, element), Barrier()]
    runs = side // transpose.run
    round_, (lanes, lane) = (
        Unrolled("round", side * runs // schedule.invocations),
        unrolled("u", transpose.run),
    )
    number = round_.index * schedule.invocations + builder.invocation.index
    place, step = number % runs * transpose.run + lane, number // runs
    word = Component(Load(access, block.position(place, step), int(block.vectors), None), place % 4)
    builder.registers[turned] = typed(word, source.dtype)
    indices = element(place, step).indices
    builder.body += builder.write(indices, [], (round_, *lanes), [(indices[var], var.live) for var in axes])
    program = builder.finish(str(schedule), workgroup, builder.invocation, TRANSPOSE_REGISTERS)
    # The rest does not read the source, but other workgroups still do, so it must not be overwritten.
    return replace(program, in_place=nest.in_place)
