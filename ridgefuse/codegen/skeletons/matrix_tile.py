"""The contraction skeleton for matrix units: subgroups multiply fragments of blocks in shared memory.

It is offered only where both operands are float16 or packed bytes. Sums have 32 bits, and drain through
shared memory a few fragments at a time, so that any epilogue sees each one's row and column.
"""

from __future__ import annotations

from ridgefuse.codegen.loops.builder import looped, slot_of, unrolled
from ridgefuse.codegen.skeletons.block_product import Blocking, BlockProduct
from ridgefuse.codegen.skeletons.blocks import Block
from ridgefuse.codegen.skeletons.products import Operand
from ridgefuse.ir.index import Index, Var, unflatten
from ridgefuse.ir.program import Program
from ridgefuse.ir.statements import Barrier, MatrixAssign, MatrixStore, Replicate, Statement, Sums
from ridgefuse.ir.values import Access, Component, Fold, Fragment, Load, Place, Unrolled
from ridgefuse.target.device import DeviceInfo, MatrixShape


def build_matrix_tile(blocking: Blocking, device: DeviceInfo) -> Program:
    return _MatrixTile(blocking, device).build()


def fragment(
    shape: MatrixShape, side: int, access: Access, block: Block, position: Index, version: Var
) -> Fragment:
    """A product's left or right operand. A line is a row of the left, unless the block lies by steps."""
    place = Place(access, position, int(block.pitch), block.by_steps != bool(side))
    return Fragment(shape, "right" if side else "left", place, version)


class _MatrixTile(BlockProduct):
    def build(self) -> Program:
        schedule = self.schedule
        assert schedule.shape is not None
        self.shape, self.uses_subgroups = schedule.shape, True
        tiles, self.subgroup = (
            (schedule.tile_rows, schedule.tile_columns),
            self.invocation.index // self.lane.extent,
        )
        self.slice, *workers = unflatten(
            self.subgroup, (schedule.slices, schedule.rows // tiles[0], schedule.columns // tiles[1])
        )
        self.firsts = [worker * size for worker, size in zip(workers, tiles, strict=True)]
        self.down, self.across = (
            Unrolled("down", tiles[0] // self.shape.m),
            Unrolled("across", tiles[1] // self.shape.n),
        )
        tile = self.across, self.down
        self.sums = [Sums(each.result.name, slot_of(tile), self.shape) for each, _, _ in self.product.terms]
        self.body += [MatrixAssign(tile, sums) for sums in self.sums]
        self.sum_blocks(self._multiply)
        self._drain()
        return self.finished()

    def _multiply(self, version: Var, copy: Index, short: bool) -> list[Statement]:
        shape, slices = self.shape, self.schedule.slices
        steps = shape.row_words if shape.of_bytes else shape.k
        product = (Var if short else Unrolled)("product", self.schedule.depth // steps // slices)
        places = self.firsts[0] + self.down.index * shape.m, self.firsts[1] + self.across.index * shape.n

        def loaded(operand: Operand) -> Fragment:
            block = self.blocking.blocks[operand]
            position = block.position(places[operand.side], (product.index * slices + self.slice) * steps)
            return fragment(
                shape,
                operand.side,
                self.arrays[operand],
                block,
                position + copy * int(block.vectors),
                version,
            )

        products: list[Statement] = [
            MatrixAssign((self.across, self.down), sums, (loaded(left), loaded(right)))
            for (_, left, right), sums in zip(self.product.terms, self.sums, strict=True)
        ]
        return looped([product], products) if short else [Replicate(product, tuple(products))]

    def _drain(self) -> None:
        """All the subgroups that share a tile add up its slices and write it."""
        schedule, shape, width = self.schedule, self.shape, int(self.blocking.drained)
        run = min(self.blocking.run, width)
        turn = Var("turn", self.down.extent * schedule.tile_columns // width)
        down, part = unflatten(turn.index, (self.down.extent, schedule.tile_columns // width))
        within, vectors = Unrolled("within", width // shape.n), shape.m * width // 4
        team, runs = schedule.slices * self.lane.extent, shape.m * width // run
        round_, (lanes, lane) = Unrolled("round", -(-runs // team)), unrolled("u", run)
        number = (
            round_.index * team + self.slice * self.lane.extent + self.invocation.index % self.lane.extent
        )
        value, tiles = number % runs * run + lane, schedule.workers // schedule.slices
        each = Unrolled("slice", schedule.slices)
        stores: list[Statement] = []
        for (reduction, _, _), sums in zip(self.product.terms, self.sums, strict=True):
            access = self.memory.shared(
                f"{sums.name}_drain", 4 * vectors * schedule.workers, 4, shape.accumulator
            )
            slot = (part * within.extent + within.index) * self.down.extent + down
            place = Place(access, self.subgroup * vectors + within.index * (shape.n // 4), width // 4)
            stores.append(MatrixStore((within,), sums._replace(slot=slot), place))
            position = (each.index * tiles + self.subgroup % tiles) * vectors + value // 4
            total = Component(Load(access, position, vectors * schedule.workers, turn), value % 4)
            self.registers[reduction.result] = Fold("add", (each,), total) if each.extent > 1 else total
        row, column = (
            self.firsts[0] + down * shape.m + value // width,
            self.firsts[1] + part * width + value % width,
        )
        wait = Barrier(subgroup=schedule.slices == 1)
        written = self.results(row, column, [round_, *lanes], (number, runs), turn)
        self.body += looped([turn], [*stores, wait, *written, *[wait] * (turn.extent > 1)])
