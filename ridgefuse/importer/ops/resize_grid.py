"""GridSample, in any number of dimensions."""

from __future__ import annotations

from collections.abc import Sequence

from ridgefuse.errors import ModelError, UnsupportedError
from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.ops.common import choice
from ridgefuse.importer.ops.conv_window import spatial_shape
from ridgefuse.importer.ops.reduce_rows import need_floats
from ridgefuse.importer.ops.resize_taps import cubic_weights
from ridgefuse.ir.expr import Expr, Tensor, as_result, cast, const, lookup, op, operand_value
from ridgefuse.ir.index import Index
from ridgefuse.ir.size import alike, larger
from ridgefuse.ir.types import is_float

_CUBIC_A = -0.75  # fixed by the specification
_FAR = 2.0**30  # coordinates are held within this, so that their integer parts fit in int32
_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
_MAX_TAPS = 256  # every tap is written out


def _taps(coordinate: Expr, mode: str) -> list[tuple[Expr, Expr]]:
    """The positions along one axis that a coordinate takes values from, and their weights."""
    if mode == "nearest":
        return [(cast(op("round", coordinate), "int32"), const(1, "float32"))]
    floor = op("floor", coordinate)
    base, t = cast(floor, "int32"), coordinate - floor
    if mode == "linear":
        return [(base, 1 - t), (base + 1, t)]
    return list(zip((base - 1, base, base + 1, base + 2), cubic_weights(t, _CUBIC_A), strict=True))


def _reflected(position: Expr, extent: int, align_corners: bool) -> Expr:
    """The mirrors stand at the centres of the outermost pixels, or else at their outer edges."""
    period = operand_value(larger(2 * (extent - align_corners), 1), position.dtype)
    turn = op("mod", position, period)
    return op("min", turn, period - int(not align_corners) - turn)


@lowers("GridSample")
def grid_sample(
    context: Context,
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    need_floats(grid)
    extents = spatial_shape(x.shape)
    mode = choice("mode", mode.removeprefix("bi"), *_TAPS)  # opset 16 says bilinear and bicubic
    choice("padding_mode", padding_mode, "zeros", "border", "reflection")
    fits = grid.rank == x.rank and alike((grid.shape[0], grid.shape[-1]), (x.shape[0], len(extents)))
    if not fits or 0 in extents:
        raise ModelError(f"a grid of shape {list(grid.shape)} does not fit the input {list(x.shape)}")
    if _TAPS[mode] ** len(extents) > _MAX_TAPS:
        raise UnsupportedError(
            f"{mode} sampling in {len(extents)} dimensions takes too many taps: use nearest"
        )
    if mode != "nearest" and not is_float(x.dtype):
        raise UnsupportedError(f"{x.dtype} cannot be interpolated: cast the input to float")

    def element(n: Index, c: Index, *place: Index) -> Expr:
        def sample(at: Sequence[Index]) -> Expr:
            """The value interpolated along the axes that `at` does not fix yet."""
            if len(at) == len(extents):
                return x[n, c, *at] if mode == "nearest" else cast(x[n, c, *at], "float32")
            extent = extents[len(at)]
            unit = cast(grid[n, *place, len(extents) - 1 - len(at)], "float32") + 1
            coordinate = (unit * (extent - 1) if align_corners else unit * extent - 1) * 0.5
            terms = []
            for position, weight in _taps(op("min", op("max", coordinate, -_FAR), _FAR), mode):
                if padding_mode == "reflection":
                    position = _reflected(position, extent, bool(align_corners))
                value = sample([*at, lookup(position, extent)])
                if padding_mode == "zeros":
                    value = op(
                        "where", op("and", op("le", 0, position), op("lt", position, extent)), value, 0
                    )
                terms.append(value if mode == "nearest" else value * weight)
            return sum(terms[1:], terms[0])

        return as_result(sample([]), x.dtype)

    return context.stage((*x.shape[:2], *grid.shape[1:-1]), element)
