"""Which updates of a scatter land on each place along its axis, found in whichever way is least work."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ridgefuse.importer.context import Context
from ridgefuse.importer.ops.common import replaced
from ridgefuse.importer.ops.reduce_rows import Indices
from ridgefuse.importer.ops.sorting import LOOKUP_WORK, best, padded, search, sorting_work
from ridgefuse.ir.expr import Expr, Reducer, Tensor, cast, const, guard, lookup, op, reduce, value_of
from ridgefuse.ir.index import ZERO, Index
from ridgefuse.ir.size import capacity, typical
from ridgefuse.ir.types import INT_MAX, Array, Shape

_BLOCK = 8
Reader = Callable[[Indices], Expr]


def shared(tensor: Tensor, i: Indices) -> Expr:
    """A read in which axes of extent 1 repeat, and so do any after the last."""
    return tensor[[ZERO if extent == 1 else index for index, extent in zip(i, tensor.shape, strict=False)]]


def _neutral(reducer: Reducer, member: Expr) -> Expr | int:
    """Any member is neutral for max and min."""
    return member if reducer in ("max", "min") else int(reducer == "mul")


@dataclass(frozen=True)
class Tries:
    """Each place tries `tries` updates. `number(place, k)` is the k-th, or -1 where that lands elsewhere."""

    context: Context
    places: Shape
    axis: int
    updates: int  # along the axis
    tries: int
    number: Callable[[Indices, Index], Expr]

    def last(self) -> Tensor:
        """The number of each place's last update, or -1."""
        return self._over(self.places, "max", self.number)

    def hits(self) -> Tensor:
        return self._over(self.places, "add", lambda i, k: cast(op("le", 0, self.number(i, k)), "int32"))

    def combined(self, shape: Shape, reducer: Reducer, update: Reader, data: Reader) -> Tensor:
        """The data of each place, reduced with its updates."""

        def term(i: Indices, k: Index) -> Expr:
            number = self.number(i, k)
            value = update(replaced(i, self.axis, lookup(number, self.updates)))
            return op("where", op("lt", number, 0), _neutral(reducer, data(i)), value)

        landed = self._over(shape, reducer, term)
        return self.context.stage(shape, lambda *i: op(reducer, data(i), landed[i]))

    def _over(self, shape: Shape, reducer: Reducer, term: Callable[[Indices, Index], Expr]) -> Tensor:
        return self.context.stage(shape, lambda *i: reduce(reducer, [self.tries], lambda k: term(i, k)))


