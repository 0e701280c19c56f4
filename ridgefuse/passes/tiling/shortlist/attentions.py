"""Rough counts for attention in blocks of queries and keys."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

from ridgefuse.codegen.skeletons.block_attention import AttentionBlocking
from ridgefuse.codegen.skeletons.block_candidates import (
    attention_schedules,
)
from ridgefuse.codegen.skeletons.products import extent_of
from ridgefuse.costmodel.counts import operation_counts
from ridgefuse.ir.expr import Read
from ridgefuse.ir.fixing import Fixer
from ridgefuse.ir.node import walk
from ridgefuse.ir.size import typical
from ridgefuse.passes.tiling.shortlist.blocks import BlockSketch
from ridgefuse.passes.tiling.shortlist.rough import (
    Ranking,
    RoughWork,
    SkeletonKind,
    read_bytes,
    rough_ms,
)
from ridgefuse.target.classes import matrix_classes


def attention_kinds(sketch: BlockSketch) -> Iterator[SkeletonKind]:
    """Those for which the Target has costs."""
    offered = attention_schedules(sketch.nest, sketch.target.device)
    for shape, members in groupby(offered, lambda each: each.schedule.shape):
        if not shape or sketch.target.costs_ns.keys() >= set(matrix_classes(shape)):
            yield SkeletonKind(0, partial(_ranked, sketch, list(members)))


def _ranked(sketch: BlockSketch, blockings: Sequence[AttentionBlocking]) -> Ranking:
    times_ms = [_attention_ms(sketch, each) for each in blockings]
    return sketch.ranked([each.schedule for each in blockings], times_ms)


def _attention_ms(sketch: BlockSketch, blocking: AttentionBlocking) -> float:
    attention, schedule, (queries, keys, values, _) = (
        blocking.attention,
        blocking.schedule,
        blocking.blocks,
    )
    shape, length, work, multiply, trip = (
        schedule.shape,
        typical(attention.sweep.live),
        RoughWork(),
        RoughWork(),
        RoughWork(),
    )
    blocks = -(-typical(extent_of(attention.queries)) // schedule.rows)
    trips: float = -(-length // schedule.keys)
    if attention.horizon:
        hidden = (length - Fixer({})(attention.horizon).low) * (blocks - 1) / (2 * blocks)
        trips = max(trips - max(hidden, 0) / schedule.keys, 1)
    rows = schedule.rows * schedule.team / schedule.invocations
    scores, results = rows * schedule.keys / schedule.team, rows * values.size / schedule.team
    if shape:
        products, loaded = shape.m * schedule.keys, schedule.keys * (keys.depth + values.size + shape.m)
        sketch.add_matrices(
            multiply,
            shape,
            schedule,
            products * (keys.depth + values.size),
            loaded,
            products + shape.m * shape.n,
        )
        sketch.add_matrices(work, shape, schedule, 0, shape.m * keys.depth, shape.m * values.size)
        multiply.add({"load.shared4": 1 / 4, "store.shared4": 1 / 8, "alu": 1.5}, scores)
    else:
        for steps, sums in ((keys.depth, scores), (schedule.keys, results)):
            multiply.add({"fma": sums, "load.shared4": 1 + sums / 16, "index": 1 + sums / 16}, steps)
        multiply.add({"store.shared4": 1 / 4, "alu": 1}, scores)
    multiply.add(sketch.per_element([attention.score]), scores)
    for name in ("max", "sub", "exp", "add"):
        multiply.add(operation_counts(name, "float32"), scores + rows * 2)
    multiply.add({"shuffle": 3 + rows * math.log2(schedule.team), "alu": results})
    for operand, block, (own, summed) in zip(
        attention.operands, blocking.blocks, attention.axes, strict=False
    ):
        along = (own if block.across else summed)[-1]
        sketch.add_fill(work if block is queries else trip, operand, block, schedule.invocations, along)
    trip.add({**multiply, "barrier": 2, "loop": 1})
    ahead = bool(schedule.ahead) and length > schedule.keys
    work.add(trip, trips)
    work.add({"barrier": 1})
    last = sketch.add_results(work, results, 8 if shape else 4)
    shared = sum(
        read_bytes(sketch.nest, read) for operand in attention.operands[1:] for read in operand.reads
    )
    masked = any(type(node) is Read for node in walk([attention.score]))
    return float(
        rough_ms(
            sketch.nest,
            sketch.target,
            work,
            shared * (blocks - 1),
            workgroups=blocks * typical(extent_of(attention.batch)),
            invocations=schedule.invocations,
            registers=blocking.registers,
            shared_bytes=blocking.shared_bytes,
            length=sum(trip.values()) + last,
            subgroup_size=schedule.subgroup_size,
            chain=1 + (1 if ahead else trips) + trips * masked,
            chain_ahead=trips * ahead,
            covering={name: times * trips * ahead for name, times in multiply.items()},
        )
    )
