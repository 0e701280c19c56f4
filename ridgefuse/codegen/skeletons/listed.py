"""A short vector whose elements are each a formula of their own, written in turn by one invocation."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ridgefuse.codegen.loops.builder import Builder
from ridgefuse.codegen.loops.nest import Nest
from ridgefuse.codegen.skeletons.schedule import Schedule
from ridgefuse.ir.expr import Expr, FaultKind, const
from ridgefuse.ir.index import Var, constant
from ridgefuse.ir.program import FAULT_WORDS, STATUS, Program
from ridgefuse.ir.statements import Store
from ridgefuse.target.device import DeviceInfo


def build_listed(
    nest: Nest, device: DeviceInfo, places: Iterable[int], reports: Mapping[FaultKind, Expr]
) -> tuple[Schedule, Program]:
    """It writes only these `places`. A fault in `reports` leaves that int32 in its status word, and not 1."""
    (axis,) = nest.axes
    schedule = Schedule("map", (axis.extent,), (), (0,), (), 1)
    builder, never = Builder(nest, device, schedule.forms), const(False, "bool")
    words = {constant(FAULT_WORDS.index(kind)): value for kind, value in reports.items()}
    for place in places:
        for each in builder.write({axis: constant(place)}, (), (), ()):
            if isinstance(each, Store) and each.condition is not never:
                if each.access.region == STATUS and each.position in words:
                    each = each._replace(value=builder.lower(words[each.position], (), ()))
                builder.body.append(each)
    return schedule, builder.finish("one invocation", Var("workgroup", 1), Var("invocation", 1))
