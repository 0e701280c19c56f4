"""The work of one dispatch, with the model's names taken out so that repeated layers are one object."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from ridgefuse.ir.expr import Expr, Op, Read, Reduce, Tensor, read_replacer
from ridgefuse.ir.node import Node, walk
from ridgefuse.ir.size import symbols_of
from ridgefuse.ir.stage import tensors_read
from ridgefuse.ir.text import expression_text
from ridgefuse.ir.types import Shape


class Write(NamedTuple):
    """`tensor[start + i] = value`, for each `i` of the kernel's shape."""

    tensor: Tensor
    start: Shape
    value: Expr


class Kernel(Node):
    """Values are written in the variables `stage.axes(shape)`.

    Each `earlier` kernel has the same inputs, and one output that stays in shared memory for the later ones.
    """

    def __init__(
        self,
        shape: Shape,
        writes: tuple[Write, ...],
        inputs: tuple[Tensor, ...],
        constants: frozenset[Tensor],
        earlier: tuple[Kernel, ...] = (),
    ) -> None:
        self.earlier = earlier
        self.shape, self.writes, self.inputs, self.constants = shape, writes, inputs, constants
        self.outputs = tuple(write.tensor for write in writes)
        self.symbols = symbols_of(shape).union(
            *(symbols_of(write.start) | write.value.symbols for write in writes),
            *(step.symbols for step in earlier),
        )
        # The tensors that have a layout. A constant is repacked to suit the kernel instead.
        self.activations = tuple(tensor for tensor in inputs if tensor not in constants) + self.outputs

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(walk(write.value for step in (*self.earlier, self) for write in step.writes))

    @cached_property
    def reductions(self) -> tuple[Reduce, ...]:
        return tuple(node for node in self.nodes if isinstance(node, Reduce))

    def __str__(self) -> str:
        targets = ", ".join(str(write.tensor) for write in self.writes)
        return (
            "".join(f"{step}; then " for step in self.earlier)
            + f"{targets} = {expression_text([write.value for write in self.writes])}"
        )


def anonymous(
    shape: Shape, writes: Sequence[Write], constants: Container[Tensor]
) -> tuple[Kernel, tuple[Tensor, ...]]:
    """The kernel that makes these writes, and the tensors that its inputs stand for."""
    inputs = tensors_read(write.value for write in writes)
    names = {
        tensor: type(tensor)(f"{'w' if tensor in constants else 'x'}{place}", tensor.shape, tensor.dtype)
        for place, tensor in enumerate(inputs)
    }
    rename = read_replacer(lambda read: Read(names[read.tensor], read.indices))
    renamed = tuple(
        Write(Tensor(f"y{place}", tensor.shape, tensor.dtype), start, rename(value))
        for place, (tensor, start, value) in enumerate(writes)
    )
    fixed = frozenset(names[tensor] for tensor in inputs if tensor in constants)
    return Kernel(shape, renamed, tuple(names.values()), fixed), inputs


def operations(values: Iterable[Expr]) -> int:
    """Arithmetic operations that the values need at typical sizes. A multiply-add is two."""
    total = 0
    for node in walk(values):
        if isinstance(node, Reduce) or (isinstance(node, Op) and node.name != "cast"):
            over, each = (node.over, 1) if isinstance(node, Reduce) else ((), 7 if node.name == "dot" else 1)
            total += each * math.prod(var.typical for var in (*over, *node.variables))
    return total
