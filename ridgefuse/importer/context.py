"""What a lowering function is given, and the table in which it is registered."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from ridgefuse.importer.regions import Regions
from ridgefuse.ir.expr import Expr, Tensor
from ridgefuse.ir.flow import NewSize
from ridgefuse.ir.types import Array

DISPATCH_WORK = 100_000  # where no Target says otherwise


class Context(Protocol):
    """The node being lowered. Errors raised while lowering it are given its name and operator."""

    node: str
    regions: Regions
    opset: int
    outputs: tuple[bool, ...]  # which of the node's outputs are named
    dequantised: dict[Tensor, tuple[Tensor, float, int]]  # from which integers, by which scale and zero point

    def stage(self, shape: Sequence[int], element: Callable[..., Expr], *, folds: bool = True) -> Tensor:
        """A new tensor whose element at `(i, j, ...)` is `element(i, j, ...)`.

        It is a constant if it can be, unless `folds` is false.
        """

    def dispatch_work(self) -> int:
        """How many terms of a reduction cost as much as one more kernel, for a choice between forms."""

    def unique_name(self) -> str:
        """A name after the node's, which no other call gives and which is the same at every import."""

    def constant(self, array: Array) -> Tensor:
        """A new constant tensor."""

    def is_constant(self, tensor: Tensor) -> bool: ...

    def varying_axes(self, tensor: Tensor) -> list[int]:
        """All of a tensor's axes but those along which its definition only repeats it."""

    def of_sizes(self, extents: Sequence[int], shape: Sequence[int]) -> Tensor:
        """An int64 tensor that holds these extents, which may be live."""

    def numbers(self, tensor: Tensor) -> list[Any]:
        """Like `value`, but flat, and with live sizes among the numbers."""

    def is_known(self, tensor: Tensor) -> bool:
        """Whether constants and live sizes decide it."""

    def elements(self, tensor: Tensor) -> list[Any]:
        """Like `numbers`, with an expression for each that a run computes from its data."""

    def new_size(self, value: Expr, most: int | None = None, hint: int = 0, among: int = 1) -> int:
        """An integer of a run as a live extent, with the model's bound on it and a likely value, if any.

        `among` counts the extents of its tensor that have no bound.
        """

    def reserve_size(self, most: int | None = None, hint: int = 0, among: int = 1) -> NewSize:
        """The first half of `new_size`, for a lowering that needs the capacity before the value."""

    def settle_size(self, size: NewSize, value: Expr) -> int: ...

    def value(self, tensor: Tensor) -> Array:
        """The value of a tensor that decides a shape or a mode. Refuses one that only a run computes."""


Lowering = Callable[..., Tensor | Sequence[Tensor | None]]
LOWERINGS: dict[str, Lowering] = {}
F = TypeVar("F", bound=Callable[..., Any])


def lowers(*ops: str) -> Callable[[F], F]:
    """Register `function(context, *inputs, **attributes)`, which returns the operator's outputs.

    An input that is left out is None. Attributes are ints, floats, str, arrays or tuples of those, or
    Subgraphs.
    """

    def register(function: F) -> F:
        LOWERINGS.update(dict.fromkeys(ops, function))
        return function

    return register
