"""Attention in blocks of queries and keys, one workgroup to a block of queries: what it needs, and its fills.

A few lanes share each query's scores: they scale and mask them, raise the running peak, and write the weights
to shared memory for the second product. Heads that share their keys are rows of one block.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

from ridgefuse.codegen.loops.builder import slot_of
from ridgefuse.codegen.loops.nest import Nest, is_gathered
from ridgefuse.codegen.loops.reductions import Sweep
from ridgefuse.codegen.skeletons.blocks import Block, Blocked, Element, Multiply, Trips, fragment_block
from ridgefuse.codegen.skeletons.products import Operand, extent_of, is_half, unflattened
from ridgefuse.codegen.skeletons.schedule import AttentionSchedule
from ridgefuse.ir.expr import Const, Expr, Guard, Op, const, guard, op, rewriter, substitute
from ridgefuse.ir.index import ZERO, Index, Var
from ridgefuse.ir.node import walk
from ridgefuse.ir.program import BASE_REGISTERS, Program
from ridgefuse.ir.size import index_of, is_live, lesser, steps_in
from ridgefuse.ir.softmax import LOWEST
from ridgefuse.ir.statements import Assign, Barrier, Statement
from ridgefuse.ir.values import Fold, Register, in_range
from ridgefuse.target.device import DeviceInfo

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

    @property
    def halves(self) -> bool:
        return all(is_half(operand.value) for operand in self.operands)

    @property
    def axes(self) -> list[tuple[Axes, Axes]]:
        """Each operand's own, and those that its product sums over."""
        return [
            (self.queries, self.compared),
            (self.sweep.over, self.compared),
            (self.features, self.sweep.over),
        ]


@lru_cache(maxsize=64)
def attention_of(nest: Nest) -> Attention | None:
    """The kernel as one attention with both of its products, if it is that."""
    if len(nest.sweeps) != 1 or not nest.is_online:
        return None
    (sweep,), scored = nest.sweeps, nest.result_axes[nest.sweeps[0].reductions[0].result]
    score, value = sweep.reductions[0].body, sweep.reductions[2].factors[1]
    folds = [node for node in walk([score, value]) if type(node) is Fold]
    term = folds[0].body if len(folds) == 1 and folds[0].reducer == "add" else None
    if type(term) is not Op or (term.name, term.dtype) != ("mul", "float32") or folds[0] in walk([value]):
        return None
    query, key = sorted(term.args, key=lambda factor: not factor.variables.isdisjoint(sweep.over))
    queries = [var for var in nest.axes if var in scored - key.variables - value.variables]
    features = tuple(var for var in nest.axes if var not in scored)
    if not query.variables.isdisjoint(sweep.over) or not features or is_live(extent_of(features)):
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
        moving = [term for term in end.terms if term[0].variables]
        if len(sweep.over) == len(moving) == 1 and not is_gathered(end):
            var, factor = moving[0]
            if var in queries and factor > 0:
                return end
        score = score.inside
    return None


