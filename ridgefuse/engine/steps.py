"""A plan's branches and loops as the steps of a manifest."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.flow import Branch, Flow, Part, Straight
from ridgefuse.ir.manifest import If, Repeat, Run, Step, While


def steps_of(
    flow: Flow, places: Mapping[Tensor, tuple[int, int]], run: Callable[[range], Run]
) -> tuple[Step, ...]:
    """`run` makes the dispatches of some kernels. It is called in their order."""

    def steps(inner: Flow) -> tuple[Step, ...]:
        found: list[Step] = []
        for part in inner:
            if isinstance(part, Straight) and not part.span:
                continue
            new = step(part)
            if isinstance(new, Run) and found and isinstance(last := found[-1], Run):
                found[-1] = Run(last.first, last.count + new.count, min(last.share + new.share, 1))
            else:
                found.append(new)
        return tuple(found)

    def step(part: Part) -> Step:
        if isinstance(part, Straight):
            return run(part.span)
        if isinstance(part, Branch):
            return If(places[part.condition][1], steps(part.then), steps(part.otherwise))
        if part.condition:
            return While(places[part.condition][1], steps(part.body), part.trips, part.past_limit)
        return Repeat(part.trips, steps(part.body), places[part.count][1] if part.count else None)

    return steps(flow)
