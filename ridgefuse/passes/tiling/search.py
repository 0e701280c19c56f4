"""Tile choice: the quickest Program for a kernel in given layouts, remembered by structure."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from ridgefuse.codegen.loops.nest import Nest, nest_of
from ridgefuse.codegen.refusal import Refused
from ridgefuse.codegen.skeletons.candidates import access_forms, build
from ridgefuse.codegen.skeletons.schedule import AnySchedule, Forms, Schedule, SequenceSchedule, reordered
from ridgefuse.costmodel.counts import count
from ridgefuse.costmodel.timing import Estimate, Unpriced, estimate, spilled
from ridgefuse.ir.expr import Read
from ridgefuse.ir.kernel import Kernel
from ridgefuse.ir.layout import Layout
from ridgefuse.ir.program import Program
from ridgefuse.passes.tiling.shortlist.ranking import kinds_of, ranked
from ridgefuse.passes.tiling.shortlist.rough import Ranking, SkeletonKind, load_counts
from ridgefuse.target.classes import store_class
from ridgefuse.target.schema import Counts, Target

# How many of the sketch's best schedules are built and counted: while deciding, and for the final plan.
QUICK, THOROUGH = 1, 5
# A schedule that the sketch puts this far behind its best is not worth building. It counts blocks closely.
_TILE_MARGIN, _BLOCK_MARGIN = 1.25, 1.04
_MOST_REFUSALS = 8
_MOST_PACKINGS = 40
_TYPICAL_REGISTERS = 108  # of a 4×16 tile with eight steps unrolled
_SMALLER = 0.6  # of the typical size: no power of two, so that ragged tiles show
Layouts = tuple[Layout, ...]


@dataclass(frozen=True, eq=False)
class Choice:
    schedule: AnySchedule
    program: Program
    counts: Counts
    estimate: Estimate


class TileMemory:
    """Lets the plans of similar models share their searches, so that each kernel is priced once."""

    def __init__(self) -> None:
        # By the Target's identity, which stays its own since each search holds on to it.
        self.searches: dict[tuple[int, bool], dict[tuple[Kernel, Layouts], _Search]] = {}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        token = _memory.set(self)
        try:
            yield
        finally:
            _memory.reset(token)


_memory: ContextVar[TileMemory] = ContextVar("memory")


class Tiler:
    def __init__(self, target: Target, *, half_sums: bool = False) -> None:
        """With `half_sums`, products of float16 may use packed float16 arithmetic."""
        self.target, self.half_sums = target, half_sums
        self.forms = sorted(access_forms(target.device.features), key=self.forms_ns)
        self._searches = _memory.get(TileMemory()).searches.setdefault((id(target), half_sums), {})

    def choose(self, kernel: Kernel, layouts: Layouts, effort: int = QUICK) -> Choice:
        """Raises Refused where no skeleton can build the kernel within the target's limits."""
        search = self._search(kernel, layouts)
        best = min(search.choices(effort), key=lambda choice: choice.estimate.ms)
        if effort == QUICK:
            return best
        return search.in_best_order(search.steadiest if best.program.symbols else best)

    def rough_ms(self, kernel: Kernel, layouts: Layouts) -> float:
        """A time that is only good for comparing with others of its kind. Nothing is built for it."""
        return self._search(kernel, layouts).rough_ms

    def ranked(self, nest: Nest, forms: Forms | None = None) -> Ranking:
        return ranked(nest, self.target, forms or self.forms[0], half_sums=self.half_sums)

    def other_packings(self, kernel: Kernel, layouts: Layouts) -> list[Choice]:
        """The best schedule for each of the likelier ways to order the kernel's weights, quickest first."""
        return self._search(kernel, layouts).packings

    def price(self, nest: Nest, schedule: AnySchedule) -> Choice:
        program = build(nest, schedule, self.target.device)
        counts = count(program, self.target.machine)
        # A texel fetch gives every lane its own copy.
        if (
            schedule.forms.uniform != "texel"
            and counts.uniform_registers > self.target.machine.uniform_registers
        ):
            raise Refused(f"it would keep {counts.uniform_registers} uniform values, too many for the target")
        try:
            return Choice(schedule, program, counts, estimate(counts, self.target))
        except Unpriced as error:
            raise Refused(str(error)) from None

    def _search(self, kernel: Kernel, layouts: Layouts) -> _Search:
        if (kernel, layouts) not in self._searches:
            self._searches[kernel, layouts] = _Search(self, kernel, layouts)
        return self._searches[kernel, layouts]

    def forms_ns(self, forms: Forms) -> float:
        """What a typical inner loop would pay for its accesses: a few varying words and many uniform ones."""
        width = 8 if forms.wide else 4
        store = self.target.costs_ns.get(store_class("storage", width), float("inf")) / width
        loads = sum(
            words * times * self.target.costs_ns.get(name, math.inf)
            for words, uniform in ((1, False), (4, True))
            for name, times in load_counts(self.target, forms, 4, uniform).items()
        )
        # Each varying word meets 16 columns. They spill, unless strips of 64 multiply-adds keep them.
        spills = 16 * float(spilled(self.target.machine, _TYPICAL_REGISTERS)) * self.target.costs_ns["spill"]
        return loads + store + (spills if forms.shuffled else min(spills, self.target.costs_ns["strip"] / 4))


