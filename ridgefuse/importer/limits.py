"""The documented limits of a model. They are checked before anything of that size is allocated."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ridgefuse.errors import ModelError
from ridgefuse.ir.size import capacity
from ridgefuse.ir.types import INT_MAX, DType

MAX_NODES = 1_000_000  # counted after functions are expanded
MAX_RANK = 24  # a stage's axes and those of its sum must fit in numpy's 64
MAX_ELEMENTS = INT_MAX  # kernels count positions in 32 bits
MAX_TENSOR_BYTES = 8 << 30  # as many float32 values take
MAX_NESTING = 40  # of functions and branches


class TooLarge(ModelError):
    """A tensor is past the limit."""


def check_shape(what: str, shape: Sequence[int], dtype: DType = "uint8") -> None:
    if len(shape) > MAX_RANK:
        raise ModelError(f"{what} has rank {len(shape)}, and the limit is {MAX_RANK}")
    if any(extent < 0 for extent in shape):
        raise ModelError(f"{what} has a negative dimension: {list(shape)}")
    # Empty axes count as 1, since the other axes of an empty tensor still become strides.
    elements = math.prod(capacity(extent) or 1 for extent in shape)
    if elements > MAX_ELEMENTS or elements * np.dtype(dtype).itemsize > MAX_TENSOR_BYTES:
        raise TooLarge(
            f"{what} has the shape {list(shape)}, which is over the limit for a tensor: "
            f"{MAX_ELEMENTS:,} elements, and {MAX_TENSOR_BYTES >> 30} GiB"
        )


def check_nodes(count: int) -> None:
    if count > MAX_NODES:
        raise ModelError(f"the model has more than {MAX_NODES:,} nodes, which is the limit")
