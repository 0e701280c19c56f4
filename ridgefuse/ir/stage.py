"""A stage: one tensor, or one box of it, defined element by element."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from ridgefuse.ir.expr import Expr, Read, Tensor, substitute
from ridgefuse.ir.index import Index, Var
from ridgefuse.ir.node import Node, walk
from ridgefuse.ir.size import as_extent, is_live
from ridgefuse.ir.text import expression_text
from ridgefuse.ir.types import Shape


def axes(shape: Sequence[int]) -> tuple[Var, ...]:
    """The variables in which the body of a stage of this shape is written."""
    return tuple(Var(f"i{place}", extent) for place, extent in enumerate(shape))


def tensors_read(roots: Iterable[Node]) -> tuple[Tensor, ...]:
    return tuple(dict.fromkeys(node.tensor for node in walk(roots) if type(node) is Read))


@dataclass(frozen=True)
class Box:
    """The part of a tensor that a stage writes, where several write it (a Concat)."""

    start: Shape
    shape: Shape


@dataclass(frozen=True, eq=False)
class Stage:
    output: Tensor
    body: Expr
    nodes: tuple[str, ...] = ()  # the ONNX nodes that it came from
    box: Box | None = None

    @property
    def shape(self) -> Shape:
        return self.box.shape if self.box else self.output.shape

    @property
    def is_live(self) -> bool:
        """Whether a run's sizes decide it, so that it cannot be a constant."""
        return bool(self.body.symbols) or is_live(*self.shape)

    @cached_property
    def inputs(self) -> tuple[Tensor, ...]:
        return tensors_read([self.body])

    def at(self, indices: Sequence[Index]) -> Expr:
        """The element at `indices`."""
        pairs = zip(axes(self.shape), indices, strict=True)
        return substitute(self.body, {var: index for var, index in pairs if var.index is not index})

    def __str__(self) -> str:
        box = f" from {list(self.box.start)} for {list(self.box.shape)}" if self.box else ""
        return f"{self.output}{box} = {expression_text([self.body])}"


def define(name: str, shape: Sequence[int], element: Callable[..., Expr], nodes: Sequence[str] = ()) -> Stage:
    """The stage whose element at `(i, j, ...)` is `element(i, j, ...)`."""
    extents = tuple(map(as_extent, shape))
    body = element(*(var.index for var in axes(extents)))
    return Stage(Tensor(name, extents, body.dtype), body, tuple(nodes))
