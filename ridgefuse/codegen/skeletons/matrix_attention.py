"""Attention on the matrix units, for float16 queries, keys and values.

A subgroup keeps one matrix's rows of queries, and walks the keys a block at a time. Scores pass through
shared memory, where a few lanes share each row: they scale and mask it, raise its running peak, and write
its weights as float16 for the second product. Heads that share their keys are rows of one block.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

from ridgefuse.codegen.loops.builder import looped, slot_of, unrolled
from ridgefuse.codegen.loops.nest import Nest, is_gathered
from ridgefuse.codegen.loops.reductions import Sweep, headroom
from ridgefuse.codegen.skeletons.blocks import Block, Blocked, Element, Trips, fragment_block
from ridgefuse.codegen.skeletons.matrix_tile import fragment
from ridgefuse.codegen.skeletons.products import Operand, is_half, unflattened
from ridgefuse.codegen.skeletons.schedule import AttentionSchedule
from ridgefuse.ir.expr import Const, Expr, Guard, Op, cast, const, guard, op, rewriter, substitute
from ridgefuse.ir.index import ZERO, Index, Var
from ridgefuse.ir.node import walk
from ridgefuse.ir.program import BASE_REGISTERS, Program
from ridgefuse.ir.softmax import LOWEST
from ridgefuse.ir.statements import Assign, Barrier, MatrixAssign, MatrixStore, Statement, Store, Sums
from ridgefuse.ir.values import Component, Fold, Fragment, Load, Place, Register, Unrolled, in_range
from ridgefuse.target.device import DeviceInfo

_CELL = 8
_PRODUCT = Register("product", ZERO, "float32", None)
Axes = tuple[Var, ...]


@dataclass(frozen=True, eq=False)
class Attention:
    sweep: Sweep
    score: Expr  # in terms of `_PRODUCT`, which is a query times a key
    operands: tuple[Operand, Operand, Operand]  # queries, keys and values
    batch: Axes
    queries: Axes
    compared: Axes  # the features of queries and keys
    features: Axes  # of values
    # Every key from this one on is hidden, as by a causal mask. It grows with the first of `queries`.
    horizon: Index | None


def extent_of(axes: Axes) -> int:
    return math.prod(var.extent for var in axes)


@lru_cache(maxsize=64)
def attention_of(nest: Nest) -> Attention | None:
    """The kernel as one attention of float16 operands, if it is that."""
    if len(nest.sweeps) != 1 or not nest.is_online:
        return None
    (sweep,), scored = nest.sweeps, nest.result_axes[nest.sweeps[0].reductions[0].result]
    score, value = sweep.reductions[0].body, sweep.reductions[2].factors[1]
    folds = [node for node in walk([score, value]) if type(node) is Fold]
    term = folds[0].body if len(folds) == 1 and folds[0].reducer == "add" else None
    if type(term) is not Op or term.name != "mul":
        return None
    query, key = sorted(term.args, key=lambda factor: not factor.variables.isdisjoint(sweep.over))
    queries = [var for var in nest.axes if var in scored - key.variables - value.variables]
    features = tuple(var for var in nest.axes if var not in scored)
    if (
        not all(map(is_half, (query, key, value)))
        or not query.variables.isdisjoint(sweep.over)
        or not features
    ):
        return None
    horizon = _horizon(score, sweep, queries)
    queries.sort(key=lambda var: horizon is None or var not in horizon.variables)
    return Attention(
        sweep,
        rewriter(lambda node: _PRODUCT if node is folds[0] else node)(score),
        (Operand(nest, query, 0), Operand(nest, key, 1), Operand(nest, value, 1)),
        tuple(var for var in nest.axes if var in scored and var not in queries),
        tuple(queries),
        folds[0].over,
        features,
        horizon,
    )


def _horizon(score: Expr, sweep: Sweep, queries: list[Var]) -> Index | None:
    while type(score) is Guard and type(score.outside) is Const and score.outside.value == -math.inf:
        end = score.extent - score.index + sweep.over[0].index
        if len(sweep.over) == len(end.terms) == 1 and not is_gathered(end):
            var, factor = end.terms[0]
            if var in queries and factor > 0:
                return end
        score = score.inside
    return None


@dataclass(frozen=True, eq=False)
class AttentionBlocking:
    """What a schedule needs for an attention."""

    attention: Attention
    schedule: AttentionSchedule

    @property
    def rows(self) -> int:
        return self.schedule.subgroups * self.schedule.shape.m

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        """Of queries, keys and values, and then of weights."""
        attention, shape, keys = self.attention, self.schedule.shape, self.schedule.keys
        compared = -(-extent_of(attention.compared) // shape.k) * shape.k
        features = -(-extent_of(attention.features) // shape.n) * shape.n
        sizes = (self.rows, compared), (keys, compared), (features, keys)
        places = attention.queries, attention.sweep.over, attention.features
        blocks = [
            fragment_block("float16", *size, _CELL, 4, across=bool(own) and operand.stride(own[-1]) == 1)
            for operand, size, own in zip(attention.operands, sizes, places, strict=True)
        ]
        return *blocks, fragment_block("float16", self.rows, keys, _CELL, 4, across=False)

    @property
    def pitch(self) -> int:
        """Of the scores, in vectors. Their memory also carries each row's factor, and at last its results."""
        return self.schedule.keys // 4 + 1

    @property
    def shared_bytes(self) -> int:
        return sum(block.bytes for block in self.blocks) + 16 * self.rows * self.pitch

    @property
    def registers(self) -> int:
        schedule, shape, (queries, keys, values, _) = self.schedule, self.schedule.shape, self.blocks
        sums = shape.m * (values.size + 2 * schedule.keys) // schedule.subgroup_size
        fragments = (queries.depth // shape.k + 2) * shape.row_words
        fetched = sum(block.rounds(schedule.invocations) for block in (keys, values)) * (
            1 + 4 * schedule.ahead
        )
        return int(2 * BASE_REGISTERS + sums + fragments + fetched)


def build_matrix_attention(nest: Nest, blocking: AttentionBlocking, device: DeviceInfo) -> Program:
    return _MatrixAttention(nest, blocking, device).build()


class _MatrixAttention(Blocked):
    def __init__(self, nest: Nest, blocking: AttentionBlocking, device: DeviceInfo) -> None:
        schedule, attention = blocking.schedule, blocking.attention
        super().__init__(nest, device, schedule.forms, schedule.invocations, schedule.subgroup_size)
        self.blocking, self.schedule, self.attention, self.shape = (
            blocking,
            schedule,
            attention,
            schedule.shape,
        )
        self.uses_subgroups, self.team = (
            True,
            schedule.subgroup_size // schedule.shape.m,
        )  # the lanes of a row
        self.row, self.member = self.invocation.index // self.team, self.invocation.index % self.team
        self.first_row = self.invocation.index // schedule.subgroup_size * self.shape.m
        blocks = -(-extent_of(attention.queries) // blocking.rows)
        self.workgroup, self.batch, (block,) = self.launch(attention.batch, query_block=blocks)
        self.start = block * blocking.rows
        names = "queries", "keys", "values", "weights"
        self.arrays = [self.array(name, each) for name, each in zip(names, blocking.blocks, strict=True)]
        self.scores = self.memory.shared("scores", 4 * blocking.rows * blocking.pitch, 4, "float32")
        self.column = Unrolled("column", blocking.blocks[2].size // self.shape.n)
        self.mixed = Sums("mixed", self.column.index, self.shape)
        self.peak, self.total = (Register(name, ZERO, "float32", None) for name in ("peak", "total"))

    def build(self) -> Program:
        attention, schedule, blocks = self.attention, self.schedule, self.blocking.blocks
        count = -(-attention.sweep.length // schedule.keys)
        trips = Trips(count, (Var("key_block", count + (schedule.ahead and count > 1)),))
        first_key = trips.digits[0].index * schedule.keys
        # Each block's axes and first place, and the same for its steps.
        sides = (
            (attention.queries, self.start, attention.compared, ZERO),
            (attention.sweep.over, first_key, attention.compared, ZERO),
            (attention.features, ZERO, attention.sweep.over, first_key),
        )
        queries, keys, values = (
            self.fill(access, block, operand, partial(self._element, *side), trips)
            for access, block, operand, side in zip(
                self.arrays, blocks, attention.operands, sides, strict=False
            )
        )
        self.body += [*queries, Barrier(), MatrixAssign((self.column,), self.mixed)]
        # A finite start keeps -inf - -inf away while every key so far is masked.
        self.body += [
            Assign((), self.peak, const(LOWEST, "float32")),
            Assign((), self.total, const(0, "float32")),
        ]
        stop = None
        if attention.horizon and count > 1:
            last = unflattened(self.start + self.blocking.rows - 1, attention.queries)
            stop = (substitute(attention.horizon, last) + schedule.keys - 1) // schedule.keys
        self.main_loop(trips, [*keys, *values], self._trip, schedule.ahead, peeled=False, stop=stop)
        self._drain()
        return self.finish(str(schedule), self.workgroup, self.invocation, self.blocking.registers)

    def _element(
        self, own: Axes, first: Index, summed: Axes, first_step: Index, place: Index, step: Index
    ) -> Element:
        place, step = first + place, first_step + step
        indices = {**self.batch, **unflattened(place, own), **unflattened(step, summed)}
        return Element(indices, [(step, extent_of(summed))], in_range(place, extent_of(own)))

    def _fragment(self, number: int, place: Index, step: Index, version: Var) -> Fragment:
        block = self.blocking.blocks[number]
        return fragment(
            self.shape, number in (1, 2), self.arrays[number], block, block.position(place, step), version
        )

    def _in_scores(self, column: Index) -> Place:
        return Place(self.scores, self.first_row * self.blocking.pitch + column // 4, self.blocking.pitch)

    def _own(self, column: Index, version: Var) -> Expr:
        """A value in this lane's row of the scores' memory."""
        extent = self.blocking.rows * self.blocking.pitch
        return Component(
            Load(self.scores, self.row * self.blocking.pitch + column // 4, extent, version), column % 4
        )

    def _trip(self, trip: Var, _copy: Index, _short: bool) -> list[Statement]:
        shape, keys = self.shape, self.schedule.keys
        scored, weighed = Var("scored", 1), Var("weighed", 1)
        step, column = (
            Unrolled("step", self.blocking.blocks[0].depth // shape.k),
            Unrolled("key", keys // shape.n),
        )
        products = Sums("products", column.index, shape)
        query = self._fragment(0, self.first_row, step.index * shape.k, Var("queried", 1))
        key = self._fragment(1, column.index * shape.n, step.index * shape.k, trip)
        later = Unrolled("later_step", keys // shape.k)
        weights = self._fragment(3, self.first_row, later.index * shape.k, weighed)
        value = self._fragment(2, self.column.index * shape.n, later.index * shape.k, trip)
        return [
            MatrixAssign((column,), products),
            MatrixAssign((step, column), products, (query, key)),
            MatrixStore((column,), products, self._in_scores(column.index * shape.n)),
            Barrier(scored, subgroup=True),
            *self._softmax(trip, scored),
            Barrier(weighed, subgroup=True),
            MatrixAssign(
                (self.column,), self.mixed, (Fragment(shape, "sums", self._in_scores(ZERO), weighed),)
            ),
            MatrixAssign((later, self.column), self.mixed, (weights, value)),
        ]

    def _softmax(self, trip: Var, scored: Var) -> list[Statement]:
        """From this trip's products, its weights, and the factor by which each row's sums so far shrink."""
        attention, each = self.attention, self.schedule.keys // self.team
        over, within = unrolled("key", each)
        column = self.member * each + within
        key = trip.index * self.schedule.keys + column
        indices = (
            self.batch
            | unflattened(self.start + self.row, attention.queries)
            | unflattened(key, attention.sweep.over)
        )
        self.registers[_PRODUCT] = self._own(column, scored)
        masked = guard(key, attention.sweep.length, substitute(attention.score, indices), -math.inf)
        score = Register("score", slot_of(over), "float32", scored)
        old, new = (Register(name, ZERO, "float32", scored) for name in ("peak", "next_peak"))
        weight, shrink = op("exp", score - new), op("exp", old - new)
        position = self.blocking.blocks[3].position(self.row, self.member * each + within // _CELL * _CELL)
        weights = Store(
            over[:-2], self.arrays[3], position, over[-2:], cast(op("unrounded", weight), "float16")
        )
        vector, lane = Unrolled("factors", -(-self.shape.n // 4 // self.team)), Unrolled("factor", 4)
        place = vector.index * self.team + self.member
        return [
            Assign(over, score, self.lower(masked, [trip], over)),
            Assign((), new, op("max", old, self.across_lanes(Fold("max", over, score), "max", self.team))),
            Assign((), self.total, shrink, "mul"),
            Assign(over, self.total, weight, "add"),
            *self.narrowed([weights], const(False, "bool")),
            Barrier(subgroup=True),
            Store(
                (vector,),
                self.scores,
                self.row * self.blocking.pitch + place,
                (lane,),
                shrink,
                in_range(place, self.shape.n // 4),
            ),
            Assign((), self.peak, new),
        ]

    def _drain(self) -> None:
        attention, shape = self.attention, self.shape
        highest, summed, weighted = (reduction.result for reduction in attention.sweep.reductions)
        total = Register("whole", ZERO, "float32", None)
        self.body.append(Assign((), total, self.across_lanes(self.total, "add", self.team)))
        # As many fragments at a time as give each lane 16 bytes of float16.
        within = Unrolled("within", math.gcd(max(_CELL * self.team // shape.n, 1), self.column.extent))
        turn, width = Var("turn", self.column.extent // within.extent), within.extent * shape.n
        over, lane = unrolled("u", max(width // self.team, 4))
        column = self.member * (lane.high + 1) + lane
        mixed = self._own(column, turn) * headroom(attention.sweep.length)
        self.registers |= {highest: self.peak, summed: total, weighted: mixed}
        query, feature = self.start + self.row, turn.index * width + column
        indices = (
            self.batch | unflattened(query, attention.queries) | unflattened(feature, attention.features)
        )
        bounds = [
            (query, extent_of(attention.queries)),
            (feature, extent_of(attention.features)),
            (column, width),
        ]
        sums = self.mixed._replace(slot=turn.index * within.extent + within.index)
        wait, store = (
            Barrier(subgroup=True),
            MatrixStore((within,), sums, self._in_scores(within.index * shape.n)),
        )
        self.body += looped([turn], [wait, store, wait, *self.write(indices, [turn], over, bounds)])
