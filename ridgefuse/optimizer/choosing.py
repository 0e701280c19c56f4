"""From the layers' options to whole variants that meet the goal, each of them planned and run."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ridgefuse.measure.results import Progress
from ridgefuse.optimizer.frontier import Frontier
from ridgefuse.optimizer.goal import Goal
from ridgefuse.optimizer.survey import LayerSurvey
from ridgefuse.optimizer.variants import Choices, Rewrites

_ROUNDS = 3  # of choosing, planning, and correcting the layers' times by that plan
_MOST_PLANS = 6  # to reach a time


class FormChooser:
    def __init__(self, variants: Rewrites, survey: LayerSurvey, goal: Goal, progress: Progress) -> None:
        self._variants, self._survey, self._goal, self._progress = variants, survey, goal, progress
        self.tried: list[Choices] = [{}, *survey.uniform.values()]
        self._update()

    def explore(self, budget: float) -> None:
        """Adds to `tried`. Call it again with a lower budget if what it found fails on other samples."""
        for choices in (
            self._for_error(budget) if self._goal.max_ms is None else self._for_time(self._goal.max_ms)
        ):
            if choices not in self.tried:
                self.tried.append(choices)

    def ranked(self, budget: float) -> list[Choices]:
        """Those tried that meet the goal, the best first."""
        price, score, most_ms = self._variants.price, self._variants.score, self._goal.max_ms
        quick = [each for each in self.tried if most_ms is None or price(each).prediction.run_ms <= most_ms]
        meeting = [each for each in quick if score(each).bound <= budget and score(each).l2 < math.inf]
        if most_ms is None:
            return sorted(meeting, key=lambda each: (price(each).ms, score(each).error))
        return sorted(meeting, key=lambda each: (score(each).error, score(each).l2))

    def _for_error(self, budget: float) -> Iterator[Choices]:
        def error_at(point: int) -> float:
            return self._variants.score(self._choices(point)).bound

        for done in range(_ROUNDS):
            self._progress("trying whole models", done, _ROUNDS)
            choices = self._choices(self.frontier.last_within(budget, error_at, is_l2=not self._goal.measure))
            if choices in self.tried:
                return
            yield choices
            self._survey.learn(choices)
            self._update()

    def _for_time(self, most_ms: float) -> Iterator[Choices]:
        """Each plan says how far the layers' savings are from adding up, and the next aims by that."""
        start_ms = self._variants.price({}).prediction.run_ms
        slow, quick, wanted_ms = 0, len(self.frontier.errors), start_ms - most_ms
        for done in range(_MOST_PLANS):
            if start_ms <= most_ms or quick - slow < 2:
                return
            self._progress("trying whole models", done, _MOST_PLANS)
            point = min(max(self.frontier.first_saving(wanted_ms), slow + 1), quick - 1)
            yield (choices := self._choices(point))
            over_ms = self._variants.price(choices).prediction.run_ms - most_ms
            if -0.01 * most_ms <= over_ms <= 0:
                return
            slow, quick = (point, quick) if over_ms > 0 else (slow, point)
            wanted_ms = self.frontier.saved_ms[point] + over_ms * (1 + done / 2 if over_ms > 0 else 1)
        if quick == len(self.frontier.errors):
            yield self._choices(quick - 1)

    def _update(self) -> None:
        self._usable = {layer: self._survey.usable(layer) for layer in self._survey.layers}
        self.frontier = Frontier.of(
            [[(o.error or 0, o.saved_ms) for o in each] for each in self._usable.values()]
        )

    def _choices(self, point: int) -> Choices:
        picks = zip(self._usable.items(), self.frontier.picks[point], strict=True)
        return {layer: options[pick].form for (layer, options), pick in picks if pick >= 0}
