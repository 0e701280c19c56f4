"""A model with a cache, as it generates: the time to the first token, and of a step against its context."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ridgefuse.costmodel.timing import transfer_ms
from ridgefuse.engine.prediction import Generation, Prediction, Turn
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.size import Size, Symbol, extent_at, index_of, is_live, symbols_of
from ridgefuse.ir.types import bytes_of, is_float
from ridgefuse.passes.memory.state import appends

if TYPE_CHECKING:
    from ridgefuse.engine.planned import Planned

Pricer = Callable[[Mapping[str, int]], Prediction]
_CONTEXTS = (16, 4, 1)  # shares of the longest


def generation_of(planned: Planned) -> Generation | None:
    """A cache is an input with an open length, which an output continues."""
    graph, live = planned.imported.graph, planned.live
    declared = {spec.name: spec.shape for spec in planned.source.file.inputs}
    found = [
        each
        for each in appends(graph, fixed_too=True)
        if len(shape := declared.get(each.past.name, ())) > each.axis and isinstance(shape[each.axis], str)
    ]
    if not found:
        return None
    outputs = {tensor: name for name, tensor in graph.outputs.items()}
    caches = {outputs[each.stage.output]: each.past.name for each in found}
    old = found[0].past.shape[found[0].axis]
    new = found[0].stage.shape[found[0].axis] - old
    in_caches = symbols_of(extent for each in found for extent in each.stage.shape)
    spanning = {
        symbol for symbol in live.free if symbol not in in_caches and "int" in _type_along(graph, symbol)
    }

    def turn(context: int, tokens: int) -> Turn | None:
        """Where the plans take these lengths."""
        # A mask that the model only looks things up in is no formula of the others, but is as long as both.
        masks = {symbol: context + tokens for symbol in live.free if symbol in spanning}
        own = live.completed({**masks, **_solved(old, context), **_solved(new, tokens)})
        if not live.takes(own) or (extent_at(old, own), extent_at(new, own)) != (context, tokens):
            return None
        return Turn(context, tokens, {symbol.name: size for symbol, size in own.items()})

    stride = 1 if is_live(new) else new
    longest = next((n for n in range(index_of(old).high, -1, -1) if turn(n, stride)), 0)
    contexts = dict.fromkeys(longest // share for share in _CONTEXTS)
    steps = tuple(filter(None, (turn(context, stride) for context in contexts if context)))
    first = turn(0, extent_at(new, {}))
    if not steps and not first:
        return None
    moving = {old, new, old + new, *(symbol.live for symbol in spanning)}
    steady = (t.name for t in graph.inputs if is_float(t.dtype) and moving.isdisjoint(t.shape[1:]))
    generation = Generation(caches, first, steps, _peak_bytes(planned), tuple(steady))
    return priced(generation, lambda sizes: _price(planned, sizes))


def _type_along(graph: StageGraph, symbol: Symbol) -> str:
    return next((tensor.dtype for tensor in graph.inputs if symbol.live in tensor.shape[1:]), "")


def _solved(extent: int, value: int) -> dict[Symbol, int]:
    """The size of a dimension that makes this extent so long, if it is one of a single dimension."""
    if isinstance(extent, Size) and len(extent.symbols) == 1:
        (symbol,) = extent.symbols
        return {symbol: value - extent.index.offset}
    return {}


def _price(planned: Planned, sizes: Mapping[str, int]) -> Prediction:
    return planned.running({symbol.name: sizes[symbol.name] for symbol in planned.live.free})[1]


def _peak_bytes(planned: Planned) -> int:
    """Its plans share their weights and their caches."""
    from ridgefuse.passes.memory.weights import packed_weights  # only planning needs the code generator

    plans = [planned, *planned.parts.values()]
    weights = {
        key: 4 * packed.words
        for each in plans
        for key, packed in packed_weights(each.plan.kernels, each.plan.graph.constants).items()
    }
    graph = planned.plan.graph
    state = sum(bytes_of(t.room, t.dtype, True) for t in graph.inputs if t.name in graph.appended.values())
    rest = (each.prediction.memory.peak - each.prediction.memory.weights - state for each in plans)
    return sum(weights.values()) + state + sum(rest)


def priced(generation: Generation, price: Pricer) -> Generation:
    """The caches stay on the device, so they are no part of the transfers."""
    kept = {*generation.caches, *generation.fed_on_device}

    def timed(turn: Turn) -> Turn:
        prediction = price(turn.sizes)
        roofs, ports = prediction.target.roofs, prediction.ports
        every, crossing = (
            transfer_ms(roofs, *(sum(p.bytes for p in own if p.is_input is side) for side in (True, False)))
            for own in (ports, [port for port in ports if port.name not in kept])
        )
        besides_ms = prediction.transfer_ms - every + crossing
        low_ms, high_ms = prediction.interval_ms
        moved = sum(kernel.bytes for kernel in prediction.kernels)
        return replace(
            turn,
            run_ms=prediction.predicted_ms + besides_ms,
            interval_ms=(low_ms + besides_ms, high_ms + besides_ms),
            roof_ms=1e3 * moved / roofs.memory[-1].bytes_per_second,
            dispatches=sum(kernel.runs for kernel in prediction.kernels),
        )

    first = generation.first and timed(generation.first)
    return replace(generation, first=first, steps=tuple(map(timed, generation.steps)))
