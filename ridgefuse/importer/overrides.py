"""Initializers that the caller replaces, which are then inputs like any other."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from onnx import ModelProto, ValueInfoProto

from ridgefuse.importer.file import InputSpec, ModelFile, declared
from ridgefuse.importer.weights import dtype_name
from ridgefuse.ir.constants import digest

_DEFAULTS_SINCE = 4  # before this IR version every initializer had to be listed as an input


def overridable(file: ModelFile) -> list[ValueInfoProto]:
    """The inputs for which an initializer is only a default."""
    graph = file.proto.graph
    weights = (
        {tensor.name for tensor in graph.initializer} if file.proto.ir_version >= _DEFAULTS_SINCE else ()
    )
    return [value for value in graph.input if value.name in weights]


def as_inputs(file: ModelFile, names: Collection[str]) -> ModelFile:
    """An uncut model without these initializers."""
    proto, specs = ModelProto(), []
    proto.CopyFrom(file.proto)
    inputs = {value.name: declared(value) for value in proto.graph.input}
    for place, tensor in reversed(list(enumerate(file.proto.graph.initializer))):
        if tensor.name in names:
            own = InputSpec(tensor.name, dtype_name(tensor.data_type), tuple(tensor.dims))
            specs.append(inputs.get(tensor.name) or own)
            del proto.graph.initializer[place]
    key = digest(file.proto_digest, repr(sorted(names)))
    return replace(file, proto=proto, proto_digest=key, inputs=(*file.inputs, *reversed(specs)))
