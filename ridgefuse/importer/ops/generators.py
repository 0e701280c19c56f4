"""Operators that make a tensor from attributes and shapes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ridgefuse.errors import ModelError, UnsupportedError
from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.limits import check_shape
from ridgefuse.importer.ops.common import choice, computed_extents, integer_elements, single
from ridgefuse.importer.weights import dtype_name
from ridgefuse.ir.expr import Expr, Tensor, as_result, cast, const, guard, op, operand_value, value_of
from ridgefuse.ir.index import Index
from ridgefuse.ir.size import as_extent, is_computed, is_live, larger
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
    return context.stage(computed_extents(context, integer_elements(context, shape)), lambda *_: single(fill))


@lowers("Shape")
def shape_(context: Context, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return context.of_sizes(x.shape[start:end], [len(x.shape[start:end])])


@lowers("Size")
def size(context: Context, x: Tensor) -> Tensor:
    return context.of_sizes([x.size], [])


@lowers("EyeLike")
def eye_like(context: Context, x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    if x.rank != 2:
        raise ModelError(f"it needs a matrix, but has the shape {list(x.shape)}")
    one = const(1, x.dtype if dtype is None else dtype_name(dtype))
    return context.stage(x.shape, lambda row, column: guard(column - row - k, 1, one, 0))


@lowers("Range")
def range_(context: Context, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    choice("stash_type", stash_type, 1)
    (first,), (last,), (step,) = map(context.elements, (start, limit, delta))
    working = "float32" if start.dtype in ("float16", "bfloat16") else start.dtype
    if any(isinstance(each, Expr) for each in (first, last, step)):
        a, b, d = (cast(operand_value(each, working), working) for each in (first, last, step))
        length = context.new_size(_steps_between(a, b, d))
        return context.stage([length], lambda i: as_result(value_of(i, working) * d + a, start.dtype))
    step = context.value(delta).item()
    if step == 0:
        raise ModelError("its delta is 0")
    if is_live(first, last) and all(is_live(n) or n == int(n) for n in (first, last, step)):
        first, last, step = map(as_extent, (first, last, step))
    count = math.ceil((last - first) / step) if isinstance(step, float) else -((first - last) // step)
    # Taken as a condition, it stays a sum of dimensions, which other nodes can then be found to agree with.
    length = larger(count, 0) if is_computed(count) else max(count, 0)
    return context.stage([length], lambda i: as_result(value_of(i, working) * step + first, start.dtype))


def _steps_between(first: Expr, last: Expr, step: Expr) -> Expr:
    if is_float(step.dtype):
        count = op("ceil", (last - first) / step)
        return cast(op("where", op("lt", 0, count), op("min", count, 2.0**40), 0), "int64")
    first, last, step = (cast(each, "int64") for each in (first, last, step))
    return op("max", (last - first + step - op("sign", step)) / step, 0)


@lowers("MelWeightMatrix")
def mel_weight_matrix(context: Context, *settings: Tensor, output_datatype: int = 1) -> Tensor:
    """A triangle for each band, between corners that are evenly spaced in mels and rounded down to bins."""
    if [tensor.size for tensor in settings] != [1] * 5:
        raise ModelError("it needs five inputs of one value each")
    bands, length, rate, lowest, highest = (context.value(tensor).item() for tensor in settings)
    if bands < 0 or length < 1 or rate < 1:
        raise ModelError(f"{bands} bands cannot be made for a DFT of length {length} at the rate {rate}")
    shape = (length // 2 + 1, bands)
    check_shape("its result", shape)
    if not (0 <= lowest <= highest and (length + 1) * highest // rate < shape[0]):
        raise ModelError(
            f"its edges, {lowest:g} and {highest:g} Hz, must lie in order from 0 to half of {rate}"
        )
    mels = np.linspace(math.log1p(lowest / 700), math.log1p(highest / 700), bands + 2, endpoint=False)
    hertz = np.append(lowest, 700 * np.expm1(mels[1:]))
    corners = context.constant(((length + 1) * hertz // rate).astype("float32"))

    def weight(frequency: Index, band: Index) -> Expr:
        at, peak = value_of(frequency, "float32"), corners[band + 1]
        foot = op("where", op("lt", at, peak), corners[band], corners[band + 2])
        slope = op("where", op("eq", foot, peak), 0, op("max", (at - foot) / (peak - foot), 0))
        return cast(op("where", op("eq", at, peak), 1, slope), dtype_name(output_datatype))

    return context.stage(shape, weight)
