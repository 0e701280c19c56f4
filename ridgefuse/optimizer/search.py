"""The steps of a search, in their order."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path

from onnx import ModelProto

from ridgefuse.engine.source import Source
from ridgefuse.errors import InputError
from ridgefuse.measure.results import Progress
from ridgefuse.optimizer.choosing import FormChooser
from ridgefuse.optimizer.dropping import PricedModel, drop_weights
from ridgefuse.optimizer.editing import free_mark
from ridgefuse.optimizer.forms import Writer
from ridgefuse.optimizer.goal import Goal, Split
from ridgefuse.optimizer.judge import Judge, Score
from ridgefuse.optimizer.layers import find_layers, observe
from ridgefuse.optimizer.prices import ModelPricer
from ridgefuse.optimizer.reasons import layer_choices
from ridgefuse.optimizer.result import Optimization, SampleCounts, TriedModel
from ridgefuse.optimizer.store import WeightStore
from ridgefuse.optimizer.survey import LayerSurvey
from ridgefuse.optimizer.variants import Choices, Rewrites
from ridgefuse.target.schema import Target

_ATTEMPTS = 4
_FRONTIER_POINTS = 60


def search(
    source: Source, target: Target, split: Split, goal: Goal, progress: Progress
) -> tuple[Optimization, ModelProto]:
    """What was found, and the model that it describes."""
    with tempfile.TemporaryDirectory(prefix="ridgefuse-") as folder:
        return _Search(WeightStore(Path(folder)), source, target, split, goal, progress).run()


class _Search:
    def __init__(
        self, store: WeightStore, source: Source, target: Target, split: Split, goal: Goal, progress: Progress
    ) -> None:
        self.store, self.source, self.split, self.goal, self.progress = store, source, split, goal, progress
        model = store.adopt(source.file)
        self.judge = Judge(store, model, split.judging, goal.measure)
        # Users will run it with ONNX Runtime's rewrites or without, and it must hold either way.
        self.examiners = [
            Judge(store, model, split.held_out, goal.measure, rewriting=r) for r in (False, True)
        ]
        for done, judge in enumerate(
            judges := (self.judge, self.examiners[0], Judge(store, model, split.fitting))
        ):
            progress("running the original", done, len(judges))
            _ = judge.expected
        if goal.measure and (own := self.judge.score(model).error) > goal.budget:
            raise InputError(
                f"by the measure given, the original itself has an error of {own:g}: over the budget. "
                "It should return 0 for equal outputs, and more for worse ones."
            )
        progress("planning the original", 0, 1)
        self.pricer = ModelPricer(store, target, source, split.fitting.values())
        if goal.max_ms is not None and (missing := self.pricer.original.unsupported):
            raise InputError(f"no time can be promised, since node {missing[0].name!r} is not supported")
        layers = find_layers(model, store, self.pricer.sample)
        self.original = PricedModel(
            model, layers, self.pricer.price(model, {each.name: each.name for each in layers})
        )

    def run(self) -> tuple[Optimization, ModelProto]:
        self.progress("looking for weights to drop", 0, 1)
        stage = self.original
        if self.goal.max_ms is None or self.pricer.original.run_ms > self.goal.max_ms:
            stage = drop_weights(stage, self.store, self.pricer, self.judge, self.goal)
        if stage is not self.original and self._examined(stage.model).error > self.goal.budget:
            stage = self.original
        variants = self._variants(stage)
        survey = LayerSurvey(variants, self.goal, self.progress)
        chooser = FormChooser(variants, survey, self.goal, self.progress)
        choices, score = self._best(variants, chooser)
        changed = bool(choices) or stage is not self.original
        price = variants.price(choices)
        prediction = price.prediction if changed else self.pricer.original
        step = -(-len(chooser.frontier.errors) // _FRONTIER_POINTS)
        points = zip(stage.price.ms - chooser.frontier.saved_ms, chooser.frontier.errors, strict=True)
        times = self.original.price.layers_ms, price.layers_ms
        result = Optimization(
            model=self.source.file.name,
            target=prediction.target,
            shapes=self.pricer.shapes,
            max_error=self.goal.max_error,
            max_ms=self.goal.max_ms,
            own_measure=self.goal.measure is not None,
            samples=SampleCounts(*map(len, vars(self.split).values())),
            original_ms=self.pricer.original.predicted_ms,
            predicted_ms=prediction.predicted_ms,
            interval_ms=prediction.interval_ms,
            run_ms=prediction.run_ms,
            error=score.error,
            l2_error=score.l2,
            top1_agreement=score.agreement,
            changed=changed,
            layers=tuple(layer_choices(stage, survey, choices, self.goal, *times)),
            trials=tuple(self._trials(variants, survey, chooser)),
            frontier=tuple((float(ms), float(error)) for ms, error in points)[::step],
            unsupported=tuple(node.name for node in prediction.unsupported),
        )
        return result, self.store.whole(variants.model(choices) if changed else stage.model)

    def _variants(self, stage: PricedModel) -> Rewrites:
        def step(done: int, total: int) -> None:
            self.progress("calibrating", done, total)

        samples = list(self.split.fitting.values()), list(self.split.judging.values())
        seen, peaks = (
            observe(stage.model, self.store, stage.layers, samples, step) if stage.layers else ({}, {})
        )
        writer = Writer(self.store, free_mark(stage.model), seen, peaks)
        probe = Judge(self.store, stage.model, self.split.judging)
        return Rewrites(stage, self.store, writer, self.pricer, self.judge, probe)

    def _best(self, variants: Rewrites, chooser: FormChooser) -> tuple[Choices, Score]:
        """Held-out samples only ever refuse a variant. The search then aims lower."""
        goal, budget, refused = self.goal, self.goal.budget, list[Choices]()
        for attempt in range(_ATTEMPTS):
            chooser.explore(budget)
            quicker = (
                c for c in chooser.ranked(budget) if variants.price(c).ms < self.pricer.original.predicted_ms
            )
            choices = next((each for each in quicker if each not in refused), None)
            if choices is None or (goal.max_ms is not None and self.pricer.original.run_ms <= goal.max_ms):
                break
            self.progress("checking on held-out samples", attempt, _ATTEMPTS)
            if (score := self._examined(variants.model(choices))).error <= goal.budget and score.l2 < float(
                "inf"
            ):
                return choices, score
            refused.append(choices)
            if goal.max_ms is None:
                budget = variants.score(choices).bound * 0.95 ** (attempt + 1) * goal.budget / score.error
        if goal.max_ms is not None and variants.price({}).prediction.run_ms > goal.max_ms:
            raise InputError(self._unreachable(variants, chooser))
        return {}, self._examined(variants.stage.model)

    def _examined(self, model: ModelProto) -> Score:
        return max((examiner.score(model) for examiner in self.examiners), key=lambda s: (s.error, s.l2))

    def _unreachable(self, variants: Rewrites, chooser: FormChooser) -> str:
        quickest = min(chooser.tried, key=lambda each: variants.price(each).ms)
        prediction, goal = variants.price(quickest).prediction, self.goal
        within = "" if goal.max_error is None else f" with an error of at most {goal.max_error:g}"
        return (
            f"no variant was found whose run is predicted within {goal.max_ms:g} ms{within}.\n"
            f"The quickest takes {prediction.run_ms:.4g} ms, {prediction.transfer_ms:.3g} of it transfers, "
            f"and has an error of {variants.score(quickest).error:.2g}. "
            f"The original takes {self.pricer.original.run_ms:.4g} ms."
        )

    def _trials(self, variants: Rewrites, survey: LayerSurvey, chooser: FormChooser) -> Iterator[TriedModel]:
        mixes = 0
        for choices in chooser.tried:
            numbers = next((name for name, uniform in survey.uniform.items() if uniform is choices), "")
            mixes += bool(choices and not numbers)
            name = f"all {numbers}" if numbers else f"mix {mixes}" if choices else "weights dropped"
            if choices or variants.stage is not self.original:
                yield TriedModel(
                    name, variants.price(choices).ms, variants.score(choices).error, bool(numbers)
                )
