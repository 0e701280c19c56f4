"""Weights kept in a folder, so that a variant of a model is a small graph that names them."""

from __future__ import annotations

from itertools import count
from pathlib import Path

from onnx import ModelProto, TensorProto, inliner, numpy_helper

from ridgefuse.importer import ModelFile
from ridgefuse.importer.file import tensors_of
from ridgefuse.importer.structure import node_names
from ridgefuse.importer.weights import is_external, read_tensor
from ridgefuse.ir.types import Array
from ridgefuse.measure.verify.reference import IR_VERSIONS

# Smaller ones stay in the graph, where shape inference can read them.
SMALLEST_EXTERNAL_BYTES = 4096


class WeightStore:
    def __init__(self, folder: Path) -> None:
        self._folder, self._numbers = folder, count()

    def tensor(self, name: str, array: Array) -> TensorProto:
        tensor = numpy_helper.from_array(array, name)
        if len(data := tensor.raw_data) >= SMALLEST_EXTERNAL_BYTES:
            location = f"{next(self._numbers)}.bin"
            (self._folder / location).write_bytes(data)
            tensor.ClearField("raw_data")
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value=location)
        return tensor

    def array(self, tensor: TensorProto) -> Array:
        return numpy_helper.to_array(self._filled(_copied(tensor)))

    def adopt(self, file: ModelFile) -> ModelProto:
        """The user's model with its weights here, and its nodes in order under names of their own."""
        model = ModelProto()
        model.CopyFrom(file.proto)
        model.ir_version = min(max(model.ir_version, IR_VERSIONS[0]), IR_VERSIONS[1])
        graph = model.graph
        del graph.node[:]
        for name, node in file.nodes.items():
            graph.node.append(node)
            graph.node[-1].name = name
        fed = [value for value in graph.input if any(spec.name == value.name for spec in file.inputs)]
        del graph.input[:], graph.value_info[:]
        graph.input.extend(fed)
        for tensor in tensors_of(model):
            if is_external(tensor) or tensor.ByteSize() >= SMALLEST_EXTERNAL_BYTES:
                tensor.CopyFrom(self.tensor(tensor.name, read_tensor(tensor, file.data_files)))
        if model.functions:
            model = inliner.inline_local_functions(model, convert_version=True)
            for node, name in zip(model.graph.node, node_names(list(model.graph.node)), strict=True):
                node.name = name
        light = ModelProto()  # a new message, since the other keeps the weights' memory
        light.ParseFromString(model.SerializeToString())
        return light

    def file(self, model: ModelProto) -> Path:
        """Good until the next call."""
        (path := self._folder / "variant.onnx").write_bytes(model.SerializeToString())
        return path

    def whole(self, model: ModelProto) -> ModelProto:
        """A copy that holds its weights."""
        result = ModelProto()
        result.CopyFrom(model)
        for tensor in tensors_of(result):
            self._filled(tensor)
        return result

    def _filled(self, tensor: TensorProto) -> TensorProto:
        if is_external(tensor):
            tensor.raw_data = (self._folder / tensor.external_data[0].value).read_bytes()
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
        return tensor


def _copied(tensor: TensorProto) -> TensorProto:
    copy = TensorProto()
    copy.CopyFrom(tensor)
    return copy
