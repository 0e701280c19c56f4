"""The layers of a model that can be changed, and what its samples put through them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, NodeProto

from ridgefuse.importer.structure import given, reads
from ridgefuse.ir.types import Array
from ridgefuse.measure.verify.distance import Arrays
from ridgefuse.measure.verify.reference import Session
from ridgefuse.optimizer.editing import PRODUCTS, with_outputs
from ridgefuse.optimizer.products import LayerProduct
from ridgefuse.optimizer.store import WeightStore

# Of each layer's input. More rows than channels and taps let rounding errors be cancelled against each other.
_FEWEST_ROWS, _MOST_ROWS, _ALL_ROWS_BYTES = 256, 4096, 1 << 30
_CHANCE = ("Random", "Bernoulli", "Multinomial")


@dataclass(frozen=True, eq=False)
class OnnxLayer:
    node: NodeProto
    dtype: str  # float32 or float16
    product: LayerProduct | None  # None where it has no weights, as in attention

    @property
    def name(self) -> str:
        return str(self.node.name)


@dataclass(frozen=True, eq=False)
class Seen:
    """A product's input, as rows of [channels, taps]."""

    rows: Array
    other_rows: Array  # of other samples, by which whatever is fitted to `rows` is judged
    low: Array  # each channel's extremes, over the whole of the samples that gave `rows`
    high: Array

    @staticmethod
    def of(rows: Array, other_rows: Array) -> Seen:
        return Seen(rows, other_rows, rows.min(axis=(0, 2)), rows.max(axis=(0, 2)))


class FixedValues:
    """A model's values that do not depend on its inputs."""

    def __init__(self, model: ModelProto, store: WeightStore) -> None:
        self._model, self._store = model, store
        self.names = given(model.graph) - {value.name for value in model.graph.input}
        for node in model.graph.node:
            if self.names.issuperset(reads(node)) and not node.op_type.startswith(_CHANCE):
                self.names.update(node.output)

    def arrays(self, names: Iterable[str]) -> dict[str, Array]:
        """Those of these that are fixed."""
        wanted = self.names.intersection(names)
        stored = {t.name: self._store.array(t) for t in self._model.graph.initializer if t.name in wanted}
        if not (computed := wanted - stored.keys()):
            return stored
        part = with_outputs(self._model, sorted(computed))
        del part.graph.input[:]
        return stored | Session(self._store.file(part)).run({})


def find_layers(model: ModelProto, store: WeightStore, sample: Arrays) -> list[OnnxLayer]:
    """Its floating-point products, but for those that are quantised already or lie in a branch or loop."""
    fixed = FixedValues(model, store)
    quantised = {node.output[0] for node in model.graph.node if node.op_type == "DequantizeLinear"}
    nodes = [
        node
        for node in model.graph.node
        if node.op_type in PRODUCTS and node.domain in ("", "ai.onnx")
        if node.output[0] not in fixed.names and quantised.isdisjoint(node.input)
    ]
    if not nodes:
        return []
    results = Session(store.file(with_outputs(model, (node.output[0] for node in nodes)))).run(sample)
    weights = fixed.arrays(name for node in nodes for name in node.input[1:])
    return [
        OnnxLayer(node, result.dtype.name, LayerProduct.of(node, weights))
        for node in nodes
        if (result := results[node.output[0]]).size and result.dtype.name in ("float32", "float16")
    ]


def observe(
    model: ModelProto,
    store: WeightStore,
    layers: Sequence[OnnxLayer],
    samples: tuple[Sequence[Arrays], Sequence[Arrays]],
    step: Callable[[int, int], None],
) -> tuple[dict[OnnxLayer, Seen], dict[OnnxLayer, list[float]]]:
    """Each product's rows from the two sets of samples, and the peaks of each layer's operands and result."""
    values = {
        layer: [*layer.node.input[: 1 if layer.product else 2], layer.node.output[0]] for layer in layers
    }
    session = Session(store.file(with_outputs(model, (name for each in values.values() for name in each))))
    products = {layer: layer.product for layer in layers if layer.product}
    row_bytes = sum(4 * product.channels * product.weight.shape[2] for product in products.values())
    most = int(np.clip(_ALL_ROWS_BYTES // max(row_bytes, 1), _FEWEST_ROWS, _MOST_ROWS))
    rows: dict[OnnxLayer, tuple[list[Array], list[Array]]] = {layer: ([], []) for layer in products}
    extremes: dict[OnnxLayer, list[Array]] = {layer: [] for layer in products}
    peaks = dict.fromkeys((name for each in values.values() for name in each), 0.0)
    random, runs = np.random.default_rng(0), [(side, s) for side in (0, 1) for s in samples[side]]
    for done, (side, sample) in enumerate(runs):
        step(done, len(runs))
        arrays = session.run(sample)
        for name, array in arrays.items():
            peaks[name] = float(np.max([peaks[name], array.max(initial=0), -array.min(initial=0)]))
        for layer, product in products.items():
            if (value := arrays[layer.node.input[0]]).size:
                rows[layer][side].append(
                    product.rows(value, -(-most // len(samples[side]) // (1 + side)), random)
                )
                if side == 0:
                    others = tuple(np.delete(range(value.ndim), product.axis))
                    extremes[layer] += [value.min(others).astype("f"), value.max(others).astype("f")]
    seen = {
        layer: Seen(*map(np.concatenate, rows.pop(layer)), np.min(ends, axis=0), np.max(ends, axis=0))  # type: ignore[call-arg]
        for layer, ends in extremes.items()
        if all(rows[layer]) and np.isfinite(peaks[layer.node.input[0]])
    }
    return seen, {layer: [peaks[name] for name in names] for layer, names in values.items()}
