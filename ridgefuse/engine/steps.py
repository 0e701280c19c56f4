"""A plan's branches and loops as the steps of a manifest."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.flow import Branch, Flow, Loop, NewSize, Straight
from ridgefuse.ir.manifest import If, Repeat, Run, Step, While
from ridgefuse.ir.size import capacity


def steps_of(
    flow: Flow,
    places: Mapping[Tensor, tuple[int, int]],
    extents: Mapping[int, int],
    run: Callable[[range], Run],
) -> tuple[Step, ...]:
    """`extents` has the offsets of live trips. `run` makes kernels' dispatches, and is called in order."""

    def steps(inner: Flow) -> tuple[Step, ...]:
        found: list[Step] = []
        for part in inner:
            if isinstance(part, NewSize) or (isinstance(part, Straight) and not part.span):
                continue
            new = step(part)
            if isinstance(new, Run) and found and isinstance(last := found[-1], Run):
                found[-1] = Run(last.first, last.count + new.count, min(last.share + new.share, 1))
            else:
                found.append(new)
        return tuple(found)

    def step(part: Straight | Branch | Loop) -> Step:
        if isinstance(part, Straight):
            return run(part.span)
        if isinstance(part, Branch):
            return If(places[part.condition][1], steps(part.then), steps(part.otherwise))
        if part.condition:
            return While(places[part.condition][1], steps(part.body), part.trips, part.past_limit)
        live = places[part.count][1] if part.count else extents.get(part.trips)
        return Repeat(capacity(part.trips), steps(part.body), live)

    return steps(flow)
