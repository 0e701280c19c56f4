"""TopK and stable sorts, as rounds in which each place of the result finds its element.

A round either ranks the elements of short blocks against each other, or merges sorted runs in pairs.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ridgefuse.errors import ModelError
from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.ops.common import (
    elements,
    integer_elements,
    normalize_axis,
    replaced,
    single,
    widened,
)
from ridgefuse.importer.ops.reduce_rows import Indices, converted, need_one_type
from ridgefuse.ir.expr import Expr, Tensor, cast, const, guard, identity, lookup, op, reduce, value_of
from ridgefuse.ir.index import Index
from ridgefuse.ir.size import capacity, is_live, typical
from ridgefuse.ir.types import INT_MAX, DType, Shape, is_float

# Forms are compared by their work, in terms of a reduction.
LOOKUP_WORK = 4  # a read at a computed index
_BLOCK = 32
_TILE = 16  # a merge searches whole runs only for every so many places, which keeps a sort to n log n
_STEPS = 8  # of a search in one stage, which bounds the depth of its expression
_INFINITY_BITS = 0x7F800000
Beats = Callable[[Expr, Expr], Expr]


def _advanced(count: Expr, bits: range, holds: Callable[[Expr, int], Expr]) -> Expr:
    for bit in reversed(bits):
        count = op("where", holds(count, 1 << bit), count + (1 << bit), count)
    return count


def search(context: Context, shape: Shape, most: int, holds: Callable[[Indices, Expr, int], Expr]) -> Tensor:
    """For each element, the last count that holds, or 0. All before it must hold too, and none past `most`.

    `holds(indices, count, more)` tests `count + more`. Apart, they make expressions shallow enough to fuse.
    """

    def refined(found: Tensor | None, bits: range) -> Tensor:
        return context.stage(
            shape, lambda *i: _advanced(found[i] if found else const(0, "int32"), bits, partial(holds, i))
        )

    found = None
    for top in range(most.bit_length(), 0, -_STEPS):
        found = refined(found, range(max(top - _STEPS, 0), top))
    assert found
    return found


def taken(context: Context, x: Tensor, axis: int, positions: Tensor) -> Tensor:
    return context.stage(
        positions.shape, lambda *i: x[replaced(i, axis, lookup(positions[i], x.shape[axis]))]
    )


@dataclass(frozen=True)
class _Round:
    """Keeps the best `keeps` of each `block` elements, best first, and the earlier of equals first."""

    length: int
    block: int
    keeps: int
    merges: bool  # whether each half of a block is in order already

    @property
    def kept(self) -> int:
        return self.length // self.block * self.keeps + min(self.length % self.block, self.keeps)

    def work(self, lines: int, dispatch: int) -> int:
        if not self.merges:
            return lines * (self.length + self.kept) * self.block + 2 * dispatch
        steps = _TILE.bit_length() + 1 + self.block.bit_length() // _TILE
        return lines * self.kept * 2 * steps * LOOKUP_WORK + 2 * dispatch

    def positions(self, context: Context, x: Tensor, axis: int, beats: Beats) -> Tensor:
        return (self._merged if self.merges else self._ranked)(context, x, axis, beats)

    def _ranked(self, context: Context, x: Tensor, axis: int, beats: Beats) -> Tensor:
        length, block, keeps = self.length, self.block, self.keeps

        def comes_before(i: Indices, j: Index) -> Expr:
            position = i[axis] // block * block + j
            own, other = x[i], x[replaced(i, axis, position)]
            before = guard(i[axis] % block - j, block, op("not", beats(own, other)), beats(other, own))
            return guard(position, length, cast(before, "int32"), 0)

        # An element counts itself, so places start at 1.
        places = context.stage(x.shape, lambda *i: reduce("add", [block], lambda j: comes_before(i, j)))

        def holder(i: Indices, j: Index) -> Expr:
            position = i[axis] // keeps * block + j
            found = op("eq", places[replaced(i, axis, position)], value_of(i[axis] % keeps + 1))
            return guard(position, length, op("where", found, value_of(position), 0), 0)

        return context.stage(
            replaced(x.shape, axis, self.kept), lambda *i: reduce("max", [block], lambda j: holder(i, j))
        )

    def _merged(self, context: Context, x: Tensor, axis: int, beats: Beats) -> Tensor:
        run, tiles = self.block // 2, -(-self.keeps // _TILE)

        def gives(i: Indices, pair: Index, places: Index, count: Expr, more: int) -> Expr:
            """Whether a pair's left run gives at least `count + more` elements to its first `places`."""
            first = pair * self.block
            ours, theirs = value_of(first + more - 1) + count, value_of(first + run + places - more) - count
            left, right = (x[replaced(i, axis, lookup(at, self.length))] for at in (ours, theirs))
            remains = op("lt", theirs, op("min", value_of(first + self.block), self.length))
            possible = op("le", count, op("min", value_of(places), run) - more)
            return op("where", beats(right, left), op("and", possible, op("not", remains)), possible)

        starts = search(
            context,
            replaced(x.shape, axis, -(-self.length // self.block) * tiles),
            run,
            lambda i, *count: gives(i, i[axis] // tiles, i[axis] % tiles * _TILE, *count),
        )

        def source(*i: Index) -> Expr:
            pair, place = i[axis] // self.keeps, i[axis] % self.keeps
            start = starts[replaced(i, axis, pair * tiles + place // _TILE)]
            count = _advanced(start, range((_TILE - 1).bit_length()), partial(gives, i, pair, place))
            from_left = gives(i, pair, place + 1, count, 1)
            return value_of(pair * self.block) + op("where", from_left, count, value_of(place + run) - count)

        return context.stage(replaced(x.shape, axis, self.kept), source)


def _rounds(length: int, k: int, lines: int, dispatch: int) -> list[_Round]:
    """The least work: ranking alone, which keeps about a quarter each time, or then merging."""
    block = max(4 * k, _BLOCK)
    ranking = [_Round(length, min(block, length), k, False)]
    while (left := ranking[-1].kept) > k:
        ranking.append(_Round(left, min(block, left), k, False))
    options = [ranking]
    for block in (_BLOCK, 2 * _BLOCK, 4 * _BLOCK, 8 * _BLOCK):
        merging = [_Round(length, min(block, length), min(block, k), False)]
        while (last := merging[-1]).kept > last.keeps:
            merging.append(_Round(last.kept, 2 * last.keeps, min(2 * last.keeps, k), True))
        options.append(merging)
    return min(options, key=lambda rounds: sum(each.work(lines, dispatch) for each in rounds))


def _lines(keys: Tensor, axis: int) -> int:
    return math.prod(map(typical, replaced(keys.shape, axis, 1)))


def sorting_work(keys: Tensor, axis: int, dispatch: int) -> int:
    length, lines = capacity(keys.shape[axis]), _lines(keys, axis)
    return sum(each.work(lines, dispatch) for each in _rounds(length, length, lines, dispatch))


def _greater(a: Expr, b: Expr) -> Expr:
    """A total order, in which NaN is the greatest."""
    if not is_float(a.dtype):
        return op("lt", b, a)
    return op("not", op("or", op("le", a, b), op("isnan", b)))


def _last_key(dtype: DType, *, largest: bool) -> Expr:
    if is_float(dtype) and not largest:
        return const(math.nan, dtype)
    return identity("max" if largest else "min", dtype)


def padded(context: Context, x: Tensor, axis: int, fill: Expr) -> Tensor:
    """With a live axis filled to its capacity, since a sort's rounds are laid out for one length."""
    length = x.shape[axis]
    return context.stage(
        replaced(x.shape, axis, capacity(length)), lambda *i: guard(i[axis], length, x[i], fill)
    )


def best(context: Context, keys: Tensor, axis: int, k: int, *, largest: bool) -> tuple[Tensor, Tensor]:
    """The first `k` keys in order, and their int32 positions. Equal keys stay in their order."""
    length, origins = keys.shape[axis], None
    if is_live(length, k):
        whole = padded(context, keys, axis, _last_key(keys.dtype, largest=largest))
        found = best(context, whole, axis, min(capacity(k), capacity(length)), largest=largest)
        keys, origins = (context.stage(replaced(t.shape, axis, k), elements(t)) for t in found)
        return keys, origins
    for each in _rounds(length, k, _lines(keys, axis), context.dispatch_work()):
        positions = each.positions(context, keys, axis, _greater if largest else lambda a, b: _greater(b, a))
        keys = taken(context, keys, axis, positions)
        origins = taken(context, origins, axis, positions) if origins else positions
    assert origins
    return keys, origins


def sort_key(value: Expr) -> Expr:
    """A float of 32 bits or fewer becomes an integer in the order of `_greater`, which is far cheaper."""
    if not is_float(value.dtype) or value.dtype == "float64":
        return value
    bits = op("bits", widened(value))
    size = op("and", bits, INT_MAX)
    return op("where", op("lt", _INFINITY_BITS, size), INT_MAX, op("where", op("lt", bits, 0), -size, size))


@lowers("TopK")
def top_k(
    context: Context,
    x: Tensor,
    count: Tensor | None = None,
    *,
    axis: int = -1,
    k: int = -1,
    largest: int = 1,
    sorted: int = 1,
) -> list[Tensor]:
    need_one_type(x)
    axis = normalize_axis(axis, x.rank)
    if count is not None:
        single(count)
        (given,) = integer_elements(context, count)
        k = context.new_size(given, x.shape[axis]) if isinstance(given, Expr) else given
    if not 0 <= k <= x.shape[axis]:
        raise ModelError(f"K is {k}, but axis {axis} of {list(x.shape)} has {x.shape[axis]} elements")
    if k == 0 or not x.size:
        empty = context.stage(replaced(x.shape, axis, k), lambda *i: x[i])
        return [empty, converted(context, empty, "int64")]
    keys = context.stage(x.shape, lambda *i: sort_key(x[i]))
    _, origins = best(context, keys, axis, k, largest=bool(largest))
    return [taken(context, x, axis, origins), converted(context, origins, "int64")]
