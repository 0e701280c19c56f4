"""Attention on the matrix units. A subgroup keeps one matrix's rows of queries.

Only a store shows which element is which, so scores, factors and results pass through shared memory.
"""

from __future__ import annotations

import math

from ridgefuse.codegen.loops.builder import looped, unrolled
from ridgefuse.codegen.loops.nest import Nest
from ridgefuse.codegen.loops.reductions import headroom
from ridgefuse.codegen.skeletons.block_attention import AttentionBlocking, BlockAttention
from ridgefuse.codegen.skeletons.matrix_tile import fragment
from ridgefuse.ir.expr import Expr, as_result, const
from ridgefuse.ir.index import ZERO, Index, Var
from ridgefuse.ir.program import Program
from ridgefuse.ir.statements import Barrier, MatrixAssign, MatrixStore, Statement, Store, Sums
from ridgefuse.ir.values import Component, Fragment, Load, Place, Unrolled
from ridgefuse.target.device import DeviceInfo

_HALVES = 8  # in a vector


def build_matrix_attention(nest: Nest, blocking: AttentionBlocking, device: DeviceInfo) -> Program:
    return _MatrixAttention(nest, blocking, device, ()).build()


class _MatrixAttention(BlockAttention):
    def build(self) -> Program:
        assert self.schedule.shape is not None
        self.shape, self.pitch = self.schedule.shape, self.blocking.pitch
        self.first_row = self.invocation.index // self.lane.extent * self.shape.m
        self.scores = self.memory.shared("scores", 4 * self.schedule.rows * self.pitch, 4, "float32")
        self.column = Unrolled("column", self.blocking.blocks[2].size // self.shape.n)
        self.mixed = Sums("mixed", self.column.index, self.shape)
        self.body.append(MatrixAssign((self.column,), self.mixed))
        self.attend(self._trip)
        self._drain()
        return self.finished()

    def _fragment(self, number: int, place: Index, step: Index, version: Var) -> Fragment:
        block = self.blocking.blocks[number]
        return fragment(
            self.shape, number in (1, 2), self.arrays[number], block, block.position(place, step), version
        )

    def _in_scores(self, column: Index) -> Place:
        return Place(self.scores, self.first_row * self.pitch + column // 4, self.pitch)

    def _own(self, column: Index, version: Var) -> Expr:
        """A value in this lane's row of the scores' memory."""
        position = self.row * self.pitch + column // 4
        return Component(Load(self.scores, position, self.schedule.rows * self.pitch, version), column % 4)

    def _trip(self, trip: Var, _copy: Index, _short: bool) -> list[Statement]:
        shape, keys, team = self.shape, self.schedule.keys, self.schedule.team
        scored, weighed = Var("scored", 1), Var("weighed", 1)
        step, column = (
            Unrolled("step", self.blocking.blocks[0].depth // shape.k),
            Unrolled("key", keys // shape.n),
        )
        products = Sums("products", column.index, shape)
        query = self._fragment(0, self.first_row, step.index * shape.k, Var("queried", 1))
        key = self._fragment(1, column.index * shape.n, step.index * shape.k, trip)

        over, within = unrolled("key", keys // team)
        mine = self.member * (keys // team) + within
        softmax, weight, shrink = self.softmax(trip, scored, self._own(mine, scored), mine, over)
        position = self.blocking.blocks[3].position(self.row, mine)
        stored = Store(over[:-2], self.arrays[3], position, over[-2:], as_result(weight, "float16"))
        # A row's factor stands in every column of one matrix.
        vector, lane = Unrolled("factors", -(-shape.n // 4 // team)), Unrolled("factor", 4)
        place = (vector.index * team + self.member) % (shape.n // 4)

        later = Unrolled("later_step", keys // shape.k)
        weights = self._fragment(3, self.first_row, later.index * shape.k, weighed)
        value = self._fragment(2, self.column.index * shape.n, later.index * shape.k, trip)
        return [
            MatrixAssign((column,), products),
            MatrixAssign((step, column), products, (query, key)),
            MatrixStore((column,), products, self._in_scores(column.index * shape.n)),
            Barrier(scored, subgroup=True),
            *softmax,
            *self.narrowed([stored], const(False, "bool")),  # no weight is above 1
            Barrier(subgroup=True),
            Store((vector,), self.scores, self.row * self.pitch + place, (lane,), shrink),
            Barrier(weighed, subgroup=True),
            MatrixAssign(
                (self.column,), self.mixed, (Fragment(shape, "sums", self._in_scores(ZERO), weighed),)
            ),
            MatrixAssign((later, self.column), self.mixed, (weights, value)),
        ]

    def _drain(self) -> None:
        """As many matrices at a time as give each lane 16 bytes of float16."""
        shape, team = self.shape, self.schedule.team
        within = Unrolled("within", math.gcd(max(_HALVES * team // shape.n, 1), self.column.extent))
        turn, width = Var("turn", self.column.extent // within.extent), within.extent * shape.n
        over, lane = unrolled("u", max(width // team, 4))
        column = self.member * (lane.high + 1) + lane
        mixed = self._own(column, turn) * headroom(self.attention.sweep.length)
        written = self.results(mixed, turn.index * width + column, [turn], over, (column, width))
        sums = self.mixed._replace(slot=turn.index * within.extent + within.index)
        wait, store = (
            Barrier(subgroup=True),
            MatrixStore((within,), sums, self._in_scores(within.index * shape.n)),
        )
        self.body += looped([turn], [wait, store, wait, *written])
