"""Rows: the sets of elements that a reduction combines, shared by every operator that reduces."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ridgefuse.errors import ModelError, UnsupportedError
from ridgefuse.importer.context import Context
from ridgefuse.importer.ops.common import (
    widened,
)
from ridgefuse.ir.expr import Expr, Reducer, Tensor, as_result, op, reduce, value_of
from ridgefuse.ir.index import ZERO, Index, flatten
from ridgefuse.ir.size import alike
from ridgefuse.ir.types import DType, Shape, is_float

Indices = Sequence[Index]


@dataclass(frozen=True)
class Rows:
    """A tensor split into rows, each of which is reduced to one element of a tensor of `shape`."""

    shape: Shape
    extents: Shape  # of one row
    element: Callable[[Indices, Indices], Indices]  # from a row and a place in it to the tensor's indices
    row: Callable[[Indices], Indices]  # from the tensor's indices to their row
    place: Callable[[Indices], Indices]  # from the tensor's indices to their place in that row

    @property
    def length(self) -> int:
        return math.prod(self.extents)

    def position(self, at: Indices) -> Expr:
        """How many elements of its row come before the one `at` these indices."""
        return value_of(flatten(self.place(at), self.extents))

    def reduce(self, context: Context, reducer: Reducer, term: Callable[[Indices], Expr]) -> Tensor:
        """A stage that reduces `term(indices)` over each row."""
        return context.stage(
            self.shape, lambda *row: reduce(reducer, self.extents, lambda *k: term(self.element(row, k)))
        )

    def mean(self, context: Context, term: Callable[[Indices], Expr]) -> Tensor:
        total = self.reduce(context, "add", term)
        return context.stage(self.shape, lambda *row: total[row] / self.length)


def rows_along(shape: Shape, axes: Sequence[int], keepdims: bool = True) -> Rows:
    """The rows that run along `axes`, which are distinct and not negative."""
    along = sorted(axes)
    kept = [axis for axis in range(len(shape)) if keepdims or axis not in along]

    def element(row: Indices, place: Indices) -> Indices:
        found = dict(zip(kept, row, strict=True)) | dict(zip(along, place, strict=True))
        return [found[axis] for axis in range(len(shape))]

    return Rows(
        tuple(1 if axis in along else shape[axis] for axis in kept),
        tuple(shape[axis] for axis in along),
        element,
        lambda at: [ZERO if axis in along else at[axis] for axis in kept],
        lambda at: [at[axis] for axis in along],
    )


def converted(context: Context, x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else context.stage(x.shape, lambda *i: as_result(x[i], dtype))


def need_floats(*tensors: Tensor | None) -> None:
    for tensor in tensors:
        if tensor is not None and not is_float(tensor.dtype):
            raise ModelError(f"it needs floating-point inputs, but one is {tensor.dtype}")
        need_one_type(tensor)


def need_one_type(*tensors: Tensor | None) -> None:
    dtypes = list(dict.fromkeys(tensor.dtype for tensor in tensors if tensor is not None))
    if len(dtypes) > 1 or dtypes == ["bool"]:
        raise ModelError(f"it needs inputs of one numeric type, but they are {' and '.join(dtypes)}")
    if dtypes and is_float(dtypes[0]) and dtypes[0] not in ("bfloat16", "float16", "float32", "float64"):
        raise UnsupportedError(f"it cannot compute with {dtypes[0]}: export the model in float32 or float16")


def need_shape(name: str, tensor: Tensor | None, shape: Sequence[int]) -> None:
    if tensor is not None and not alike(tensor.shape, shape):
        raise ModelError(f"{name} must have the shape {list(shape)}, but has {list(tensor.shape)}")


def is_extreme(value: Expr, extreme: Expr) -> Expr:
    """Whether `value` is what made its row's maximum or minimum. A NaN makes both."""
    same = op("eq", value, extreme)
    return op("or", same, op("isnan", value)) if is_float(value.dtype) else same


def extreme_position(context: Context, x: Tensor, rows: Rows, reducer: Reducer, last: bool = False) -> Tensor:
    """The int32 position of the first, or last, maximum or minimum of each row."""
    extreme = rows.reduce(context, reducer, lambda at: widened(x[at]))

    def candidate(at: Indices) -> Expr:
        found = is_extreme(widened(x[at]), extreme[rows.row(at)])
        return op("where", found, rows.position(at), 0 if last else rows.length - 1)

    return rows.reduce(context, "max" if last else "min", candidate)
