"""The first stage of a search: weights that are zero or nearly so are dropped, where that saves time.

It changes the shapes of layers and of their neighbours, so it comes before their other choices.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from onnx import ModelProto

from ridgefuse.ir.types import Array
from ridgefuse.measure.verify.reference import Session
from ridgefuse.optimizer.blocks import MOST_WORK, pieces_of, work, write_pieces
from ridgefuse.optimizer.channels import between_fragments, links, narrowed
from ridgefuse.optimizer.editing import PRODUCTS, Replacement, edited, free_mark, with_outputs
from ridgefuse.optimizer.goal import Goal
from ridgefuse.optimizer.judge import Judge
from ridgefuse.optimizer.layers import OnnxLayer, find_layers
from ridgefuse.optimizer.prices import ModelPricer, Price
from ridgefuse.optimizer.store import WeightStore


@dataclass(frozen=True)
class PricedModel:
    """A model with its layers and its price."""

    model: ModelProto
    layers: Sequence[OnnxLayer]
    price: Price
    dropped: Mapping[str, str] = field(default_factory=dict)  # in words, by layer


@dataclass
class _Drops:
    fragments: list[Replacement] = field(default_factory=list)
    owners: dict[str, str] = field(default_factory=dict)  # by new node
    words: list[tuple[str, str]] = field(default_factory=list)  # with the layer that they are about
    units: list[tuple[str, ...]] = field(default_factory=list)  # layers that change together


_Finder = Callable[
    [PricedModel, WeightStore, Mapping[str, Array], float, Collection[tuple[str, ...]]], _Drops
]


def drop_weights(
    stage: PricedModel, store: WeightStore, pricer: ModelPricer, judge: Judge, goal: Goal
) -> PricedModel:
    for finder in (_channels, _blocks):
        if stage.layers:
            stage = _tried(finder, stage, store, pricer, judge, goal)
    return stage


def _tried(
    finder: _Finder, stage: PricedModel, store: WeightStore, pricer: ModelPricer, judge: Judge, goal: Goal
) -> PricedModel:
    inputs = (layer.node.input[0] for layer in stage.layers)
    values = Session(store.file(with_outputs(stage.model, inputs))).run(pricer.sample)
    owners = {layer.name: layer.name for layer in stage.layers}
    for tolerance in (goal.small_l2, goal.small_l2 / 8, 0):
        refused: set[tuple[str, ...]] = set()
        while (drops := finder(stage, store, values, tolerance, refused)).units:
            model = edited(stage.model, drops.fragments)
            score = judge.score(model)
            if score.l2 > max(1.5 * goal.small_l2, 1e-5) or score.bound > goal.budget / 2:
                break
            price = pricer.price(model, owners | drops.owners)
            saved = {name: ms - price.layers_ms[name] for name, ms in stage.price.layers_ms.items()}
            if (
                losing := {unit for unit in drops.units if sum(map(saved.__getitem__, unit)) <= 0}
            ) and not refused:
                refused = losing
                continue
            if price.ms >= stage.price.ms:
                return stage
            words = dict(stage.dropped)
            for name, text in drops.words:
                words[name] = ", ".join(filter(None, (words.get(name), text)))
            layers = find_layers(model, store, pricer.sample)
            return PricedModel(
                model, layers, pricer.price(model, {layer.name: layer.name for layer in layers}), words
            )
        else:
            break
    return stage


def _channels(
    stage: PricedModel,
    store: WeightStore,
    values: Mapping[str, Array],
    tolerance: float,
    refused: Collection[tuple[str, ...]],
) -> _Drops:
    drops, mark = _Drops(), free_mark(stage.model)
    products = {layer: layer.product for layer in stage.layers if layer.product}
    for link in links(stage.model, store, stage.layers):
        unit, whole = (link.maker.name, link.reader.name), products[link.reader].channels
        stay, maker, reader = narrowed(link, products, values[link.reader.node.input[0]], tolerance)
        if unit not in refused and stay.size <= MOST_WORK * whole:
            products[link.maker], products[link.reader] = maker, reader
            drops.fragments += between_fragments(link, stay, store, mark)
            drops.units.append(unit)
            gone = f"{whole - stay.size} of {whole}"
            drops.words += zip(unit, (f"{gone} outputs dropped", f"{gone} inputs dropped"), strict=True)
    for layer, product in products.items():
        if product is not layer.product:
            fragment = Replacement(store, f"{layer.node.output[0]}{mark}")
            product.write(fragment, layer.node.input[0], dtype=layer.dtype)
            drops.fragments.append(fragment.replacing(layer.node))
    return drops


def _blocks(
    stage: PricedModel,
    store: WeightStore,
    values: Mapping[str, Array],
    tolerance: float,
    refused: Collection[tuple[str, ...]],
) -> _Drops:
    drops, mark = _Drops(), free_mark(stage.model)
    for layer in stage.layers:
        product, value = layer.product, values[layer.node.input[0]]
        if not product or not product.is_plain or (layer.name,) in refused:
            continue
        if pieces := pieces_of(product, value, tolerance):
            fragment = Replacement(store, f"{layer.node.output[0]}{mark}")
            write_pieces(fragment, layer.node.input[0], product, pieces, layer.dtype, value.ndim)
            drops.fragments.append(fragment.replacing(layer.node))
            drops.owners |= {node.name: layer.name for node in fragment.nodes}
            drops.units.append((layer.name,))
            where = f", leaving {len(pieces)} blocks" * (len(pieces) > 1)
            drops.words.append((layer.name, f"{1 - work(product, pieces):.0%} of the weights dropped{where}"))
            others = (node for node in fragment.nodes if node.op_type in PRODUCTS and node.name != layer.name)
            drops.words += ((node.name, f"a block of {layer.name}") for node in others)
    return drops
