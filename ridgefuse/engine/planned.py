"""A model's plan, with its prediction at any size."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ridgefuse.engine.compiled import Compiled
from ridgefuse.engine.curves import curves_of, ladder_of
from ridgefuse.engine.dump import Dump
from ridgefuse.engine.generation import generation_of
from ridgefuse.engine.prediction import ComputedSize, Grounds, Pinned, Prediction, Rung, Span
from ridgefuse.engine.source import Source
from ridgefuse.errors import InputError
from ridgefuse.importer import Imported
from ridgefuse.importer.dimensions import check_names
from ridgefuse.importer.ranges import whole_number
from ridgefuse.ir.flow import NewSize, new_sizes
from ridgefuse.ir.live import Live
from ridgefuse.ir.size import NeedsStatic, Sizes
from ridgefuse.passes.memory.state import rooms_of
from ridgefuse.passes.options import Options
from ridgefuse.target.schema import Target

# The planner is imported when it is first used: a bundle or a cached plan starts a tenth of a second sooner.
if TYPE_CHECKING:
    from ridgefuse.engine.assemble import Assembly
    from ridgefuse.passes.plan import KernelPlan

_FLOPS_IN_A_TERM = 8  # four instructions, where a multiply-add is one instruction and two FLOPs


@dataclass(frozen=True, eq=False)
class Planned:
    """Making one needs no device, no shader compiler and no weights."""

    source: Source
    imported: Imported
    plan: KernelPlan
    resident: frozenset[str] = frozenset()

    @property
    def live(self) -> Live:
        return self.plan.graph.live

    @cached_property
    def prediction(self) -> Prediction:
        """At the typical sizes."""
        return self.at({})

    def fixed(self, sizes: Sizes) -> Planned:
        """As a static plan with the same Programs. Dimensions that are left out are typical."""
        from ridgefuse.engine.resize import Resizer

        if not self.plan.sizing.bytes:
            return self
        resizer = Resizer(self.live.completed(sizes), self.plan.target)
        return Planned(self.source, resizer.imported(self.imported), resizer.plan(self.plan))

    def at(self, sizes: Sizes) -> Prediction:
        """Of this one plan. Memory is that of the capacity."""
        from ridgefuse.engine.predict import memory_of, predict

        fixed, file, live, whole = self.fixed(sizes), self.source.file, self.live, self.live.completed(sizes)
        prediction = predict(fixed.plan, fixed.imported, file.name)
        if fixed is not self:
            prediction = replace(prediction, memory=memory_of(self.plan))
        dims = [
            Span(s.name, *ends, whole[s], str(live.defined.get(s, ""))) for s, ends in live.bounds.items()
        ]
        dims += [Span(r.name, r.least, r.most, r.most) for r in self.source.ranges if r.least == r.most]
        pins = tuple(Pinned(*pin) for pin in live.pins)
        computed = tuple(_computed(size, sizes) for size in new_sizes(self.plan.flow))
        return replace(prediction, cut=file.cut, dims=tuple(dims), pins=pins, computed=computed)

    @cached_property
    def parts(self) -> dict[Span, Planned]:
        """Plans for those parts of its ranges where it is slow."""
        from ridgefuse.engine.splits import parts_of

        return parts_of(self, self._sharing)

    def _sharing(self, source: Source, resident: frozenset[str]) -> Planned:
        """Another plan of its model, which has its caches."""
        plan, rooms = self.plan, rooms_of(self.imported.graph)
        return plan_model(source, plan.target, plan.options, partial=True, resident=resident, rooms=rooms)

    @cached_property
    def with_ladder(self) -> Prediction:
        return replace(self.prediction, ladder=ladder_of(self.live, self._rung))

    def _rung(self, dimension: str, sizes: Sizes) -> Rung:
        from ridgefuse.engine.predict import rung_of
        from ridgefuse.engine.resize import Resizer

        whole = self.live.completed(sizes)
        named = self.prediction.sizes | {symbol.name: size for symbol, size in whole.items()}
        return rung_of(
            Resizer(whole, self.plan.target).plan(dataclasses.replace(self.plan, fusions=())),
            dimension,
            named,
        )

    @cached_property
    def with_curves(self) -> Prediction:
        """At the typical sizes, and against each dimension. That plans its parts too."""
        generation = generation_of(self)
        if not self.live.bounds:
            return replace(self.prediction, generation=generation)
        parts = [part.with_ladder for part in self.parts.values()]
        curves = curves_of(self.with_ladder, parts, self.plan.target)
        return replace(self.with_ladder, splits=tuple(self.parts), curves=curves, generation=generation)

    def running(self, sizes: Mapping[str, int]) -> tuple[Planned, Prediction]:
        """The plan that a run of these sizes gets, which is a new one if none takes them, and its price."""
        computed = {size.name: size for size in self.prediction.computed}
        given = {name: size for name, size in sizes.items() if name in computed}
        whole = self._completed({name: size for name, size in sizes.items() if name not in given})
        for name, size in given.items():
            if whole_number(f"the size {name!r}", size) > computed[name].most:
                raise InputError(f"{name!r} is at most {computed[name].most}, which does not hold {size}")
        for planned in (*self.parts.values(), self):
            live = planned.live
            own = {symbol: whole[symbol.name] for symbol in live.free}
            unpinned = all(whole[pin.dimension] == pin.size for pin in live.pins)
            if unpinned and planned.prediction.holds(whole) and live.takes(own):
                symbols = (size.symbol for size in new_sizes(planned.plan.flow))
                return planned, planned.at(own | {s: given[s.name] for s in symbols if s.name in given})
        planned = plan_model(
            self.source.resized(whole, {}), self.plan.target, self.plan.options, partial=True
        )
        return planned, planned.prediction

    def _completed(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """Every range's size."""
        ranges, live = {each.name: each for each in self.source.ranges}, self.live
        check_names("range", sizes, list(ranges))
        whole = {name: own.typical for name, own in ranges.items()} | {s.name: s.typical for s in live.free}
        whole |= {name: whole_number(f"the dimension {name!r}", size) for name, size in sizes.items()}
        for symbol, size in live.completed({symbol: whole[symbol.name] for symbol in live.free}).items():
            if sizes.get(symbol.name, size) != size:
                raise InputError(f"the model needs {symbol.name!r} to be {live.defined[symbol]}, here {size}")
            whole[symbol.name] = size
        for name, own in ranges.items():
            if not own.loose and not own.least <= whole[name] <= own.most:
                raise InputError(
                    f"{name!r} has the range {own.least}..{own.most}, which does not hold {whole[name]}. "
                    "Plan the model with a wider one."
                )
        return whole

    @cached_property
    def assembly(self) -> Assembly:
        from ridgefuse.engine.assemble import assemble

        return assemble(self.plan, [kernel.name for kernel in self.prediction.kernels])

    def glsl(self) -> tuple[str, ...]:
        """Each shader's source, by `KernelPrediction.shader`."""
        return self.assembly.assembler.glsl()

    def compile(self) -> Compiled:
        source, target = self.source.checked(), self.plan.target
        parts = tuple(
            Compiled(part.assembly.image(), part.prediction if source.automatic else part.with_ladder, target)
            for part in self.parts.values()
        )
        prediction = self.prediction if source.automatic else self.with_curves
        return Compiled(self.assembly.image(), prediction, target, source.file.metadata, parts, self.resident)


