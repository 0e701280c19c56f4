"""Rough counts for transposes through shared memory."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ridgefuse.codegen.skeletons.block_candidates import (
    transpose_schedules,
)
from ridgefuse.codegen.skeletons.schedule import TransposeSchedule
from ridgefuse.codegen.skeletons.transpose import TRANSPOSE_REGISTERS, transpose_of
from ridgefuse.passes.tiling.shortlist.blocks import BlockSketch
from ridgefuse.passes.tiling.shortlist.rough import (
    RoughWork,
    SkeletonKind,
    rough_ms,
)


def transpose_kinds(sketch: BlockSketch) -> Iterator[SkeletonKind]:
    if schedules := transpose_schedules(sketch.nest, sketch.target.device):
        yield SkeletonKind(
            0, lambda: sketch.ranked(schedules, [_transpose_ms(sketch, each) for each in schedules])
        )


def _transpose_ms(sketch: BlockSketch, schedule: TransposeSchedule) -> float:
    transpose, work = transpose_of(sketch.nest), RoughWork()
    assert transpose is not None
    block, axes = transpose.block(schedule.side), (transpose.read, transpose.written)
    results = schedule.side**2 / schedule.invocations
    sketch.add_fill(work, transpose.operand, block, schedule.invocations, transpose.read)
    work.add({"barrier": 1, "load.shared4": results / 4})
    length = sketch.add_results(work, results, transpose.run, transpose.operand.value)
    workgroups = math.prod(
        -(-var.typical // (schedule.side if var in axes else 1)) for var in sketch.nest.axes
    )
    fields = {"workgroups": workgroups, "invocations": schedule.invocations, "shared_bytes": block.bytes}
    return float(
        rough_ms(
            sketch.nest,
            sketch.target,
            work,
            0,
            registers=TRANSPOSE_REGISTERS,
            length=length,
            chain=1,
            **fields,
        )
    )
