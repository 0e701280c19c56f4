"""Lazy constants: recipes that are evaluated only when a value is needed, and shared by their key."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256

import numpy as np

from ridgefuse.ir.evaluate import evaluate
from ridgefuse.ir.expr import Expr, Lookup, Read, Tensor, read_replacer
from ridgefuse.ir.node import walk
from ridgefuse.ir.stage import Stage
from ridgefuse.ir.text import expression_text
from ridgefuse.ir.types import Array, DType, Shape


@dataclass(frozen=True, eq=False)
class Loadable:
    """An array that is read on demand. Equal keys promise equal contents."""

    key: str
    shape: Shape
    dtype: DType
    read: Callable[[], Array]

    def value(self) -> Array:
        return self.read()

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)} {self.key[:16]}"


@dataclass(frozen=True, eq=False)
class Computed:
    """A stage over other constants, which are given in the order of its inputs."""

    stage: Stage
    operands: tuple[Constant, ...]

    @property
    def shape(self) -> Shape:
        return self.stage.shape

    @property
    def dtype(self) -> DType:
        return self.stage.output.dtype

    @cached_property
    def key(self) -> str:
        keys = {tensor: operand.key for tensor, operand in zip(self.stage.inputs, self.operands, strict=True)}

        def by_key(read: Read) -> Expr:
            return Read(Tensor(keys[read.tensor], read.tensor.shape, read.dtype), read.indices)

        text = expression_text([read_replacer(by_key)(self.stage.body)])
        return digest(f"{self.dtype}{self.shape}{[operand.shape for operand in self.operands]}{text}")

    def value(self) -> Array:
        return _value(self, {})

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)} = {expression_text([self.stage.body])}"


Constant = Loadable | Computed


def digest(*parts: str | bytes) -> str:
    whole = sha256()
    for part in parts:
        whole.update(part.encode(errors="replace") if isinstance(part, str) else part)
        whole.update(b"\0")
    return whole.hexdigest()[:32]


def literal(array: Array) -> Loadable:
    """A constant that is already in memory."""
    array = np.asarray(array)
    key = digest(f"{array.dtype}{array.shape}", array.tobytes())
    return Loadable(key, array.shape, array.dtype.name, lambda: array)


def computed(stage: Stage, constants: Mapping[Tensor, Constant]) -> Computed:
    return Computed(stage, tuple(constants[tensor] for tensor in stage.inputs))


def _value(constant: Constant, done: dict[Constant, Array]) -> Array:
    if isinstance(constant, Loadable):
        return constant.value()
    if constant not in done:
        direct = _through_views(constant)
        arrays = [_value(operand, done) for operand in direct.operands]
        done[constant] = evaluate(direct.stage, dict(zip(direct.stage.inputs, arrays, strict=True)))
    return done[constant]


def _through_views(constant: Computed) -> Computed:
    """A piece of a rearranged constant, read from the original so that the rest is not rearranged too."""
    stage = constant.stage
    if len(constant.operands) != 1 or not isinstance(view := constant.operands[0], Computed):
        return constant
    moves = isinstance(view.stage.body, Read) and Lookup not in map(type, walk([view.stage.body]))
    if not moves or stage.output.size >= view.stage.output.size:
        return constant
    body = read_replacer(lambda read: view.stage.at(read.indices))(stage.body)
    return _through_views(Computed(replace(stage, body=body), view.operands))
