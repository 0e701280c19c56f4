"""The normalisations. Variances take two passes, since E[x²] - E[x]² cancels where the mean is large."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ridgefuse.errors import ModelError, UnsupportedError
from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.ops.common import at as broadcast_read
from ridgefuse.importer.ops.common import (
    broadcasts_to,
    choice,
    normalize_axes,
    normalize_axis,
    widened,
)
from ridgefuse.importer.ops.reduce_rows import (
    Indices,
    Rows,
    converted,
    need_floats,
    need_shape,
    rows_along,
)
from ridgefuse.ir.expr import Expr, Tensor, as_result, cast, guard, op, reduce
from ridgefuse.ir.index import Index
from ridgefuse.ir.types import DType

_FLOAT = 1  # ONNX's number for float32


def _squares(context: Context, rows: Rows, term: Callable[[Indices], Expr]) -> Tensor:
    return rows.reduce(context, "add", lambda at: term(at) * term(at))


def _moments(context: Context, x: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
    """Each row's mean, and its sum of squared differences from that."""
    mean = rows.mean(context, lambda at: widened(x[at]))
    return mean, _squares(context, rows, lambda at: widened(x[at]) - mean[rows.row(at)])


def _inverse_root(context: Context, squares: Tensor, rows: Rows, epsilon: float) -> Tensor:
    return context.stage(rows.shape, lambda *i: 1 / op("sqrt", squares[i] / rows.length + epsilon))


