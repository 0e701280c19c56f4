"""Schemas for the operators that ONNX Runtime adds to ONNX. Each is read from its lowering's signature."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from onnx.defs import OpSchema, get_schema

from ridgefuse.errors import UnsupportedError
from ridgefuse.importer.context import F, Lowering, lowers

MICROSOFT = "com.microsoft"
_DEVICE_LAYOUTS = ("com.microsoft.nchwc", "com.ms.internal.nhwc")
_FLOATS, _BYTES = ("float", "float16", "double"), ("int8", "uint8")
# What each letter allows an input to be. Inputs with the same capital have one type.
_TYPES = {
    **dict.fromkeys("TV", _FLOATS),
    **dict.fromkeys("ABC", _BYTES),
    "F": ("float",),
    "N": (*_BYTES, "int4", "uint4"),
    "W": (*_BYTES, "int4", "uint4", "int16", "uint16", "int32"),
    "U": ("uint8",),
    "I": ("int32",),
    "L": ("int64",),
    "J": ("int32", "int64"),
    "P": ("bool",),
    "x": (*_BYTES, *_FLOATS),
}
_ATTRIBUTE_TYPES = {
    "int": OpSchema.AttrType.INT,
    "float": OpSchema.AttrType.FLOAT,
    "str": OpSchema.AttrType.STRING,
    "Sequence[int]": OpSchema.AttrType.INTS,
    "Sequence[float]": OpSchema.AttrType.FLOATS,
}
_OPTION = OpSchema.FormalParameterOption
_LIKE_OPSET = 21


@dataclass(frozen=True)
class _Extension:
    lowering: Lowering
    types: str
    like: str

    def inputs(self) -> Iterator[Any]:
        parameters = [p for p in self._parameters() if p.kind in (p.POSITIONAL_OR_KEYWORD, p.VAR_POSITIONAL)]
        for p, letter in zip(parameters, self.types, strict=True):
            option = _OPTION.Optional if p.annotation.endswith("None") else _OPTION.Single
            option = _OPTION.Variadic if p.kind == p.VAR_POSITIONAL else option
            yield OpSchema.FormalParameter(
                p.name, letter, param_option=option, is_homogeneous=letter.isupper()
            )

    def attributes(self) -> Iterator[Any]:
        if self.like:
            yield from get_schema(self.like, _LIKE_OPSET).attributes.values()
        for p in self._parameters():
            if p.kind == p.KEYWORD_ONLY:
                kind = _ATTRIBUTE_TYPES[p.annotation.removesuffix(" | None")]
                yield OpSchema.Attribute(p.name, kind, required=p.default is p.empty)

    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.lowering).parameters.values())[1:]


EXTENSIONS: dict[tuple[str, str], _Extension] = {}


def qualified(domain: str, op: str) -> str:
    return f"{domain}.{op}" if domain else op


def extension(op: str, types: str, *, like: str = "", domain: str = MICROSOFT) -> Callable[[F], F]:
    """`lowers`, for an operator that ONNX does not define.

    `types` has a letter of `_TYPES` for each input. The attributes are the keyword-only parameters,
    and those of the standard operator `like`.
    """

    def register(function: F) -> F:
        EXTENSIONS[domain, op] = _Extension(function, types, like)
        return lowers(qualified(domain, op))(function)

    return register


def extension_schema(domain: str, op: str) -> OpSchema | None:
    if (found := EXTENSIONS.get((domain, op))) is None:
        return None
    return OpSchema(
        op,
        domain,
        1,
        inputs=list(found.inputs()),
        outputs=[OpSchema.FormalParameter("outputs", "x", param_option=_OPTION.Variadic)],
        type_constraints=[
            (letter, [f"tensor({name})" for name in names], "") for letter, names in _TYPES.items()
        ],
        attributes=list(found.attributes()),
    )


def refuse_device_layouts(domain: str) -> None:
    if domain in _DEVICE_LAYOUTS:
        raise UnsupportedError(
            "ONNX Runtime laid this file out for the processor that saved it: use the original, or save "
            "that with graph_optimization_level = ORT_ENABLE_EXTENDED"
        )
