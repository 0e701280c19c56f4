"""MatMul and Gemm."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from ridgefuse.errors import ModelError, UnsupportedError
from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.ops.common import at as broadcast_read
from ridgefuse.importer.ops.common import (
    broadcast_shapes,
    broadcasts_to,
    widened,
)
from ridgefuse.importer.ops.reduce_rows import Indices, converted, need_one_type
from ridgefuse.ir.expr import Expr, Tensor, as_result, reduce
from ridgefuse.ir.index import ZERO, Index
from ridgefuse.ir.size import agreed
from ridgefuse.ir.types import is_float

T = TypeVar("T")
# Gives the value that a product uses for a tensor's element.
Loader = Callable[[Tensor, Indices], Expr]


def load_wide(tensor: Tensor, at: Indices) -> Expr:
    return widened(tensor[at])


def matrix_product(
    context: Context, a: Tensor, b: Tensor, load_a: Loader = load_wide, load_b: Loader = load_wide
) -> Tensor:
    """The stage for numpy's `a @ b`."""
    if not a.rank or not b.rank or agreed(a.shape[-1], b.shape[-min(b.rank, 2)]) is None:
        raise ModelError(f"the shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()

    def batch_of(tensor: Tensor, i: Indices) -> Indices:
        own = tensor.shape[:-2]
        pairs = zip(own, i[len(batch) - len(own) : len(batch)], strict=True)
        return [ZERO if extent == 1 else index for extent, index in pairs]

    def element(*i: Index) -> Expr:
        row, column = i[len(batch) : len(batch) + len(rows)], i[len(batch) + len(rows) :]
        return reduce(
            "add",
            a.shape[-1:],
            lambda k: load_a(a, [*batch_of(a, i), *row, k]) * load_b(b, [*batch_of(b, i), k, *column]),
        )

    return context.stage((*batch, *rows, *columns), element)


@lowers("MatMul")
def matmul(context: Context, a: Tensor, b: Tensor) -> Tensor:
    need_one_type(a, b)
    return converted(context, matrix_product(context, a, b), a.dtype)


@lowers("Gemm")
def gemm(
    context: Context,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    need_one_type(a, b, c)

    def of_a(items: Sequence[T]) -> tuple[T, ...]:
        return (*items[:-2], *items[-2:][:: -1 if transA else 1])

    def of_b(items: Sequence[T]) -> tuple[T, ...]:
        return tuple(items[:: -1 if transB else 1])

    shape_a, shape_b = of_a(a.shape), of_b(b.shape)
    ranks_fit = b.rank == 2 and (a.rank >= 1 if context.opset >= 29 else a.rank == 2)
    if not ranks_fit or agreed(shape_a[-1], shape_b[0]) is None:
        raise ModelError(f"{list(shape_a)} and {list(shape_b)} are not matrices that can be multiplied")
    shape = (*shape_a[:-1], shape_b[1])
    if c is not None:
        broadcasts_to(c, shape)
    if not is_float(a.dtype) and not (float(alpha).is_integer() and float(beta).is_integer()):
        raise UnsupportedError("integers cannot be scaled by a fraction: cast the inputs to float")

    def term(i: Indices, k: Index) -> Expr:
        return widened(a[of_a([*i[:-1], k])]) * widened(b[of_b([k, i[-1]])])

    product = context.stage(shape, lambda *i: reduce("add", shape_b[:1], lambda k: term(i, k)))
    scaled = product if alpha == 1 else context.stage(shape, lambda *i: product[i] * alpha)
    if c is None or beta == 0:
        return converted(context, scaled, a.dtype)
    return context.stage(
        shape, lambda *i: as_result(scaled[i] + widened(broadcast_read(c, i)) * beta, a.dtype)
    )
