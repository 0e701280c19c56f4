"""What many lowerings share: axes, broadcasting, views, and checks of their operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise, product
from typing import TypeVar

from ridgefuse.errors import ModelError, UnsupportedError
from ridgefuse.importer.context import Context
from ridgefuse.importer.refusals import MissingWeights
from ridgefuse.ir.expr import Expr, Tensor, cast
from ridgefuse.ir.index import ZERO, Index, flatten, unflatten
from ridgefuse.ir.size import agreed, alike, extent_at, is_live, symbols_of
from ridgefuse.ir.types import Array, Shape, working

T = TypeVar("T")


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ModelError(f"axis {axis} is outside a tensor of rank {rank}")
    return int(axis) % rank


def normalize_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    """Non-negative axes, in the order given."""
    result = tuple(normalize_axis(axis, rank) for axis in axes)
    if len(set(result)) != len(result):
        raise ModelError(f"the axes {list(axes)} name one axis twice")
    return result


def distinct_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    """Non-negative axes, for an operator to which naming one twice makes no difference."""
    return tuple(sorted({normalize_axis(axis, rank) for axis in axes}))


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    result = []
    for place in range(-max(map(len, shapes)), 0):
        common: int | None = 1
        for extent in (shape[place] for shape in shapes if len(shape) >= -place and shape[place] != 1):
            common = extent if common == 1 else None if common is None else agreed(common, extent)
        if common is None:
            listed = " and ".join(str(list(shape)) for shape in shapes)
            raise ModelError(f"the shapes {listed} cannot be broadcast together")
        result.append(common)
    return tuple(result)


def broadcasts_to(tensor: Tensor, shape: Sequence[int]) -> None:
    """Refuse a tensor that cannot be read as one of `shape`."""
    if not alike(broadcast_shapes(tensor.shape, shape), shape):
        raise ModelError(f"the shape {list(tensor.shape)} cannot be broadcast to {list(shape)}")


def at(tensor: Tensor, indices: Sequence[Index]) -> Expr:
    """A read under numpy's broadcasting: aligned at the last axis, and axes of extent 1 repeat."""
    own = indices[len(indices) - tensor.rank :]
    return tensor[[ZERO if extent == 1 else index for index, extent in zip(own, tensor.shape, strict=True)]]


def elements(tensor: Tensor) -> Callable[..., Expr]:
    return lambda *i: tensor[i]


def replaced(items: Sequence[T], axis: int, item: T) -> tuple[T, ...]:
    """A shape or indices with another entry at a non-negative `axis`."""
    return (*items[:axis], item, *items[axis + 1 :])


def reshaped(tensor: Tensor, shape: Sequence[int], indices: Sequence[Index]) -> Expr:
    """The element at `indices` of `tensor` seen in another shape, without a stage for the view."""
    groups = _groups(tensor.shape, shape)
    return tensor[
        [i for old, new in groups for i in unflatten(flatten(indices[new], shape[new]), tensor.shape[old])]
    ]


def _groups(old: Sequence[int], new: Sequence[int]) -> list[tuple[slice, slice]]:
    """Runs of axes that hold the same elements. Only a live size needs them: it divides no other."""
    edges = [(0, 0)]
    for first, second in product(range(1, len(old)), range(1, len(new))) if is_live(*old, *new) else ():
        start, other_start = edges[-1]
        if first > start and second > other_start:
            a, b = math.prod(old[start:first]), math.prod(new[other_start:second])
            same = extent_at(a, {}) == extent_at(b, {}) and symbols_of([a]) == symbols_of([b])
            if same and (a == b or extent_at(a, {}) > 1) and agreed(a, b) is not None:
                edges.append((first, second))
    return [(slice(a, c), slice(b, d)) for (a, b), (c, d) in pairwise([*edges, (len(old), len(new))])]


def reshape(context: Context, tensor: Tensor, shape: Sequence[int]) -> Tensor:
    before, after = _groups(tensor.shape, shape)[-1]
    if agreed(math.prod(tensor.shape[before]), math.prod(shape[after])) is None:
        raise ModelError(f"the shape {list(tensor.shape)} cannot be reshaped to {list(shape)}")
    if tuple(shape) == tensor.shape:
        return tensor
    return context.stage(shape, lambda *i: reshaped(tensor, shape, i))


def transpose(context: Context, tensor: Tensor, order: Sequence[int]) -> Tensor:
    if sorted(order) != list(range(tensor.rank)):
        raise ModelError(f"{list(order)} is not an order of the axes of the shape {list(tensor.shape)}")
    if list(order) == sorted(order):
        return tensor
    places = [list(order).index(axis) for axis in range(tensor.rank)]
    shape = [tensor.shape[axis] for axis in order]
    return context.stage(shape, lambda *i: tensor[[i[place] for place in places]])


def widened(value: Expr) -> Expr:
    """A smaller float as float32, for sums and long formulas; any other as it is."""
    return cast(value, "float32") if working(value.dtype) == "float32" else value


def integers(context: Context, tensor: Tensor) -> tuple[int, ...]:
    """The elements of a tensor that holds a shape, axes or counts. Some may be live sizes."""
    return tuple(context.numbers(_of_integers(tensor)))


def integer_elements(context: Context, tensor: Tensor) -> list[int | Expr]:
    """Like `integers`, with an int64 expression for each that a run computes from its data."""
    return [cast(n, "int64") if isinstance(n, Expr) else n for n in context.elements(_of_integers(tensor))]


def _of_integers(tensor: Tensor) -> Tensor:
    if "int" not in tensor.dtype:
        raise ModelError(f"{tensor.name!r} must hold integers, but is {tensor.dtype}")
    return tensor


def computed_extents(context: Context, numbers: Sequence[int | Expr]) -> list[int]:
    """With a computed size for each expression. Equal ones get the same."""
    among, known = sum(isinstance(each, Expr) for each in numbers), context.regions.remembered
    for each in numbers:
        if isinstance(each, Expr) and each not in known:
            known[each] = context.new_size(each, among=among)
    return [known[each] if isinstance(each, Expr) else each for each in numbers]


def one_integer(context: Context, name: str, tensor: Tensor) -> int:
    if tensor.size != 1:
        raise ModelError(f"{name} must be one integer, but has the shape {list(tensor.shape)}")
    return integers(context, tensor)[0]


def single(tensor: Tensor) -> Expr:
    """The element of a tensor that must have exactly one."""
    if tensor.size != 1:
        raise ModelError(f"{tensor.name!r} must hold one value, but has the shape {list(tensor.shape)}")
    return tensor[(ZERO,) * tensor.rank]


def choice(attribute: str, value: T, *known: T) -> T:
    """An attribute's value, which must be one of those that the lowering knows."""
    if value not in known:
        raise UnsupportedError(f"{attribute}={value!r} is not one of {', '.join(map(repr, known))}")
    return value


def elementwise(context: Context, formula: Callable[..., Expr], *tensors: Tensor) -> Tensor:
    shape = broadcast_shapes(*(tensor.shape for tensor in tensors))
    return context.stage(shape, lambda *i: formula(*(at(tensor, i) for tensor in tensors)))


def known(context: Context, tensor: Tensor) -> Array | None:
    """A tensor's value if it can be had now, for a lowering that does better with it but can do without."""
    try:
        return context.value(tensor) if context.is_constant(tensor) else None
    except MissingWeights:
        return None
