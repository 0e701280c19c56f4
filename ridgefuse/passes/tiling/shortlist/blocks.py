"""The rough counts that all schedules in shared memory have: fills, matrices and results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ridgefuse.codegen.loops.nest import Nest
from ridgefuse.codegen.skeletons.blocks import Block
from ridgefuse.codegen.skeletons.products import Operand, core_of
from ridgefuse.codegen.skeletons.schedule import AnySchedule, Forms
from ridgefuse.costmodel.counts import counts_of
from ridgefuse.ir.expr import Expr, Guard, Op, Read
from ridgefuse.ir.index import Div, Mod, Var
from ridgefuse.ir.node import Node, walk
from ridgefuse.passes.tiling.shortlist.rough import (
    NARROWING,
    Ranking,
    RoughWork,
    load_counts,
)
from ridgefuse.target.classes import LINE_BYTES, MATRIX_PRODUCT, MATRIX_VALUES, matrix_classes
from ridgefuse.target.device import MatrixShape
from ridgefuse.target.schema import Target


class BlockSketch:
    def __init__(self, nest: Nest, target: Target, forms: Forms) -> None:
        self.nest, self.target = nest, target
        self.forms = Forms(forms.varying, forms.varying, False, forms.wide)

    def ranked(self, schedules: Sequence[AnySchedule], times_ms: Any) -> Ranking:
        for row in np.argsort(times_ms, kind="stable"):
            if times_ms[row] < math.inf:
                yield float(times_ms[row]), replace(schedules[row], forms=self.forms)

    def add_matrices(
        self, work: RoughWork, shape: MatrixShape, schedule: Any, products: Any, loaded: Any, stored: Any
    ) -> None:
        """Each in values, for one subgroup."""
        amounts = products / MATRIX_PRODUCT, loaded / MATRIX_VALUES, stored / MATRIX_VALUES
        scale = np.minimum(self.target.machine.lanes, schedule.invocations) / schedule.subgroup_size
        work.add(dict(zip(matrix_classes(shape), amounts, strict=True)), scale)

    def add_fill(self, work: RoughWork, operand: Operand, block: Block, invocations: Any, along: Var) -> None:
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
            if read.tensor.name in self.nest.unmoved and along not in read.variables:  # a block's scale
                work.add(load_counts(self.target, self.forms, 1, False), values / run)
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

    def add_results(self, work: RoughWork, results: Any, run: int, *known: Node) -> Any:
        """The epilogue and the stores. Returns their length."""
        own, fastest = (
            self.per_element([output.value for output in self.nest.outputs], *known),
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

    def per_element(self, roots: Sequence[Expr], *known: Node) -> RoughWork:
        work = self._arithmetic(roots)
        for read in (node for node in walk(roots) if type(node) is Read and node not in known):
            # What varies along few axes is shared by a tile's rows or columns.
            work.add(load_counts(self.target, self.forms, 4, False), 1 if len(read.variables) > 1 else 1 / 4)
        return work

    def _arithmetic(self, roots: Sequence[Expr]) -> RoughWork:
        work = RoughWork()
        for node in walk(roots):
            if type(node) is Op:
                work.add(counts_of(node))
        return work

    def reads_at_the_end(self) -> bool:
        return any(type(node) is Read for node in walk(output.value for output in self.nest.outputs))
