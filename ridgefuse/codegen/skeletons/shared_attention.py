"""Attention from blocks in shared memory. An invocation has a share of four queries' rows."""

from __future__ import annotations

from ridgefuse.codegen.loops.builder import looped, slot_of
from ridgefuse.codegen.loops.nest import Nest
from ridgefuse.codegen.loops.reductions import headroom
from ridgefuse.codegen.skeletons.block_attention import AttentionBlocking, BlockAttention
from ridgefuse.ir.expr import Expr, const
from ridgefuse.ir.index import Index, Var
from ridgefuse.ir.program import Program
from ridgefuse.ir.statements import Assign, Barrier, Statement, Store
from ridgefuse.ir.values import Component, Load, Register, Unrolled
from ridgefuse.target.device import DeviceInfo

_UNROLLED_STEPS = 8


def build_shared_attention(nest: Nest, blocking: AttentionBlocking, device: DeviceInfo) -> Program:
    return _SharedAttention(nest, blocking, device, (Unrolled("query", 4),)).build()


class _SharedAttention(BlockAttention):
    def build(self) -> Program:
        self.features, self.feature = self._columns("feature", self.blocking.blocks[2].size)
        self.tile = (*self.rows, *self.features)
        self.mixed = Register("mixed", slot_of(self.tile), "float32", None)
        self.body.append(Assign(self.tile, self.mixed, const(0, "float32")))
        self.attend(self._trip)
        written = self.results(self.mixed, self.feature, [], self.features)
        self.body += written
        return self.finished()

    def _columns(self, name: str, size: int) -> tuple[tuple[Var, ...], Index]:
        """This lane's part of a row: every so many vectors."""
        vector, lane = Unrolled(f"{name}_h", size // 4 // self.schedule.team), Unrolled(f"{name}_l", 4)
        over = tuple(var for var in (vector, lane) if var.extent > 1)
        return over, (vector.index * self.schedule.team + self.member) * 4 + lane.index

    def _product(
        self, sums: Register, over: tuple[Var, ...], *factors: tuple[int, Index, Var | None]
    ) -> list[Statement]:
        """Each factor is a block's number, the place in it, and its version."""
        depth = self.blocking.blocks[factors[0][0]].depth
        part, step = Var("part", depth // _UNROLLED_STEPS), Unrolled("step", _UNROLLED_STEPS)

        def factor(number: int, place: Index, version: Var | None) -> Expr:
            block = self.blocking.blocks[number]
            position = block.position(place, part.index * step.extent + step.index)
            return Component(Load(self.arrays[number], position, int(block.vectors), version), place % 4)

        return looped([part], [Assign((step, *over), sums, factor(*factors[0]) * factor(*factors[1]), "add")])

    def _trip(self, trip: Var, _copy: Index, _short: bool) -> list[Statement]:
        keys, column = self._columns("key", self.schedule.keys)
        tile, weighed = (*self.rows, *keys), Var("weighed", 1)
        products = Register("products", slot_of(tile), "float32", trip)
        softmax, weight, shrink = self.softmax(trip, trip, products, column, keys)
        share = weight * headroom(self.attention.sweep.length)
        return [
            Assign(tile, products, const(0, "float32")),
            *self._product(products, tile, (0, self.row, None), (1, column, trip)),
            *softmax,
            Assign(self.tile, self.mixed, shrink, "mul"),
            # Only the lanes that share these queries read their weights.
            Store(keys, self.arrays[3], self.blocking.blocks[3].position(self.row, column), self.rows, share),
            Barrier(weighed, subgroup=True),
            *self._product(self.mixed, self.tile, (3, self.row, weighed), (2, self.feature, trip)),
        ]
