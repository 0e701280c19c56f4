"""RNN, GRU and LSTM, as loops. The inputs of all steps go through their weights in one product before."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import Any

from ridgefuse.errors import ModelError
from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.ops.attention import concatenated
from ridgefuse.importer.ops.common import choice, widened
from ridgefuse.importer.ops.loops import Trip, repeated
from ridgefuse.importer.ops.recurrent_activations import Activation, activations_named
from ridgefuse.importer.ops.reduce_rows import need_floats, need_one_type, need_shape
from ridgefuse.ir.expr import Expr, Tensor, as_result, const, lookup, op, reduce, require, value_of
from ridgefuse.ir.index import ZERO, Index

State = Sequence[Tensor]  # the hidden state first; each is batch by hidden
# Multiplies the last axis of a tensor by these rows of one direction's weights.
Product = Callable[[Context, Tensor, Tensor, int, range], Tensor]


def _float_product(context: Context, x: Tensor, weights: Tensor, d: int, rows: range) -> Tensor:
    def element(*i: Index) -> Expr:
        row = i[-1] + rows.start
        return reduce("add", x.shape[-1:], lambda k: widened(x[*i[:-1], k]) * widened(weights[d, row, k]))

    return context.stage((*x.shape[:-1], len(rows)), element)


@dataclass(frozen=True)
class _Direction:
    """One direction of a layer. Gates lie one after another along the weights' rows."""

    context: Context
    number: int
    r: Tensor
    bias: Tensor | None
    functions: Sequence[Activation]
    clip: float | None
    multiply: Product

    @property
    def hidden(self) -> int:
        return self.r.shape[2]

    def recurrence(self, h: Tensor, first: int, gates: int) -> Tensor:
        rows = range(first * self.hidden, (first + gates) * self.hidden)
        product = self.multiply(self.context, h, self.r, self.number, rows)
        bias, start = self.bias, self.r.shape[1] + first * self.hidden
        if bias is None:
            return product
        return self.context.stage(
            product.shape, lambda b, g: product[b, g] + widened(bias[self.number, g + start])
        )

    def gate(self, function: int, value: Expr) -> Expr:
        if self.clip is not None:
            value = op("min", op("max", value, -self.clip), self.clip)
        return self.functions[function](value)


# From a direction, this step's weighted input by batch and row, and the state, to the next state.
Cell = Callable[[_Direction, Callable[[Index, Index], Expr], State], State]


def _weighted_inputs(unit: _Direction, x: Tensor, w: Tensor) -> Tensor:
    context, bias, d = unit.context, unit.bias, unit.number
    product = unit.multiply(context, x, w, d, range(w.shape[1]))
    if bias is None:
        return product
    return context.stage(product.shape, lambda i, j, g: product[i, j, g] + widened(bias[d, g]))


def _layer(
    context: Context,
    cell: Cell,
    gates: int,
    default_activations: Sequence[str],
    inputs: tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None],
    initial: Sequence[Tensor | None],
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    multiply: Product = _float_product,
) -> list[Tensor | None]:
    x, w, r, bias, lengths = inputs
    need_floats(x)
    need_one_type(x, bias, *initial)
    directions = 1 + (
        choice("direction", direction, "forward", "reverse", "bidirectional") == "bidirectional"
    )
    if x.rank != 3 or r.rank != 3:
        raise ModelError(
            f"X and R need three axes each, but have the shapes {list(x.shape)} and {list(r.shape)}"
        )
    order = -1 if choice("layout", layout, 0, 1) else 1  # of the batch and the axis beside it
    (steps, batch), hidden = x.shape[:2][::order], hidden_size or r.shape[2]
    need_shape("W", w, (directions, gates * hidden, x.shape[2]))
    need_shape("R", r, (directions, gates * hidden, hidden))
    need_shape("B", bias, (directions, 2 * gates * hidden))
    need_shape("sequence_lens", lengths, [batch])
    for tensor in initial:
        need_shape("an initial state", tensor, (*(directions, batch)[::order], hidden))
    each = len(default_activations)
    functions = activations_named(
        activations or [*default_activations] * directions, activation_alpha, activation_beta
    )
    if len(functions) < each * directions:
        raise ModelError(f"it needs {each * directions} activations, but has {len(functions)}")

    def start(tensor: Tensor | None, d: int) -> Tensor:
        zero = widened(const(0, x.dtype))
        return context.stage(
            (batch, hidden), lambda b, j: zero if tensor is None else widened(tensor[*(d, b)[::order], j])
        )

    def while_running(t: Index, b: Index, value: Expr, otherwise: Expr | float) -> Expr:
        if lengths is None:
            return value
        length = require(lengths[b], op("and", op("le", 0, lengths[b]), op("le", lengths[b], steps)), "index")
        return op("where", op("lt", value_of(t, length.dtype), length), value, otherwise)

    def advanced(unit: _Direction, weighted: Tensor, t: Index, state: State) -> State:
        def held(new: Tensor, old: Tensor) -> Tensor:
            return context.stage(new.shape, lambda b, j: while_running(t, b, new[b, j], old[b, j]))

        following = cell(unit, lambda b, g: weighted[*(t, b)[::order], g], state)
        return following if lengths is None else list(map(held, following, state))

    units = [
        _Direction(context, d, r, bias, functions[d * each :], clip, multiply) for d in range(directions)
    ]
    weighted = [_weighted_inputs(unit, x, w) for unit in units]
    count, keeps_all = len(initial), context.outputs[0]

    def turned(d: int, t: Index) -> Index:
        """From a trip to its step, and back."""
        return steps - 1 - t if d or direction == "reverse" else t

    def trip(number: Expr, states: State) -> Trip:
        following = [
            advanced(unit, weighted[d], turned(d, lookup(number, steps)), states[d * count : (d + 1) * count])
            for d, unit in enumerate(units)
        ]
        return Trip([t for state in following for t in state], [s[0] for s in following if keeps_all])

    def sequence(d: int, history: Tensor) -> Tensor:
        """It is zero past the end of its sequence."""

        def element(*i: Index) -> Expr:
            t, b = (i[1], i[0]) if layout else (i[0], i[2])
            return as_result(while_running(t, b, history[turned(d, t), b, i[3]], 0), x.dtype)

        return context.stage((batch, steps, 1, hidden) if layout else (steps, 1, batch, hidden), element)

    def final(state: Tensor) -> Tensor:
        return context.stage(
            (*(1, batch)[::order], hidden),
            lambda *i: as_result(while_running(ZERO, i[1 - layout], state[i[1 - layout], i[2]], 0), x.dtype),
        )

    first = [start(tensor, d) for d in range(directions) for tensor in initial]
    last, histories, _ = repeated(context, steps, first, trip)
    y = (
        concatenated(context, list(starmap(sequence, enumerate(histories))), layout + 1)
        if keeps_all
        else None
    )
    return [y, *(concatenated(context, list(map(final, last[n::count])), layout) for n in range(count))]