def _computed(new: NewSize, sizes: Sizes) -> ComputedSize:
    symbol = new.symbol
    basis: Grounds = "given" if new.is_given or symbol in sizes else "assumed"
    size, pin = sizes.get(symbol, symbol.typical), new.needy * (symbol.low == symbol.high)
    return ComputedSize(symbol.name, symbol.high, size, basis, symbol.offset, new.may_outgrow, pin)


def dispatch_work(target: Target) -> int:
    """The terms of a reduction that take as long as a dispatch. A term loads, compares, selects and adds."""
    return int(target.roofs.dispatch_us * 1e-6 * target.roofs.flops_per_second["fp32"] / _FLOPS_IN_A_TERM)


def plan_model(
    source: Source,
    target: Target,
    options: Options,
    *,
    partial: bool = False,
    dump: Path | None = None,
    resident: frozenset[str] = frozenset(),
    rooms: Mapping[str, int] | None = None,
) -> Planned:
    """With `partial`, unsupported nodes are left out of the plan instead of being refused.

    `resident` and `rooms` are the weights and the caches that it shares with other plans.
    """
    from ridgefuse.passes.pipeline import Shared, make_plan

    folder = None if dump is None else Dump(dump, source.file)
    shared = Shared(
        resident,
        None if source.findings.padded else rooms or {},
        bool(source.ranges),
    )
    while True:
        imported = source.partial if partial else source.whole
        if imported.weighed and source.dispatch_work != dispatch_work(target):
            source = dataclasses.replace(source, dispatch_work=dispatch_work(target))
            continue
        try:
            observe = folder.observe if folder else lambda name, text: None
            plan = make_plan(imported.graph, target, options, observe, shared)
            break
        except NeedsStatic as need:
            dimensions = [symbol for symbol in need.symbols if not symbol.computed]
            pins = {symbol.name: need.node for symbol in dimensions or need.symbols}
            assert pins.keys() - source.pins.keys(), "another attempt would end the same way"
            source = dataclasses.replace(source, pins={**source.pins, **pins})
    planned = Planned(source, imported, plan, resident)
    if folder:
        glsl = planned.glsl()
        for kernel in planned.prediction.kernels:
            folder.write(kernel.name, ".glsl", glsl[kernel.shader])
    return planned
