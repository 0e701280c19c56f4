"""Sequences and empty optionals. They exist only while importing: kernels see the tensors in them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ridgefuse.errors import ModelError
from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.types import DType


class Container(Tensor):
    """It passes through functions and branches as a tensor does. `dtype` is that of its items."""

    def __init__(self, items: tuple[Tensor, ...], dtype: DType) -> None:
        super().__init__(type(self).__name__, (len(items),), dtype)
        self.items = items


class TensorList(Container):
    """A sequence of known length."""


class Absent(Container):
    """An optional that holds nothing. One that holds a value is that value."""


def tensor_list(items: Iterable[Tensor], dtype: DType) -> TensorList:
    items = tuple(items)
    for item in items:
        if isinstance(item, Container) or item.dtype != dtype:
            raise ModelError(f"a sequence of {dtype} cannot hold {item}")
    return TensorList(items, dtype)


def contents(values: Iterable[Tensor]) -> tuple[Tensor, ...]:
    """The tensors among some values and in them."""
    return tuple(item for v in values for item in (v.items if isinstance(v, Container) else (v,)))


def refilled(values: Sequence[Tensor], tensors: Iterable[Tensor]) -> list[Tensor]:
    """The values with other contents."""
    rest = iter(tensors)
    return [
        type(v)(tuple(next(rest) for _ in v.items), v.dtype) if isinstance(v, Container) else next(rest)
        for v in values
    ]


def form(value: Tensor) -> str:
    """Values of one form can share their variables."""
    if isinstance(value, TensorList):
        return f"a sequence of [{', '.join(map(form, value.items))}]"
    return "an empty optional" if isinstance(value, Absent) else str(list(value.shape))
