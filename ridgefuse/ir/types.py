"""Logical types, which are numpy's names, and how a device computes with and stores them."""

from __future__ import annotations

from typing import Any, Literal

import ml_dtypes  # noqa: F401 - gives numpy the names of the small types
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
DType = str
Arithmetic = Literal["float", "int", "bool"]

# The types that kernels hold.
WIDE_TYPES = ("int64", "float64")  # as pairs of words
DEVICE_TYPES = (*WIDE_TYPES, "float32", "float16", "int32", "int16", "uint16", "int8", "uint8", "bool")
_SMALL_FLOATS = (
    "bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn"
)
# The importer puts one of those in the place of each of these. Any other may appear only in constants.
CARRIERS = {
    **dict.fromkeys(_SMALL_FLOATS.split(), "float32"),
    **{"uint64": "int64", "uint32": "int32"},
    **{"int4": "int8", "int2": "int8", "uint4": "uint8", "uint2": "uint8"},
}
PORT_TYPES = (*DEVICE_TYPES, *CARRIERS)  # those of a model's inputs and outputs
TINY_INTEGERS = {"int4": 4, "uint4": 4, "int2": 2, "uint2": 2}  # and their bits; weights stay so small
BYTE_TYPES = ("int8", "uint8")
INT_MIN, INT_MAX = -(1 << 31), (1 << 31) - 1


def is_float(dtype: DType) -> bool:
    return "float" in dtype


def arithmetic(dtype: DType) -> Arithmetic:
    """The kind of its values, which below 64 bits is the GLSL type that computes with them."""
    return "float" if is_float(dtype) else "bool" if dtype == "bool" else "int"


def carrier(dtype: DType) -> DType:
    return CARRIERS.get(dtype, dtype)


def stored(dtype: DType) -> DType:
    """The type in which an input's or an output's elements lie on a device."""
    return carrier(dtype) if dtype in TINY_INTEGERS else dtype


def working(dtype: DType) -> DType:
    """The type of numpy's own that holds every value of `dtype`, and in which numpy computes with it."""
    return dtype if dtype in ("uint64", "uint32") else "float32" if dtype == "float16" else carrier(dtype)


def past_word(array: Array) -> float | None:
    """A value of a 64-bit array that is outside the range of 32 bits, if there is one."""
    if array.dtype == "int64" and array.size:
        return next(
            (end for end in (int(array.min()), int(array.max())) if not INT_MIN <= end <= INT_MAX), None
        )
    if array.dtype == "float64":
        with np.errstate(over="ignore"):
            return next(map(float, array[np.isinf(array.astype(np.float32)) & np.isfinite(array)]), None)
    return None


def bits_of(dtype: DType) -> int:
    return TINY_INTEGERS.get(dtype) or 8 * np.dtype(dtype).itemsize


def per_word(dtype: DType) -> int:
    """How many values fit in a 32-bit word when packed."""
    return max(32 // bits_of(dtype), 1)


def bytes_of(elements: int, dtype: DType, packed: bool) -> int:
    """Unless they are packed, small values have a word each."""
    return -(-elements * max(bits_of(dtype), 1 if packed else 32) // 8)
