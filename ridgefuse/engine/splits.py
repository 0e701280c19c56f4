"""Parts of a range that get plans of their own, since no tile suits both 1 and 512 rows."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from ridgefuse.codegen.refusal import Refused
from ridgefuse.engine.prediction import Span
from ridgefuse.engine.resize import Resizer
from ridgefuse.engine.source import Source
from ridgefuse.errors import RidgefuseError
from ridgefuse.ir.index import Div
from ridgefuse.ir.live import Live
from ridgefuse.ir.size import Symbol, index_of
from ridgefuse.passes.memory.weights import packed_weights
from ridgefuse.passes.tiling.pricing import total_ms
from ridgefuse.passes.tiling.search import Tiler

if TYPE_CHECKING:
    from ridgefuse.engine.planned import Planned

Planner = Callable[[Source, frozenset[str]], "Planned"]  # given the keys of the weights that it may share
_MOST_PARTS = 2  # each adds its own time to compiling
# How many times quicker new tiles must promise to be for a part to be planned, and its plan to be kept.
_PROMISED, _KEPT = 1.5, 1.25
_FAR = 4  # times the typical size, or a share of it: nearer sizes get much the same tiles
_RETILED = 0.85  # of the time; the many small kernels that take the rest are left as they are
_SAMPLES = 200


def parts_of(main: Planned, planner: Planner) -> dict[Span, Planned]:
    """In the order in which a run tries them. They share the main plan's weights where that costs little."""
    candidates = [(symbol, span) for symbol in main.live.free for span in _candidates(main, symbol)]
    promises = {span: _promise(main, symbol, span.size) for symbol, span in candidates}
    best = sorted((span for span in promises if promises[span] >= _PROMISED), key=promises.__getitem__)
    parts: dict[Span, Planned] = {}
    for symbol, span in candidates:
        if span in best[-_MOST_PARTS:] and (part := _part(main, symbol, span, parts, planner)):
            parts[span] = part
    return parts


def _candidates(main: Planned, symbol: Symbol) -> Iterator[Span]:
    live, typical, name = main.live, symbol.typical, symbol.name
    least, most = live.bounds[symbol]
    smallest = max(least, _stride(main, symbol))
    if smallest == 1 < typical and live.takes({symbol: 1}):
        yield Span(name, 1, 1, 1)
    low = live.nearest(symbol, max(smallest, typical // _FAR**2, 2), {})
    if _FAR * low <= typical:
        yield Span(name, least, math.isqrt(low * typical), low)
    if (high := live.nearest(symbol, most // 2, {})) >= _FAR * max(typical, 1):
        yield Span(name, math.isqrt(high * typical) + 1, most, high)


def _stride(main: Planned, symbol: Symbol) -> int:
    """Below it, some layer has a single element along the dimension: no model is meant for that."""
    extents = {extent for stage in main.imported.graph.stages for extent in stage.shape}
    atoms = (atom for extent in extents for atom, _ in index_of(extent).terms)
    return max((a.divisor for a in atoms if isinstance(a, Div) and symbol in a.symbols), default=1)


def _promise(main: Planned, symbol: Symbol, size: int) -> float:
    """How many times quicker the same kernels would be with tiles chosen for this size."""
    target = main.plan.target
    kernels = Resizer(main.live.completed({symbol: size}), target).kernels(main.plan.kernels)
    tiler, now_ms, seen_ms, saved_ms = Tiler(target), total_ms(kernels), 0.0, 0.0
    for kernel in sorted(kernels, key=lambda kernel: -kernel.ms):
        if seen_ms >= _RETILED * now_ms:
            break
        seen_ms += kernel.ms
        if math.prod(kernel.group.kernel.shape):
            with suppress(Refused):
                saved_ms += max(kernel.ms - tiler.choose(kernel.group.kernel, kernel.layouts).estimate.ms, 0)
    return now_ms / (now_ms - saved_ms) if now_ms else 1


def _part(
    main: Planned, symbol: Symbol, span: Span, earlier: dict[Span, Planned], planner: Planner
) -> Planned | None:
    live = main.live
    sizes = live.completed({symbol: span.size})
    ends = {own: live.bounds[own] for own in live.free} | {symbol: (span.least, span.most)}
    lows, highs = (live.completed({own: pair[end] for own, pair in ends.items()}) for end in (0, 1))
    bounds = {
        own.name: (max(lows[own], least), min(highs[own], most)) for own, (least, most) in live.bounds.items()
    }
    source = main.source.resized({own.name: size for own, size in sizes.items()}, bounds)
    plans = [each.plan for each in (main, *earlier.values())]
    resident = main.resident.union(*(packed_weights(each.kernels, each.graph.constants) for each in plans))
    try:
        part = planner(source, resident)
    except RidgefuseError:
        return None
    is_quicker = _KEPT * part.prediction.run_ms <= main.at({symbol: span.size}).run_ms
    return part if is_quicker and _serves(part.live, live, ends) else None


def _serves(part: Live, main: Live, ends: dict[Symbol, tuple[int, int]]) -> bool:
    """Replayers choose a plan by its bounds, so within those a part must take what the main plan does."""
    draw = random.Random(0)
    if len(part.pins) > len(main.pins):
        return False
    for _ in range(_SAMPLES):
        sizes = {own: draw.choice((*pair, draw.randint(*pair), own.typical)) for own, pair in ends.items()}
        named = {own.name: size for own, size in sizes.items()}
        own = part.completed({symbol: named.get(symbol.name, symbol.typical) for symbol in part.free})
        inside = all(least <= own[symbol] <= most for symbol, (least, most) in part.bounds.items())
        if inside and main.takes(sizes) and part.broken(own) is not None:
            return False
    return True
