"""Types that kernels do not have, rewritten to those that carry them, so that no later step meets one."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ridgefuse.errors import UnsupportedError
from ridgefuse.importer.doubles import in_arithmetic
from ridgefuse.importer.small_floats import decoded, encoded, rounded
from ridgefuse.ir.constants import Constant, Loadable, digest
from ridgefuse.ir.expr import Const, Expr, Op, Read, Reduce, Tensor, cast, const, op, reduce_over, require
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.node import Node, walk
from ridgefuse.ir.stage import Stage, define
from ridgefuse.ir.types import CARRIERS, PORT_TYPES, TINY_INTEGERS, Array, DType, carrier, is_float

_UNSIGNED_TYPES = ("uint32", "uint64")  # those that a signed type of the same width carries


def carried(tensor: Tensor) -> Tensor:
    return Tensor(tensor.name, tensor.shape, carrier(tensor.dtype))


def check_type(what: str, dtype: DType) -> None:
    if dtype not in PORT_TYPES:
        name = "string" if dtype == "object" else dtype
        raise UnsupportedError(f"{what} {name}, which kernels cannot hold")


def check_types(body: Expr) -> None:
    for node in walk([body]):
        if isinstance(node, Expr):
            check_type("it computes with", node.dtype)
        # Inside a longer formula, such a cast would hide arithmetic that the model wants in float64.
        narrows = type(node) is Op and (node.args[0].dtype, node.dtype) == ("float64", "float32")
        if narrows and node is not body:
            raise UnsupportedError(
                "it would have only float32's digits. Cast its inputs to float, or export it in float32"
            )


def with_carriers(graph: StageGraph) -> StageGraph:
    """Weights, inputs and outputs of small floats are their bits, which each read decodes.

    Weights of 2 or 4 bits keep their type, and each read widens them.
    """
    ports = {tensor.name: tensor for tensor in graph.inputs} | dict(graph.outputs)
    coded = {tensor for tensor in (*graph.inputs, *graph.constants) if _is_small_float(tensor.dtype)}
    coded |= {t for t in graph.constants if t.dtype in TINY_INTEGERS}.difference(graph.outputs.values())

    def held(tensor: Tensor) -> Tensor:
        return _codes(tensor) if tensor in coded else carried(tensor)

    constants = {
        held(tensor): constant
        if held(tensor) is tensor
        else _converted(constant, held(tensor), tensor in coded)
        for tensor, constant in graph.constants.items()
    }
    stages = [_stage(replace(stage, body=in_arithmetic(stage.body)), coded) for stage in graph.stages]
    encodings = {
        tensor: _encoding(tensor, name)
        for name, tensor in graph.outputs.items()
        if _is_small_float(tensor.dtype) and tensor not in coded
    }
    return StageGraph(
        tuple(map(held, graph.inputs)),
        {name: encodings[t].output if t in encodings else held(t) for name, t in graph.outputs.items()},
        (*stages, *encodings.values()),
        constants,
        port_types={name: tensor.dtype for name, tensor in ports.items() if tensor.dtype in CARRIERS},
    )


def _encoding(tensor: Tensor, output: str) -> Stage:
    return define(
        f"{tensor.name}:bits", tensor.shape, lambda *i: encoded(carried(tensor)[i], tensor.dtype), [output]
    )


def _is_small_float(dtype: DType) -> bool:
    return carrier(dtype) == "float32" and np.dtype(dtype).itemsize < 4


def _codes(tensor: Tensor) -> Tensor:
    if tensor.dtype in TINY_INTEGERS:
        return tensor
    return Tensor(tensor.name, tensor.shape, f"uint{8 * np.dtype(tensor.dtype).itemsize}")


def _converted(constant: Constant, stored: Tensor, coded: bool) -> Loadable:
    def read() -> Array:
        return constant.value().view(stored.dtype) if coded else constant.value().astype(stored.dtype)

    return Loadable(digest(constant.key, stored.dtype), stored.shape, stored.dtype, read)


def _stage(stage: Stage, coded: Container[Tensor]) -> Stage:
    nodes = [node for node in walk([stage.body]) if isinstance(node, Expr) and node.dtype in CARRIERS]
    if not nodes:
        return stage

    @cache
    def carry(node: Node) -> Any:
        match node:
            case Const() if node.dtype in _UNSIGNED_TYPES:
                return cast(node, carrier(node.dtype))
            case Const():
                return const(node.value, carrier(node.dtype))
            case Read():
                at = tuple(map(carry, node.indices))
                if node.tensor in coded and node.dtype in TINY_INTEGERS:
                    return cast(Read(node.tensor, at), carrier(node.dtype))
                if node.tensor in coded:
                    return decoded(Read(_codes(node.tensor), at), node.dtype)
                return Read(carried(node.tensor), at)
            case Op(name="cast", args=(value,)):
                return _cast(carry(value), value.dtype, node.dtype)
            case Op() if node.args[-1].dtype in _UNSIGNED_TYPES and node.name in _UNSIGNED:
                return _UNSIGNED[node.name](*map(carry, node.args))
            case Reduce(reducer="max" | "min") if node.dtype in _UNSIGNED_TYPES:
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
    if source == "uint32" and (is_float(result) or carrier(result) == "int64"):
        value = op("and", cast(value, "int64"), (1 << 32) - 1)
    elif source == "uint64" and is_float(result):  # halved, with the lost bit kept for rounding
        real = "float64" if result == "float64" else "float32"
        half = cast(op("or", op("ushr", value, 1), op("and", value, 1)), real)
        value = op("where", op("lt", value, 0), half + half, cast(value, real))
    elif result in _UNSIGNED_TYPES and is_float(source):
        value = value if source == "float64" else cast(value, "float32")
        value = cast(op("where", op("lt", value, 2.0**63), value, value - 2.0**64), "int64")
    if bits := TINY_INTEGERS.get(result):
        lowest = 0 if result.startswith("u") else -(1 << (bits - 1))
        value = op("and", cast(value, "int32") - lowest, (1 << bits) - 1) + lowest
    value = cast(value, carrier(result))
    return rounded(value, result) if _is_small_float(result) else value


def _flipped(word: Expr) -> Expr:
    """Unsigned words in the order of signed ones, and back."""
    return op("xor", word, np.iinfo(word.dtype).min)


def _shifted(a: Expr, count: Expr) -> Expr:
    bits = np.iinfo(a.dtype).bits
    return op("where", op("eq", op("and", count, -bits), 0), op("ushr", a, op("and", count, bits - 1)), 0)


def _quotient(a: Expr, b: Expr) -> Expr:
    zero = op("eq", b, 0)
    return require(op("udiv", a, op("where", zero, 1, b)), op("not", zero), "zero_division")


# The operations in which an unsigned type differs from its carrier.
_UNSIGNED: dict[str, Callable[..., Expr]] = {
    "lt": lambda a, b: op("lt", _flipped(a), _flipped(b)),
    "le": lambda a, b: op("le", _flipped(a), _flipped(b)),
    "max": lambda a, b: _flipped(op("max", _flipped(a), _flipped(b))),
    "min": lambda a, b: _flipped(op("min", _flipped(a), _flipped(b))),
    "div": _quotient,
    "mod": lambda a, b: a - _quotient(a, b) * b,
    "fmod": lambda a, b: a - _quotient(a, b) * b,
    "shr": _shifted,
    "abs": lambda a: a,
    "sign": lambda a: cast(cast(a, "bool"), a.dtype),
}
