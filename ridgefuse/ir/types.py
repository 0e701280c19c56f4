"""Logical types, which are numpy's names, and how a device computes with and stores them."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
DType = str
Arithmetic = Literal["float", "int", "bool"]

# The types that kernels can hold. Other numpy types may appear only where constants are folded.
DEVICE_TYPES = ("float32", "float16", "int64", "int32", "int16", "uint16", "int8", "uint8", "bool")
INT_MIN, INT_MAX = -(1 << 31), (1 << 31) - 1


def is_float(dtype: DType) -> bool:
    return "float" in dtype


def arithmetic(dtype: DType) -> Arithmetic:
    """The 32-bit GLSL type that computes with `dtype`."""
    return "float" if is_float(dtype) else "bool" if dtype == "bool" else "int"


def per_word(dtype: DType) -> int:
    """How many values fit in a 32-bit word when packed."""
    return max(4 // np.dtype(dtype).itemsize, 1)
