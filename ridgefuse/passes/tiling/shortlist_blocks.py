"""Rough times for the schedules that pass a product's operands through shared memory."""

from __future__ import annotations

import math

from ridgefuse.codegen.loops.nest import Nest
from ridgefuse.codegen.skeletons.candidates import matrix_schedules, shared_schedules
from ridgefuse.codegen.skeletons.schedule import BlockSchedule, Forms, MatrixSchedule, SharedSchedule
from ridgefuse.codegen.skeletons.shared_tile import sides_of
from ridgefuse.costmodel.counts import BASE_REGISTERS, matrix_product_counts, product_class
from ridgefuse.costmodel.timing import residency, spilled, stall
from ridgefuse.ir.program import Matrices
from ridgefuse.target.classes import MATRIX_VALUES, load_class, matrix_classes
from ridgefuse.target.schema import Counts, Target


def ranked_shared(nest: Nest, target: Target, forms: Forms) -> list[tuple[float, BlockSchedule]]:
    times: list[tuple[float, BlockSchedule]] = [
        (_staged_ms(nest, each, target), each) for each in shared_schedules(nest, target.device, forms)
    ]
    times += [
        (_matrix_ms(nest, each, target), each)
        for each in matrix_schedules(nest, target.device, forms)
        if target.costs_ns.keys() >= set(matrix_classes(each.shape))
    ]
    return sorted(times, key=lambda pair: pair[0])


def load_ns(target: Target, forms: Forms, width: int, uniform: bool) -> float:
    """The cost of one word, loaded `width` at a time."""
    costs = target.costs_ns
    if uniform and forms.shuffled:
        return costs["shuffle"] + load_ns(target, forms, width, False) / target.machine.lanes
    form = forms.uniform if uniform else forms.varying
    width = 8 if width == 4 and forms.wide and form == "storage" else width
    return (costs.get(load_class(form, width, uniform), math.inf) + costs["index"]) / width


def _staged_ms(nest: Nest, schedule: SharedSchedule, target: Target) -> float:
    costs, reduction = target.costs_ns, nest.sweeps[0].reductions[0]
    (rows, columns, depth), tile = schedule.block, math.prod(schedule.tile)
    registers = BASE_REGISTERS + tile + sum(schedule.tile)
    product = costs[product_class(reduction.reducer, reduction.body) or "fma"]
    product += spilled(target.machine, registers) * costs["spill"]
    filled = (rows + columns) * depth / schedule.invocations
    step = depth * (tile * product + sum(schedule.tile) / 4 * costs["load.shared4"])
    step += filled * (load_ns(target, schedule.forms, 4, False) + costs["store.shared4"] / 4)
    shared_bytes = 4 * (rows + columns) * depth
    return _launch_ms(nest, schedule, target, schedule.invocations, registers, shared_bytes, step, 0)


def _matrix_ms(nest: Nest, schedule: MatrixSchedule, target: Target) -> float:
    costs, (rows, columns, _), shape = target.costs_ns, schedule.block, schedule.shape
    invocations = math.prod(schedule.subgroups) * target.device.features.subgroup_size
    words = (rows + columns) * schedule.products * shape.row_words / invocations
    sums, product = rows * columns // invocations, matrix_product_counts(Matrices(shape, schedule.tile))
    step = schedule.products * sum(times * costs[name] for name, times in product.items())
    step += words * (load_ns(target, schedule.forms, 4, False) + costs["store.shared4"] / 4)
    step += words * (0 if shape.of_bytes else 4 * costs["alu"])  # unpacking and packing halves
    last = math.prod(schedule.tile) * shape.m * shape.n / MATRIX_VALUES * costs["matrix.store"]
    last += sums * costs["load.shared4"] / 4
    registers = BASE_REGISTERS + 2 * sums
    return _launch_ms(nest, schedule, target, invocations, registers, schedule.shared_bytes, step, last)


def _launch_ms(
    nest: Nest,
    schedule: BlockSchedule,
    target: Target,
    invocations: int,
    registers: int,
    shared_bytes: int,
    step_ns: float,
    last_ns: float,
) -> float:
    """From what a subgroup spends on one block's depth, and once at the end besides its stores."""
    sides, costs, (rows, columns, depth) = sides_of(nest), target.costs_ns, schedule.block
    assert sides is not None
    batch, length = (math.prod(var.extent for var in part) for part in (sides.batch, nest.sweeps[0].over))
    workgroups = -(-sides.extents[0] // rows) * -(-sides.extents[1] // columns) * batch
    ns = -(-length // depth) * (step_ns + 2 * costs["barrier"]) + last_ns
    ns += rows * columns / invocations * costs["store.storage4"] / 4
    waves, size, resident = residency(
        target.machine, Counts({}, workgroups, invocations, registers, shared_bytes, ())
    )
    return float(waves * size * ns * stall(target.machine, resident) / 1e6)
