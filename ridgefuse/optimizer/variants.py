"""A model with a form chosen for some of its layers: written, priced and judged, each once."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

from onnx import ModelProto

from ridgefuse.measure.verify.reference import Session
from ridgefuse.optimizer.dropping import PricedModel
from ridgefuse.optimizer.editing import edited, opset_of, upgraded, with_outputs
from ridgefuse.optimizer.forms import Form, Writer
from ridgefuse.optimizer.judge import Judge, Score
from ridgefuse.optimizer.layers import OnnxLayer
from ridgefuse.optimizer.prices import ModelPricer, Price
from ridgefuse.optimizer.store import WeightStore

Choices = Mapping[OnnxLayer, Form]
_Key = frozenset[tuple[OnnxLayer, Form]]
_PROBES = 3  # samples on which one layer's error is measured
_SAME = 1e-5  # a conversion to a newer opset changes results by no more


class Rewrites:
    def __init__(
        self,
        stage: PricedModel,
        store: WeightStore,
        writer: Writer,
        pricer: ModelPricer,
        judge: Judge,
        probe: Judge,
    ) -> None:
        """`judge` compares with the user's model, and `probe` with that of `stage`."""
        self.stage, self.writer = stage, writer
        self._store, self._pricer, self._judge, self._probe = store, pricer, judge, probe
        self._opsets: dict[int, ModelProto | None] = {}
        self.prices: dict[_Key, Price] = {frozenset(): stage.price}
        self._scores: dict[_Key, Score] = {}

    def base(self, opset: int) -> ModelProto | None:
        """The model in that opset or a later one. None if it cannot be converted without harm."""
        if opset <= opset_of(self.stage.model):
            return self.stage.model
        if opset not in self._opsets:
            model = upgraded(self.stage.model, opset, self._softmax_shapes)
            written = {node.output[0] for node in model.graph.node if node.output} if model else set()
            is_whole = all(layer.node.output[0] in written for layer in self.stage.layers)
            self._opsets[opset] = (
                model if model and is_whole and self._probe.score(model).l2 <= _SAME else None
            )
        return self._opsets[opset]

    def model(self, choices: Choices, *, rough: bool = False) -> ModelProto:
        base = self.base(max((form.opset for form in choices.values()), default=1))
        assert base
        return edited(base, (self.writer.fragment(*choice, rough=rough) for choice in choices.items()))

    def price(self, choices: Choices) -> Price:
        if (key := frozenset(choices.items())) not in self.prices:
            sharers: dict[str, list[str]] = {}  # layers that read one input convert it once
            for layer, form in choices.items():
                for node in self.writer.fragment(layer, form, rough=True).nodes:
                    sharers.setdefault(node.name, []).append(layer.name)
            owners = {name: layers[0] for name, layers in sharers.items()}
            owners |= {layer.name: layer.name for layer in self.stage.layers}
            self.prices[key] = self._pricer.price(self.model(choices, rough=True), owners, sharers)
        return self.prices[key]

    def score(self, choices: Choices) -> Score:
        if (key := frozenset(choices.items())) not in self._scores:
            self._scores[key] = self._judge.score(self.model(choices))
        return self._scores[key]

    def probed_l2(self, choices: Choices) -> float:
        """What these choices alone add, on a few samples."""
        return self._probe.score(self.model(choices), _PROBES).l2

    @cached_property
    def _softmax_shapes(self) -> dict[str, tuple[int, ...]]:
        names = [node.input[0] for node in self.stage.model.graph.node if node.op_type.endswith("Softmax")]
        if not names:
            return {}
        session = Session(self._store.file(with_outputs(self.stage.model, names)))
        return {name: array.shape for name, array in session.run(self._pricer.sample).items()}
