"""What each form would save and cost in each layer.

Times come from plans of the whole model in which every layer tries a form at once, so that the conversions
and fusions between neighbours count. Errors are measured only for forms that save time.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import takewhile, zip_longest
from operator import is_not

from ridgefuse.measure.results import Progress
from ridgefuse.optimizer.forms import INT8, NUMBERS, Form
from ridgefuse.optimizer.goal import Goal
from ridgefuse.optimizer.layers import OnnxLayer
from ridgefuse.optimizer.low_rank import useful_ranks
from ridgefuse.optimizer.variants import Choices, Rewrites

_LEAST_SAVING = 0.02  # of a layer's time; less is noise of how kernels' times are shared out
_LEAST_FACTORED = 0.005  # a layer's share of the model's time, below which no rank is tried
_RANK_ERRORS = (0.002, 0.05, 0.2, 0.6)  # ranks are tried that take these shares of the largest useful error
_LEAST_GAIN = 0.05  # a layer's own error is taken to reach the outputs at least this strongly


@dataclass
class Option:
    form: Form
    saved_ms: float = 0.0
    error: float | None = None  # relative L2, with only this layer changed; None if it was not worth knowing


class LayerSurvey:
    def __init__(self, variants: Rewrites, goal: Goal, progress: Progress) -> None:
        self._variants, self._goal, self._progress = variants, goal, progress
        self.layers, self._before_ms = variants.stage.layers, variants.stage.price.layers_ms
        self.options: dict[OnnxLayer, dict[Form, Option]] = {layer: {} for layer in self.layers}
        self.obstacles: dict[OnnxLayer, dict[str, str]] = {
            layer: {} for layer in self.layers
        }  # by kind of form
        self.uniform: dict[str, Choices] = {}  # every layer that can have them, by kind of numbers
        for done, numbers in enumerate(NUMBERS):
            progress("pricing each kind of numbers", done, len(NUMBERS))
            self._price_everywhere(numbers)
        self._measure_numbers()
        self._try_ranks()

    def pays(self, layer: OnnxLayer, option: Option) -> bool:
        return option.saved_ms > _LEAST_SAVING * self._before_ms[layer.name]

    def usable(self, layer: OnnxLayer) -> list[Option]:
        options = self.options[layer].values()
        return [
            o
            for o in options
            if self.pays(layer, o) and o.error is not None and o.error <= self._goal.most_l2
        ]

    def learn(self, choices: Choices) -> None:
        """Takes these forms' times from a plan that has them together."""
        after_ms = self._variants.price(choices).layers_ms
        for layer, form in choices.items():
            option = self.options[layer].setdefault(form, Option(form))
            option.saved_ms = self._before_ms[layer.name] - after_ms[layer.name]

    def _price_everywhere(self, numbers: str) -> None:
        form, able = Form(numbers), []
        for layer in self.layers:
            obstacle = self._variants.writer.obstacle(layer, numbers)
            if not obstacle and not self._variants.base(form.opset):
                obstacle = f"the model cannot be converted to opset {form.opset}"
            if obstacle:
                self.obstacles[layer][numbers] = obstacle
            else:
                able.append(layer)
        if able:
            self.uniform[numbers] = dict.fromkeys(able, form)
            self.learn(self.uniform[numbers])

    def _measure_numbers(self) -> None:
        """Where all layers together add little, they share that evenly. Otherwise each is measured."""
        waiting: list[tuple[OnnxLayer, Form]] = []
        for choices in self.uniform.values():
            paying = {layer: f for layer, f in choices.items() if self.pays(layer, self.options[layer][f])}
            if paying and (together := self._variants.probed_l2(paying)) <= self._goal.small_l2:
                for layer, form in paying.items():
                    self.options[layer][form].error = together / math.sqrt(len(paying))
            else:
                waiting += paying.items()
        for done, (layer, form) in enumerate(waiting):
            self._progress("measuring each layer's error", done, len(waiting))
            option = self.options[layer][form]
            finer = takewhile(partial(is_not, option), self.options[layer].values())
            if all(each.saved_ms < option.saved_ms for each in finer):
                option.error = self._variants.probed_l2({layer: form})

    def _try_ranks(self) -> None:
        tried = {}
        for done, layer in enumerate(self.layers):
            self._progress("factoring layers", done, len(self.layers))
            tried[layer] = list(self._factored(layer))
        rounds = list(zip_longest(*tried.values()))
        for done, forms in enumerate(rounds):
            self._progress("pricing factored layers", done, len(rounds))
            self.learn({layer: form for layer, form in zip(tried, forms, strict=True) if form})

    def _factored(self, layer: OnnxLayer) -> Iterator[Form]:
        """A few ranks, each with the quickest numbers, and with the quickest that add next to no error."""
        errors = self._rank_errors(layer)
        wanted = (share * self._goal.most_l2 for share in _RANK_ERRORS)
        ranks = {
            rank for most in wanted if (rank := min((r for r in errors if errors[r] <= most), default=0))
        }
        plain = Option(Form(), error=0.0)
        usable = sorted(self.usable(layer), key=lambda option: -option.saved_ms)
        fine = next((o for o in usable if (o.error or 0) <= self._goal.small_l2 / 8), plain)
        for rank in sorted(ranks):
            for numbers in {o.form: o for o in (fine, *usable[:1])}.values():
                form = Form(numbers.form.numbers, rank)
                # Two products are rounded in the place of one.
                self.options[layer][form] = Option(
                    form, 0, math.hypot(errors[rank], *[numbers.error or 0] * 2)
                )
                yield form
        if errors and not ranks:
            self.obstacles[layer]["low rank"] = "every rank that saves work adds too much error"

    def _rank_errors(self, layer: OnnxLayer) -> dict[int, float]:
        """At the outputs. One rank is measured, and the others' follow from the layer's own errors."""
        writer, obstacles = self._variants.writer, self.obstacles[layer]
        if not layer.product or writer.obstacle(layer, INT8) or not useful_ranks(layer.product):
            return {}
        if self._before_ms[layer.name] < _LEAST_FACTORED * self._variants.stage.price.ms:
            obstacles["low rank"] = "the layer takes too little time"
            return {}
        own = writer.factoring(layer).errors
        if _LEAST_GAIN * own[max(own)] > self._goal.most_l2:
            return dict.fromkeys(own, math.inf)
        rank = min((rank for rank in own if own[rank] <= self._goal.most_l2), default=max(own))
        measured = self._variants.probed_l2({layer: Form(rank=rank)})
        gain = measured / own[rank] if own[rank] > 1e-5 else 1.0  # below that, both are rounding errors
        return {each: gain * error for each, error in own.items()}
