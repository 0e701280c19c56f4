"""Types that kernels do not have, rewritten to those that carry them, so that no later step meets one."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ridgefuse.importer.narrow import check_values
from ridgefuse.importer.small_floats import decoded, rounded
from ridgefuse.ir.constants import Constant, Source, digest
from ridgefuse.ir.expr import Const, Expr, Op, Read, Reduce, Tensor, cast, const, op, reduce_over, require
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.node import Node, walk
from ridgefuse.ir.stage import Stage
from ridgefuse.ir.types import CARRIERS, INT_MIN, Array, DType, carrier, is_float

_TINY_INTEGERS = {"int4": 4, "uint4": 4, "int2": 2, "uint2": 2}  # and their bits


def carried(tensor: Tensor) -> Tensor:
    return Tensor(tensor.name, tensor.shape, carrier(tensor.dtype))


def with_carriers(graph: StageGraph) -> StageGraph:
    """Weights of small floats stay as their bits, which each read decodes."""
    ports = {tensor.name: tensor for tensor in graph.inputs} | dict(graph.outputs)
    coded = {t for t in graph.constants if _is_small_float(t.dtype)}.difference(graph.outputs.values())
    constants = {}
    for tensor, constant in graph.constants.items():
        stored = _codes(tensor) if tensor in coded else carried(tensor)
        constants[stored] = constant if stored is tensor else _converted(constant, stored, tensor in coded)
    return StageGraph(
        tuple(map(carried, graph.inputs)),
        {name: carried(tensor) for name, tensor in graph.outputs.items()},
        tuple(_stage(stage, coded) for stage in graph.stages),
        constants,
        port_types={name: tensor.dtype for name, tensor in ports.items() if tensor.dtype in CARRIERS},
    )


def _is_small_float(dtype: DType) -> bool:
    return carrier(dtype) == "float32" and np.dtype(dtype).itemsize < 4


def _codes(tensor: Tensor) -> Tensor:
    return Tensor(tensor.name, tensor.shape, f"uint{8 * np.dtype(tensor.dtype).itemsize}")


def _converted(constant: Constant, stored: Tensor, coded: bool) -> Source:
    def read() -> Array:
        array = check_values(f"the constant {stored.name!r}", constant.value())
        return array.view(stored.dtype) if coded else array.astype(stored.dtype)

    return Source(digest(constant.key, stored.dtype), stored.shape, stored.dtype, read)


def _stage(stage: Stage, coded: Container[Tensor]) -> Stage:
    nodes = [node for node in walk([stage.body]) if isinstance(node, Expr) and node.dtype in CARRIERS]
    if not nodes:
        return stage

    @cache
    def carry(node: Node) -> Any:
        match node:
            case Const(dtype="uint32"):
                return cast(node, "int32")
            case Const():
                return const(node.value, carrier(node.dtype))
            case Read():
                at = tuple(map(carry, node.indices))
                if node.tensor in coded:
                    return decoded(Read(_codes(node.tensor), at), node.dtype)
                return Read(carried(node.tensor), at)
            case Op(name="cast", args=(value,)):
                return _cast(carry(value), value.dtype, node.dtype)
            case Op() if node.args[-1].dtype == "uint32" and node.name in _UNSIGNED:
                return _UNSIGNED[node.name](*map(carry, node.args))
            case Reduce(dtype="uint32", reducer="max" | "min"):
                return _flipped(reduce_over(node.reducer, node.over, _flipped(carry(node.body))))
        return node.rebuilt(carry)

    body, dtype = carry(stage.body), stage.output.dtype
    computes = any(
        isinstance(node, Reduce) or (isinstance(node, Op) and node.name != "cast") for node in nodes
    )
    is_cast = isinstance(stage.body, Op) and stage.body.name == "cast"
    if _is_small_float(dtype) and computes and not is_cast:
        body = rounded(body, dtype)
    return replace(stage, output=carried(stage.output), body=body)


def _cast(value: Expr, source: DType, result: DType) -> Expr:
    if source == "uint32" and is_float(result):  # both halves are exact, so only their sum rounds
        value = cast(op("ushr", value, 16), "float32") * 65536 + cast(op("and", value, 65535), "float32")
    elif source == "uint32" and result == "int64":
        value = require(value, op("le", 0, value), "overflow")
    if result == "uint32" and is_float(source):
        value = cast(value, "float32")
        return cast(op("where", op("lt", value, 2.0**31), value, value - 2.0**32), "int32")
    if bits := _TINY_INTEGERS.get(result):
        lowest = 0 if result.startswith("u") else -(1 << (bits - 1))
        value = op("and", cast(value, "int32") - lowest, (1 << bits) - 1) + lowest
    value = cast(value, carrier(result))
    return rounded(value, result) if _is_small_float(result) else value


def _flipped(word: Expr) -> Expr:
    """Unsigned words in the order of signed ones, and back."""
    return op("xor", word, INT_MIN)


def _quotient(a: Expr, b: Expr) -> Expr:
    zero = op("eq", b, 0)
    return require(op("udiv", a, op("where", zero, 1, b)), op("not", zero), "zero_division")


# The operations in which uint32 differs from int32.
_UNSIGNED: dict[str, Callable[..., Expr]] = {
    "lt": lambda a, b: op("lt", _flipped(a), _flipped(b)),
    "le": lambda a, b: op("le", _flipped(a), _flipped(b)),
    "max": lambda a, b: _flipped(op("max", _flipped(a), _flipped(b))),
    "min": lambda a, b: _flipped(op("min", _flipped(a), _flipped(b))),
    "div": _quotient,
    "mod": lambda a, b: a - _quotient(a, b) * b,
    "fmod": lambda a, b: a - _quotient(a, b) * b,
    "shr": lambda a, b: op("where", op("eq", op("and", b, -32), 0), op("ushr", a, op("and", b, 31)), 0),
    "abs": lambda a: a,
    "sign": lambda a: cast(cast(a, "bool"), "int32"),
}
