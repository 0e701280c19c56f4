"""Random numbers: each is a hash of its node's key and of its own position."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from hashlib import sha256
from struct import unpack

from ridgefuse.errors import ModelError
from ridgefuse.importer.context import LOWERINGS, Context, lowers
from ridgefuse.importer.ops.common import choice
from ridgefuse.importer.weights import dtype_name
from ridgefuse.ir.expr import Expr, Operand, Tensor, cast, op, value_of
from ridgefuse.ir.index import Index, flatten
from ridgefuse.ir.types import DType, Shape, is_float

_BITS = 23  # so that the middle of each of their steps is a float32
# MurmurHash3's final mix, whose multipliers are given here as signed words.
_ROUNDS = ((16, 0x85EBCA6B - (1 << 32)), (13, 0xC2B2AE35 - (1 << 32)), (16, 1))


def _mixed(word: Expr) -> Expr:
    for shift, multiplier in _ROUNDS:
        word = op("xor", word, op("ushr", word, shift)) * multiplier
    return word


def _draws(context: Context, seed: float | None, shape: Shape) -> Callable[..., Expr]:
    """A function from indices and a word of salt to a float32 that is uniform strictly between 0 and 1."""
    key = f"node {context.unique_name()}" if seed is None else f"seed {seed}"
    first, second = unpack("<ii", sha256(key.encode(errors="replace")).digest()[:8])

    def draw(at: Sequence[Index], salt: Operand = 0) -> Expr:
        word = _mixed(_mixed(value_of(flatten(at, shape)) + first) + salt + second)
        return (cast(op("ushr", word, 32 - _BITS), "float32") + 0.5) * 2.0**-_BITS

    return draw


def _real_type(number: int | None, like: Tensor | None) -> DType:
    dtype = dtype_name(number) if number else like.dtype if like else "float32"
    if not is_float(dtype):
        raise ModelError(f"it draws floats, but its type is {dtype}: set its dtype")
    return dtype


@lowers("RandomUniform", "RandomUniformLike")
def random_uniform(
    context: Context,
    like: Tensor | None = None,
    *,
    dtype: int | None = None,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
    shape: Shape = (),
) -> Tensor:
    shape, real = like.shape if like else shape, _real_type(dtype, like)
    draw = _draws(context, seed, shape)

    def element(*i: Index) -> Expr:
        value = cast(draw(i) * (high - low) + low, real)
        return op("where", op("eq", value, high), low, value)  # rounding may reach the bound that is left out

    return context.stage(shape, element, folds=False)


@lowers("RandomNormal", "RandomNormalLike")
def random_normal(
    context: Context,
    like: Tensor | None = None,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    shape: Shape = (),
) -> Tensor:
    shape, real = like.shape if like else shape, _real_type(dtype, like)
    draw = _draws(context, seed, shape)

    def element(*i: Index) -> Expr:
        """Box and Muller's transform."""
        normal = op("sqrt", op("log", draw(i)) * -2) * op("cos", draw(i, 1) * math.tau)
        return cast(normal * scale + mean, real)

    return context.stage(shape, element, folds=False)


@lowers("Bernoulli")
def bernoulli(context: Context, p: Tensor, *, dtype: int | None = None, seed: float | None = None) -> Tensor:
    draw, result = _draws(context, seed, p.shape), dtype_name(dtype) if dtype else p.dtype
    return context.stage(
        p.shape, lambda *i: cast(op("lt", draw(i), cast(p[i], "float32")), result), folds=False
    )


@lowers("Multinomial")
def multinomial(
    context: Context, x: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Tensor:
    result = choice("dtype", dtype_name(dtype), "int32", "int64")
    if x.rank != 2 or not x.shape[1]:
        raise ModelError(f"it needs a matrix of [batch, classes], but has the shape {list(x.shape)}")
    shape = x.shape[0], sample_size, x.shape[1]
    draw = _draws(context, seed, shape)

    def score(n: Index, sample: Index, k: Index) -> Expr:
        """With Gumbel's noise added, each class is the largest as often as its probability says."""
        logit = cast(x[n, k], "float32")
        # A decoder samples once a run, and the same noise at every step would favour the same tokens.
        salt = op("bits", logit) if seed is None else 0
        return logit - op("log", -op("log", draw((n, sample, k), salt)))

    best = LOWERINGS["ArgMax"](context, context.stage(shape, score, folds=False), axis=2, keepdims=0)
    assert isinstance(best, Tensor)
    return context.stage(best.shape, lambda *i: cast(best[i], result))
