"""A product in blocks of rows, columns and depth, one workgroup to a block: what it needs, and its fills."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from ridgefuse.codegen.loops.nest import Nest, guarded_variables
from ridgefuse.codegen.skeletons.blocks import Block, Blocked, Element, Multiply, Trips, fragment_block
from ridgefuse.codegen.skeletons.products import Operand, Product, unflattened
from ridgefuse.codegen.skeletons.schedule import BlockSchedule
from ridgefuse.ir.index import ZERO, Index, Var, flatten, unflatten
from ridgefuse.ir.program import BASE_REGISTERS, Program
from ridgefuse.ir.size import index_of, steps_in
from ridgefuse.ir.statements import Statement
from ridgefuse.ir.values import in_range
from ridgefuse.target.device import DeviceInfo


@dataclass(frozen=True, eq=False)
class Blocking:
    """What a schedule needs for a product. The schedule's numbers may be arrays, to stand for many."""

    nest: Nest
    product: Product
    schedule: BlockSchedule

    @cached_property
    def halves(self) -> bool:
        """Whether shared memory holds float16."""
        return self.product.kind == "float16" and bool(self.schedule.shape or self.schedule.half_sums)

    @cached_property
    def cell(self) -> int:
        return self.product.cell(halves=self.halves)

    @cached_property
    def run(self) -> int:
        """The neighbouring results that make 16 bytes."""
        return 8 if any(self.nest.layouts[output.memory.name].packed for output in self.nest.outputs) else 4

    @cached_property
    def blocks(self) -> dict[Operand, Block]:
        return {operand: self._block(operand) for operand in self.product.operands}

    @cached_property
    def drained(self) -> Any:
        """The columns of sums that a subgroup passes through shared memory at a time."""
        schedule = self.schedule
        assert schedule.shape is not None
        wanted = self.run * schedule.subgroup_size * schedule.slices // schedule.shape.m
        return np.gcd(np.maximum(wanted, schedule.shape.n), schedule.tile_columns)

    @cached_property
    def shared_bytes(self) -> Any:
        schedule, operands = self.schedule, sum(block.bytes for block in self.blocks.values())
        sums = schedule.workers * schedule.shape.m * self.drained if schedule.shape else 0
        return operands + 4 * sums * len(self.product.terms)

    @cached_property
    def registers(self) -> Any:
        schedule, shape = self.schedule, self.schedule.shape
        sums = len(self.product.terms) * schedule.tile_rows * schedule.tile_columns
        if shape:
            # On some devices each lane holds an operand's whole row. One side is kept; the other streams.
            sums, factors = (
                sums // schedule.subgroup_size,
                (schedule.tile_rows // shape.m + 2) * shape.row_words,
            )
        else:
            sums *= 1 + schedule.half_sums
            factors = sum((schedule.tile_rows, schedule.tile_columns)[each.side] for each in self.blocks)
        fetched = addresses = 0
        for operand, block in self.blocks.items():
            rounds = block.rounds(schedule.invocations)
            fetched += rounds * math.prod(block.piece) * len(operand.reads) // operand.sharing
            if operand.weights is None:
                lines = 1 if block.across else block.piece[0]
                addresses += rounds * lines * (1 + len(guarded_variables(operand.value)) // 2)
        held = np.where(schedule.ahead, factors + fetched, np.maximum(factors, fetched))
        return BASE_REGISTERS + sums + held + addresses

    def _block(self, operand: Operand) -> Block:
        product, schedule, cell = self.product, self.schedule, self.cell
        size, copies = (schedule.rows, schedule.columns)[operand.side], np.maximum(schedule.ahead, 1)
        dtype = "float16" if self.halves else operand.value.dtype
        across = product.runs_across(operand)
        if shape := schedule.shape:
            width = math.gcd(shape.row_words, cell // 2 if self.halves else cell)
            return fragment_block(
                dtype, size, schedule.depth, cell, width, across=across and self.halves, copies=copies
            )
        steps = 2 if self.halves else 1  # in a word
        if operand.weights and not product.straddles:
            piece, across = (4, max(steps, min(operand.sharing, cell))), True
        else:
            piece = (4 * min(operand.sharing, 2), steps) if across else (4, cell)
        run = self.run if operand.side and np.all(schedule.tile_columns >= self.run) else 4
        return Block(dtype, size, schedule.depth, piece, (4, steps), across, False, copies, run)


class BlockProduct(Blocked):
    """A subclass multiplies the blocks and writes the results."""

    def __init__(self, blocking: Blocking, device: DeviceInfo) -> None:
        schedule, product = blocking.schedule, blocking.product
        super().__init__(blocking.nest, device, schedule.forms, schedule.invocations, schedule.subgroup_size)
        self.blocking, self.schedule, self.product, self.sides = blocking, schedule, product, product.sides
        sizes = schedule.rows, schedule.columns
        rows, columns = map(steps_in, self.sides.extents, sizes)
        self.workgroup, self.batch, numbers = self.launch(
            self.sides.batch, row_block=rows, column_block=columns
        )
        self.starts = [number * size for number, size in zip(numbers, sizes, strict=True)]
        self.arrays = {
            operand: self.array(f"{('rows', 'columns')[operand.side]}{number}", block)
            for number, (operand, block) in enumerate(blocking.blocks.items())
        }
        self.walk = product.walk(schedule.depth, blocking.cell)

    def sum_blocks(self, multiply: Multiply) -> None:
        product, blocks, walk = self.product, self.blocking.blocks, self.walk
        places_first = all(operand.stride(product.over[-1]) != 1 for operand in blocks)
        step = self.schedule.depth // walk.inside
        start = self.cell_of(blocks[product.operands[0]], places_first=places_first)[1] if step > 1 else ZERO
        radices = [-(-walk.trips * step // math.prod(walk.radices[1:])), *walk.radices[1:]]
        trips = Trips(
            walk.trips, tuple(Var(f"k_{place}", radix) for place, radix in enumerate(radices)), start, step
        )
        counted = flatten([digit.index for digit in trips.digits], radices)
        fills = [
            store
            for operand, block in blocks.items()
            for store in self.fill(
                self.arrays[operand],
                block,
                operand,
                partial(self._element, operand.side, counted),
                trips,
                places_first=places_first,
            )
        ]
        stop = index_of(steps_in(product.over[0].live, self.schedule.depth)) if product.stops else None
        self.main_loop(trips, fills, multiply, self.schedule.ahead, peeled=not stop, stop=stop)

    def results(
        self, row: Index, column: Index, over: list[Var], bound: tuple[Index, int], *loops: Var
    ) -> list[Statement]:
        """The kernel's stores, for this place in the block, where the bound holds."""
        positions, indices = (self.starts[0] + row, self.starts[1] + column), dict(self.batch)
        for own, position in zip(self.sides.own, positions, strict=True):
            indices.update(unflattened(position, own))
        edges = zip(positions, self.sides.extents, strict=True)
        return self.write(indices, loops, [var for var in over if var.extent > 1], [*edges, bound])

    def finished(self) -> Program:
        return self.finish(str(self.schedule), self.workgroup, self.invocation, int(self.blocking.registers))

    def _element(self, side: int, counted: Index, place: Index, step: Index) -> Element:
        over, walk, position = self.product.over, self.walk, self.starts[side] + place
        steps = unflatten(counted * walk.inside + step % walk.inside, walk.extents)
        indices = {
            **self.batch,
            **unflattened(position, self.sides.own[side]),
            **dict(zip(over, steps, strict=True)),
        }
        bounds = [(index, var.live) for var, index in zip(over, steps, strict=True)]
        return Element(indices, bounds, in_range(position, self.sides.extents[side]))
