"""Ranges for the dimensions that the user left open, which grow to cover the shapes that runs bring."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from operator import gt
from typing import NamedTuple

from ridgefuse.engine.source import Source
from ridgefuse.importer.dimensions import axis_name, stated
from ridgefuse.importer.ranges import Range
from ridgefuse.ir.live import Pin
from ridgefuse.ir.size import symbols_of
from ridgefuse.ir.types import Array, Shape
from ridgefuse.passes.memory.state import appends

Shapes = Mapping[str, Shape]
_MOST_REMEMBERED = 64
_LEAST_CONTEXT = 256  # a cache grows on every run, so a small capacity would soon be compiled again
# A long, thin input and a short, wide one together ask for a capacity that no run needs. Past this many
# elements in one tensor, they get a plan each.
_MOST_ELEMENTS = 1 << 28


class _Axis(NamedTuple):
    declared: Range | None
    seen: tuple[int, ...]

    @property
    def varies(self) -> bool:
        return len(set(self.seen)) > 1


class Growth:
    def __init__(self, declared: Source) -> None:
        self._declared = declared
        self._seen: deque[tuple[Hashable, Shapes]] = deque(maxlen=_MOST_REMEMBERED)

    def note(self, fitted: Source, shapes: Shapes) -> None:
        """These shapes have been compiled for."""
        if (entry := (_family(fitted, shapes), shapes)) not in self._seen:
            self._seen.append(entry)

    def covering(self, fitted: Source, shapes: Shapes) -> tuple[Source, tuple[Pin, ...]]:
        """`fitted` with ranges that hold its shapes and earlier ones, and which of those cannot be live.

        It is `fitted` itself for the first shapes, and where all that has changed is pinned.
        """
        family, declares = _family(fitted, shapes), self._declared.declares
        history = [*(own for kind, own in self._seen if kind == family and own != shapes), shapes]
        if len(history) == 1 and not declares:
            return fitted, ()
        source, axes = self._ranged(fitted, history)
        if any(math.prod(stage.output.capacity) > _MOST_ELEMENTS for stage in source.whole.graph.stages):
            source, axes = self._ranged(fitted, history, only_last=True)
        if caches := _cache_capacities(source, axes):
            source, axes = self._ranged(fitted, history, caches=caches)
        live = source.whole.graph.live
        if declares or any(axes[symbol.name].varies for symbol in live.free if symbol.name in axes):
            return _settled(source, axes), live.pins
        return fitted, live.pins

    def _ranged(
        self,
        fitted: Source,
        history: Sequence[Shapes],
        *,
        only_last: bool = False,
        caches: Mapping[str, int] | None = None,
    ) -> tuple[Source, dict[str, _Axis]]:
        """With the last shapes as typical. Axes of one name share a range while they have had one size."""
        declared, ranges, axes = self._declared, dict[Hashable, Range](), dict[str, _Axis]()
        shapes = {name: list[int | Range](shape) for name, shape in history[-1].items()}
        for spec in declared.file.inputs:
            repeats = Counter[Hashable]()
            for place, now in enumerate(() if spec.name in fitted.values else history[-1].get(spec.name, ())):
                said = stated(spec, place, declared.dims, declared.shapes)
                seen = tuple(each[spec.name][place] for each in history)
                if not isinstance(said, Range) and (said is not None or max(seen) <= 1):
                    continue
                name, axis = axis_name(spec, place), _Axis(said, seen)
                kind = name if name in spec.shape else place
                repeats[kind] += 1
                if (key := (kind, repeats[kind], axis)) not in ranges:
                    name = f"{spec.name}[{place}]" if name in axes else name
                    most = 1 << max((now if only_last else max(seen)) - 1, 0).bit_length()
                    most = (caches or {}).get(name, most)
                    own = said or Range(name, 0, most if axis.varies else now, now)
                    ranges[key], axes[name] = replace(own, name=name, typical=now), axis
                shapes[spec.name][place] = ranges[key]
        return replace(fitted, shapes={**fitted.shapes, **shapes}, automatic=not declared.declares), axes


def _cache_capacities(source: Source, axes: Mapping[str, _Axis]) -> dict[str, int]:
    """For each cache's length that needs another: a context's declared bound, or else a useful least."""
    lengths = symbols_of(each.past.shape[each.axis] for each in appends(source.whole.graph))
    found = {}
    for symbol in lengths:
        if (own := axes.get(symbol.name)) and not own.declared:
            # A context, such as a mask's length, grows with the cache and has always been longer.
            contexts = (
                other.declared.most
                for other in axes.values()
                if other.declared and other.varies and all(map(gt, other.seen, own.seen))
            )
            found[symbol] = max(contexts, default=max(symbol.high, _LEAST_CONTEXT))
    return {symbol.name: most for symbol, most in found.items() if most != symbol.high}


def _settled(source: Source, axes: Mapping[str, _Axis]) -> Source:
    """With typical sizes that depend on the capacities alone, so that another process finds the plan."""
    live = source.whole.graph.live
    typical = {symbol: symbol.typical for symbol in live.free}
    for symbol in live.free:
        if (axis := axes.get(symbol.name)) and (axis.declared or axis.varies):
            wanted = axis.declared.typical if axis.declared else symbol.high - symbol.high // 4
            typical[symbol] = live.nearest(symbol, wanted, typical)
    source = source.resized({s.name: size for s, size in live.completed(typical).items()}, {})
    # A dimension that follows from the others needs no capacity of its own.
    loose = {symbol.name for symbol in live.defined if symbol.name in axes and not axes[symbol.name].declared}
    shapes = {
        name: [replace(e, loose=True) if isinstance(e, Range) and e.name in loose else e for e in shape]
        for name, shape in source.ranged.items()
    }
    return replace(source, shapes=shapes)


def first_source(declared: Source, arrays: Mapping[str, Array]) -> Source:
    """What is compiled for a first run on these inputs, or on some of them."""
    shapes = {name: array.shape for name, array in arrays.items()}
    return declared.specialised(arrays, lambda fitted: Growth(declared).covering(fitted, shapes)[0].checked())


def covers(source: Source, other: Source) -> bool:
    """Whether one model's plan is likely to take all that another's does."""
    if _family(source, source.input_shapes) != _family(other, other.input_shapes):
        return False
    live = source.whole.graph.live
    pinned = {pin.dimension for pin in live.pins}
    for name, shape in source.ranged.items():
        for own, theirs in zip(shape, other.ranged[name], strict=True):
            least, most = _ends(own.typical if isinstance(own, Range) and own.name in pinned else own)
            loose = isinstance(own, Range) and own.loose
            if not loose and not least <= _ends(theirs)[0] <= _ends(theirs)[1] <= most:
                return False
    return live.takes(live.sizes_in(other.input_shapes))


def _ends(extent: int | Range) -> tuple[int, int]:
    return (extent.least, extent.most) if isinstance(extent, Range) else (extent, extent)


def _family(source: Source, shapes: Shapes) -> Hashable:
    """One plan has one rank for each input, and one value for those that decide shapes."""
    values = frozenset((name, array.shape, array.tobytes()) for name, array in source.values.items())
    return frozenset((name, len(shape)) for name, shape in shapes.items()), values