@dataclass(frozen=True, eq=False)
class AttentionBlocking:
    """What a schedule needs for an attention."""

    attention: Attention
    schedule: AttentionSchedule

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        """Of queries, keys and values, and then of weights."""
        attention, schedule, shape = self.attention, self.schedule, self.schedule.shape
        steps, columns = (shape.k, shape.n) if shape else (8, 4 * schedule.team)
        compared = -(-extent_of(attention.compared) // steps) * steps
        features = -(-extent_of(attention.features) // columns) * columns
        sizes = (schedule.rows, compared), (schedule.keys, compared), (features, schedule.keys)
        blocks = []
        for operand, size, (own, _) in zip(attention.operands, sizes, attention.axes, strict=True):
            across, cell = bool(own) and operand.stride(own[-1]) == 1, 4 * min(operand.sharing, 2)
            if shape:
                blocks.append(fragment_block("float16", *size, 8, 4, across=across))
            else:
                blocks.append(Block("float32", *size, (cell, 1) if across else (4, cell), (4, 1), across))
        if shape:
            return *blocks, fragment_block("float16", schedule.rows, schedule.keys, 8, 4, across=False)
        return *blocks, Block("float32", schedule.rows, schedule.keys, (4, 4), (4, 1), False)

    @property
    def pitch(self) -> int:
        """Of matrices' scores, in vectors. Their memory also carries each row's factor, and its results."""
        return self.schedule.keys // 4 + 1 if self.schedule.shape else 0

    @property
    def shared_bytes(self) -> int:
        return int(sum(block.bytes for block in self.blocks) + 16 * self.schedule.rows * self.pitch)

    @property
    def registers(self) -> int:
        schedule, shape, (queries, keys, values, _) = self.schedule, self.schedule.shape, self.blocks
        sums = schedule.rows * (values.size + 2 * schedule.keys) // schedule.invocations
        factors = (
            (queries.depth // shape.k + 2) * shape.row_words if shape else 16 + values.size // schedule.team
        )
        fetched = sum(
            block.rounds(schedule.invocations)
            * (1 + schedule.ahead * math.prod(block.piece) // operand.sharing)
            for block, operand in zip((keys, values), self.attention.operands[1:], strict=True)
        )
        return int(2 * BASE_REGISTERS + sums + factors + fetched)


class BlockAttention(Blocked):
    """A subclass makes both products, and writes the results. `rows` count an invocation's queries."""

    def __init__(
        self, nest: Nest, blocking: AttentionBlocking, device: DeviceInfo, rows: tuple[Var, ...]
    ) -> None:
        schedule, attention = blocking.schedule, blocking.attention
        super().__init__(nest, device, schedule.forms, schedule.invocations, schedule.subgroup_size)
        self.blocking, self.schedule, self.attention, self.rows = blocking, schedule, attention, rows
        self.uses_subgroups, self.member = True, self.invocation.index % schedule.team
        self.row = self.invocation.index // schedule.team * extent_of(rows) + slot_of(rows)
        blocks = steps_in(extent_of(attention.queries), schedule.rows)
        self.workgroup, self.batch, (block,) = self.launch(attention.batch, query_block=blocks)
        self.start = block * schedule.rows
        names = "queries", "keys", "values", "weights"
        self.arrays = [self.array(name, each) for name, each in zip(names, blocking.blocks, strict=True)]
        self.peak, self.total = (Register(name, slot_of(rows), "float32", None) for name in ("peak", "total"))

    def attend(self, trip: Multiply) -> None:
        attention, schedule = self.attention, self.schedule
        count = -(-attention.sweep.length // schedule.keys)
        trips = Trips(count, (Var("key_block", count + (schedule.ahead and count > 1)),))
        first_key = trips.digits[0].index * schedule.keys
        firsts = (self.start, ZERO), (first_key, ZERO), (ZERO, first_key)
        parts = self.arrays, self.blocking.blocks, attention.operands, attention.axes, firsts
        queries, keys, values = (
            self.fill(access, block, operand, partial(self._element, *axes, *first), trips)
            for access, block, operand, axes, first in zip(*parts, strict=False)
        )
        self.body += [*queries, Barrier()]
        # A finite start keeps -inf - -inf away while every key so far is masked.
        self.body += [
            Assign(self.rows, each, const(first, "float32"))
            for each, first in ((self.peak, LOWEST), (self.total, 0))
        ]
        stop = (
            index_of(steps_in(attention.sweep.live, schedule.keys)) if is_live(attention.sweep.live) else None
        )
        if attention.horizon and count > 1:
            last = unflattened(self.start + schedule.rows - 1, attention.queries)
            seen = (substitute(attention.horizon, last) + schedule.keys - 1) // schedule.keys
            stop = lesser(seen, stop) if stop else seen
        self.main_loop(trips, [*keys, *values], trip, schedule.ahead, peeled=False, stop=stop)

    def softmax(
        self, trip: Var, version: Var, product: Expr, column: Index, keys: tuple[Var, ...]
    ) -> tuple[list[Statement], Expr, Expr]:
        """For this lane's products at these columns: statements, weights, and how earlier sums shrink."""
        attention, rows, key = self.attention, self.rows, trip.index * self.schedule.keys + column
        indices = (
            self.batch
            | unflattened(self.start + self.row, attention.queries)
            | unflattened(key, attention.sweep.over)
        )
        self.registers[_PRODUCT] = product
        masked = guard(key, attention.sweep.live, substitute(attention.score, indices), -math.inf)
        score = Register("score", slot_of((*rows, *keys)), "float32", version)
        old, new = (Register(name, slot_of(rows), "float32", version) for name in ("old_peak", "peak"))
        weight, shrink = op("exp", score - new), op("exp", old - new)
        highest = self.across_lanes(Fold("max", keys, score), "max", self.schedule.team)
        statements: list[Statement] = [
            Assign((*rows, *keys), score, self.lower(masked, [trip], (*rows, *keys))),
            Assign(rows, old, new),
            Assign(rows, new, op("max", old, highest)),
            Assign(rows, self.total, shrink, "mul"),
            Assign((*rows, *keys), self.total, weight, "add"),
        ]
        return statements, weight, shrink

    def results(
        self,
        mixed: Expr,
        feature: Index,
        loops: Sequence[Var],
        over: Sequence[Var],
        *bounds: tuple[Index, int],
    ) -> list[Statement]:
        attention, total = self.attention, Register("whole", self.total.slot, "float32", None)
        self.body.append(Assign(self.rows, total, self.across_lanes(self.total, "add", self.schedule.team)))
        self.registers |= zip(
            (each.result for each in attention.sweep.reductions), (self.peak, total, mixed), strict=True
        )
        places = (self.start + self.row, attention.queries), (feature, attention.features)
        indices = self.batch | unflattened(*places[0]) | unflattened(*places[1])
        return self.write(
            indices, loops, (*self.rows, *over), [*((at, extent_of(axes)) for at, axes in places), *bounds]
        )

    def finished(self) -> Program:
        return self.finish(str(self.schedule), self.workgroup, self.invocation, self.blocking.registers)

    def _element(
        self, own: Axes, summed: Axes, first: Index, first_step: Index, place: Index, step: Index
    ) -> Element:
        place, step = first + place, first_step + step
        indices = {**self.batch, **unflattened(place, own), **unflattened(step, summed)}
        return Element(indices, [(step, extent_of(summed))], in_range(place, extent_of(own)))
