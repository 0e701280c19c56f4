"""Schedules that `tune` measured to be quicker than the cost model's choice, as a Target keeps them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import get_args

import msgspec

from ridgefuse.codegen.loops.nest import Nest, nest_of
from ridgefuse.codegen.refusal import Refused
from ridgefuse.codegen.skeletons.schedule import AnySchedule, Forms, Schedule
from ridgefuse.ir.constants import digest
from ridgefuse.passes.tiling.pricing import Priced
from ridgefuse.passes.tiling.search import Choice, Tiler
from ridgefuse.target.merging import is_current
from ridgefuse.target.schema import Winner

# The sketch puts a schedule that is unfit for the device a million times behind the best.
_FURTHEST_BEHIND = 100


def kernel_key(priced: Priced) -> str:
    """The same for a kernel of this structure, shapes and layouts in any model and any process."""
    kernel = priced.group.kernel
    starts = [write.start for write in kernel.writes]
    ranges = sorted((symbol.name, symbol.low, symbol.high, symbol.typical) for symbol in kernel.symbols)
    return digest(*map(str, (kernel.shape, starts, kernel, *kernel.inputs, *priced.layouts, *ranges)))


def winner_of(schedule: AnySchedule) -> Winner:
    return Winner(type(schedule).__name__, msgspec.json.decode(msgspec.json.encode(schedule)))


def offered(nest: Nest, tiler: Tiler, forms: Forms) -> Iterator[AnySchedule]:
    """The schedules that the search could come to in these forms, likeliest first."""
    best_ms = None
    for rough_ms, schedule in tiler.ranked(nest, forms):
        best_ms = rough_ms if best_ms is None else best_ms
        if rough_ms > _FURTHEST_BEHIND * best_ms:
            return
        yield schedule


def with_winners(kernels: Sequence[Priced], tiler: Tiler) -> tuple[Priced, ...]:
    """Each kernel in its winner's schedule, where the Target has one. Its time is still the cost model's."""
    if not tiler.target.winners:
        return tuple(kernels)
    distinct = {(each.group.kernel, each.layouts): each for each in kernels}
    choices = {structure: stored_choice(each, tiler) for structure, each in distinct.items()}
    return tuple(replace(k, choice=choices[k.group.kernel, k.layouts] or k.choice) for k in kernels)


def stored_choice(kernel: Priced, tiler: Tiler) -> Choice | None:
    """A skeleton trusts its schedule, and anyone may edit a Target: only what the search offers is built."""
    key = kernel_key(kernel)
    schedule = _decoded(tiler.target.winners[key]) if is_current(tiler.target, key) else None
    if schedule is None or schedule.forms not in tiler.forms:
        return None
    nest, wanted = nest_of(kernel.group.kernel, kernel.layouts), _unfitted(schedule)
    with suppress(Refused):
        if any(_unfitted(offer) == wanted for offer in offered(nest, tiler, schedule.forms)):
            return tiler.price(nest, schedule)
    return None


def _decoded(winner: Winner) -> AnySchedule | None:
    for kind in get_args(AnySchedule):
        if kind.__name__ == winner.kind and winner.fields.keys() <= kind.__dataclass_fields__.keys():
            with suppress(msgspec.ValidationError):
                schedule: AnySchedule = msgspec.convert(winner.fields, kind)
                return schedule
    return None


def _unfitted(schedule: AnySchedule) -> AnySchedule:
    """The order of statements follows fitted costs, which another calibration may move."""
    return (
        replace(schedule, steps_outside=False, strips=False) if isinstance(schedule, Schedule) else schedule
    )
