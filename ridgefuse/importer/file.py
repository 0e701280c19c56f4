"""Reading a model: it is parsed and validated once, and may then be imported at many shapes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, EncodeError
from msgspec import Struct
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from ridgefuse.errors import InputError, ModelError, UnsupportedError
from ridgefuse.importer.limits import check_nodes, check_shape
from ridgefuse.importer.structure import given, node_names, running_order, subgraphs
from ridgefuse.importer.weights import LFS_POINTER, DataFile, check_tensor, dtype_name, locate
from ridgefuse.ir.constants import digest
from ridgefuse.ir.types import Array, DType

_MAX_FILE_BYTES = (1 << 31) - 1  # protobuf's own limit
_ANONYMOUS = ("", "?", "None", "-1")  # what exporters write for a dimension that has no name


@dataclass(frozen=True)
class InputSpec:
    """An input as declared. A dimension is a number, a name, or None where it is open and has no name."""

    name: str
    dtype: DType
    shape: tuple[int | str | None, ...]
    ranked: bool = True  # if not, the model declares no shape at all, and `shape` is empty


class Fixed(Struct, frozen=True):
    dtype: DType
    text: str  # the value, or a large one's digest


class Cut(Struct, frozen=True):
    """How a model differs from its file, by the user's choice. Predictions and bundles record it."""

    fixed: dict[str, Fixed] = {}  # by input
    kept: tuple[str, ...] = ()  # the outputs, if they were chosen
    unused: tuple[str, ...] = ()  # the inputs that nothing needs any more

    @property
    def values(self) -> dict[str, str]:
        return {name: fixed.text for name, fixed in self.fixed.items()}


@dataclass(frozen=True, eq=False)
class ModelFile:
    """Once it is cut, `inputs`, `output_names` and `nodes` are those that are left. `proto` stays whole."""

    name: str
    path: Path | None
    proto_digest: str
    inputs: tuple[InputSpec, ...]
    output_names: tuple[str, ...]
    proto: ModelProto = field(repr=False)
    nodes: Mapping[str, NodeProto] = field(repr=False)  # by unique names, in an order in which they can run
    data_files: Mapping[str, DataFile] = field(repr=False)
    cut: Cut = field(default_factory=Cut)
    values: Mapping[str, Array] = field(default_factory=dict, repr=False)  # of the fixed inputs
    uncut: ModelFile | None = field(default=None, repr=False)

    @cached_property
    def key(self) -> str:
        """A digest of the model and of the contents of its external data, as far as that is there."""
        return digest(self.proto_digest, *(file.digest() for file in self.data_files.values()))

    @property
    def declared_inputs(self) -> tuple[InputSpec, ...]:
        """With those that are fixed or unused."""
        return (self.uncut or self).inputs

    @cached_property
    def switches(self) -> frozenset[str]:
        """The inputs that choose whether a cache grows, as a merged decoder's `use_cache_branch` does.

        A cache is appended to in place only outside a branch, so a run gets a plan for their values.
        """
        inputs = {spec.name for spec in self.inputs}
        return frozenset(
            node.input[0]
            for node in self.nodes.values()
            if node.op_type == "If" and inputs.intersection(node.input[:1])
            for branch in subgraphs(node)
            for inner in branch.node
            if inner.op_type == "Concat" and inputs.intersection(inner.input[:1])
            if any(result.name in inner.output for result in branch.output)
        )

    @property
    def metadata(self) -> dict[str, str]:
        """Such as class names."""
        return {_text(entry.key): _text(entry.value) for entry in self.proto.metadata_props}

    @property
    def paths(self) -> list[Path]:
        """The files that it is made of."""
        return [*filter(None, [self.path]), *(file.path for file in self.data_files.values())]


def read_model(source: str | PathLike[str] | ModelProto) -> ModelFile:
    """Parse and validate a model, without reading its external weights.

    Those of a ModelProto are looked for in the folder that is current now.
    """
    if isinstance(source, ModelProto):
        path, what, data = None, "the model", _serialised(source)
    elif isinstance(source, str | PathLike):
        path = Path(source)
        what, data = repr(str(path)), _contents(path)
    else:
        raise InputError(f"a model is a path or an onnx.ModelProto, not {type(source).__name__}")
    proto = _parse(data, what)
    graph = proto.graph
    everywhere = _all_nodes(proto)
    check_nodes(len(everywhere))
    _check_text(proto, everywhere, what)
    tensors = list(_tensors(proto, everywhere))
    for tensor in tensors:
        check_tensor(tensor)
    files = locate(tensors, path)
    weights = {tensor.name for tensor in (*graph.initializer, *(t.values for t in graph.sparse_initializer))}
    inputs = tuple(_input(value) for value in graph.input if value.name not in weights)
    if len({spec.name for spec in inputs}) < len(inputs):
        raise ModelError(f"{what} has two inputs of the same name")
    return ModelFile(
        name=path.stem if path else graph.name or "model",
        path=path and path.absolute(),
        proto_digest=digest(data),
        inputs=inputs,
        output_names=tuple(dict.fromkeys(value.name for value in graph.output)),
        proto=proto,
        nodes=ordered(graph),
        data_files=files,
    )


def declared(value: ValueInfoProto) -> InputSpec | None:
    """What a model says about a value, if that is a tensor of some type."""
    kind = value.type.tensor_type
    if not kind.elem_type:
        return None
    return InputSpec(
        value.name, dtype_name(kind.elem_type), tuple(map(_dimension, kind.shape.dim)), kind.HasField("shape")
    )


