"""What Loop, Scan and the recurrent layers share: a body that runs as a region, or is unrolled."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ridgefuse.errors import ModelError, UnsupportedError
from ridgefuse.importer.containers import Container, contents, form, refilled
from ridgefuse.importer.context import Context
from ridgefuse.importer.limits import check_shape
from ridgefuse.importer.ops.common import elements, reshape, single
from ridgefuse.importer.ops.slicing import concat
from ridgefuse.ir.expr import Expr, Tensor, cast, const, lookup, op, operand_value
from ridgefuse.ir.flow import MOST_OPEN_TRIPS, MOST_TRIPS, OPEN_TRIPS, Loop, NewSize
from ridgefuse.ir.index import ZERO, Index
from ridgefuse.ir.size import NeedsStatic, alike, capacity, is_live, smaller, symbols_of
from ridgefuse.ir.types import DType, is_float, per_word

# A region needs three or four dispatches to begin and end, and one on each trip, so short loops are unrolled.
_FEW_TRIPS = 8
_MOST_UNROLLED = 1024  # every trip is planned, at about a tenth of a second each


class Trip(NamedTuple):
    state: Sequence[Tensor]
    rows: Sequence[Tensor] = ()  # those of all trips are stacked
    proceeds: Tensor | None = None  # whether there is to be another


# From the trip's number, as an int32, and the state.
Body = Callable[[Expr, Sequence[Tensor]], Trip]


class NeedsUnrolling(UnsupportedError):
    """One body cannot serve all trips."""


def repeated(context: Context, trips: int, initial: Sequence[Tensor], body: Body) -> Trip:
    """The last state and the stacked rows of a body that always proceeds."""
    if is_short(trips):
        return unrolled(context, trips, initial, body)
    try:
        return looped(context, trips, initial, body)
    except UnsupportedError:
        if not 0 < trips <= _MOST_UNROLLED:
            raise
    return unrolled(context, trips, initial, body)


def is_short(trips: int) -> bool:
    return not is_live(trips) and 0 < trips <= _FEW_TRIPS


def unrolled(context: Context, trips: int, initial: Sequence[Tensor], body: Body) -> Trip:
    """Of one trip or more. Whether to proceed must be known without a run."""
    state, rows = initial, []
    for number in range(trips):
        if number == _MOST_UNROLLED:
            raise UnsupportedError(f"it would have to be unrolled, and has over {_MOST_UNROLLED:,} trips")
        state, row, proceeds = body(const(number, "int32"), state)
        rows.append([reshape(context, tensor, (1, *tensor.shape)) for tensor in row])
        if proceeds and number + 1 < trips and not holds(context, proceeds):
            break
    return Trip(state, [concat(context, *column, axis=0) for column in zip(*rows, strict=True)])


def holds(context: Context, condition: Tensor) -> bool:
    single(condition)
    return bool(context.value(condition).item())


def looped(
    context: Context,
    trips: int,
    initial: Sequence[Tensor],
    body: Body,
    count: Expr | None = None,
    usual: int | None = None,
) -> Trip:
    """As a region of `trips` trips, or with a `count`, which is an int32, of at most that many.

    `usual` is how many a prediction assumes, where a run decides.
    """
    regions, node, most = context.regions, context.node, capacity(trips)
    is_open = most > MOST_TRIPS
    with regions.attempt():
        counter, total, condition = (regions.variable((), "int32") for _ in range(3))
        regions.assign(counter, (), lambda: const(0, "int32"))
        limit = operand_value(smaller(trips, MOST_TRIPS + 1), "int32") if count is None else total[()]
        if count is not None:
            regions.assign(total, (), lambda: count)
        regions.assign(condition, (), lambda: cast(op("lt", 0, limit), "int32"))
        variables = [_variable_like(context, tensor, tensor.shape) for tensor in contents(initial)]
        state = refilled(initial, variables)
        carried: list[tuple[Tensor, Tensor]] = []

        def trip() -> tuple[list[Callable[[int], Tensor]], bool, NewSize | None]:
            earlier = set(regions.sizes)
            following, rows, proceeds = body(counter[()], state)
            leaving = symbols_of(extent for t in contents((*following, *rows)) for extent in t.shape)
            if own := [symbol for symbol in leaving if symbol.computed and symbol.name not in earlier]:
                raise NeedsStatic(own)  # every trip must give one shape
            _check_alike(state, following)
            for now, value in zip(variables, contents(following), strict=True):
                if now.size and value is not now:
                    carried.append((now, _variable_like(context, value, now.shape)))
            stops = bool(proceeds and not (context.is_constant(proceeds) and holds(context, proceeds)))
            if proceeds and stops:
                more = op("and", single(proceeds), op("lt", counter[()] + 1, limit))
                regions.assign(condition, (), lambda: cast(more, "int32"))
            made = None
            if rows and trips and (stops or count is not None):
                made = context.reserve_size(None if is_open else trips, OPEN_TRIPS if is_open else most)
            room = max(made.symbol.high, 1) if made else trips
            return [_stacked(context, room, counter, row) for row in rows], stops, made

        flow, (stacks, stops, made) = regions.record(trip)
        if is_open and not stops and count is None:
            raise ModelError(f"it never stops, or loops more than {MOST_TRIPS:,} times, which is the limit")
        loop = Loop(node, flow, trips, counter, tuple(carried), is_open=is_open)
        if stops or count is not None:
            usual = made.symbol.live if made else trips if usual is None and is_live(trips) else usual
            loop = replace(loop, trips=min(most, MOST_TRIPS), usual=usual, count=None if stops else total)
        if stops:
            loop = replace(loop, condition=condition, trips=MOST_OPEN_TRIPS if is_open else most)
        regions.add(loop)
        length = context.settle_size(made, counter[()]) if made else trips
    stacked = [stack(length) for stack in stacks]
    if not trips:
        return Trip(initial, stacked)
    # A carried variable lies among others, so what leaves the loop is a copy.
    return Trip(refilled(initial, [_variable_like(context, now, now.shape) for now in variables]), stacked)


def _variable_like(context: Context, value: Tensor, shape: Sequence[int]) -> Tensor:
    """A new variable that is given this value."""
    if not value.size:
        return value
    variable = context.regions.variable(shape, value.dtype)
    context.regions.assign(variable, shape, elements(value))
    return variable


def _stacked(context: Context, trips: int, counter: Tensor, row: Tensor) -> Callable[[int], Tensor]:
    """Write this trip's row. The function that is returned gives so many rows, once the loop has ended."""
    if isinstance(row, Container):
        raise ModelError("its scan outputs must be tensors")
    shape = (trips, *row.shape)
    check_shape("its stacked result", shape, row.dtype)
    if not math.prod(shape):
        return lambda length: context.stage((length, *row.shape), lambda *_: const(0, row.dtype))
    # Rows lie end to end along their own first axis, so that the kernel which computes one can write it too.
    height, *rest = row.shape or (1,)
    held = in_own_words(row.dtype)
    variable = context.regions.variable((trips * height, *rest), held)
    rows = lookup(counter[()], trips) * height
    context.regions.assign(variable, (height, *rest), lambda *i: cast(row[i[: row.rank]], held), rows)

    def element(trip: Index, *i: Index) -> Expr:
        first, *others = i or (ZERO,)
        return cast(variable[trip * height + first, *others], row.dtype)

    return lambda length: context.stage((length, *row.shape), element)


def in_own_words(dtype: DType) -> DType:
    """For a variable that is written in parts, where small values would share words with other parts."""
    return dtype if per_word(dtype) == 1 else "float32" if is_float(dtype) else "int32"


def _check_alike(state: Sequence[Tensor], following: Sequence[Tensor]) -> None:
    for now, value in zip(state, following, strict=True):
        if now.dtype != value.dtype:
            raise ModelError(f"a value that it carries is {now.dtype} before a trip, and {value.dtype} after")
        plain = not isinstance(now, Container) and not isinstance(value, Container)
        if not (alike(now.shape, value.shape) if plain else form(now) == form(value)):
            raise NeedsUnrolling(
                f"a value that it carries changes from {form(now)} to {form(value)} in a trip"
            )
