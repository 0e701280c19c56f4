"""What all rough counts share. They are worked out from a schedule's sizes instead of read from a Program,
and are then priced as any others are."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from ridgefuse.codegen.loops.nest import Nest
from ridgefuse.codegen.skeletons.schedule import AnySchedule, Forms
from ridgefuse.costmodel.counts import product_class
from ridgefuse.costmodel.timing import predicted_ms
from ridgefuse.costmodel.traffic import COLD
from ridgefuse.ir.expr import Read
from ridgefuse.ir.types import bytes_of
from ridgefuse.target.classes import LINE_BYTES, load_class
from ridgefuse.target.schema import Counts, Target

# Longer kernels take a driver seconds to compile, and gain little.
MOST_CODE = 4500
_LENGTH_PENALTY = 0.04  # so that of two schedules that tie, the shorter wins
# The factor by which a schedule that the device cannot take is put behind the others.
UNFIT = 1e6
# The instructions that convert, pack and check one value that is rounded to float16.
NARROWING = 6.5


# Schedules and their rough milliseconds, less the dispatch, quickest first.
Ranking = Iterator[tuple[float, AnySchedule]]


class SkeletonKind(NamedTuple):
    """The schedules of one skeleton and arithmetic. They are ranked only where they could be the quickest."""

    floor_ms: float
    ranked: Callable[[], Ranking]


class RoughWork(defaultdict[str, Any]):
    """Instructions by class, as numbers or as arrays with a row for each schedule."""

    def __init__(self) -> None:
        super().__init__(float)

    def add(self, kinds: Mapping[str, Any], times: Any = 1) -> None:
        for name, each in kinds.items():
            self[name] = self[name] + each * times


def load_counts(target: Target, forms: Forms, width: int, uniform: bool) -> dict[str, float]:
    """For one word, loaded `width` at a time."""
    if uniform and forms.shuffled:
        parts = load_counts(target, forms, width, False)
        return {"shuffle": 1, **{name: times / target.machine.lanes for name, times in parts.items()}}
    form = forms.uniform if uniform else forms.varying
    width = 8 if width == 4 and forms.wide and form == "storage" else width
    return {load_class(form, width, uniform): 1 / width, "index": 1 / width}


def products_ms(nest: Nest, target: Target, each: Mapping[str, float] | None = None) -> float:
    """The least time for a kernel's multiply-adds, with `each` as the work of one, or else its own class."""
    ns = 0.0
    for sweep in nest.sweeps:
        for reduction in sweep.reductions:
            if kind := product_class(reduction.reducer, reduction.body):
                count = math.prod(var.typical for var in (*sweep.over, *nest.result_axes[reduction.result]))
                work = ({kind: 1} if each is None else each).items()
                ns += count * sum(times * target.costs_ns.get(name, math.inf) for name, times in work)
    return ns / target.machine.lanes / target.machine.units / 1e6


def read_bytes(nest: Nest, read: Read) -> float:
    """The size of what a read reaches."""
    tensor, elements = read.tensor, math.prod(var.typical for var in read.variables)
    packed = nest.is_constant(read) or nest.layouts[tensor.name].packed
    return bytes_of(min(elements, tensor.size), tensor.dtype, packed)


def rough_ms(nest: Nest, target: Target, work: RoughWork, again_bytes: Any, **fields: Any) -> Any:
    """Without the dispatch. `again_bytes` are those that workgroups fetch after another has."""
    sizes: dict[tuple[bool, str], float] = {}
    for read in (node for node in nest.nodes if type(node) is Read):
        key = nest.is_constant(read) or read.tensor.name in nest.unmoved, read.tensor.name
        sizes[key] = max(sizes.get(key, 0), read_bytes(nest, read))
    cold, inputs = (
        sum(size for (fixed, _), size in sizes.items() if fixed == kind) for kind in (True, False)
    )
    each = sum(bytes_of(1, o.memory.dtype, nest.layouts[o.memory.name].packed) for o in nest.outputs)
    written = each * math.prod(var.typical for var in nest.axes)
    fresh = inputs + written
    traffic = *[(cold, COLD)] * bool(cold), (fresh, fresh), (again_bytes, LINE_BYTES)
    lines = {"line.cold": cold, "line.fresh": inputs, "line.written": written, "line.middle": again_bytes}
    waits = {name: size / LINE_BYTES for name, size in lines.items() if target.costs_ns.get(name)}
    counts = Counts(work, traffic=traffic, waits=waits, **fields)
    busy_ms = predicted_ms(counts, target) - target.roofs.dispatch_us / 1e3
    return busy_ms * (1 + _LENGTH_PENALTY * counts.length / MOST_CODE)