@dataclass(frozen=True)
class Segments:
    """The updates in the order of their destinations. The work is the same however those are spread."""

    context: Context
    places: Shape
    axis: int
    keys: Tensor  # the destinations, in order
    order: Tensor  # the number of the update that has each
    ends: Tensor  # how many updates land on each place or before it

    def _end(self, i: Indices) -> Indices:
        return replaced(i, self.axis, lookup(shared(self.ends, i) - 1, self.keys.shape[self.axis]))

    def last(self) -> Tensor:
        def number(*i: Index) -> Expr:
            lands = op("eq", self.keys[self._end(i)], value_of(i[self.axis]))
            return op("where", lands, self.order[self._end(i)], -1)

        return self.context.stage(self.places, number)

    def hits(self) -> Tensor:
        ends, axis = self.ends, self.axis

        def count(*i: Index) -> Expr:
            return ends[i] - guard(i[axis] - 1, ends.shape[axis], ends[replaced(i, axis, i[axis] - 1)], 0)

        return self.context.stage(self.places, count)

    def combined(self, shape: Shape, reducer: Reducer, update: Reader, data: Reader) -> Tensor:
        axis, count, hits = self.axis, self.keys.shape[self.axis], self.hits()
        items = self.context.stage(
            replaced(shape, axis, count),
            lambda *i: update(replaced(i, axis, lookup(shared(self.order, i), count))),
        )
        landed = self._up_to(shape, reducer, self.keys, items, self._end, lambda i: value_of(i[axis]))
        return self.context.stage(
            shape,
            lambda *i: op("where", op("lt", 0, shared(hits, i)), op(reducer, data(i), landed[i]), data(i)),
        )

    def _up_to(
        self,
        shape: Shape,
        reducer: Reducer,
        keys: Tensor,
        items: Tensor,
        end: Callable[[Indices], Indices],
        key: Reader,
    ) -> Tensor:
        """For each element, the items of its `key` up to its `end`: those of one block, and a carry."""
        context, axis = self.context, self.axis

        def in_block(at: Indices, wanted: Expr) -> Expr:
            def term(j: Index) -> Expr:
                other, neutral = (
                    replaced(at, axis, at[axis] // _BLOCK * _BLOCK + j),
                    _neutral(reducer, items[at]),
                )
                value = op("where", op("eq", shared(keys, other), wanted), items[other], neutral)
                return guard(at[axis] % _BLOCK - j, _BLOCK, value, neutral)

            return reduce(reducer, [_BLOCK], term)

        local = context.stage(shape, lambda *i: in_block(end(i), key(i)))
        if not (blocks := (items.shape[axis] - 1) // _BLOCK):
            return local

        def closing(i: Indices) -> Indices:
            return replaced(i, axis, i[axis] * _BLOCK + _BLOCK - 1)

        # Only the last key of a block can go on in the next one.
        last_keys = context.stage(replaced(keys.shape, axis, blocks), lambda *i: keys[closing(i)])
        tails = context.stage(
            replaced(shape, axis, blocks), lambda *i: in_block(closing(i), shared(keys, closing(i)))
        )
        carries = self._up_to(tails.shape, reducer, last_keys, tails, tuple, lambda i: shared(last_keys, i))

        def carrier(*i: Index) -> Expr:
            block = end(i)[axis] // _BLOCK - 1
            goes_on = op("eq", shared(last_keys, replaced(i, axis, block)), key(i))
            return op("where", goes_on, value_of(block), -1)

        before = context.stage(replaced(keys.shape, axis, shape[axis]), carrier)

        def whole(*i: Index) -> Expr:
            carry = carries[replaced(i, axis, lookup(shared(before, i), blocks))]
            return op(
                reducer,
                op("where", op("lt", shared(before, i), 0), _neutral(reducer, local[i]), carry),
                local[i],
            )

        return context.stage(shape, whole)


def _segments(context: Context, places: Shape, axis: int, keys: Tensor, order: Tensor) -> Segments:
    def holds(i: Indices, count: Expr, more: int) -> Expr:
        key = keys[replaced(i, axis, lookup(count + (more - 1), keys.shape[axis]))]
        return op("and", op("le", count, keys.shape[axis] - more), op("le", key, value_of(i[axis])))

    return Segments(context, places, axis, keys, order, search(context, places, keys.shape[axis], holds))


def landing(
    context: Context, targets: Tensor | Array, axis: int, extent: int, width: int
) -> Tries | Segments:
    """`targets` holds each update's place below `extent`.

    `width` is how many elements are reduced for each target, or 0 where the last update wins.
    """
    count, places = targets.shape[axis], replaced(targets.shape, axis, extent)
    size, updates = (math.prod(map(typical, shape)) for shape in (places, targets.shape))
    most, dispatch = capacity(count), context.dispatch_work()
    work = width * (LOOKUP_WORK * (size * _BLOCK + updates) + 2 * updates)
    if width:
        work += dispatch * (2 + most.bit_length())
    if not isinstance(targets, Tensor):
        return _of_constants(
            context, targets, axis, places, work // (size * width * LOOKUP_WORK) if width else None
        )
    work += sorting_work(targets, axis, dispatch) + size * most.bit_length() * LOOKUP_WORK + dispatch
    if work < size * most * max(width * LOOKUP_WORK, 1):
        whole = padded(context, targets, axis, const(INT_MAX, "int32"))
        return _segments(context, places, axis, *best(context, whole, axis, most, largest=False))

    def number(i: Indices, k: Index) -> Expr:
        lands = op("eq", shared(targets, replaced(i, axis, k)), value_of(i[axis]))
        return op("where", lands, value_of(k), -1)

    return Tries(context, places, axis, count, count, number)


def _of_constants(
    context: Context, targets: Array, axis: int, places: Shape, most_tries: int | None
) -> Tries | Segments:
    """A table of each place's updates, unless one has over `most_tries`. With None, only of its last."""
    order = np.argsort(targets, axis, kind="stable").astype("int32")
    keys = np.take_along_axis(targets, order, axis)
    grid = np.indices(keys.shape, sparse=True)
    rows = np.ravel_multi_index(replaced(grid, axis, keys), places)
    rows, numbers = (np.moveaxis(array, axis, -1).ravel() for array in (rows, order))
    changes, steps = rows[1:] != rows[:-1], np.arange(rows.size)
    if most_tries is None:
        final = np.append(changes, True)
        rows, numbers, slots = rows[final], numbers[final], np.zeros(final.sum(), int)
    else:
        slots = steps - np.maximum.accumulate(np.where(np.append(True, changes), steps, 0))
        if slots.max() >= most_tries:
            return _segments(context, places, axis, context.constant(keys), context.constant(order))
    tries = int(slots.max()) + 1
    array = np.full((math.prod(places), tries), -1, "int32")
    array[rows, slots] = numbers
    table = context.constant(array.reshape(*places, tries))
    return Tries(
        context, places, axis, targets.shape[axis], tries, lambda i, k: shared(table, (*i[: len(places)], k))
    )
