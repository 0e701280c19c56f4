"""ONNX Runtime's interface, so that a script written for it changes one line."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from ridgefuse.api.graph import ModelLike
from ridgefuse.api.model import compile
from ridgefuse.engine.arrays import Inputs
from ridgefuse.errors import InputError, ModelError
from ridgefuse.importer.file import ModelFile, declared
from ridgefuse.ir.types import Array


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str  # such as "tensor(float)"
    shape: list[int | str | None]  # as declared: a number, a name or None for each axis


class InferenceSession:
    """`sess_options`, `providers` and `provider_options` are ignored. Other keywords go to `compile`."""

    def __init__(
        self,
        path_or_bytes: ModelLike | bytes,
        sess_options: object = None,
        providers: object = None,
        provider_options: object = None,
        **options: Any,
    ) -> None:
        self.model = compile(
            _parsed(path_or_bytes) if isinstance(path_or_bytes, bytes) else path_or_bytes, **options
        )
        source = self.model._variants.source
        assert source
        graph, fed = source.file.proto.graph, {spec.name for spec in source.file.inputs}
        self._inputs = [_argument(value) for value in graph.input if value.name in fed]
        self._outputs = [_argument(value) for value in _declared_outputs(source.file)]

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_providers(self) -> list[str]:
        return ["RidgefuseExecutionProvider"]

    def run(
        self, output_names: Sequence[str] | str | None, input_feed: Inputs, run_options: object = None
    ) -> list[Array]:
        """The outputs named, or with None all of them, in order."""
        known = [output.name for output in self._outputs]
        names = [output_names] if isinstance(output_names, str) else list(output_names or known)
        for name in names:
            if name not in known:
                raise InputError(
                    f"the model has no output named {name!r}. It has {', '.join(map(repr, known))}."
                )
        outputs = self.model._run(input_feed, names)
        return [outputs[name] for name in names]


def _parsed(data: bytes) -> onnx.ModelProto:
    try:
        return onnx.load_model_from_string(data)
    except DecodeError:
        raise ModelError("the bytes given are not an ONNX model, or are cut short") from None


def _declared_outputs(file: ModelFile) -> list[onnx.ValueInfoProto]:
    """Exporters seldom declare inner tensors, so their types are inferred."""
    graph = file.proto.graph
    if not file.cut.kept:
        return list(graph.output)
    if not {value.name for value in graph.output}.issuperset(file.cut.kept):
        with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            graph = onnx.shape_inference.infer_shapes(file.proto).graph
    known = {value.name: value for value in (*graph.value_info, *graph.input, *graph.output)}
    return [known.get(name, onnx.ValueInfoProto(name=name)) for name in file.cut.kept]


def _argument(value: onnx.ValueInfoProto) -> NodeArg:
    spec = declared(value)
    element = onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type).lower()
    return NodeArg(value.name, f"tensor({element})", list(spec.shape) if spec else [])
