"""A short vector whose elements are each a formula of their own, written in turn by one invocation."""

from __future__ import annotations

from ridgefuse.codegen.loops.builder import Builder
from ridgefuse.codegen.loops.nest import Nest
from ridgefuse.codegen.skeletons.schedule import Schedule
from ridgefuse.ir.expr import const
from ridgefuse.ir.index import Var, constant
from ridgefuse.ir.program import Program
from ridgefuse.ir.statements import Store
from ridgefuse.target.device import DeviceInfo


def build_listed(nest: Nest, device: DeviceInfo) -> tuple[Schedule, Program]:
    (axis,) = nest.axes
    schedule = Schedule("map", (axis.extent,), (), (0,), (), 1)
    builder, never = Builder(nest, device, schedule.forms), const(False, "bool")
    for place in range(axis.extent):
        written = builder.write({axis: constant(place)}, (), (), ())
        builder.body += [each for each in written if isinstance(each, Store) and each.condition is not never]
    return schedule, builder.finish("one invocation", Var("workgroup", 1), Var("invocation", 1))
