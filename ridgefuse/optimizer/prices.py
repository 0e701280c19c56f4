"""A variant's time, by the planner: the whole, and each layer's part of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from onnx import ModelProto

from ridgefuse.engine.planned import plan_model
from ridgefuse.engine.prediction import Prediction
from ridgefuse.engine.source import Dims, Shapes, Source
from ridgefuse.importer import ModelFile
from ridgefuse.importer.dimensions import named_sizes
from ridgefuse.importer.ranges import usual
from ridgefuse.importer.structure import reads
from ridgefuse.measure.verify.distance import Arrays
from ridgefuse.optimizer.store import WeightStore
from ridgefuse.passes.options import Options
from ridgefuse.passes.tiling.search import TileMemory
from ridgefuse.target.schema import Target

Sharers = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Price:
    prediction: Prediction
    layers_ms: Mapping[str, float]

    @property
    def ms(self) -> float:
        return self.prediction.predicted_ms


class ModelPricer:
    def __init__(self, store: WeightStore, target: Target, source: Source, samples: Iterable[Arrays]) -> None:
        """Prices are for the sample of middle size, but for the dimensions and shapes that `source` sets."""
        self._store, self._target, self._memory = store, target, TileMemory()
        by_size = sorted(samples, key=lambda sample: sum(array.size for array in sample.values()))
        self.sample = by_size[len(by_size) // 2]
        self.shapes = _shapes(source.file, self.sample, source.dims, source.shapes)
        self._fitting = {name: a for name, a in self.sample.items() if a.shape == tuple(self.shapes[name])}
        self.original = self._prediction(source)

    def price(self, model: ModelProto, owners: Mapping[str, str], sharers: Sharers | None = None) -> Price:
        """`owners` gives the layer that each node stands for, and `sharers` all, where there are several."""
        source = Source.read(self._store.file(model))
        prediction = self._prediction(source)
        return Price(prediction, _by_layer(prediction, source.file, owners, sharers or {}))

    def _prediction(self, source: Source) -> Prediction:
        def planned(fitted: Source) -> Prediction:
            return plan_model(fitted, self._target, Options(), partial=True).prediction

        with self._memory.in_use():
            return source.bound(None, self.shapes).specialised(self._fitting, planned)


def _shapes(file: ModelFile, sample: Arrays, dims: Dims, shapes: Shapes) -> dict[str, tuple[int, ...]]:
    given = {name: tuple(map(usual, shape)) for name, shape in shapes.items()}
    sizes = {name: max(found) for name, found in named_sizes(file.inputs, given).items()}
    sizes |= {name: usual(size) for name, size in dims.items()}
    result = {}
    for spec in file.inputs:
        own = sample[spec.name].shape
        named = (
            sizes.get(name, extent) if isinstance(name, str) else extent
            for name, extent in zip(spec.shape, own, strict=False)
        )
        result[spec.name] = tuple(given.get(spec.name, named if spec.ranked else own))
    return result


def _by_layer(
    prediction: Prediction, file: ModelFile, owners: Mapping[str, str], sharers: Sharers
) -> dict[str, float]:
    """A node that stands for no layer counts for the last one before it, since that is where it is fused."""
    places = {
        layer: place for place, layer in enumerate(owners[name] for name in file.nodes if name in owners)
    }
    order: Callable[[str], int] = places.__getitem__
    writers: dict[str, str] = {}
    shares, totals = (
        {node.name: node.predicted_ms for node in prediction.nodes},
        defaultdict[str, float](float),
    )
    for name, node in file.nodes.items():
        earlier = (writers[value] for value in reads(node) if value in writers)
        if layer := owners.get(name) or max(earlier, key=order, default=None):
            writers |= dict.fromkeys(node.output, layer)
            for each in (payers := sharers.get(name, [layer])):
                totals[each] += shares.get(name, 0.0) / len(payers)
    return {layer: totals[layer] for layer in owners.values()}
