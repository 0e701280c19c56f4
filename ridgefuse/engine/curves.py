"""Time against size.

A bundle has no Programs to count, so a prediction keeps its counts at a ladder of sizes along each dimension.
Other sizes interpolate those counts, and are then priced like any others, on any Target.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter, itemgetter, methodcaller
from typing import Any

from msgspec import structs
from msgspec.structs import replace

from ridgefuse.costmodel.timing import transfer_ms
from ridgefuse.engine.compiled import Compiled
from ridgefuse.engine.generation import priced
from ridgefuse.engine.prediction import Curve, Once, Point, Prediction, Rung, Work
from ridgefuse.engine.times import kernel_times, model_times, repriced, waiting_ms
from ridgefuse.ir.live import Live
from ridgefuse.ir.size import Sizes
from ridgefuse.target.schema import Counts, Target

_MOST_RUNGS = 12  # each is twice the last


def ladder_of(live: Live, rung: Callable[[str, Sizes], Rung]) -> tuple[Rung, ...]:
    rungs = []
    for symbol in live.free:
        least, most = live.bounds[symbol]
        doubling = [1 << power for power in range(most.bit_length()) if 1 << power > least][-_MOST_RUNGS:]
        sizes = {live.nearest(symbol, size, {}) for size in (max(least, 1), *doubling, most)}
        rungs += [rung(symbol.name, {symbol: size}) for size in sorted({*sizes, symbol.typical})]
    return tuple(rungs)


def curves_of(main: Prediction, parts: Sequence[Prediction], target: Target) -> tuple[Curve, ...]:
    """Each point is priced on the plan that runs it."""
    points: dict[str, list[Point]] = {}
    for rung in main.ladder:
        number = next((number for number, part in enumerate(parts, 1) if part.holds(rung.sizes)), 0)
        own = interpolated((main, *parts)[number], rung.sizes, target)
        point = Point(rung.sizes[rung.dimension], own.predicted_ms, own.interval_ms, own.transfer_ms, number)
        points.setdefault(rung.dimension, []).append(point)
    return tuple(Curve(name, tuple(own)) for name, own in points.items())


def priced_on(compiled: Compiled, target: Target) -> Prediction:
    """On another Target, with its curves. Raises Unpriced where that lacks a cost."""
    prediction = repriced(compiled.prediction, compiled.image.manifest, target)
    parts = [part.prediction for part in compiled.parts]

    def price(sizes: Mapping[str, int]) -> Prediction:
        return interpolated(next((part for part in parts if part.holds(sizes)), prediction), sizes, target)

    generation = prediction.generation and priced(prediction.generation, price)
    return replace(prediction, curves=curves_of(prediction, parts, target), generation=generation)


def interpolated(prediction: Prediction, sizes: Mapping[str, int], target: Target) -> Prediction:
    """Exact on a rung. Dimensions that differ from their typical sizes scale the work independently."""
    rung = typical = _own_rung(prediction)
    for span in prediction.dims:
        rungs = [each for each in prediction.ladder if each.dimension == span.name]
        if rungs and (size := sizes.get(span.name, span.size)) != span.size:
            own = _along(rungs, size)
            rung = own if rung is typical else _product([rung, own, typical], [1, 1, -1])
    kernels = []
    for kernel, runs in zip(prediction.kernels, rung.runs, strict=True):
        counts, flops, moved = structs.astuple(rung.works[kernel.shader])
        once = Once(flops, moved, kernel.once.between if kernel.once else 0)
        own_fields = {"counts": counts, "intensity": flops / max(moved, 1), "once": kernel.once and once}
        kernel = replace(kernel, **own_fields, **kernel_times(counts, once, runs, target))
        kernels.append(kernel if rung is typical else replace(kernel, layer="", shapes={}))
    ports = tuple(replace(p, bytes=size) for p, size in zip(prediction.ports, rung.port_bytes, strict=True))
    crossing = (sum(port.bytes for port in ports if port.is_input is side) for side in (True, False))
    return replace(
        prediction,
        **model_times(kernels, prediction.nodes, target),
        transfer_ms=transfer_ms(target.roofs, *crossing) + waiting_ms(prediction.control, kernels, target),
        ports=ports,
        dims=tuple(replace(span, size=sizes.get(span.name, span.size)) for span in prediction.dims),
        decisions=(),
        layouts=(),
        ladder=(),
    )


def _own_rung(prediction: Prediction) -> Rung:
    works = {
        kernel.shader: Work(kernel.counts, (kernel.once or kernel).flops, (kernel.once or kernel).bytes)
        for kernel in prediction.kernels
    }
    runs, ports = tuple(k.runs for k in prediction.kernels), tuple(port.bytes for port in prediction.ports)
    return Rung("", prediction.sizes, tuple(works.values()), runs, ports)


def _along(rungs: Sequence[Rung], size: int) -> Rung:
    """Work is near a power of a size, so it is interpolated between logarithms."""
    sizes = [rung.sizes[rung.dimension] for rung in rungs]
    above = min(bisect_left(sizes, size), len(sizes) - 1)
    if sizes[above] <= size or not above or not sizes[above - 1]:
        return rungs[above]
    share = math.log(size / sizes[above - 1], sizes[above] / sizes[above - 1])
    between: Rung = _product([rungs[above], rungs[above - 1]], [share, 1 - share])
    return between


def _product(parts: Sequence[Any], powers: Sequence[float]) -> Any:
    """Of powers of like structures, number by number. Where that has no meaning, the first's."""

    def of(pick: Callable[[Any], Any]) -> Any:
        return _product(list(map(pick, parts)), powers)

    match first := parts[0]:
        case int() | float() if min(parts) > 0:
            product = math.prod(map(pow, parts, powers))
            return max(round(product), 1) if isinstance(first, int) else product
        case dict():
            return {key: of(methodcaller("get", key, 0)) for key in first}
        case tuple():
            return tuple(of(itemgetter(place)) for place in range(len(first)))
        case Counts():
            scale = of(_traffic_bytes) / max(_traffic_bytes(first), 1)
            fields = {name: of(attrgetter(name)) for name in first.__struct_fields__ if name != "traffic"}
            return Counts(**fields, traffic=tuple((scale * size, reuse) for size, reuse in first.traffic))
        case Rung() | Work():
            return type(first)(*(of(attrgetter(name)) for name in first.__struct_fields__))
    return first


def _traffic_bytes(counts: Counts) -> float:
    return float(sum(size for size, _ in counts.traffic))
