"""Which layers differ between two results."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ridgefuse.report.text import duration

# A layer is the same unless it changes by both: a share of its own time, and one of the model's.
_OF_ITSELF, _OF_ALL = 0.02, 0.001


@dataclass(frozen=True)
class LayerChange:
    node: str
    before_ms: float | None  # None where that model has no such node
    after_ms: float | None

    @property
    def more_ms(self) -> float:
        return (self.after_ms or 0) - (self.before_ms or 0)

    @property
    def times(self) -> str:
        return " → ".join("absent" if ms is None else duration(ms) for ms in (self.before_ms, self.after_ms))


def layer_changes(before_ms: Mapping[str, float], after_ms: Mapping[str, float]) -> list[LayerChange]:
    """From each node's time. The greatest first, whichever its sign."""
    least_ms = _OF_ALL * max(sum(before_ms.values()), sum(after_ms.values()))
    every = (LayerChange(node, before_ms.get(node), after_ms.get(node)) for node in {**before_ms, **after_ms})
    changed = (
        each for each in every if abs(each.more_ms) > max(least_ms, _OF_ITSELF * (each.before_ms or 0))
    )
    return sorted(changed, key=lambda each: -abs(each.more_ms))
