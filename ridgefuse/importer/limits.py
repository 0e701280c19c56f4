"""The documented limits of a model. They are checked before anything of that size is allocated."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ridgefuse.errors import ModelError
from ridgefuse.ir.types import DType

MAX_NODES = 100_000  # counted after functions are expanded
MAX_RANK = 12
MAX_TENSOR_BYTES = 1 << 30  # the largest allocation that Vulkan guarantees
MAX_NESTING = 40  # of functions and branches


def check_shape(what: str, shape: Sequence[int], dtype: DType = "uint8") -> None:
    if len(shape) > MAX_RANK:
        raise ModelError(f"{what} has rank {len(shape)}, and the limit is {MAX_RANK}")
    if any(extent < 0 for extent in shape):
        raise ModelError(f"{what} has a negative dimension: {list(shape)}")
    # Empty axes count as 1, since the other axes of an empty tensor still become strides.
    if math.prod(extent or 1 for extent in shape) * np.dtype(dtype).itemsize > MAX_TENSOR_BYTES:
        raise ModelError(f"{what} has the shape {list(shape)}, which is over the limit of 1 GiB for a tensor")


def check_nodes(count: int) -> None:
    if count > MAX_NODES:
        raise ModelError(f"the model has more than {MAX_NODES:,} nodes, which is the limit")