class _Search:
    def __init__(self, tiler: Tiler, kernel: Kernel, layouts: Layouts) -> None:
        self.tiler, self.built, self.refusal = tiler, list[Choice](), ""
        self.waiting: list[tuple[float, AnySchedule]] = []  # shortlisted and not yet built, likeliest first
        self.leaders: list[tuple[float, AnySchedule]] = []  # the likeliest of each kind
        self.unranked: list[SkeletonKind] = []
        self.ordered: dict[Choice, Choice] = {}
        try:
            self.nest = nest_of(kernel, layouts)
        except Refused as refusal:
            self.refusal = str(refusal)
        else:
            self.unranked = kinds_of(self.nest, tiler.target, tiler.forms[0], half_sums=tiler.half_sums)
        self.rough_ms = self._next_ms()

    def choices(self, effort: int) -> list[Choice]:
        while len(self.built) < effort and (rough_ms := self._next_ms()) < math.inf:
            schedule = self.waiting[0][1]
            margin = _TILE_MARGIN if isinstance(schedule, Schedule | SequenceSchedule) else _BLOCK_MARGIN
            if self.built and rough_ms > margin * self.rough_ms:
                break
            del self.waiting[0]
            for variant in self._variants(schedule):
                try:
                    self.built.append(self.tiler.price(self.nest, variant))
                    break
                except Refused as refusal:
                    self.refusal = self.refusal or str(refusal)
        if not self.built:
            raise Refused(self.refusal or "it needs more shared memory than the target has")
        return [*self.built[:effort], *self._rivals]

    def _next_ms(self) -> float:
        """The rough time of the likeliest schedule that has not been built."""
        while self.unranked and not (self.waiting and self.waiting[0][0] <= self.unranked[0].floor_ms):
            self._rank()
        return self.waiting[0][0] if self.waiting else math.inf

    def _rank(self) -> None:
        best = list(islice(self.unranked.pop(0).ranked(), _MOST_REFUSALS))
        self.waiting = sorted((*self.waiting, *best), key=lambda pair: pair[0])
        self.leaders += best[:1]

    def in_best_order(self, choice: Choice) -> Choice:
        """The order of its multiply-adds is priced where it matters, which is where they spill."""
        if choice not in self.ordered:
            options = [choice]
            if choice.counts.registers > self.tiler.target.machine.registers:
                for schedule in reordered(choice.schedule):
                    with suppress(Refused):
                        options.append(self.tiler.price(self.nest, schedule))
            self.ordered[choice] = min(options, key=lambda option: option.estimate.ms)
        return self.ordered[choice]

    @cached_property
    def steadiest(self) -> Choice:
        """For live sizes: a workgroup that the typical size just fills would do as much for half of it."""
        tiler, options = self.tiler, self.choices(THOROUGH)
        machine = tiler.target.machine
        for schedule in [choice.schedule for choice in options]:
            if isinstance(schedule, Schedule) and schedule.team == 1 and schedule.invocations > machine.lanes:
                with suppress(Refused):
                    options.append(tiler.price(self.nest, replace(schedule, invocations=machine.lanes)))

        def both_ms(choice: Choice) -> float:
            sizes = {s: max(s.low, math.ceil(_SMALLER * s.typical)) for s in choice.program.symbols}
            return choice.estimate.ms + estimate(count(choice.program, machine, sizes), tiler.target).ms

        return min(options, key=both_ms)

    @cached_property
    def packings(self) -> list[Choice]:
        nest, tiler = self.nest, self.tiler
        weighted = {v for n in nest.nodes if type(n) is Read and nest.is_constant(n) for v in n.variables}
        ways: dict[object, AnySchedule] = {}
        for _, schedule in islice(tiler.ranked(nest), 20 * _MOST_PACKINGS):
            if not isinstance(schedule, Schedule):
                ways.setdefault(schedule, schedule)
            else:
                tile = [(size, axis in schedule.lanes) for axis, size in enumerate(schedule.tile)]
                own = tuple(part for part, var in zip(tile, nest.axes, strict=True) if var in weighted)
                ways.setdefault((own, schedule.unroll, schedule.steps_outside, schedule.team), schedule)
        choices = []
        for schedule in islice(ways.values(), _MOST_PACKINGS):
            with suppress(Refused):
                choices.append(tiler.price(nest, schedule))
        return sorted(choices, key=lambda choice: choice.estimate.ms)

    @cached_property
    def _rivals(self) -> list[Choice]:
        """The best of each other kind of kernel, where rough counts flattered the first choice."""
        first, rivals = self.built[0], []
        busy_ms = first.estimate.ms - first.estimate.dispatch_ms
        while self.unranked and self.unranked[0].floor_ms < busy_ms:
            self._rank()
        for rough_ms, schedule in self.leaders:
            if self.rough_ms < rough_ms < busy_ms / _BLOCK_MARGIN:
                with suppress(Refused):
                    rivals.append(self.tiler.price(self.nest, schedule))
        return rivals

    def _variants(self, schedule: AnySchedule) -> Iterator[AnySchedule]:
        """The schedule, and then the same in forms that draw on other bindings."""
        yield schedule
        for forms in (Forms("texel", "texel"), Forms()):
            if forms != schedule.forms:
                yield replace(schedule, forms=forms)
