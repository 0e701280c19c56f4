"""Det, by Gaussian elimination with partial pivoting. Each column takes its own stages."""

from __future__ import annotations

from ridgefuse.errors import ModelError, UnsupportedError
from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.ops.common import widened
from ridgefuse.importer.ops.reduce_rows import converted, extreme_position, need_floats, rows_along
from ridgefuse.ir.expr import Expr, Tensor, const, lookup, op, value_of
from ridgefuse.ir.index import Index

_MOST_ROWS = 128


@lowers("Det")
def det(context: Context, x: Tensor) -> Tensor:
    need_floats(x)
    if x.rank < 2 or x.shape[-1] != x.shape[-2]:
        raise ModelError(f"it needs square matrices, but has the shape {list(x.shape)}")
    if x.shape[-1] > _MOST_ROWS:
        raise UnsupportedError(f"its matrices have {x.shape[-1]:,} rows, and the limit is {_MOST_ROWS}")
    rest = context.stage(x.shape, lambda *i: widened(x[i]))
    product = context.stage(x.shape[:-2], lambda *_: const(1, rest.dtype))
    for _ in range(x.shape[-1]):
        rest, product = _eliminated(context, rest, product)
    return converted(context, product, x.dtype)


def _eliminated(context: Context, m: Tensor, product: Tensor) -> tuple[Tensor, Tensor]:
    """The matrices without their first column and its pivot's row, and the product with that pivot."""
    batch, size = m.shape[:-2], m.shape[-1]
    sizes = context.stage(m.shape[:-1], lambda *i: op("abs", m[*i, 0]))
    chosen = extreme_position(context, sizes, rows_along(sizes.shape, [len(batch)], keepdims=False), "max")

    def reduced(*i: Index) -> Expr:
        at, below, column = i[:-2], value_of(i[-2] + 1), i[-1] + 1
        # The first row takes the place of the pivot's.
        row, top = lookup(op("where", op("eq", below, chosen[at]), 0, below), size), lookup(chosen[at], size)
        factor = op("where", op("eq", m[*at, top, 0], 0), 0, m[*at, row, 0] / m[*at, top, 0])
        return m[*at, row, column] - factor * m[*at, top, column]

    def multiplied(*i: Index) -> Expr:
        value = product[i] * m[*i, lookup(chosen[i], size), 0]
        return op("where", op("eq", chosen[i], 0), value, -value)

    return context.stage((*batch, size - 1, size - 1), reduced), context.stage(batch, multiplied)
