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
from ridgefuse.importer.ops.common import reshape, single
from ridgefuse.importer.ops.reduce_rows import converted
from ridgefuse.importer.ops.slicing import concat
from ridgefuse.ir.expr import Expr, Tensor, cast, const, lookup, op
from ridgefuse.ir.flow import MOST_OPEN_TRIPS, MOST_TRIPS, Loop
from ridgefuse.ir.types import is_float, per_word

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
    return 0 < trips <= _FEW_TRIPS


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
) -> Trip:
    """As a region of `trips` trips, or with a `count`, which is an int32, of at most that many."""
    regions, node = context.regions, context.node
    with regions.attempt():
        counter, total, condition = (regions.variable((), "int32") for _ in range(3))
        regions.assign(counter, (), lambda: const(0, "int32"))
        limit = const(min(trips, MOST_TRIPS + 1), "int32") if count is None else total[()]
        if count is not None:
            regions.assign(total, (), lambda: count)
        regions.assign(condition, (), lambda: cast(op("lt", 0, limit), "int32"))
        variables = [_variable_like(context, tensor) for tensor in contents(initial)]
        state = refilled(initial, variables)
        carried: list[tuple[Tensor, Tensor]] = []

        def trip() -> tuple[list[Callable[[], Tensor]], bool]:
            following, rows, proceeds = body(counter[()], state)
            _check_alike(state, following)
            for now, value in zip(variables, contents(following), strict=True):
                if now.size and value is not now:
                    carried.append((now, _variable_like(context, value)))
            stops = bool(proceeds and not (context.is_constant(proceeds) and holds(context, proceeds)))
            if proceeds and stops:
                more = op("and", single(proceeds), op("lt", counter[()] + 1, limit))
                regions.assign(condition, (), lambda: cast(more, "int32"))
            if rows and trips and (stops or count is not None):
                raise NeedsUnrolling("the length of its scan outputs depends on the data of a run")
            return [_stacked(context, trips, counter, row) for row in rows], stops

        flow, (stacks, stops) = regions.record(trip)
        is_open = trips > MOST_TRIPS
        if is_open and not stops and count is None:
            raise ModelError(f"it never stops, or loops more than {MOST_TRIPS:,} times, which is the limit")
        loop = Loop(node, flow, min(trips, MOST_TRIPS), counter, tuple(carried), is_open=is_open)
        if stops:
            loop = replace(loop, condition=condition, trips=MOST_OPEN_TRIPS if is_open else trips)
        elif count is not None:
            loop = replace(loop, count=total)
        regions.add(loop)
    if not trips:
        return Trip(initial, [stack() for stack in stacks])
    # A carried variable lies among others, so what leaves the loop is a copy.
    last = [_variable_like(context, now) for now in variables]
    return Trip(refilled(initial, last), [stack() for stack in stacks])


def elements(tensor: Tensor) -> Callable[..., Expr]:
    return lambda *i: tensor[i]


def _variable_like(context: Context, value: Tensor) -> Tensor:
    """A new variable that is given this value."""
    if not value.size:
        return value
    variable = context.regions.variable(value.shape, value.dtype)
    context.regions.assign(variable, value.shape, elements(value))
    return variable


def _stacked(context: Context, trips: int, counter: Tensor, row: Tensor) -> Callable[[], Tensor]:
    """Write this trip's row. The function that is returned gives all rows, once the loop has ended."""
    if isinstance(row, Container):
        raise ModelError("its scan outputs must be tensors")
    shape = (trips, *row.shape)
    check_shape("its stacked result", shape, row.dtype)
    if not math.prod(shape):
        return lambda: context.stage(shape, lambda *_: const(0, row.dtype))
    # Rows lie end to end along their own first axis, so that the kernel which computes one can write it too.
    height, *rest = row.shape or (1,)
    # Small values would share words with the rows of other trips.
    held = row.dtype if per_word(row.dtype) == 1 else "float32" if is_float(row.dtype) else "int32"
    variable = context.regions.variable((trips * height, *rest), held)
    rows = lookup(counter[()], trips) * height
    context.regions.assign(variable, (height, *rest), lambda *i: cast(row[i[: row.rank]], held), rows)
    return lambda: converted(context, reshape(context, variable, shape), row.dtype)


def _check_alike(state: Sequence[Tensor], following: Sequence[Tensor]) -> None:
    for now, value in zip(state, following, strict=True):
        if now.dtype != value.dtype:
            raise ModelError(f"a value that it carries is {now.dtype} before a trip, and {value.dtype} after")
        if form(now) != form(value):
            raise NeedsUnrolling(
                f"a value that it carries changes from {form(now)} to {form(value)} in a trip"
            )
