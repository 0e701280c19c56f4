"""The sequence skeleton: a workgroup takes a few rows through several steps, with shared memory between them.

Each step is a kernel in registers, whose workgroups become the trips of a loop. The last step's may be shared
out among several workgroups, each of which repeats the earlier steps.
"""

from __future__ import annotations

from dataclasses import replace

from ridgefuse.codegen.loops.builder import Builder
from ridgefuse.codegen.loops.nest import Nest
from ridgefuse.codegen.refusal import Refused
from ridgefuse.codegen.skeletons.attention import OnlineTiled
from ridgefuse.codegen.skeletons.register_tile import Tiled
from ridgefuse.codegen.skeletons.schedule import SequenceSchedule
from ridgefuse.ir.expr import Read, Tensor, read_replacer, substituter
from ridgefuse.ir.index import ZERO, Index, Var
from ridgefuse.ir.program import Program
from ridgefuse.ir.statements import Barrier, For, Let
from ridgefuse.target.device import DeviceInfo


def rows_of(nest: Nest) -> int:
    """The most rows into which all steps fall, each of which needs only the same row of those before."""
    shape, counts = nest.kernel.earlier[-1].shape, [1]
    for extent in shape:
        counts.append(counts[-1] * extent)
    return next(
        rows for rows in counts[::-1] if all(_row(step, rows) is not None for step in (*nest.earlier, nest))
    )


def steps_of(nest: Nest, rows: int, taken: int, block: Index) -> list[Nest]:
    """Each step for one block of `taken` of the `rows`."""
    return [_local(step, rows, taken, block) for step in (*nest.earlier, nest)]


def build_sequence(nest: Nest, schedule: SequenceSchedule, device: DeviceInfo) -> Program:
    rows, builder = rows_of(nest), Builder(nest, device, schedule.forms)
    invocation, counts = Var("invocation", schedule.invocations), (rows // schedule.rows, schedule.shares)
    workgroup = Var("workgroup", counts[0] * counts[1])
    block, share = builder.spread(workgroup.index, ("row_block", "share"), counts)
    builder.across_invocations, builder.launch_order = [invocation], [block, share]
    steps, registers = steps_of(nest, rows, schedule.rows, block.index), 0
    for step in steps[:-1]:
        builder.memory.keep(step.outputs[0].memory)
    for number, (step, own) in enumerate(zip(steps, schedule.steps, strict=True)):
        tiled, last = (
            (OnlineTiled if step.is_online else Tiled)(step, replace(own, forms=schedule.forms), device),
            step is steps[-1],
        )
        tiled.memory, tiled.across_workgroups = builder.memory, [block]
        part = tiled.emit("part")
        shares = schedule.shares if last else 1
        if part.extent % shares:
            raise Refused("its last step cannot be shared out evenly")
        trip = Var(f"trip{number}", part.extent // shares)
        # A team's parts pass through the same shared memory in every trip.
        wait = [Barrier()] * any(isinstance(statement, Barrier) for statement in tiled.body)
        first = Let(part, trip.index * shares + share.index * last)
        builder.body += [For(trip, (first, *tiled.body, *wait)), *[Barrier()] * (not last)]
        builder.uses_subgroups |= tiled.uses_subgroups
        builder.faults |= tiled.faults
        registers = max(registers, tiled.needed_registers())
    return builder.finish(str(schedule), workgroup, invocation, registers)


def _middles(step: Nest) -> list[tuple[Tensor, Index]]:
    """Where it reads or writes the tensors between steps."""
    names = {earlier.outputs[0].name for earlier in step.kernel.earlier}
    found = [
        (node.tensor, node.indices[0])
        for node in step.nodes
        if type(node) is Read and node.tensor.name in names
    ]
    return found + [(each.memory, each.position) for each in step.outputs if each.memory.name in names]


def _row(step: Nest, rows: int) -> Index | None:
    """The row that an element of the step belongs to, if some of its axes are that number's digits."""
    if rows == 1:
        return ZERO
    found = {
        position // (tensor.size // rows) if tensor.size % rows == 0 else None
        for tensor, position in _middles(step)
    }
    row, place = found.pop(), 1
    if found or row is None or row.offset:
        return None
    for var, factor in reversed(row.terms):
        if var not in step.axes or factor != place:
            return None
        place *= var.high + 1
    return row if place == rows else None


def _local(step: Nest, rows: int, taken: int, block: Index) -> Nest:
    row, own = _row(step, rows), Var("row", taken)
    assert row is not None
    places = {
        tensor: (Tensor(tensor.name, (tensor.size // rows * taken,), tensor.dtype), tensor.size // rows)
        for tensor, _ in _middles(step)
    }

    def placed(tensor: Tensor, position: Index) -> Index:
        return own.index * places[tensor][1] + position % places[tensor][1]

    outputs = tuple(
        replace(each, memory=places[each.memory][0], position=placed(each.memory, each.position), spare=None)
        if each.memory in places
        else each
        for each in step.outputs
    )
    kept = read_replacer(
        lambda r: Read(places[r.tensor][0], (placed(r.tensor, r.indices[0]),)) if r.tensor in places else r
    )
    number = block * taken + own.index
    digits = {var: number // factor % var.extent for var, factor in row.terms if isinstance(var, Var)}
    local = replace(step, outputs=outputs).rewritten(kept).rewritten(substituter(digits))
    # The rows take the place of the fastest of their axes.
    fastest = next((var for var in step.axes[::-1] if var in digits), None)
    axes = tuple(
        own if var is fastest else var
        for var in step.axes
        if var not in digits or (var is fastest and taken > 1)
    )
    return replace(local, axes=axes)
