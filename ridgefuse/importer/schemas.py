"""What ONNX's own definitions say about an operator: its signature, its function body, its shapes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, helper

from ridgefuse.errors import ModelError, UnsupportedError
from ridgefuse.importer.containers import Absent, TensorList
from ridgefuse.importer.context import LOWERINGS
from ridgefuse.importer.extensions import extension_schema, qualified
from ridgefuse.importer.file import InputSpec, declared
from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.types import Array

OLDEST_OPSET = 7
_CONTAINERS: dict[type, str] = {TensorList: "a sequence of ", Absent: "an empty optional of "}
_NATIVE_ERRORS = (RuntimeError, ValueError, IndexError, onnx.checker.ValidationError)


@dataclass(frozen=True)
class Parameter:
    name: str
    optional: bool
    types: frozenset[str]
    group: str  # parameters of one group have one type; empty if the arguments of this one may differ


@dataclass(frozen=True)
class Definition:
    """An operator at one opset. Reading a schema is slow, so what each node needs is copied out."""

    schema: Any
    opset: int
    parameters: tuple[Parameter, ...]
    max_inputs: int
    max_outputs: int
    attribute_types: Mapping[str, int]
    required: frozenset[str]
    defaults: Mapping[str, AttributeProto]

    @property
    def name(self) -> str:
        """What its lowering is registered as."""
        return qualified(self.schema.domain, self.schema.name)

    @property
    def has_body(self) -> bool:
        return bool(self.schema.has_function or self.schema.has_context_dependent_function)

    def check(self, inputs: Sequence[Tensor | None], attributes: Mapping[str, AttributeProto]) -> None:
        for name, attribute in attributes.items():
            if name not in self.attribute_types:
                raise UnsupportedError(f"it has no attribute {name!r} at opset {self.opset}")
            if attribute.type != self.attribute_types[name]:
                raise ModelError(f"its attribute {name!r} has the wrong type")
        if missing := self.required.difference(attributes):
            raise ModelError(f"it needs the attribute {min(missing)!r}")
        if len(inputs) > self.max_inputs:
            raise ModelError(f"it has {len(inputs)} inputs, but takes at most {self.max_inputs}")
        groups: dict[str, Tensor] = {}
        for place in range(max(len(inputs), len(self.parameters))):
            parameter = self.parameters[min(place, len(self.parameters) - 1)]
            tensor = inputs[place] if place < len(inputs) else None
            if tensor is None:
                if not parameter.optional:
                    raise ModelError(f"its input {parameter.name} is missing")
                continue
            if tensor.dtype == "object" or "complex" in tensor.dtype:
                raise UnsupportedError(f"{tensor.name!r} holds strings or complex numbers")
            if parameter.types.isdisjoint(_type_texts(tensor)):
                kind = _CONTAINERS.get(type(tensor), "")
                raise ModelError(
                    f"its input {parameter.name} cannot be {kind}{tensor.dtype} at opset {self.opset}"
                )
            first = groups.setdefault(parameter.group, tensor)
            if parameter.group and first.dtype != tensor.dtype:
                raise ModelError(f"{first} and {tensor} must have the same type")

    def body(self, node: NodeProto, inputs: Sequence[Tensor | None]) -> FunctionProto:
        """The function that defines `node`, whose attributes must hold their values."""
        schema = self.schema
        try:
            if schema.has_context_dependent_function:
                version = self._nearest(schema.context_dependent_function_opset_versions)
                types = [_type_proto(tensor).SerializeToString() for tensor in inputs]
                data = schema.get_context_dependent_function_with_opset_version(
                    version, node.SerializeToString(), types
                )
            else:
                data = schema.get_function_with_opset_version(self._nearest(schema.function_opset_versions))
        except _NATIVE_ERRORS as error:
            raise UnsupportedError(f"ONNX gives it no definition for these inputs: {error}") from None
        function: FunctionProto = FunctionProto.FromString(data)
        if not function.node:
            raise UnsupportedError("ONNX gives it no definition for these inputs and attributes")
        return function

    def infer(
        self, node: NodeProto, inputs: Mapping[str, Tensor], arrays: Mapping[str, Array]
    ) -> dict[str, InputSpec | None]:
        """The types and shapes of a node's outputs, as far as ONNX can tell."""
        types = {name: _type_proto(tensor) for name, tensor in inputs.items()}
        imports = [helper.make_opsetid(self.schema.domain, self.opset)]
        data = {name: onnx.numpy_helper.from_array(array) for name, array in arrays.items()}
        try:
            found = onnx.shape_inference.infer_node_outputs(
                self.schema, node, types, data, opset_imports=imports
            )
        except (*_NATIVE_ERRORS, KeyError, onnx.shape_inference.InferenceError):
            return {}
        return {name: declared(helper.make_value_info(name, kind)) for name, kind in found.items()}

    def _nearest(self, versions: Sequence[int]) -> int:
        return max((version for version in versions if version <= self.opset), default=min(versions))


@cache
def definition(op: str, domain: str, opset: int) -> Definition | None:
    try:
        schema: Any = onnx.defs.get_schema(op, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        if (schema := extension_schema(domain, op)) is None:
            return None
    parameters = tuple(
        Parameter(
            formal.name,
            formal.option == onnx.defs.OpSchema.FormalParameterOption.Optional,
            frozenset(formal.types),
            formal.type_str if formal.is_homogeneous else "",
        )
        for formal in schema.inputs
    )
    attributes = schema.attributes
    return Definition(
        schema,
        opset,
        parameters,
        schema.max_input,
        schema.max_output,
        {name: int(attribute.type.value) for name, attribute in attributes.items()},
        frozenset(name for name, attribute in attributes.items() if attribute.required),
        {name: item.default_value for name, item in attributes.items() if item.default_value.type},
    )


def supported_operators() -> dict[str, str]:
    """Every operator that can be imported, and how: "lowering", or "function" for its ONNX function body."""
    ways = {}
    for schema in onnx.defs.get_all_schemas():
        found = definition(schema.name, schema.domain, schema.since_version)
        if schema.domain or found is None:
            continue
        if schema.name in LOWERINGS:
            ways[schema.name] = "lowering"
        elif found.has_body:
            ways[schema.name] = "function"
    return dict(sorted(ways.items()))


def _type_texts(value: Tensor) -> tuple[str, ...]:
    """The types that a value may stand for."""
    text = f"seq({_type_text(value.dtype)})" if isinstance(value, TensorList) else _type_text(value.dtype)
    return (f"optional({text})",) if isinstance(value, Absent) else (text, f"optional({text})")


@cache
def _type_text(dtype: str) -> str:
    name = onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    return f"tensor({name.lower()})"


def _type_proto(tensor: Tensor | None) -> TypeProto:
    if tensor is None:
        return TypeProto()
    element = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
    if isinstance(tensor, TensorList):
        return helper.make_sequence_type_proto(helper.make_tensor_type_proto(element, None))
    return helper.make_tensor_type_proto(element, tensor.shape)
