"""What these lowerings share."""

from __future__ import annotations

from typing import Any

from ridgefuse.errors import UnsupportedError
from ridgefuse.importer.context import LOWERINGS, Context
from ridgefuse.importer.ops.common import broadcasts_to, elementwise, transpose
from ridgefuse.ir.expr import Tensor


def standard(context: Context, op: str, *inputs: Tensor | None, **attributes: Any) -> Tensor:
    """The first output of a standard operator."""
    results = LOWERINGS[op](context, *inputs, **attributes)
    first = results if isinstance(results, Tensor) else results[0]
    assert first is not None
    return first


def plus(context: Context, x: Tensor, *terms: Tensor | None) -> Tensor:
    """`x`, with each term that is given added in turn."""
    for term in filter(None, terms):
        broadcasts_to(term, x.shape)
        x = standard(context, "Add", x, term)
    return x


def times(context: Context, x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else elementwise(context, lambda value: value * factor, x)


def columns(context: Context, x: Tensor, start: int, count: int) -> Tensor:
    """A part of the last axis."""
    return context.stage((*x.shape[:-1], count), lambda *i: x[*i[:-1], i[-1] + start])


def swapped(context: Context, x: Tensor) -> Tensor:
    """`x` with its last two axes exchanged."""
    return x if x.rank < 2 else transpose(context, x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def to_channels_first(context: Context, x: Tensor, channels_last: int) -> Tensor:
    return transpose(context, x, [0, x.rank - 1, *range(1, x.rank - 1)]) if channels_last else x


def from_channels_first(context: Context, x: Tensor, channels_last: int) -> Tensor:
    return transpose(context, x, [0, *range(2, x.rank), 1]) if channels_last else x


def refuse_given(**features: object) -> None:
    """Refuse the inputs that are present, and the attributes that are set, by their names."""
    if names := [name for name, value in features.items() if value]:
        raise UnsupportedError(f"it uses {' and '.join(names)}, which cannot be compiled")
