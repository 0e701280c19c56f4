"""Operators that read at computed indices."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ridgefuse.errors import ModelError
from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.ops.common import choice, known, normalize_axis, replaced
from ridgefuse.ir.expr import Expr, Tensor, cast, const, lookup, op, require, value_of
from ridgefuse.ir.index import Index, weighted
from ridgefuse.ir.size import alike, is_live
from ridgefuse.ir.types import Array, is_float


def in_range(index: Expr, extent: int) -> Expr:
    return op("and", op("le", -extent, index), op("lt", index, extent))


def position(index: Expr, extent: int) -> Expr:
    """An ONNX index as an int32 from 0 up, in a run that fails if it is out of range."""
    narrow = cast(index, "int32")
    return require(
        op("where", op("lt", narrow, 0), narrow + extent, narrow), in_range(index, extent), "index"
    )


def positions(indices: Array, extents: int | Sequence[int]) -> Array:
    """Constant indices from 0 up. With several extents, the last axis runs over them."""
    limits = np.broadcast_to(np.asarray(extents, "int64"), indices.shape)
    outside = (indices < -limits) | (indices >= limits)
    if outside.any():
        raise ModelError(
            f"its index {indices[outside][0]} is out of range for an axis of {limits[outside][0]}"
        )
    return np.where(indices < 0, indices + limits, indices).astype("int32")


class _Picker:
    """Turns the elements of a tensor of indices into indices along one axis of the data."""

    def __init__(self, context: Context, indices: Tensor, extent: int, values: Array | None) -> None:
        if indices.size and not extent:
            raise ModelError("it has indices into an empty axis")
        self.indices, self.extent, self.constant = indices, extent, values is not None
        self.affine: Callable[[Sequence[Index]], Index] | None = None
        if values is not None and is_live(extent):
            # Only a run can tell whether they are in range.
            self.constant, steps = False, _affine(values)
            if steps and values.size and (values.min() >= 0 or values.max() < 0):
                self.affine, self.edges = steps, (int(values.min()), int(values.max()))
        elif values is not None:
            values = positions(values, extent)
            self.affine = _affine(values)
            if self.affine is None:
                self.indices = context.constant(values)

    def read(self, i: Sequence[Index], element: Callable[[Index], Expr]) -> Expr:
        if self.affine and not self.constant:
            valid = op(
                "and", *(in_range(const(edge, self.indices.dtype), self.extent) for edge in self.edges)
            )
            return require(element(self.affine(i) + self.extent * (self.edges[0] < 0)), valid, "index")
        if self.affine:
            return element(self.affine(i))
        index = self.indices[i]
        if self.constant:
            return element(lookup(index, self.extent))
        return _read_at(index, self.extent, element)


def _read_at(index: Expr, extent: int, element: Callable[[Index], Expr]) -> Expr:
    value = element(lookup(position(index, extent), extent))
    # Along an axis of one element the index is a constant, which cannot carry the check.
    return require(value, in_range(index, extent), "index") if extent == 1 else value


def _affine(values: Array) -> Callable[[Sequence[Index]], Index] | None:
    """The values as a formula of their own indices, if they step evenly along each axis."""
    steps = []
    for axis in range(values.ndim):
        differences = np.diff(values, axis=axis)
        steps.append(int(differences.flat[0]) if differences.size else 0)
        if (differences != steps[-1]).any():
            return None
    first = int(values.flat[0]) if values.size else 0
    return lambda i: weighted(zip(i, steps, strict=True), first)


def _gather(context: Context, x: Tensor, picker: _Picker, axis: int) -> Tensor:
    end = axis + picker.indices.rank
    return context.stage(
        (*x.shape[:axis], *picker.indices.shape, *x.shape[axis + 1 :]),
        lambda *i: picker.read(i[axis:end], lambda index: x[(*i[:axis], index, *i[end:])]),
    )


@lowers("Gather")
def gather(context: Context, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = normalize_axis(axis, x.rank)
    return _gather(context, x, _Picker(context, indices, x.shape[axis], known(context, indices)), axis)


def check_elements(x: Tensor, indices: Tensor, axis: int) -> None:
    pairs = enumerate(zip(indices.shape, x.shape, strict=False))
    if indices.rank != x.rank or any(own > extent for place, (own, extent) in pairs if place != axis):
        raise ModelError(f"indices of the shape {list(indices.shape)} do not fit the shape {list(x.shape)}")


@lowers("GatherElements")
def gather_elements(context: Context, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = normalize_axis(axis, x.rank)
    check_elements(x, indices, axis)
    picker = _Picker(context, indices, x.shape[axis], known(context, indices))
    return context.stage(indices.shape, lambda *i: picker.read(i, lambda index: x[replaced(i, axis, index)]))


@lowers("GatherND")
def gather_nd(context: Context, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    outer, depth = indices.rank - 1, indices.shape[-1] if indices.rank else 0
    batch = x.shape[:batch_dims]
    if not (0 <= batch_dims <= outer and indices.rank and depth <= x.rank - batch_dims) or not alike(
        batch, indices.shape[:batch_dims]
    ):
        raise ModelError(f"indices of the shape {list(indices.shape)} do not fit the shape {list(x.shape)}")
    extents = x.shape[batch_dims : batch_dims + depth]
    if indices.size and 0 in extents:
        raise ModelError("it has indices into an empty axis")
    values = None if is_live(*extents) else known(context, indices)
    pickers = []
    if values is not None:
        for place, extent in enumerate(extents):
            column = context.constant(np.array(values[..., place]))
            pickers.append(_Picker(context, column, extent, values[..., place]))
        if sum(picker.affine is None for picker in pickers) > 2:
            # One table of tuples then stands in for a table per axis, to keep the reads few.
            indices, pickers = context.constant(positions(values, extents)), []

    def element(i: Sequence[Index], chosen: tuple[Index, ...]) -> Expr:
        if (place := len(chosen)) == depth:
            return x[(*i[:batch_dims], *chosen, *i[outer:])]
        if pickers:
            return pickers[place].read(i[:outer], lambda index: element(i, (*chosen, index)))
        return _read_at(
            indices[(*i[:outer], place)], extents[place], lambda index: element(i, (*chosen, index))
        )

    return context.stage((*indices.shape[:-1], *x.shape[batch_dims + depth :]), lambda *i: element(i, ()))


@lowers("OneHot")
def one_hot(context: Context, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    axis, classes = normalize_axis(axis, indices.rank + 1), int(context.value(depth).item())
    if values.shape != (2,):
        raise ModelError(f"it needs two values, but has the shape {list(values.shape)}")
    fixed = known(context, values)
    off, on = (values[place] if fixed is None else const(fixed[place], values.dtype) for place in (0, 1))

    def element(*i: Index) -> Expr:
        index = indices[(*i[:axis], *i[axis + 1 :])]
        if is_float(index.dtype):  # bounded first, since converting a huge float is undefined
            index = op("min", op("max", cast(index, "float32"), -2 * classes), 2 * classes)
        index = cast(index, "int64" if index.dtype in ("int64", "uint32", "uint64") else "int32")
        hot = op("eq", index, value_of(i[axis], index.dtype))
        if context.opset >= 11:
            hot = op("or", hot, op("eq", index, value_of(i[axis] - classes, index.dtype)))
        return op("where", hot, on, off)

    return context.stage((*indices.shape[:axis], classes, *indices.shape[axis:]), element)


@lowers("ReverseSequence")
def reverse_sequence(
    context: Context, x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    choice("time_axis", time_axis, 1 - choice("batch_axis", batch_axis, 0, 1))
    if x.rank < 2 or not alike(lengths.shape, [x.shape[batch_axis]]):
        raise ModelError(f"lengths of the shape {list(lengths.shape)} do not fit the shape {list(x.shape)}")
    steps = x.shape[time_axis]

    def element(*i: Index) -> Expr:
        given, step = lengths[i[batch_axis]], value_of(i[time_axis])
        length = cast(given, "int32")
        origin = lookup(op("where", op("lt", step, length), length - 1 - step, step), steps)
        valid = op("and", op("le", 0, given), op("le", given, steps))
        return require(x[replaced(i, time_axis, origin)], valid, "index")

    return context.stage(x.shape, element)
