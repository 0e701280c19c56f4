"""Sequences and empty optionals. They exist only while importing: kernels see the tensors in them."""

from __future__ import annotations

from collections.abc import Iterable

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