def opsets(imports: Sequence[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in imports}


def _text(value: str | bytes) -> str:
    """Protobuf hands out text that is not valid UTF-8 as bytes."""
    return value if isinstance(value, str) else value.decode(errors="replace")


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if dim.dim_param in _ANONYMOUS else str(dim.dim_param)


def _input(value: ValueInfoProto) -> InputSpec:
    spec = declared(value)
    if spec is None:
        kind = (value.type.WhichOneof("value") or "no type").replace("_", " ")
        raise UnsupportedError(f"input {value.name!r} is not a tensor of a known type ({kind})")
    least = [extent if isinstance(extent, int) else 1 for extent in spec.shape]
    check_shape(f"input {spec.name!r}", least, spec.dtype)
    return spec


def _serialised(proto: ModelProto) -> bytes:
    try:
        return bytes(proto.SerializeToString(deterministic=True))
    except (EncodeError, ValueError):
        raise ModelError("the model is over 2 GiB. Save it with external data, and give its path.") from None


def _contents(path: Path) -> bytes:
    what = repr(str(path))
    try:
        if path.is_dir():
            inside = min(path.glob("*.onnx"), default=None)
            hint = f" Name a file in it, such as {str(inside)!r}." if inside else ""
            raise ModelError(f"{what} is a folder, not an ONNX file.{hint}")
        if path.exists() and not path.is_file():
            raise ModelError(f"{what} is not a regular file")
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise ModelError(f"{what} is over 2 GiB, so it is not an ONNX model")
        return path.read_bytes()
    except FileNotFoundError:
        raise ModelError(f"{what} does not exist") from None
    except (OSError, ValueError) as error:
        raise ModelError(f"{what} cannot be read: {getattr(error, 'strerror', error)}") from None


def _parse(data: bytes, what: str) -> ModelProto:
    if not data:
        raise ModelError(f"{what} is empty. Export or download it again.")
    if data.startswith(LFS_POINTER):
        raise ModelError(f"{what} is a Git LFS pointer, not the model itself. Fetch it: git lfs pull")
    if data.startswith(b"PK\3\4"):
        raise ModelError(f"{what} is a zip archive, such as a PyTorch checkpoint, and not an ONNX model")
    proto = ModelProto()
    try:
        proto.ParseFromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise ModelError(
            f"{what} is not an ONNX model, or is cut short or damaged. Export or download it again."
        ) from None
    if not proto.graph.output:
        raise ModelError(f"{what} is not a whole ONNX model: it has no graph with outputs")
    if not proto.opset_import:
        raise ModelError(f"{what} names no opset, so it may be cut short. Export or download it again.")
    version, newest = opsets(proto.opset_import).get("", 1), onnx.defs.onnx_opset_version()
    if not 1 <= version <= newest:
        raise UnsupportedError(f"{what} uses opset {version}. Export it with an opset from 7 to {newest}.")
    return proto


def _check_text(proto: ModelProto, nodes: Sequence[NodeProto], what: str) -> None:
    """Protobuf hands out a name that is not valid UTF-8 as bytes."""
    graph = proto.graph
    texts = [graph.name, *(value.name for value in (*graph.input, *graph.output, *graph.initializer))]
    for node in nodes:
        texts += (node.name, node.op_type, node.domain, *node.input, *node.output)
    if not all(isinstance(text, str) for text in texts):
        raise ModelError(f"{what} is damaged: it has names that are not valid text")


def tensors_of(proto: ModelProto) -> Iterator[TensorProto]:
    """Its weights, and the tensors in its nodes, however deep those lie."""
    return _tensors(proto, _all_nodes(proto))


def _all_nodes(proto: ModelProto) -> list[NodeProto]:
    return list(_nested([*proto.graph.node, *(node for local in proto.functions for node in local.node)]))


def _nested(nodes: list[NodeProto]) -> Iterator[NodeProto]:
    while nodes:
        yield (node := nodes.pop())
        for graph in subgraphs(node):
            nodes.extend(graph.node)


def _tensors(proto: ModelProto, nodes: Sequence[NodeProto]) -> Iterator[TensorProto]:
    attributes = [attribute for node in nodes for attribute in node.attribute]
    attributes += [attribute for local in proto.functions for attribute in local.attribute_proto]
    graphs = [proto.graph, *(graph for node in nodes for graph in subgraphs(node))]
    sparse = [tensor for graph in graphs for tensor in graph.sparse_initializer]
    for attribute in attributes:
        if attribute.type == AttributeProto.TENSOR and not attribute.ref_attr_name:
            yield attribute.t
        elif attribute.type == AttributeProto.SPARSE_TENSOR and not attribute.ref_attr_name:
            sparse.append(attribute.sparse_tensor)
    for graph in graphs:
        yield from graph.initializer
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def ordered(graph: onnx.GraphProto) -> dict[str, NodeProto]:
    nodes, known = list(graph.node), given(graph)
    names = node_names(nodes)
    by_name = {names[place]: nodes[place] for place in running_order(nodes, names, known)}
    for name, node in by_name.items():
        if again := known.intersection(filter(None, node.output)):
            raise ModelError(f"node {name!r} defines {min(again)!r} a second time")
        known.update(filter(None, node.output))
    for value in graph.output:
        if value.name not in known:
            raise ModelError(f"nothing defines the model's output {value.name!r}")
    return by_name
