"""Operators that make a tensor from attributes and shapes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ridgefuse.errors import ModelError, UnsupportedError
from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.ops.common import choice, integers, single
from ridgefuse.importer.weights import dtype_name
from ridgefuse.ir.expr import Tensor, as_result, const, guard, value_of
from ridgefuse.ir.types import Array, is_float


@lowers("Constant")
def constant(context: Context, **attributes: Any) -> Tensor:
    if len(attributes) != 1:
        raise ModelError("it needs exactly one value")
    ((name, value),) = attributes.items()
    if "string" in name:
        raise UnsupportedError("strings are not supported")
    return context.constant(
        np.asarray(value, "float32" if "float" in name else "int64" if "int" in name else None)
    )


@lowers("ConstantOfShape")
def constant_of_shape(context: Context, shape: Tensor, *, value: Array | None = None) -> Tensor:
    fill = context.constant(np.zeros(1, "float32") if value is None else value)
    return context.stage(integers(context, shape), lambda *_: single(fill))


@lowers("Shape")
def shape_(context: Context, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return context.constant(np.array(x.shape[start:end], "int64"))


@lowers("Size")
def size(context: Context, x: Tensor) -> Tensor:
    return context.constant(np.array(x.size, "int64"))


@lowers("EyeLike")
def eye_like(context: Context, x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    if x.rank != 2:
        raise ModelError(f"it needs a matrix, but has the shape {list(x.shape)}")
    one = const(1, x.dtype if dtype is None else dtype_name(dtype))
    return context.stage(x.shape, lambda row, column: guard(column - row - k, 1, one, 0))


@lowers("Range")
def range_(context: Context, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    choice("stash_type", stash_type, 1)
    first, last, step = (context.value(tensor).item() for tensor in (start, limit, delta))
    if step == 0:
        raise ModelError("its delta is 0")
    count = math.ceil((last - first) / step) if is_float(start.dtype) else -((first - last) // step)
    working = "float32" if start.dtype in ("float16", "bfloat16") else start.dtype
    return context.stage(
        [max(count, 0)], lambda i: as_result(value_of(i, working) * step + first, start.dtype)
    )


@lowers("NonZero")
def non_zero(context: Context, x: Tensor) -> Tensor:
    if not context.is_constant(x):
        raise UnsupportedError("the shape of its result depends on the data")
    return context.constant(np.argwhere(context.value(x)).T.astype("int64", order="C"))
