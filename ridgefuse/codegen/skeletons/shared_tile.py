"""The contraction skeleton for GPUs: each invocation multiplies its tile from blocks in shared memory."""

from __future__ import annotations

from ridgefuse.codegen.loops.builder import looped, slot_of
from ridgefuse.codegen.skeletons.block_product import Blocking, BlockProduct
from ridgefuse.codegen.skeletons.blocks import BANK_VECTORS
from ridgefuse.codegen.skeletons.products import Operand
from ridgefuse.ir.expr import Expr, cast, const, op
from ridgefuse.ir.index import Index, Var, constant, unflatten
from ridgefuse.ir.program import Program
from ridgefuse.ir.statements import Assign, Statement
from ridgefuse.ir.values import Component, Load, Register, Unpack, Unrolled, in_range
from ridgefuse.target.device import DeviceInfo

# The steps that stay unrolled in the last trip, which is a second copy of the products.
_ROLLED_STEPS = 4


def build_shared_tile(blocking: Blocking, device: DeviceInfo) -> Program:
    return _SharedTile(blocking, device).build()


class _SharedTile(BlockProduct):
    def build(self) -> Program:
        schedule, product = self.schedule, self.product
        tiles = schedule.tile_rows, schedule.tile_columns
        workers = schedule.rows // tiles[0], schedule.columns // tiles[1]
        # Neighbouring invocations take neighbouring runs of columns, so that their stores coalesce.
        # Those that shared memory serves together are of one slice, since slices would meet in its banks.
        apart, number = max(min(BANK_VECTORS, self.lane.extent // schedule.slices), 1), self.invocation.index
        self.slice = number // apart % schedule.slices
        workers_at = unflatten(number // (apart * schedule.slices) * apart + number % apart, workers)
        digits: list[Var] = []
        self.places = []
        for side, run in sorted(
            {(operand.side, block.run) for operand, block in self.blocking.blocks.items()}
        ):
            high, middle, low = (
                Unrolled(f"u{side}_{n}", size)
                for n, size in zip("hml", (tiles[side] // run, run // 4, 4), strict=True)
            )
            self.places.append(
                (high.index * workers[side] + workers_at[side]) * run + middle.index * 4 + low.index
            )
            digits += [var for var in (high, middle, low) if var.extent > 1]
        self.tile = tuple(digits)
        self.sums = [
            Register(each.result.name, slot_of(digits), each.result.dtype, None)
            for each, _, _ in product.terms
        ]
        self.body += [Assign(self.tile, sums, const(0, sums.dtype)) for sums in self.sums]
        self.sum_blocks(self._multiply)
        for (reduction, _, _), sums in zip(product.terms, self.sums, strict=True):
            total = self.across_lanes(sums, "add", schedule.slices, apart)
            self.registers[reduction.result] = total
            if schedule.half_sums:
                broken = op("or", op("isinf", total), op("isnan", total))
                self.body += self.overflowing(self.tile, broken, self._is_live())
        self.body += self.results(self.places[0], self.places[1], digits, (self.slice, 1))
        return self.finished()

    def _multiply(self, version: Var, copy: Index, short: bool) -> list[Statement]:
        schedule = self.schedule
        pair = 2 if schedule.half_sums else 1
        words = schedule.depth // pair // schedule.slices
        step = Unrolled("step", min(words, _ROLLED_STEPS) if short else words)
        part = Var("part", words // step.extent)
        at = (self.slice * words + part.index * step.extent + step.index) * pair

        def factor(operand: Operand) -> Expr:
            block, place = self.blocking.blocks[operand], self.places[operand.side]
            position = block.position(place, at) + copy * int(block.vectors)
            loaded = Load(self.arrays[operand], position, int(block.vectors * block.copies), version)
            return Component(loaded, place % 4)

        before: list[Statement] = []
        products: list[Statement] = []
        after: list[Statement] = []
        for (reduction, *operands), sums in zip(self.product.terms, self.sums, strict=True):
            factors = [factor(operand) for operand in operands]
            if not schedule.half_sums:
                products.append(Assign((step, *self.tile), sums, reduction.term(factors), "add"))
                continue
            # Each trip's sums move to float32, so their error does not grow with the length of the whole.
            pairs = Register(f"{sums.name}_pairs_{version}", sums.slot, "int32", version)
            before.append(Assign(self.tile, pairs, const(0, "int32")))
            products.append(Assign((step, *self.tile), pairs, op("pairs", *factors), "add"))
            halves = [cast(Unpack(pairs, constant(place), "float16"), "float32") for place in (0, 1)]
            after += [Assign(self.tile, sums, half, "add") for half in halves]
        return [*before, *looped([part], products), *after]

    def _is_live(self) -> Expr:
        edges = zip(self.starts, self.places, self.sides.extents, strict=True)
        return op("and", *(in_range(start + place, extent) for start, place, extent in edges))