def _standardised(context: Context, x: Tensor, rows: Rows, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """`x` with rows of mean 0 and variance 1, each row's mean, and its inverse standard deviation."""
    mean, squares = _moments(context, x, rows)
    inverse = _inverse_root(context, squares, rows, epsilon)
    unit = context.stage(x.shape, lambda *i: (widened(x[i]) - mean[rows.row(i)]) * inverse[rows.row(i)])
    return unit, mean, inverse


def _affine(
    context: Context,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None,
    read: Callable[[Tensor, Indices], Expr],
    dtype: DType,
) -> Tensor:
    """`x * scale + bias` as two stages, where `read` finds an element's parameter."""

    def product(*i: Index) -> Expr:
        return widened(x[i]) * cast(read(scale, i), widened(x[i]).dtype)

    if bias is None:
        return context.stage(x.shape, lambda *i: as_result(product(*i), dtype))
    scaled = context.stage(x.shape, product)
    return context.stage(x.shape, lambda *i: as_result(scaled[i] + cast(read(bias, i), scaled.dtype), dtype))


def _trailing_rows(x: Tensor, axis: int, *parameters: Tensor | None) -> Rows:
    need_floats(x, *parameters)
    for parameter in parameters:
        if parameter is not None:
            broadcasts_to(parameter, x.shape)
    return rows_along(x.shape, range(normalize_axis(axis, x.rank), x.rank))


def _channels(x: Tensor) -> int:
    if x.rank < 2:
        raise ModelError(f"its input needs a batch and a channel axis, but has the shape {list(x.shape)}")
    return x.shape[1]


@lowers("LayerNormalization")
def layer_normalization(
    context: Context,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = _FLOAT,
) -> list[Tensor]:
    if stash_type != _FLOAT and any(context.outputs[1:]):
        raise UnsupportedError("its statistics can only be given as float32: set stash_type to 1")
    unit, *statistics = _standardised(context, x, _trailing_rows(x, axis, scale, bias), epsilon)
    y = _affine(context, unit, scale, bias, broadcast_read, x.dtype)
    return [y, *(converted(context, statistic, "float32") for statistic in statistics)]


def rms_normalised(context: Context, x: Tensor, scale: Tensor, axis: int, epsilon: float) -> list[Tensor]:
    """The result, and the inverse of each row's root mean square."""
    rows = _trailing_rows(x, axis, scale)
    inverse = _inverse_root(context, _squares(context, rows, lambda at: widened(x[at])), rows, epsilon)
    unit = context.stage(x.shape, lambda *i: widened(x[i]) * inverse[rows.row(i)])
    return [_affine(context, unit, scale, None, broadcast_read, scale.dtype), inverse]


@lowers("RMSNormalization")
def rms_normalization(
    context: Context,
    x: Tensor,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = _FLOAT,
) -> Tensor:
    return rms_normalised(context, x, scale, axis, epsilon)[0]


@lowers("InstanceNormalization")
def instance_normalization(
    context: Context, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    need_floats(x, scale, bias)
    need_shape("the scale", scale, [_channels(x)])
    need_shape("the bias", bias, scale.shape)
    unit = _standardised(context, x, rows_along(x.shape, range(2, x.rank)), epsilon)[0]
    return _affine(context, unit, scale, bias, lambda parameter, i: parameter[i[1]], x.dtype)


@lowers("GroupNormalization")
def group_normalization(
    context: Context,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = _FLOAT,
) -> Tensor:
    need_floats(x, scale, bias)
    channels = _channels(x)
    if not 0 < num_groups <= channels or channels % num_groups:
        raise ModelError(f"{channels} channels cannot be split into {num_groups} groups")
    per_group = channels // num_groups
    per_parameter = 1 if context.opset >= 21 else per_group
    need_shape("the scale", scale, [channels // per_parameter])
    need_shape("the bias", bias, scale.shape)
    rows = Rows(
        (x.shape[0], num_groups),
        (per_group, *x.shape[2:]),
        lambda row, place: [row[0], row[1] * per_group + place[0], *place[1:]],
        lambda at: [at[0], at[1] // per_group],
        lambda at: [at[1] % per_group, *at[2:]],
    )
    unit = _standardised(context, x, rows, epsilon)[0]
    return _affine(context, unit, scale, bias, lambda parameter, i: parameter[i[1] // per_parameter], x.dtype)


@lowers("BatchNormalization")
def batch_normalization(
    context: Context,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Tensor]:
    need_floats(x, scale, bias, mean, variance)
    own = slice(1, 2 if spatial else None)  # the axes that the parameters have
    for name, parameter in {"scale": scale, "bias": bias, "mean": mean, "variance": variance}.items():
        need_shape(f"the {name}", parameter, x.shape[own] or [1])

    def read(parameter: Tensor, at: Indices) -> Expr:
        return parameter[at[own] or 0]

    if not training_mode and any(context.outputs[1:]):
        raise UnsupportedError("it has the outputs of training: export the model in evaluation mode")
    if training_mode:
        _channels(x)
        rows = rows_along(x.shape, [0, *range(2, x.rank)], keepdims=False)
        seen_mean, squares = _moments(context, x, rows)
        inverse = _inverse_root(context, squares, rows, epsilon)
        unit = context.stage(x.shape, lambda *i: (widened(x[i]) - seen_mean[i[1]]) * inverse[i[1]])

        def running(old: Tensor, seen: Tensor, divisor: int) -> Tensor:
            weight = (1 - momentum) / max(divisor, 1)
            return context.stage(
                old.shape,
                lambda c: as_result(cast(old[c], seen.dtype) * momentum + seen[c] * weight, old.dtype),
            )

        y = _affine(context, unit, scale, bias, read, x.dtype)
        return [y, running(mean, seen_mean, 1), running(variance, squares, rows.length)]
    real = "float32" if x.dtype in ("float16", "bfloat16") else x.dtype
    factor = context.stage(
        scale.shape, lambda *c: cast(scale[c], real) * (1 / op("sqrt", cast(variance[c], real) + epsilon))
    )
    shift = context.stage(scale.shape, lambda *c: cast(bias[c], real) - cast(mean[c], real) * factor[c])
    return [_affine(context, x, factor, shift, read, x.dtype)]


@lowers("MeanVarianceNormalization")
def mean_variance_normalization(
    context: Context, x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Tensor:
    need_floats(x)
    rows = rows_along(x.shape, normalize_axes(axes, x.rank) or range(x.rank))
    mean, squares = _moments(context, x, rows)
    inverse = context.stage(rows.shape, lambda *i: 1 / (op("sqrt", squares[i] / rows.length) + epsilon))
    return context.stage(
        x.shape, lambda *i: as_result((widened(x[i]) - mean[rows.row(i)]) * inverse[rows.row(i)], x.dtype)
    )


@lowers("LpNormalization")
def lp_normalization(context: Context, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    need_floats(x)
    choice("p", p, 1, 2)
    rows = rows_along(x.shape, [normalize_axis(axis, x.rank)])
    if p == 1:
        total = rows.reduce(context, "add", lambda at: op("abs", widened(x[at])))
    else:
        total = _squares(context, rows, lambda at: widened(x[at]))

    def element(*i: Index) -> Expr:
        norm = total[rows.row(i)] if p == 1 else op("sqrt", total[rows.row(i)])
        return as_result(op("where", op("eq", norm, 0), 0, widened(x[i]) / norm), x.dtype)

    return context.stage(x.shape, element)


@lowers("LRN")
def local_response_normalization(
    context: Context, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    need_floats(x)
    channels = _channels(x)
    if size < 1:
        raise ModelError(f"size must be positive, but is {size}")

    def square(n: Index, c: Index, rest: Indices) -> Expr:
        value = widened(x[n, c, *rest])
        return guard(c, channels, value * value, 0)

    squares = context.stage(
        x.shape, lambda n, c, *rest: reduce("add", [size], lambda k: square(n, c + k - (size - 1) // 2, rest))
    )
    return context.stage(
        x.shape,
        lambda *i: as_result(widened(x[i]) * op("pow", squares[i] * (alpha / size) + bias, -beta), x.dtype),
    )
