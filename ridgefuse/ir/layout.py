"""How a tensor's elements lie in a buffer."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.index import Index, flatten
from ridgefuse.ir.size import capacities
from ridgefuse.ir.types import Array, DType, Shape, bytes_of

# Buffers are whole multiples of the widest access, so a vector at the end never leaves one.
WIDEST_WORDS = 8


@dataclass(frozen=True)
class Layout:
    """Axes from outermost to innermost, and then perhaps a block of one of them: `n,c/8,h,w,c%8`.

    A last block that the axis does not fill has padding lanes, which no kernel reads as values. Nor does one
    read what lies between a live extent and its capacity.
    """

    order: tuple[int, ...]
    block_axis: int = 0
    block: int = 1
    packed: bool = False  # values of a small type share a word; otherwise each has its own

    @property
    def is_plain(self) -> bool:
        return self.block == 1 and self.order == tuple(range(len(self.order)))

    def digits(self, shape: Shape) -> Shape:
        room = capacities(shape)
        outer = [-(-room[axis] // self._step(axis)) for axis in self.order]
        return (*outer, self.block)

    def position(self, indices: Sequence[Index], shape: Shape) -> Index:
        if self.block == 1:
            return flatten([indices[axis] for axis in self.order], self.digits(shape)[:-1])
        outer = [indices[axis] // self._step(axis) for axis in self.order]
        return flatten([*outer, indices[self.block_axis] % self.block], self.digits(shape))

    def elements(self, shape: Shape) -> int:
        return math.prod(self.digits(shape))

    def bytes(self, tensor: Tensor) -> int:
        return 4 * words(self.elements(tensor.shape), tensor.dtype, self.packed)

    def decode(self, stored: builtins.bytes, tensor: Tensor) -> Array:
        """A stored tensor in its logical order and type."""
        word = "float32" if tensor.dtype.startswith("float") else "int32"
        values = np.frombuffer(
            stored, tensor.dtype if self.packed or np.dtype(tensor.dtype).itemsize > 4 else word
        )
        digits = values[: self.elements(tensor.shape)].reshape(self.digits(tensor.shape))
        places = [self.order.index(axis) for axis in range(tensor.rank)]
        places.insert(self.block_axis + 1, tensor.rank)
        padded = [
            -(-extent // self._step(axis)) * self._step(axis) for axis, extent in enumerate(tensor.shape)
        ]
        whole = digits.transpose(places).reshape(padded)
        with np.errstate(over="ignore"):
            return np.asarray(whole[tuple(map(slice, tensor.shape))]).astype(tensor.dtype)

    def _step(self, axis: int) -> int:
        return self.block if axis == self.block_axis else 1

    def __str__(self) -> str:
        names = "nchw" if len(self.order) == 4 else [f"d{axis}" for axis in range(len(self.order))]
        digits = [names[a] + (f"/{self.block}" if self._step(a) > 1 else "") for a in self.order]
        digits += [f"{names[self.block_axis]}%{self.block}"] if self.block > 1 else []
        return (",".join(digits) or "scalar") + (" packed" if self.packed else "")


def plain(rank: int) -> Layout:
    return Layout(tuple(range(rank)))


def port_bytes(tensor: Tensor) -> int:
    """The size of the buffer of an input or an output, whose elements lie in their own width."""
    return 4 * words(tensor.room, tensor.dtype, packed=True)


def blocked(rank: int, axis: int, block: int) -> Layout:
    return Layout(tuple(range(rank)), axis, block)


def innermost(rank: int, axis: int) -> Layout:
    """Channels-last, for channels on `axis`."""
    return Layout((*(other for other in range(rank) if other != axis), axis))


def words(elements: int, dtype: DType, packed: bool) -> int:
    return max(-(-bytes_of(elements, dtype, packed) // (4 * WIDEST_WORDS)), 1) * WIDEST_WORDS
