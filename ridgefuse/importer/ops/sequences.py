"""Operators on sequences of known length and on optionals. Only splitting and joining make stages."""

from __future__ import annotations

from itertools import accumulate

from onnx import TypeProto

from ridgefuse.errors import ModelError
from ridgefuse.importer.containers import Absent, TensorList, tensor_list
from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.limits import check_nodes
from ridgefuse.importer.ops.common import integers, normalize_axis, replaced, reshape, single
from ridgefuse.importer.ops.slicing import concat
from ridgefuse.importer.weights import dtype_name
from ridgefuse.ir.expr import Tensor, const


def _place(context: Context, sequence: TensorList, position: Tensor, *, past_end: bool = False) -> int:
    single(position)
    (place,), length = integers(context, position), len(sequence.items)
    if not -length <= place < length + past_end:
        raise ModelError(f"position {place} is outside a sequence of {length}")
    return place + length if place < 0 else place


@lowers("SequenceConstruct")
def sequence_construct(context: Context, *items: Tensor) -> Tensor:
    return tensor_list(items, items[0].dtype)


@lowers("SequenceEmpty")
def sequence_empty(context: Context, *, dtype: int = 1) -> Tensor:
    return tensor_list((), dtype_name(dtype))


@lowers("SequenceLength")
def sequence_length(context: Context, sequence: TensorList) -> Tensor:
    return context.stage((), lambda: const(len(sequence.items), "int64"))


@lowers("SequenceAt")
def sequence_at(context: Context, sequence: TensorList, position: Tensor) -> Tensor:
    return sequence.items[_place(context, sequence, position)]


@lowers("SequenceInsert")
def sequence_insert(
    context: Context, sequence: TensorList, x: Tensor, position: Tensor | None = None
) -> Tensor:
    items = list(sequence.items)
    items.insert(_place(context, sequence, position, past_end=True) if position else len(items), x)
    return tensor_list(items, sequence.dtype)


@lowers("SequenceErase")
def sequence_erase(context: Context, sequence: TensorList, position: Tensor | None = None) -> Tensor:
    items = list(sequence.items)
    if not items:
        raise ModelError("its sequence is empty")
    del items[_place(context, sequence, position) if position else -1]
    return tensor_list(items, sequence.dtype)


@lowers("SplitToSequence")
def split_to_sequence(
    context: Context, x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> Tensor:
    axis = normalize_axis(axis, x.rank)
    extent, sizes = x.shape[axis], integers(context, split) if split else (1,)
    if (not split or not split.rank) and (chunk := sizes[0]) > 0:
        check_nodes(extent // chunk)
        sizes = tuple(min(chunk, extent - start) for start in range(0, extent, chunk))
    if sum(sizes) != extent or min(sizes, default=0) < 0:
        raise ModelError(f"an axis of {extent} cannot be split into {list(sizes)}")

    def piece(start: int, size: int) -> Tensor:
        if split or keepdims:
            return context.stage(
                replaced(x.shape, axis, size), lambda *i: x[replaced(i, axis, i[axis] + start)]
            )
        return context.stage(x.shape[:axis] + x.shape[axis + 1 :], lambda *i: x[*i[:axis], start, *i[axis:]])

    return tensor_list(map(piece, accumulate(sizes, initial=0), sizes), x.dtype)


@lowers("ConcatFromSequence")
def concat_from_sequence(context: Context, sequence: TensorList, *, axis: int, new_axis: int = 0) -> Tensor:
    items = list(sequence.items)
    if not items:
        raise ModelError("its sequence is empty")
    if new_axis:
        axis = normalize_axis(axis, items[0].rank + 1)
        items = [reshape(context, item, (*item.shape[:axis], 1, *item.shape[axis:])) for item in items]
    return concat(context, *items, axis=axis)


@lowers("Optional")
def optional(context: Context, x: Tensor | None = None, *, type: TypeProto | None = None) -> Tensor:
    if x is not None:
        return x
    if type is None:
        raise ModelError("it needs an input or a type")
    kind = type.sequence_type.elem_type if type.HasField("sequence_type") else type
    return Absent((), dtype_name(kind.tensor_type.elem_type))


@lowers("OptionalHasElement")
def optional_has_element(context: Context, x: Tensor | None = None) -> Tensor:
    return context.stage((), lambda: const(x is not None and not isinstance(x, Absent), "bool"))


@lowers("OptionalGetElement")
def optional_get_element(context: Context, x: Tensor) -> Tensor:
    if isinstance(x, Absent):
        raise ModelError("its optional is empty")
    return x
