"""Changing an ONNX graph: new nodes in the place of old ones, and a newer opset."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, version_converter

from ridgefuse.importer.file import opsets
from ridgefuse.importer.structure import given, reads
from ridgefuse.ir.types import Array
from ridgefuse.measure.verify.reference import IR_VERSIONS
from ridgefuse.optimizer.store import WeightStore

PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm")


class Replacement:
    """Nodes and weights that stand for one node. The last node gives that one's result."""

    def __init__(self, store: WeightStore, stem: str) -> None:
        """New names begin with `stem`, so fragments that compute one value under one stem share it."""
        self._store, self._stem = store, stem
        self.nodes: list[NodeProto] = []
        self.weights: list[TensorProto] = []

    def constant(self, array: Array) -> str:
        name = f"{self._stem}:weight{len(self.weights)}"
        self.weights.append(self._store.tensor(name, np.asarray(array)))
        return name

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self._stem}:{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def include(self, other: Replacement) -> str:
        self.nodes += other.nodes
        self.weights += other.weights
        return str(other.nodes[-1].output[0])

    def replacing(self, node: NodeProto) -> Replacement:
        """Finishes it. Its last product takes this one's name."""
        self.nodes[-1].output[0] = node.output[0]
        heir = next((own for own in reversed(self.nodes) if own.op_type in PRODUCTS), self.nodes[-1])
        heir.name = node.name
        heir.metadata_props.extend(node.metadata_props)
        return self


def edited(model: ModelProto, fragments: Iterable[Replacement]) -> ModelProto:
    """With each in the place of the node whose result it gives, and without what nothing needs any more."""
    by_result = {fragment.nodes[-1].output[0]: fragment for fragment in fragments}
    nodes: dict[tuple[str, ...], NodeProto] = {}
    for node in model.graph.node:
        fragment = by_result.get(node.output[0]) if node.output else None
        for each in fragment.nodes if fragment else [node]:
            nodes.setdefault(tuple(each.output), each)
    added = (weight for fragment in by_result.values() for weight in fragment.weights)
    weights = {weight.name: weight for weight in (*model.graph.initializer, *added)}
    needed, kept = {value.name for value in model.graph.output}, []
    for node in reversed(nodes.values()):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed.update(reads(node))
    result = copied(model)
    del result.graph.node[:], result.graph.initializer[:]
    result.graph.node.extend(reversed(kept))
    result.graph.initializer.extend(weight for name, weight in weights.items() if name in needed)
    return result


def with_outputs(model: ModelProto, names: Iterable[str]) -> ModelProto:
    """The part of it that computes these values."""
    result = copied(model)
    del result.graph.output[:]
    for name in dict.fromkeys(names):
        result.graph.output.add(name=name)
    return edited(result, ())


def opset_of(model: ModelProto) -> int:
    return opsets(model.opset_import).get("", 1)


def upgraded(model: ModelProto, opset: int, shapes: Mapping[str, Sequence[int]]) -> ModelProto | None:
    """None if ONNX cannot convert it. `shapes` are those of its values on one sample."""
    draft = copied(model)
    declared = given(draft.graph).union(value.name for value in draft.graph.output)
    for node in draft.graph.node:
        # Without its input's rank, an old Softmax is wrapped in reshapes, which hide an attention.
        if node.op_type.endswith("Softmax") and (name := node.input[0]) in shapes and name not in declared:
            unknown = [None] * len(shapes[name])
            draft.graph.value_info.append(helper.make_tensor_value_info(name, TensorProto.UNDEFINED, unknown))
    try:
        converted = version_converter.convert_version(draft, opset)
    except Exception:  # its errors share no base of their own
        return None
    # It keeps little but the nodes and weights, so all else is taken from the model.
    result = copied(model)
    del result.graph.node[:], result.graph.initializer[:]
    result.graph.node.extend(converted.graph.node)
    result.graph.initializer.extend(converted.graph.initializer)
    for entry in result.opset_import:
        entry.version = opset if entry.domain in ("", "ai.onnx") else entry.version
    needed = helper.find_min_ir_version_for([helper.make_opsetid("", opset)])
    result.ir_version = min(max(result.ir_version, needed), IR_VERSIONS[1])
    return result


def copied(model: ModelProto) -> ModelProto:
    result = ModelProto()
    result.CopyFrom(model)
    return result


def free_mark(model: ModelProto) -> str:
    """Text that none of its names holds, as they may if it has been through here before."""
    taken, mark = model.SerializeToString(), ":rf"
    while mark.encode() in taken:
        mark += "+"
    return mark
