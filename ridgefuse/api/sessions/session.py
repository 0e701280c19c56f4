"""A model behind the interface of ONNX Runtime's sessions."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike, fspath
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from ridgefuse.api.graph import ModelLike
from ridgefuse.api.model import Model, compile
from ridgefuse.api.sessions.options import PROVIDER, PROVIDERS, SessionOptions, own_options
from ridgefuse.api.sessions.values import IOBinding, OrtValue, type_name
from ridgefuse.engine.arrays import Inputs
from ridgefuse.engine.source import Source
from ridgefuse.errors import InputError, ModelError
from ridgefuse.importer.file import ModelFile, declared
from ridgefuse.importer.overrides import as_inputs, overridable
from ridgefuse.ir.types import Array

Names = Sequence[str] | str | None


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str  # such as "tensor(float)"
    shape: list[int | str | None]  # as declared: a number, a name or None for each axis


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """Keywords go to `compile`, and so do the options given for RidgefuseExecutionProvider."""

    def __init__(
        self,
        path_or_bytes: ModelLike | bytes,
        sess_options: object = None,
        providers: object = None,
        provider_options: object = None,
        **options: Any,
    ) -> None:
        model = _parsed(path_or_bytes) if isinstance(path_or_bytes, bytes | bytearray) else path_or_bytes
        self._model_path = fspath(model) if isinstance(model, str | PathLike) else None  # programs read it
        self._sess_options = sess_options if isinstance(sess_options, SessionOptions) else SessionOptions()
        self._options = own_options(providers, provider_options) | options
        self._source = Source.read(model)
        file = self._source.file
        self._overridable = {value.name: _argument(value) for value in overridable(file)}
        self._compile = partial(_compiled, self._source, self._sess_options, self._options)
        self.model = self._compile(())
        self._models = {frozenset[str](): self.model}  # by the initializers that are fed
        source = self.model._variants.source
        assert source
        fed = {spec.name for spec in source.file.inputs}
        self._inputs = [_argument(value) for value in file.proto.graph.input if value.name in fed]
        self._outputs = {value.name: _argument(value) for value in _declared_outputs(source.file)}

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs.values())

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._overridable.values())

    def get_modelmeta(self) -> ModelMetadata:
        proto = self._source.file.proto
        texts = proto.producer_name, proto.graph.name, proto.domain, proto.doc_string, proto.graph.doc_string
        return ModelMetadata(*texts, proto.model_version, self.model.metadata)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(PROVIDERS)

    def get_provider_options(self) -> dict[str, dict[str, Any]]:
        return {name: dict(self._options) if name == PROVIDER else {} for name in PROVIDERS}

    # Published programs, such as insightface, read these private names of ONNX Runtime's.
    _providers, _provider_options = property(get_providers), property(get_provider_options)

    def set_providers(self, providers: object = None, provider_options: object = None) -> None:
        """All runs on the Vulkan device."""
        if options := own_options(providers, provider_options):
            self._options.update(options)
            self.model = self._compile(())
            self._models = {frozenset(): self.model}

    def disable_fallback(self) -> None:
        """Nothing ever falls back."""

    def enable_fallback(self) -> None:
        """Nothing ever falls back."""

    def end_profiling(self) -> str:
        """No file is written. `model.profile()` times the kernels."""
        return ""

    def run(self, output_names: Names, input_feed: Inputs, run_options: object = None) -> list[Array]:
        """The outputs named, or with None all of them, in order."""
        return self._run(output_names, input_feed, run_options)

    def run_with_ort_values(
        self, output_names: Names, input_dict_ort_values: Inputs, run_options: object = None
    ) -> list[OrtValue]:
        return list(map(OrtValue, self._run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Names,
        input_feed: Inputs,
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: object = None,
    ) -> None:
        """Another thread runs it, and calls back with the outputs, `user_data`, and an error or ""."""

        def work() -> None:
            try:
                outputs, problem = self._run(output_names, input_feed, run_options), ""
            except Exception as error:  # the caller waits for the callback, whatever happens
                outputs, problem = [], str(error) or type(error).__name__
            callback(outputs, user_data, problem)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: object = None) -> None:
        if iobinding._session is not self:
            raise InputError("this binding was made by another session")
        iobinding._run(run_options)

    def _run(
        self, wanted: Names, feed: Inputs, run_options: object, on_device: Collection[str] = ()
    ) -> list[Any]:
        if getattr(run_options, "terminate", False):
            raise InputError("the run was stopped, since its RunOptions have terminate set")
        names, model = [wanted] if isinstance(wanted, str) else list(wanted or self._outputs), self.model
        for name in names:
            if name not in self._outputs:
                known = ", ".join(map(repr, self._outputs))
                raise InputError(f"the model has no output named {name!r}. It has {known}.")
        if isinstance(feed, Mapping):
            if overridden := frozenset(self._overridable.keys() & feed.keys()):
                model = self._models.get(overridden) or self._models.setdefault(
                    overridden, self._compile(overridden)
                )
            feed = {
                name: value._fed(model._device) if type(value) is OrtValue else value
                for name, value in feed.items()
            }
        outputs = model._run(feed, names, on_device)
        return [outputs[name] for name in names]


def _compiled(
    source: Source, session: SessionOptions, options: Mapping[str, Any], fed: Collection[str]
) -> Model:
    """ONNX Runtime passes over a dimension or an initializer that the model does not have."""
    graph = source.file.proto.graph
    dims = {
        dim.dim_param: size
        for value in graph.input
        for dim in value.type.tensor_type.shape.dim
        if dim.dim_param in {each for spec in source.file.inputs for each in spec.shape}
        if (size := session._dims.get(dim.dim_param, session._denoted.get(dim.denotation.lower())))
        is not None
    }
    weights = {tensor.name for tensor in graph.initializer}.difference(fed)
    values = {name: value for name, value in session._initializers.items() if name in weights}
    if values or fed:
        source = replace(source, file=as_inputs(source.file.uncut or source.file, {*values, *fed}))
    return compile(source.bound(dims, None).cut(values, None), **options)


def _parsed(data: bytes | bytearray) -> onnx.ModelProto:
    try:
        return onnx.load_model_from_string(bytes(data))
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
    return NodeArg(value.name, type_name(value.type.tensor_type.elem_type), list(spec.shape) if spec else [])
