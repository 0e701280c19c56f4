"""Rough counts for products whose operands pass through shared memory."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ridgefuse.codegen.skeletons.block_candidates import (
    BlockFamily,
    block_families,
)
from ridgefuse.codegen.skeletons.block_product import Blocking
from ridgefuse.codegen.skeletons.products import Product, extent_of, product_of
from ridgefuse.costmodel.counts import LONG_BODY, product_class
from ridgefuse.ir.size import typical
from ridgefuse.passes.tiling.shortlist.blocks import BlockSketch
from ridgefuse.passes.tiling.shortlist.rough import (
    UNFIT,
    Ranking,
    RoughWork,
    SkeletonKind,
    products_ms,
    read_bytes,
    rough_ms,
)
from ridgefuse.target.classes import MATRIX_PRODUCT, matrix_classes

# What the largest tile loads from shared memory, in vectors for each multiply-add.
_FEWEST_SHARED_LOADS = 1 / 24


def product_kinds(sketch: BlockSketch, *, half_sums: bool) -> Iterator[SkeletonKind]:
    """Those for which the Target has costs."""
    nest, target = sketch.nest, sketch.target
    product, priced = product_of(nest), target.costs_ns.keys()
    for family in block_families(nest, target.device, half_sums=half_sums):
        assert product is not None
        if shape := family.table.shape:
            steps = (4 if shape.of_bytes else 1) * target.machine.lanes / MATRIX_PRODUCT
            work = dict(zip(matrix_classes(shape), (steps, 0, 0), strict=True))
        else:
            kind = "fma16" if family.table.half_sums else "dot" if product.kind == "int8" else "fma"
            work = {
                kind: 1 / (1 + family.table.half_sums),
                "load.shared4": _FEWEST_SHARED_LOADS / (1 + family.table.half_sums),
            }
        if priced >= work.keys():
            yield SkeletonKind(products_ms(nest, target, work), partial(_ranked, sketch, product, family))


def _ranked(sketch: BlockSketch, product: Product, family: BlockFamily) -> Ranking:
    return sketch.ranked(family.members, _product_ms(sketch, product, family))


def _product_ms(sketch: BlockSketch, product: Product, family: BlockFamily) -> Any:
    each, blocking = family.table, Blocking(sketch.nest, product, family.table)
    shape, invocations, terms = each.shape, each.invocations, len(product.terms)
    walks = [product.typical_walk(depth, blocking.cell) for depth in family.depths]
    trips, digits = np.array([(walk.trips, len(walk.radices)) for walk in walks])[family.depth_numbers].T
    counts = [
        -(-typical(extent) // size)
        for extent, size in zip(product.sides.extents, (each.rows, each.columns), strict=True)
    ]
    workgroups = counts[0] * counts[1] * typical(extent_of(product.sides.batch))
    ahead = each.ahead * (trips > 1)

    multiply, trip, work, again_bytes = RoughWork(), RoughWork(), RoughWork(), 0.0
    steps, tile = each.depth // each.slices, each.tile_rows * each.tile_columns
    edges = sum((each.tile_rows, each.tile_columns)[operand.side] for operand in product.operands)
    if shape:
        steps = steps * (4 if shape.of_bytes else 1)
        sketch.add_matrices(multiply, shape, each, terms * tile * steps, edges * steps, 0)
        sketch.add_matrices(work, shape, each, 0, 0, terms * tile)
        results, turns = tile / each.subgroup_size / each.slices, tile / shape.m / blocking.drained
        results = np.maximum(results, turns * np.minimum(blocking.run, blocking.drained))
        work.add({"load.shared4": each.slices / 4, "alu": each.slices - 1}, terms * results)
        work.add({"shuffle": each.slices == 1, "barrier": each.slices > 1}, 2 * turns)
    else:
        reduction, words = product.terms[0][0], steps / (1 + each.half_sums)
        kind = "fma16" if each.half_sums else product_class(reduction.reducer, reduction.body)
        multiply.add({kind: 1} if kind else {"alu": 2}, terms * tile * words)
        multiply.add({"load.shared4": 0.25, "index": 0.25}, edges * words)
        multiply.add({"alu": 5 * each.half_sums, "carried": 1}, terms * tile)
        results, turns = tile, 1
        work.add({"shuffle": 1, "alu": 1}, terms * tile * np.log2(each.slices))
    for operand, block in blocking.blocks.items():
        summed = product.sides.own[operand.side][-1] if block.across else product.over[-1]
        sketch.add_fill(trip, operand, block, invocations, summed)
        again_bytes += sum(read_bytes(sketch.nest, read) for read in operand.reads) * (
            counts[1 - operand.side] - 1
        )
    trip.add(multiply)
    trip.add(
        {
            "barrier": np.where(ahead == 2, 1, 1 + (trips > 1)),
            "loop": trips > 1,
            "index": 3 * digits * (digits > 1),
        }
    )
    body = sum(trip.values())
    work.add(trip, trips)
    work.add({"fetch": np.maximum(body - LONG_BODY, 0)}, trips)
    last = sketch.add_results(work, results, blocking.run)
    times_ms = rough_ms(
        sketch.nest,
        sketch.target,
        work,
        again_bytes,
        workgroups=workgroups,
        invocations=invocations,
        registers=blocking.registers,
        shared_bytes=blocking.shared_bytes,
        length=body + last,
        subgroup_size=each.subgroup_size,
        chain=np.where(ahead, 1, trips) + turns * sketch.reads_at_the_end(),
        chain_ahead=np.where(ahead, trips - 1, 0),
        covering={name: times * np.where(ahead, trips - 1, 0) for name, times in multiply.items()},
    )
    limits = sketch.target.device.limits
    times_ms = times_ms * np.where(2 * trips > (limits.loop_trips or math.inf), UNFIT, 1)
    # With one trip there is nothing to fetch ahead.
    return np.where((blocking.shared_bytes > limits.shared_bytes) | (each.ahead > ahead), math.inf, times_ms)
