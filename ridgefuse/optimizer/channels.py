"""Channels that one layer makes for the next alone, and that either gives next to no weight."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import ModelProto, NodeProto

from ridgefuse.importer.structure import reads
from ridgefuse.ir.types import Array
from ridgefuse.optimizer.editing import Replacement
from ridgefuse.optimizer.layers import FixedValues, OnnxLayer
from ridgefuse.optimizer.products import LayerProduct
from ridgefuse.optimizer.store import WeightStore

MULTIPLE = 4  # of the channels that are kept, which kernels load together
_ELEMENTWISE = (
    *("Identity", "Relu", "LeakyRelu", "PRelu", "Clip", "Elu", "Selu", "Gelu", "Erf", "Tanh", "Mish"),
    *("Sigmoid", "HardSigmoid", "HardSwish", "Softplus", "Add", "Sub", "Mul", "Div", "Pow", "Sqrt"),
)
_CHANNELS_FIRST = ("BatchNormalization", "MaxPool", "AveragePool", "GlobalAveragePool")


@dataclass(frozen=True)
class Link:
    maker: OnnxLayer
    between: tuple[NodeProto, ...]  # nodes that treat each channel alone
    parameters: Mapping[str, Array]  # those of theirs that have a value for each channel
    reader: OnnxLayer


def links(model: ModelProto, store: WeightStore, layers: Sequence[OnnxLayer]) -> Iterator[Link]:
    fixed, graph = FixedValues(model, store), model.graph
    plain = {layer.node.output[0]: layer for layer in layers if layer.product and layer.product.is_plain}
    writers = {name: node for node in graph.node for name in node.output}
    readers = defaultdict[str, set[str]](set, {value.name: {""} for value in graph.output})
    for node in graph.node:
        for name in reads(node):
            readers[name].add(node.name)
    for reader in plain.values():
        assert reader.product
        axis, between, sources = reader.product.axis, dict[str, NodeProto](), set()
        allowed, stack = (*_ELEMENTWISE, *_CHANNELS_FIRST * (axis < -1)), [reader.node.input[0]]
        while stack:
            writer = writers.get(value := stack.pop())
            if not writer or writer.op_type not in allowed or writer.domain or len(writer.output) > 1:
                sources.add(value)
            elif value not in between:
                between[value] = writer
                stack += [name for name in writer.input if name and name not in fixed.names]
        maker = plain.get(min(sources, default="")) if len(sources) == 1 else None
        inside = {reader.name, *(node.name for node in between.values())}
        if not maker or not maker.product or any(readers[value] - inside for value in (*sources, *between)):
            continue
        if (maker.product.axis, maker.product.outputs) != (axis, reader.product.channels):
            continue
        arrays = fixed.arrays(name for node in between.values() for name in node.input)
        parameters = {name: array for name, array in arrays.items() if array.size > 1}
        if all(
            parameters[name].size == reader.product.channels
            and (node.op_type == "BatchNormalization" or parameters[name].shape[axis:][0] > 1)
            and (node.op_type == "BatchNormalization" or parameters[name].ndim >= -axis)
            for node in between.values()
            for name in parameters.keys() & node.input
        ):
            yield Link(maker, tuple(between.values()), parameters, reader)


def negligible(energies: Array, tolerance: float) -> Array:
    """The smallest, as far as they are a relative L2 `tolerance` of all together."""
    order, found = np.argsort(energies), np.zeros(len(energies), bool)
    found[order] = np.cumsum(energies[order], dtype=np.float64) <= tolerance**2 * energies.sum()
    return found


def kept(dropped: Array) -> Array:
    """The places of the others, and of as many of these as make up a round number."""
    count = max(-(-int(np.count_nonzero(~dropped)) // MULTIPLE), 1) * MULTIPLE
    return np.sort(np.argsort(dropped, kind="stable")[:count])


def input_energies(product: LayerProduct, value: Array) -> Array:
    """[channels, outputs]. A large input makes up for small weights, but a small one may just be at rest."""
    power = np.square(np.moveaxis(value, product.axis, 0).reshape(product.channels, -1), dtype="f").mean(
        axis=1
    )
    return np.asarray(
        np.square(product.weight[0]).sum(axis=1) * np.maximum(power, np.median(power) or 1)[:, None]
    )


def narrowed(
    link: Link, products: Mapping[OnnxLayer, LayerProduct], value: Array, tolerance: float
) -> tuple[Array, LayerProduct, LayerProduct]:
    """The channels that stay, and both products with only those. `value` is a sample of what is read."""
    maker, reader = products[link.maker], products[link.reader]
    made = np.square(maker.weight[0]).sum(axis=(0, 1))
    for node in link.between:
        if node.op_type == "BatchNormalization" and link.parameters.keys() >= {node.input[1], node.input[4]}:
            made = made * np.square(link.parameters[node.input[1]]) / (link.parameters[node.input[4]] + 1e-5)
    unread = negligible(input_energies(reader, value).sum(axis=1), tolerance)
    steady = negligible(made, tolerance) & ~unread
    # A channel with no weights still has its bias. One such stays, and is read for them all.
    levels = np.moveaxis(value, reader.axis, 0).reshape(reader.channels, -1).mean(axis=1, dtype="f") * steady
    dropped, carrier = unread | steady, np.abs(levels).argmax()
    dropped[carrier] &= not levels.any()
    stay, weight = kept(dropped), reader.weight.copy()
    if levels.any():
        gone = np.setdiff1d(np.flatnonzero(steady), stay)
        weight[0, carrier] += np.tensordot(levels[gone] / levels[carrier], weight[0, gone], 1)
    return stay, maker.part(slice(None), stay), replace(reader, weight=weight).part(stay, slice(None))


def between_fragments(link: Link, stay: Array, store: WeightStore, mark: str) -> Iterator[Replacement]:
    """The nodes between the two, with the parameters of the channels that stay."""
    for node in link.between:
        if link.parameters.keys() & node.input:
            fragment, copy = Replacement(store, f"{node.output[0]}{mark}"), NodeProto()
            copy.CopyFrom(node)
            for place, name in enumerate(node.input):
                if (array := link.parameters.get(name)) is not None:
                    copy.input[place] = fragment.constant(array.take(stay, axis=int(np.argmax(array.shape))))
            fragment.nodes.append(copy)
            yield fragment