@lowers("RNN")
def rnn(
    context: Context,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    **attributes: Any,
) -> list[Tensor | None]:
    def cell(unit: _Direction, weighted: Callable[[Index, Index], Expr], state: State) -> State:
        fed = unit.recurrence(state[0], 0, 1)
        return [context.stage(fed.shape, lambda b, j: unit.gate(0, weighted(b, j) + fed[b, j]))]

    return _layer(context, cell, 1, ["Tanh"], (x, w, r, bias, lengths), [initial_h], **attributes)


@lowers("GRU")
def gru(
    context: Context,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> list[Tensor | None]:
    def cell(unit: _Direction, weighted: Callable[[Index, Index], Expr], state: State) -> State:
        (h,), size = state, unit.hidden
        fed = unit.recurrence(h, 0, 3 if linear_before_reset else 2)

        def gate(number: int, b: Index, j: Index) -> Expr:
            return unit.gate(0, weighted(b, j + number * size) + fed[b, j + number * size])

        if linear_before_reset:
            reset = context.stage(h.shape, lambda b, j: gate(1, b, j) * fed[b, j + 2 * size])
        else:
            reset = unit.recurrence(context.stage(h.shape, lambda b, j: gate(1, b, j) * h[b, j]), 2, 1)
        new = context.stage(h.shape, lambda b, j: unit.gate(1, weighted(b, j + 2 * size) + reset[b, j]))
        keep = context.stage(h.shape, lambda b, j: gate(0, b, j))
        return [context.stage(h.shape, lambda *i: (1 - keep[i]) * new[i] + keep[i] * h[i])]

    inputs = (x, w, r, bias, lengths)
    return _layer(context, cell, 3, ["Sigmoid", "Tanh"], inputs, [initial_h], **attributes)


@lowers("LSTM")
def lstm(
    context: Context,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> list[Tensor | None]:
    need_one_type(x, peepholes)

    def cell(unit: _Direction, weighted: Callable[[Index, Index], Expr], state: State) -> State:
        (h, c), size = state, unit.hidden
        need_shape("P", peepholes, (r.shape[0], 3 * size))
        fed = unit.recurrence(h, 0, 4)
        sums = context.stage(fed.shape, lambda b, g: weighted(b, g) + fed[b, g])

        def gate(number: int, memory: Tensor, b: Index, j: Index) -> Expr:
            """Gate 0 lets in, gate 1 lets out, and gate 2 forgets."""
            row = j + number * size
            if peepholes is None:
                return unit.gate(0, sums[b, row])
            return unit.gate(0, sums[b, row] + widened(peepholes[unit.number, row]) * memory[b, j])

        def remembered(b: Index, j: Index) -> Expr:
            admitted = gate(0, c, b, j)
            kept = 1 - admitted if input_forget else gate(2, c, b, j)
            return kept * c[b, j] + admitted * unit.gate(1, sums[b, j + 3 * size])

        memory = context.stage(c.shape, remembered)
        output = context.stage(h.shape, lambda b, j: gate(1, memory, b, j) * unit.functions[2](memory[b, j]))
        return [output, memory]

    inputs, initial = (x, w, r, bias, lengths), [initial_h, initial_c]
    return _layer(context, cell, 4, ["Sigmoid", "Tanh", "Tanh"], inputs, initial, **attributes)
