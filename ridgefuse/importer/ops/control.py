"""The operators that hold graphs: If, Loop, Scan and SequenceMap."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import starmap

import numpy as np

from ridgefuse.errors import ModelError, UnsupportedError
from ridgefuse.importer.containers import TensorList, contents, form, refilled, tensor_list
from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.file import InputSpec
from ridgefuse.importer.ops.common import normalize_axis, one_integer, single
from ridgefuse.importer.ops.loops import Trip, holds, in_own_words, is_short, looped, repeated, unrolled
from ridgefuse.importer.refusals import NeedsData, NeedsValues
from ridgefuse.importer.subgraphs import Subgraph
from ridgefuse.ir.expr import Expr, Tensor, cast, const, lookup, op, operand_value
from ridgefuse.ir.flow import MOST_TRIPS, Branch
from ridgefuse.ir.index import Index
from ridgefuse.ir.size import agreed, capacity, larger, typical
from ridgefuse.ir.types import INT_MAX, DType, Shape

Ways = tuple[Sequence[int], Sequence[int]]  # each tensor's axis, and whether it goes backwards along that


@lowers("If")
def if_(
    context: Context, condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph
) -> Sequence[Tensor]:
    single(condition)
    if context.is_constant(condition):
        return (then_branch if holds(context, condition) else else_branch).lower(())
    try:
        return _branched(context, condition, then_branch, else_branch)
    except (ModelError, NeedsValues):
        # Where an input decides, the branch that is not taken need not suit the other inputs' shapes.
        with suppress(NeedsData):
            holds(context, condition)
        raise


def _branched(context: Context, condition: Tensor, *graphs: Subgraph) -> Sequence[Tensor]:
    try:
        return _Branches(context, condition, graphs).lowered()
    except _ShapesDiffer as found:
        return _Branches(context, condition, graphs, found.pairs).lowered()


class _ShapesDiffer(Exception):
    def __init__(self, pairs: Sequence[tuple[Shape, Shape]]) -> None:
        self.pairs = pairs


class _Branches:
    """An extent in which their results differ, as a first attempt finds, is a computed size."""

    def __init__(
        self,
        context: Context,
        condition: Tensor,
        graphs: Sequence[Subgraph],
        pairs: Sequence[tuple[Shape, Shape]] = (),
    ) -> None:
        self.context, self.condition, self.graphs, self.pairs = context, condition, graphs, pairs
        self.first: Sequence[Tensor] = ()
        self.variables: list[Tensor] = []
        self.words: dict[tuple[int, int], Tensor] = {}  # by result and axis

    def lowered(self) -> Sequence[Tensor]:
        context, regions = self.context, self.context.regions
        with regions.attempt():
            word = regions.variable((), "int32")
            regions.assign(word, (), lambda: cast(single(self.condition), "int32"))
            then, otherwise = (regions.record(partial(self._side, graph))[0] for graph in self.graphs)
            regions.add(Branch(context.node, word, then, otherwise))
            regions.deciders.update(dict.fromkeys(self.variables, (self.condition,)))
            return refilled(self.first, starmap(self._result, enumerate(contents(self.first))))

    def _side(self, graph: Subgraph) -> None:
        regions, values = self.context.regions, graph.lower(())
        if graph is self.graphs[0]:
            self.first, self.variables = values, list(starmap(self._variable, enumerate(contents(values))))
        else:
            self._check(values)
        for number, (value, variable) in enumerate(zip(contents(values), self.variables, strict=True)):
            if value.size:
                regions.assign(variable, value.shape, partial(_converted, value, variable.dtype))
            for axis, extent in enumerate(value.shape):
                if word := self.words.get((number, axis)):
                    regions.assign(word, (), partial(operand_value, extent, "int32"))

    def _variable(self, number: int, value: Tensor) -> Tensor:
        regions, shape, dtype = self.context.regions, list(value.shape), value.dtype
        for axis, (one, other) in enumerate(zip(*self.pairs[number], strict=True) if self.pairs else ()):
            if one != other:
                shape[axis], dtype = max(capacity(one), capacity(other)), in_own_words(value.dtype)
                self.words[number, axis] = regions.variable((), "int32")
        return regions.variable(shape, dtype) if math.prod(shape) else Tensor(value.name, tuple(shape), dtype)

    def _check(self, values: Sequence[Tensor]) -> None:
        if [value.dtype for value in values] != [result.dtype for result in self.first]:
            raise ModelError("its branches differ in the number or the types of their results")
        for one, other in zip(self.first, values, strict=True):
            ranks = [[tensor.rank for tensor in contents([value])] for value in (one, other)]
            if type(one) is not type(other) or ranks[0] != ranks[1]:
                raise UnsupportedError(
                    f"a run chooses its branch, and one gives {form(one)} but the other {form(other)}"
                )
        pairs = [(a.shape, b.shape) for a, b in zip(contents(self.first), contents(values), strict=True)]
        if not self.pairs and any(one != other for one, other in pairs):
            raise _ShapesDiffer(pairs)

    def _result(self, number: int, value: Tensor) -> Tensor:
        context, variable = self.context, self.variables[number]
        shape = list(variable.shape)
        for axis, most in enumerate(variable.shape):
            if word := self.words.get((number, axis)):
                likely = max(typical(each[axis]) for each in self.pairs[number])
                shape[axis] = context.new_size(word[()], most, likely)
        return context.stage(shape, partial(_converted, variable, value.dtype))


def _converted(tensor: Tensor, dtype: DType, *i: Index) -> Expr:
    return cast(tensor[i], dtype)


@lowers("Loop")
def loop(
    context: Context,
    most: Tensor | None = None,
    starts: Tensor | None = None,
    *initial: Tensor,
    body: Subgraph,
) -> Sequence[Tensor]:
    if body.inputs != 2 + len(initial) or len(body.results) < 1 + len(initial):
        raise ModelError(f"its body does not take and give the {len(initial)} values that it carries")
    if None in initial:
        raise ModelError("a value that it carries is missing")

    def trip(number: Expr, state: Sequence[Tensor]) -> Trip:
        given = context.stage((), lambda: cast(number, "int64")), context.constant(np.array(True))
        proceeds, *rest = body.lower((*given, *state))
        if proceeds.dtype != "bool":
            raise ModelError(f"its condition is {proceeds.dtype}, and not bool")
        return Trip(rest[: len(state)], rest[len(state) :], proceeds)

    def stated() -> int:
        return larger(one_integer(context, "its trip count", most), 0) if most else INT_MAX

    def trips() -> int:
        return 0 if starts and not holds(context, starts) else stated()

    controls = [tensor for tensor in (most, starts) if tensor]
    is_known = (not most or context.is_known(most)) and (not starts or context.is_constant(starts))
    reads = [*controls, *contents(initial), *body.reads]
    # A loop over constants gives a constant, which may decide a shape.
    if is_known and trips() and (is_short(trips()) or all(map(context.is_constant, reads))):
        with suppress(UnsupportedError, NeedsValues), context.regions.attempt():
            return _joined(unrolled(context, trips(), initial, trip))
    try:
        if is_known:
            done = looped(context, trips(), initial, trip)
        else:
            bound = capacity(stated()) if most and context.is_known(most) else INT_MAX
            done = looped(context, bound, initial, trip, _count(most, starts))
    except UnsupportedError as error:
        try:
            if not trips():
                return [*initial, *map(partial(_no_rows, context), body.results[1 + len(initial) :])]
            return _joined(unrolled(context, trips(), initial, trip))
        except NeedsData:
            raise error from None
    context.regions.deciders.update(dict.fromkeys(contents(_joined(done)), reads))
    return _joined(done)


def _count(most: Tensor | None, starts: Tensor | None) -> Expr:
    """One past the limit stands for any number that is."""
    count: Expr = const(MOST_TRIPS + 1, "int64")
    if most:
        count = op("max", op("min", single(most), count), 0)
    return cast(op("where", single(starts), count, 0) if starts else count, "int32")


def _joined(trip: Trip) -> list[Tensor]:
    return [*trip.state, *trip.rows]


def _no_rows(context: Context, row: InputSpec | None) -> Tensor:
    if row is None:
        raise UnsupportedError("it makes no trip, and its body does not declare what it would have given")
    shape = (0, *(extent if isinstance(extent, int) else 0 for extent in row.shape))
    return context.stage(shape, lambda *_: const(0, row.dtype))


@lowers("Scan")
def scan(
    context: Context,
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    directions: Sequence[int] = (),
) -> Sequence[Tensor]:
    if not 0 < num_scan_inputs <= len(inputs) - (context.opset < 9):
        raise ModelError(f"it has too few inputs to scan {num_scan_inputs}")
    if context.opset >= 9:
        reading = scan_input_axes, scan_input_directions
        return _scanned(
            context, body, inputs, num_scan_inputs, reading, (scan_output_axes, scan_output_directions)
        )
    # At opset 8 every tensor has a batch axis first.
    lengths, *batched = inputs
    if lengths is not None:
        raise UnsupportedError("its sequence_lens are not supported; convert it to opset 9 or later")

    def one(number: Expr, _: Sequence[Tensor]) -> Trip:
        own = [_slice(context, tensor, 0, lookup(number, tensor.shape[0])) for tensor in batched]
        return Trip((), _scanned(context, body, own, num_scan_inputs, ((), directions), ((), ())))

    return repeated(context, _length(batched, [0] * len(batched)), (), one).rows


def _scanned(
    context: Context, body: Subgraph, inputs: Sequence[Tensor], count: int, reading: Ways, writing: Ways
) -> list[Tensor]:
    initial, scanned = inputs[:-count], inputs[-count:]
    if len(body.results) < len(initial):
        raise ModelError(f"its body does not give the {len(initial)} values that it carries")
    ways = _ways(scanned, reading)
    trips = _length(scanned, [axis for axis, _ in ways])

    def trip(number: Expr, state: Sequence[Tensor]) -> Trip:
        at = lookup(number, trips)
        slices = [
            _slice(context, tensor, axis, trips - 1 - at if reverse else at)
            for tensor, (axis, reverse) in zip(scanned, ways, strict=True)
        ]
        results = body.lower((*state, *slices))
        return Trip(results[: len(state)], results[len(state) :])

    def turned(stack: Tensor, way: tuple[int, int]) -> Tensor:
        axis, reverse = way
        return context.stage(
            (*stack.shape[1 : axis + 1], trips, *stack.shape[axis + 1 :]),
            lambda *i: stack[trips - 1 - i[axis] if reverse else i[axis], *i[:axis], *i[axis + 1 :]],
        )

    state, stacks, _ = repeated(context, trips, initial, trip)
    return [*state, *map(turned, stacks, _ways(stacks, writing))]


def _ways(tensors: Sequence[Tensor], ways: Ways) -> list[tuple[int, int]]:
    axes, directions = (given or [0] * len(tensors) for given in ways)
    if not len(tensors) == len(axes) == len(directions):
        raise ModelError(f"it needs an axis and a direction for each of {len(tensors)} tensors")
    return [(normalize_axis(a, t.rank), way) for t, a, way in zip(tensors, axes, directions, strict=True)]


def _length(tensors: Sequence[Tensor], axes: Sequence[int]) -> int:
    first, *others = (tensor.shape[axis] for tensor, axis in zip(tensors, axes, strict=True))
    if any(agreed(first, other) is None for other in others):
        raise ModelError(f"the tensors that it scans differ in length: {[first, *others]}")
    return first


def _slice(context: Context, x: Tensor, axis: int, at: Index) -> Tensor:
    return context.stage(x.shape[:axis] + x.shape[axis + 1 :], lambda *i: x[*i[:axis], at, *i[axis:]])


@lowers("SequenceMap")
def sequence_map(context: Context, *inputs: Tensor, body: Subgraph) -> list[Tensor]:
    """The body, lowered once for each item. An input that is no sequence goes to every item."""
    lengths = {len(value.items) for value in inputs if isinstance(value, TensorList)}
    if len(lengths) != 1 or len(inputs) != body.inputs:
        raise ModelError("its sequences differ in length, or are not the inputs of its body")
    rows = [
        body.lower([value.items[place] if isinstance(value, TensorList) else value for value in inputs])
        for place in range(lengths.pop())
    ]
    if not rows:
        return [tensor_list((), spec.dtype if spec else inputs[0].dtype) for spec in body.results]
    return [tensor_list(items, items[0].dtype) for items in zip(*rows, strict=True)]
