"""The choices for all layers that save the most time for their error. Squared errors are taken to add."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ridgefuse.ir.types import Array

_GRAINS = 4000  # savings are told apart to this fraction of the most that can be saved
_MOST_CHECKS = 7
_NEAR_ENOUGH = 0.004  # of the most that can be saved


@dataclass(frozen=True)
class Frontier:
    """Its points, from no change on, with both figures rising."""

    errors: Array
    saved_ms: Array
    picks: Array  # [points, layers]: an option's place, or -1 for none

    @staticmethod
    def of(options: Sequence[Sequence[tuple[float, float]]]) -> Frontier:
        """Each layer's options are pairs of an error and a time saved."""
        grain = sum(max((ms for _, ms in each), default=0) for each in options) / _GRAINS or 1.0
        squares, saved, picks = np.zeros(1), np.zeros(1), np.zeros((1, 0), np.int8)
        for each in options:
            errors, savings = np.array([(0.0, 0.0), *each]).T
            # No change is free, so that leaving all alone stays the first point.
            added = np.square(errors) + 1e-24 * (savings > 0)
            squares, saved = np.add.outer(squares, added).ravel(), np.add.outer(saved, savings).ravel()
            order = np.lexsort((-saved, squares))
            grains = np.floor(saved[order] / grain)
            kept = order[grains > np.maximum.accumulate(np.r_[-1, grains[:-1]])]
            earlier, own = np.divmod(kept, len(errors))
            squares, saved = squares[kept], saved[kept]
            picks = np.column_stack([picks[earlier], (own - 1).astype(np.int8)])
        return Frontier(np.sqrt(squares), saved, picks)

    def last_within(self, budget: float, error_at: Callable[[int], float], *, is_l2: bool) -> int:
        """The furthest point found whose real error is in budget. If that `is_l2`, `errors` foretell it."""
        good, bad, wanted = 0, len(self.errors), budget if is_l2 else None
        for _ in range(_MOST_CHECKS):
            if self.saved_ms[bad - 1] - self.saved_ms[good] <= _NEAR_ENOUGH * self.saved_ms[-1]:
                break
            point = (
                (good + bad + 1) // 2
                if wanted is None
                else int(np.searchsorted(self.errors, wanted, "right")) - 1
            )
            if point <= good and good:
                break
            point = min(max(point, good + 1), bad - 1)
            error = error_at(point)
            good, bad = (point, bad) if error <= budget else (good, point)
            # A miss aims a little low, so as not to creep down on the budget from above.
            foretold = is_l2 and 0 < error < np.inf and self.errors[point] > 1e-9
            wanted = (
                self.errors[point] * budget / error * (1 if error <= budget else 0.97) if foretold else None
            )
        return good

    def first_saving(self, ms: float) -> int:
        """The first point that saves so much, or else the last."""
        return min(int(np.searchsorted(self.saved_ms, ms)), len(self.saved_ms) - 1)
