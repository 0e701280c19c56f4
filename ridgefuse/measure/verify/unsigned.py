"""Makes ONNX Runtime's integer products exact on every processor.

On x86 without VNNI it adds pairs of uint8 x int8 products in 16 bits, where they saturate. Its uint8 x uint8
products are exact, and adding 128 to a weight and to its zero point changes no result. Its own option for
this, `session.x64quantprecision`, is one of the rewrites that a reference must do without.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper, shape_inference

from ridgefuse.importer.structure import Names, given, subgraphs


class _Product(NamedTuple):
    """The places of operands among a node's inputs, each with that of its zero point."""

    left: tuple[int, ...]  # none where the node quantises a float input itself, to uint8
    weights: tuple[tuple[int, int], ...]


_PRODUCTS = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), _Product((0, 2), ((3, 5),))),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), _Product((0, 2), ((1, 3),))),
    "MatMulIntegerToFloat": _Product((0, 4), ((1, 5),)),
    "QAttention": _Product((0, 6), ((1, 7),)),
    "DynamicQuantizeMatMul": _Product((), ((1, 3),)),
    "DynamicQuantizeLSTM": _Product((), ((1, 9), (2, 11))),
}


def with_unsigned_weights(model: ModelProto) -> ModelProto:
    """A model of the same results, in which no product has uint8 on the left and int8 on the right."""
    if not any(node.op_type in _PRODUCTS for graph in _graphs(model.graph) for node in graph.node):
        return model
    model = shape_inference.infer_shapes(model)
    taken = (given(graph).union(*(node.output for node in graph.node)) for graph in _graphs(model.graph))
    _shift_products(model.graph, {}, Names(set().union(*taken)))
    return model


def _graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from _graphs(inner)


def _shift_products(graph: GraphProto, outer: Mapping[str, int], names: Names) -> None:
    values = (*graph.input, *graph.value_info, *graph.output)
    types = {**outer, **{value.name: value.type.tensor_type.elem_type for value in values}}
    types.update({tensor.name: tensor.data_type for tensor in graph.initializer})
    nodes: list[NodeProto] = []

    def emit(operator: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(operator, inputs, [name := names.fresh("unsigned")]))
        nodes[-1].attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        return name

    def shifted(name: str) -> str:
        value = emit("Constant", value=numpy_helper.from_array(np.array(128, "int32")))
        if name:
            value = emit("Add", emit("Cast", name, to=TensorProto.INT32), value)
        return emit("Cast", value, to=TensorProto.UINT8)

    def signed(node: NodeProto, places: tuple[int, ...]) -> bool:
        return any(types.get(name) == TensorProto.INT8 for at, name in enumerate(node.input) if at in places)

    for node in graph.node:
        for inner in subgraphs(node):
            _shift_products(inner, types, names)
        product = _PRODUCTS.get(node.op_type)
        if product and node.domain in ("", "ai.onnx", "com.microsoft") and not signed(node, product.left):
            for places in product.weights:
                if signed(node, places):
                    node.input.extend([""] * (max(places) + 1 - len(node.input)))
                    for place in places:
                        node.input[place] = shifted(node.input[place])
        nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)
