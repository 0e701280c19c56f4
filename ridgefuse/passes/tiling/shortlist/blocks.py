"""Rough counts for the schedules that work in shared memory."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from ridgefuse.codegen.loops.nest import Nest
from ridgefuse.codegen.skeletons.block_attention import AttentionBlocking
from ridgefuse.codegen.skeletons.block_candidates import (
    Family,
    attention_schedules,
    block_families,
    transpose_schedules,
)
from ridgefuse.codegen.skeletons.block_product import Blocking
from ridgefuse.codegen.skeletons.blocks import Block
from ridgefuse.codegen.skeletons.products import Operand, Product, core_of, extent_of, product_of
from ridgefuse.codegen.skeletons.schedule import AnySchedule, Forms, TransposeSchedule
from ridgefuse.codegen.skeletons.transpose import transpose_of
from ridgefuse.costmodel.counts import LONG_BODY, counts_of, operation_counts, product_class
from ridgefuse.ir.expr import Expr, Guard, Op, Read
from ridgefuse.ir.index import Div, Mod, Var
from ridgefuse.ir.node import Node, walk
from ridgefuse.ir.program import BASE_REGISTERS
from ridgefuse.passes.tiling.shortlist.rough import (
    NARROWING,
    UNFIT,
    Kind,
    Ranking,
    Work,
    load_counts,
    products_ms,
    read_bytes,
    rough_ms,
)
from ridgefuse.target.classes import LINE_BYTES, MATRIX_PRODUCT, MATRIX_VALUES, matrix_classes
from ridgefuse.target.device import MatrixShape
from ridgefuse.target.schema import Target

# What the largest tile loads from shared memory, in vectors for each multiply-add.
_FEWEST_SHARED_LOADS = 1 / 24


def block_kinds(nest: Nest, target: Target, forms: Forms, *, half_sums: bool) -> Iterator[Kind]:
    """Those for which the Target has costs."""
    sketch = _Sketch(nest, target, Forms(forms.varying, forms.varying, False, forms.wide))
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
            yield Kind(products_ms(nest, target, work), partial(sketch.products, product, family))
    for shape, members in groupby(attention_schedules(nest, target.device), lambda each: each.schedule.shape):
        if not shape or priced >= set(matrix_classes(shape)):
            yield Kind(0, partial(sketch.attentions, list(members)))
    if schedules := transpose_schedules(nest, target.device):
        yield Kind(0, lambda: sketch.ranked(schedules, list(map(sketch.transpose_ms, schedules))))


class _Sketch:
    def __init__(self, nest: Nest, target: Target, forms: Forms) -> None:
        self.nest, self.target, self.forms = nest, target, forms

    def ranked(self, schedules: Sequence[AnySchedule], times_ms: Any) -> Ranking:
        for row in np.argsort(times_ms, kind="stable"):
            if times_ms[row] < math.inf:
                yield float(times_ms[row]), replace(schedules[row], forms=self.forms)

    def products(self, product: Product, family: Family) -> Ranking:
        return self.ranked(family.members, self.product_ms(product, family))

    def attentions(self, blockings: Sequence[AttentionBlocking]) -> Ranking:
        return self.ranked([each.schedule for each in blockings], list(map(self.attention_ms, blockings)))

    def product_ms(self, product: Product, family: Family) -> Any:
        each, blocking = family.table, Blocking(self.nest, product, family.table)
        shape, invocations, terms = each.shape, each.invocations, len(product.terms)
        walks = [product.walk(depth, blocking.cell) for depth in family.depths]
        trips, digits = np.array([(walk.trips, len(walk.radices)) for walk in walks])[family.depth_numbers].T
        counts = [
            -(-extent // size)
            for extent, size in zip(product.sides.extents, (each.rows, each.columns), strict=True)
        ]
        workgroups = counts[0] * counts[1] * extent_of(product.sides.batch)
        ahead = each.ahead * (trips > 1)

        multiply, trip, work, again_bytes = Work(), Work(), Work(), 0.0
        steps, tile = each.depth // each.slices, each.tile_rows * each.tile_columns
        edges = sum((each.tile_rows, each.tile_columns)[operand.side] for operand in product.operands)
        if shape:
            steps = steps * (4 if shape.of_bytes else 1)
            self._add_matrices(multiply, shape, each, terms * tile * steps, edges * steps, 0)
            self._add_matrices(work, shape, each, 0, 0, terms * tile)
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
            self._add_fill(trip, operand, block, invocations, summed)
            again_bytes += sum(read_bytes(self.nest, read) for read in operand.reads) * (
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
        last = self._add_results(work, results, blocking.run)
        times_ms = rough_ms(
            self.nest,
            self.target,
            work,
            again_bytes,
            workgroups=workgroups,
            invocations=invocations,
            registers=blocking.registers,
            shared_bytes=blocking.shared_bytes,
            length=body + last,
            subgroup_size=each.subgroup_size,
            chain=np.where(ahead, 1, trips) + turns * self._reads_at_the_end(),
            chain_ahead=np.where(ahead, trips - 1, 0),
            covering={name: times * np.where(ahead, trips - 1, 0) for name, times in multiply.items()},
        )
        limits = self.target.device.limits
        times_ms = times_ms * np.where(2 * trips > (limits.loop_trips or math.inf), UNFIT, 1)
        # With one trip there is nothing to fetch ahead.
        return np.where(
            (blocking.shared_bytes > limits.shared_bytes) | (each.ahead > ahead), math.inf, times_ms
        )

    def attention_ms(self, blocking: AttentionBlocking) -> float:
        attention, schedule, (queries, keys, values, _) = (
            blocking.attention,
            blocking.schedule,
            blocking.blocks,
        )
        shape, length, work, multiply, trip = schedule.shape, attention.sweep.length, Work(), Work(), Work()
        blocks = -(-extent_of(attention.queries) // schedule.rows)
        trips: float = -(-length // schedule.keys)
        if attention.horizon:
            hidden = (length - attention.horizon.low) * (blocks - 1) / (2 * blocks)
            trips = max(trips - max(hidden, 0) / schedule.keys, 1)
        rows = schedule.rows * schedule.team / schedule.invocations
        scores, results = rows * schedule.keys / schedule.team, rows * values.size / schedule.team
        if shape:
            products, loaded = shape.m * schedule.keys, schedule.keys * (keys.depth + values.size + shape.m)
            self._add_matrices(
                multiply,
                shape,
                schedule,
                products * (keys.depth + values.size),
                loaded,
                products + shape.m * shape.n,
            )
            self._add_matrices(work, shape, schedule, 0, shape.m * keys.depth, shape.m * values.size)
            multiply.add({"load.shared4": 1 / 4, "store.shared4": 1 / 8, "alu": 1.5}, scores)
        else:
            for steps, sums in ((keys.depth, scores), (schedule.keys, results)):
                multiply.add({"fma": sums, "load.shared4": 1 + sums / 16, "index": 1 + sums / 16}, steps)
            multiply.add({"store.shared4": 1 / 4, "alu": 1}, scores)
        multiply.add(self._per_element([attention.score]), scores)
        for name in ("max", "sub", "exp", "add"):
            multiply.add(operation_counts(name, "float32"), scores + rows * 2)
        multiply.add({"shuffle": 3 + rows * math.log2(schedule.team), "alu": results})
        for operand, block, (own, summed) in zip(
            attention.operands, blocking.blocks, attention.axes, strict=False
        ):
            along = (own if block.across else summed)[-1]
            self._add_fill(work if block is queries else trip, operand, block, schedule.invocations, along)
        trip.add({**multiply, "barrier": 2, "loop": 1})
        ahead = bool(schedule.ahead) and length > schedule.keys
        work.add(trip, trips)
        work.add({"barrier": 1})
        last = self._add_results(work, results, 8 if shape else 4)
        shared = sum(
            read_bytes(self.nest, read) for operand in attention.operands[1:] for read in operand.reads
        )
        masked = any(type(node) is Read for node in walk([attention.score]))
        return float(
            rough_ms(
                self.nest,
                self.target,
                work,
                shared * (blocks - 1),
                workgroups=blocks * extent_of(attention.batch),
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

    def transpose_ms(self, schedule: TransposeSchedule) -> float:
        transpose, work = transpose_of(self.nest), Work()
        assert transpose is not None
        block, axes = transpose.block(schedule.side), (transpose.read, transpose.written)
        results = schedule.side**2 / schedule.invocations
        self._add_fill(work, transpose.operand, block, schedule.invocations, transpose.read)
        work.add({"barrier": 1, "load.shared4": results / 4})
        length = self._add_results(work, results, transpose.run, transpose.operand.value)
        workgroups = math.prod(
            -(-var.extent // (schedule.side if var in axes else 1)) for var in self.nest.axes
        )
        fields = {"workgroups": workgroups, "invocations": schedule.invocations, "shared_bytes": block.bytes}
        return float(
            rough_ms(
                self.nest,
                self.target,
                work,
                0,
                registers=BASE_REGISTERS + 16,
                length=length,
                chain=1,
                **fields,
            )
        )

    def _add_matrices(
        self, work: Work, shape: MatrixShape, schedule: Any, products: Any, loaded: Any, stored: Any
    ) -> None:
        """Each in values, for one subgroup."""
        amounts = products / MATRIX_PRODUCT, loaded / MATRIX_VALUES, stored / MATRIX_VALUES
        scale = np.minimum(self.target.machine.lanes, schedule.invocations) / schedule.subgroup_size
        work.add(dict(zip(matrix_classes(shape), amounts, strict=True)), scale)

    def _add_fill(self, work: Work, operand: Operand, block: Block, invocations: Any, along: Var) -> None:
        """`along` is the variable in which each piece should be contiguous."""
        values = block.rounds(invocations) * math.prod(block.piece)
        run = block.piece[0] if block.across else block.piece[1]
        vectors = True
        for read in operand.reads:
            sharing = operand.sharing_of(read)
            if self.nest.is_constant(read):
                work.add(
                    load_counts(self.target, self.forms, 4, False),
                    values / sharing if along in read.variables or operand.weights else values / run,
                )
                continue
            aligned = operand.is_aligned(along)
            vectors &= aligned
            wide = aligned and run >= 4 * sharing
            work.add(
                load_counts(self.target, self.forms, 4 if wide else 1, False),
                values / sharing if aligned else values,
            )
            # Each load uses the part of its lines that neighbouring invocations' vectors cover.
            each = min(16, 4 * run / sharing) if wide else 4 if aligned else 4 / sharing
            together = (
                (block.size if block.across else block.depth) / run if operand.stride(along) == 1 else 1
            )
            pieces = np.minimum(
                together, max(min(along.extent * 4 / sharing, LINE_BYTES) / (4 * run / sharing), 1)
            )
            lines = self.target.machine.lanes * np.maximum(1 / pieces - each / LINE_BYTES, 0)
            work.add({"scatter": lines}, values * 4 / sharing / each)
        copied = (
            block.dtype == "float16"
            and type(core_of(operand.value)) is Read
            and operand.sharing == 2
            and vectors
        )
        guards = 0 if operand.weights else sum(type(node) is Guard for node in walk([operand.value]))
        work.add({"index": 3 * guards + 2 * (not operand.weights)}, values / (run if vectors else 1))
        work.add({"alu": bool(guards)}, values / (2 if copied else 1))
        if not copied:
            work.add(self._arithmetic([operand.value]), values)
            work.add({"alu": (operand.sharing > 1) + (NARROWING if block.dtype == "float16" else 0)}, values)
        work.add({"store.shared4": 1, "index": 1}, values / math.prod(block.vector))

    def _add_results(self, work: Work, results: Any, run: int, *known: Node) -> Any:
        """The epilogue and the stores. Returns their length."""
        own, fastest = (
            self._per_element([output.value for output in self.nest.outputs], *known),
            self.nest.axes[-1],
        )
        for output in self.nest.outputs:
            ragged = fastest.extent % 4 and not self.nest.layouts[output.memory.name].block > 1
            width, packed = 1 if ragged else run, self.nest.layouts[output.memory.name].packed
            own.add({f"store.storage{1 if ragged else 4}": 1, "index": 4, "diverge": 1}, 1 / width)
            own.add({"alu": NARROWING * packed, "scatter": self.target.machine.lanes * 3 / 16 * bool(ragged)})
            own.add(
                {"index_divide": sum(type(node) in (Div, Mod) for node in walk([output.position]))}, 1 / run
            )
        work.add(own, results)
        return sum(own.values()) * results

    def _per_element(self, roots: Sequence[Expr], *known: Node) -> Work:
        work = self._arithmetic(roots)
        for read in (node for node in walk(roots) if type(node) is Read and node not in known):
            # What varies along few axes is shared by a tile's rows or columns.
            work.add(load_counts(self.target, self.forms, 4, False), 1 if len(read.variables) > 1 else 1 / 4)
        return work

    def _arithmetic(self, roots: Sequence[Expr]) -> Work:
        work = Work()
        for node in walk(roots):
            if type(node) is Op:
                work.add(counts_of(node))
        return work

    def _reads_at_the_end(self) -> bool:
        return any(type(node) is Read for node in walk(output.value for output in self.nest.outputs))
