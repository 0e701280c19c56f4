"""The kernel that starts a run with live sizes.

The host writes the inputs' dimensions. This kernel checks them, and derives the outputs' extents and each
launch's workgroups, so commands are recorded once and a replayer evaluates no formula.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from ridgefuse.codegen.glsl.shader import workgroup_grid
from ridgefuse.codegen.loops.nest import nest_of
from ridgefuse.codegen.skeletons.listed import build_listed
from ridgefuse.costmodel.counts import count
from ridgefuse.costmodel.timing import estimate
from ridgefuse.ir.expr import Expr, Tensor, chosen, const, op, operand_value, require, value_of
from ridgefuse.ir.flow import Straight, shifted
from ridgefuse.ir.index import Index
from ridgefuse.ir.layout import plain
from ridgefuse.ir.live import Live
from ridgefuse.ir.size import capacity, is_live, larger, smaller, steps_in, symbols_of
from ridgefuse.ir.stage import define
from ridgefuse.passes.fusion.groups import group_of
from ridgefuse.passes.memory.arenas import aligned
from ridgefuse.passes.tiling.pricing import Priced
from ridgefuse.passes.tiling.search import Choice
from ridgefuse.target.schema import Target

if TYPE_CHECKING:
    from ridgefuse.passes.pipeline import Plan


@dataclass(frozen=True)
class Sizing:
    """Offsets in the sizes buffer."""

    bytes: int = 0
    places: Mapping[Tensor, int] = field(default_factory=dict)  # of what size kernels write
    extents: Mapping[int, int] = field(default_factory=dict)  # of the outputs' live extents
    grids: Mapping[int, int] = field(default_factory=dict)  # of the three counts for so many workgroups


def with_sizes(plan: Plan, live: Live) -> Plan:
    plan = replace(plan, graph=replace(plan.graph, live=live))
    outputs = _live(extent for tensor in plan.outputs.values() for extent in tensor.shape)
    launches = _live(kernel.choice.program.launch.workgroup.live for kernel in plan.kernels)
    symbols = symbols_of(outputs).union(live.bounds, *(k.group.kernel.symbols for k in plan.kernels))
    if not symbols:
        return plan
    start, words, grids = aligned(4 + max(symbol.offset for symbol in symbols)), list[int](), {}
    extents = {symbol.live: symbol.offset for symbol in symbols}
    for extent in outputs:
        if extent not in extents:
            extents[extent] = start + 4 * len(words)
            words.append(larger(extent, 0))
    for workgroups in launches:
        grids[workgroups] = start + 4 * len(words)
        words += _grid(workgroups, plan.target.device.limits.workgroups_per_axis)
    if not words and not live.conditions:
        return replace(plan, sizing=Sizing(start, {}, extents))
    kernel = size_kernel(":sizes", words, list(live.conditions), plan.target)
    (written,) = kernel.group.outputs
    return replace(
        plan,
        kernels=(kernel, *plan.kernels),
        steps=(1, *plan.steps),
        flow=(Straight(range(1)), *shifted(plan.flow, 1)) if plan.flow else (),
        sizing=Sizing(start + aligned(plain(1).bytes(written)), {written: start}, extents, grids),
    )


def size_kernel(name: str, words: Sequence[int], conditions: Sequence[Index], target: Target) -> Priced:
    """It writes these extents, and raises a fault where a condition is negative."""
    elements = [operand_value(word, "int32") for word in (*words, 0, 0)[: max(len(words), 2)]]
    holds: Expr = const(True, "bool")
    for condition in conditions:
        holds = op("and", holds, op("le", 0, value_of(condition)))
    elements[0] = require(elements[0], holds, "shapes")
    group = group_of(define(name, (len(elements),), lambda place: chosen(elements, place)), ())
    schedule, program = build_listed(nest_of(group.kernel, [plain(1)]), target.device)
    counts = count(program, target.machine)
    return Priced(group, (plain(1),), Choice(schedule, program, counts, estimate(counts, target)))


def _live(extents: Iterable[int]) -> list[int]:
    return list(dict.fromkeys(filter(is_live, extents)))


def _grid(workgroups: int, per_axis: int) -> tuple[int, int, int]:
    columns, rows, _ = workgroup_grid(max(capacity(workgroups), 1), per_axis)
    return larger(smaller(workgroups, columns), 0), steps_in(workgroups, columns) if rows > 1 else 1, 1
