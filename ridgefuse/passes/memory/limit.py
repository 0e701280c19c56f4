"""Speed traded for size: the quickest ways are barred until a plan fits in `max_memory`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ridgefuse.errors import InputError
from ridgefuse.passes.algorithms import AlgorithmChoice, Bar
from ridgefuse.passes.memory.usage import Usage, usage
from ridgefuse.passes.plan import KernelPlan


class _Trade(NamedTuple):
    """Giving up a chosen way for a smaller one."""

    bar: Bar
    lost_ms: float
    saved: int  # the bytes that add up over the layers
    scratch: int  # the bytes that the layers use in turn, so that only the greatest counts


def within_memory(planner: Callable[[frozenset[Bar]], KernelPlan], most_bytes: int) -> KernelPlan:
    """The last plan that `planner` made."""
    barred, tried = set[Bar](), list[Usage]()
    while True:
        plan = planner(frozenset(barred))
        tried.append(used := usage(plan))
        if used.peak <= most_bytes:
            return plan
        trades = [
            trade for choice in plan.algorithms if (trade := _trade(choice)) and trade.bar not in barred
        ]
        if not trades:
            raise InputError(_too_large(most_bytes, min(tried, key=lambda each: each.peak)))
        # Scratch may not be at the peak, so savings can fall short. Asking for more bounds the attempts.
        wanted = (used.peak - most_bytes) << max(len(tried) - 2, 0)
        barred.update(trade.bar for trade in min(_enough(trades, wanted), key=_lost_ms, default=trades))


def _trade(choice: AlgorithmChoice) -> _Trade | None:
    now = choice.chosen
    smaller = (way for way in choice.ways if way.ms < math.inf and way.bytes < now.bytes)
    if (way := min(smaller, key=lambda way: way.ms, default=None)) is None:
        return None
    bar, lost_ms = (choice.tensor, now.name), way.ms - now.ms
    if choice.kind == "types":
        return _Trade(bar, lost_ms, now.bytes - way.bytes, 0)
    return _Trade(bar, lost_ms, now.weight_bytes - way.weight_bytes, now.scratch_bytes)


def _enough(trades: Sequence[_Trade], wanted: int) -> Iterator[list[_Trade]]:
    """For each cap on scratch: the trades above it, and then those that lose least time for each byte."""
    caps = sorted({0, *(trade.scratch for trade in trades)})
    cheapest = sorted((trade for trade in trades if trade.saved > 0), key=lambda t: t.lost_ms / t.saved)
    for cap in caps:
        taken = [trade for trade in trades if trade.scratch > cap]
        saved = caps[-1] - cap + sum(trade.saved for trade in taken)
        for trade in cheapest:
            if saved < wanted and trade.scratch <= cap:
                taken.append(trade)
                saved += trade.saved
        if saved >= wanted:
            yield taken


def _lost_ms(trades: Sequence[_Trade]) -> float:
    return sum(trade.lost_ms for trade in trades)


def _too_large(most_bytes: int, least: Usage) -> str:
    smaller = (
        "--precision fp16 or `ridgefuse optimize`" if 2 * least.weights > least.peak else "smaller inputs"
    )
    return (
        f"no plan fits in {most_bytes:,} bytes: the smallest found needs {least.peak:,}, "
        f"of which {least.weights:,} are weights.\nRaise --max-memory, or try {smaller}."
    )
