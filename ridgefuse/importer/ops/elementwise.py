"""Arithmetic, comparisons and logic, element by element."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from ridgefuse.errors import UnsupportedError
from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.ops.common import choice, elementwise, known, single, widened
from ridgefuse.ir.expr import Expr, Tensor, as_result, cast, const, op
from ridgefuse.ir.types import is_float

# Vulkan guarantees four bindings, and one is the result's.
MAX_READS = 3
_LARGEST = float(np.finfo(np.float32).max)

_SAME_NAME = (
    "Add Sub Mul Div Neg Abs Sign Floor Ceil Round Sqrt Exp Expm1 Log Log1p Sigmoid Tanh Sin Cos Tan "
    "Asin Acos Atan Sinh Cosh Asinh Acosh Atanh IsNaN And Or Xor Not Where"
)
_FORMULAS: dict[str, Callable[..., Expr]] = {
    **{name: partial(op, name.lower()) for name in _SAME_NAME.split()},
    **{f"Bitwise{name}": partial(op, name.lower()) for name in ("And", "Or", "Xor", "Not")},
    "Equal": partial(op, "eq"),
    "Less": partial(op, "lt"),
    "LessOrEqual": partial(op, "le"),
    "Greater": lambda a, b: op("lt", b, a),
    "GreaterOrEqual": lambda a, b: op("le", b, a),
    "Reciprocal": lambda x: 1 / x,
    "Erf": lambda x: cast(op("erf", real(x)), x.dtype),
}


def _half_power(x: Expr) -> Expr:
    """Unlike a square root, a power ignores the sign of zero and of infinity."""
    return op("sqrt", op("where", op("or", op("isinf", x), op("eq", x, 0)), op("abs", x), x))


_POWERS: dict[float, Callable[[Expr], Expr]] = {
    0: lambda x: const(1, x.dtype),
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
}
_REAL_POWERS: dict[float, Callable[[Expr], Expr]] = {
    **_POWERS,
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
    0.5: _half_power,
    -0.5: lambda x: 1 / _half_power(x),
}


def _register(name: str, formula: Callable[..., Expr]) -> None:
    @lowers(name)
    def lower(context: Context, *inputs: Tensor) -> Tensor:
        return elementwise(context, formula, *inputs)


for _name, _formula in _FORMULAS.items():
    _register(_name, _formula)


def real(value: Expr) -> Expr:
    return value if is_float(value.dtype) else cast(value, "float32")


@lowers("Pow")
def power(context: Context, x: Tensor, y: Tensor) -> Tensor:
    exponent = known(context, y) if y.size == 1 else None
    shortcuts = _REAL_POWERS if is_float(x.dtype) else _POWERS
    if exponent is not None and (shortcut := shortcuts.get(exponent.item())):
        return elementwise(context, lambda base, _: shortcut(base), x, y)
    return elementwise(context, _power, x, y)


def _power(x: Expr, y: Expr) -> Expr:
    if x.dtype == y.dtype or not (is_float(x.dtype) or is_float(y.dtype)):
        return op("pow", x, cast(y, x.dtype))
    base = widened(real(x))
    y = cast(y, base.dtype)
    estimate = op("pow", base, y)
    if is_float(x.dtype):
        return as_result(estimate, x.dtype)
    # The result is truncated, so a float's 8.999999 for 3**2 or 81**0.5 would be wrong by one.
    whole, nearest = op("eq", op("floor", y), y), op("round", estimate)
    close = op("le", op("abs", estimate - nearest), op("abs", nearest) * 1e-6)
    exact = op("pow", x, cast(op("where", whole, y, 0), x.dtype))
    return op("where", whole, exact, cast(op("where", close, nearest, estimate), x.dtype))


@lowers("Mod")
def mod(context: Context, a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return elementwise(context, partial(op, "fmod" if choice("fmod", fmod, 0, 1) else "mod"), a, b)


@lowers("BitShift")
def bit_shift(context: Context, x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    left = choice("direction", direction, "LEFT", "RIGHT") == "LEFT"

    def shift(value: Expr, count: Expr) -> Expr:
        valid = op("and", op("le", 0, count), op("lt", count, 8 * np.dtype(x.dtype).itemsize))
        shifted = op("shl" if left else "shr", value, op("where", valid, count, 0))
        if left or x.dtype.startswith("u"):
            return op("where", valid, shifted, 0)
        return op("where", valid, shifted, op("min", op("sign", value), 0))

    return elementwise(context, shift, x, y)


@lowers("IsInf")
def is_inf(context: Context, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    def test(value: Expr) -> Expr:
        if bool(detect_negative) == bool(detect_positive):
            return op("isinf", value) if detect_positive else const(False, "bool")
        return op("and", op("isinf", value), op("lt", 0, value) if detect_positive else op("lt", value, 0))

    return elementwise(context, test, x)


def _chain(context: Context, name: str, tensors: Sequence[Tensor], divisor: int = 1) -> Tensor:
    """One operation over any number of tensors, in stages that each read few enough of them."""
    dtype = tensors[0].dtype

    def combine(*values: Expr) -> Expr:
        wide = name == "add" and len(tensors) > MAX_READS
        return reduce(partial(op, name), map(widened, values) if wide else values)

    first, place = tensors[0], 1
    while len(tensors) - place >= MAX_READS:
        first = elementwise(context, combine, first, *tensors[place : place + MAX_READS - 1])
        place += MAX_READS - 1
    return elementwise(context, lambda *v: as_result(combine(*v) / divisor, dtype), first, *tensors[place:])


@lowers("Sum")
def sum_(context: Context, *tensors: Tensor) -> Tensor:
    return _chain(context, "add", tensors)


@lowers("Mean")
def mean(context: Context, *tensors: Tensor) -> Tensor:
    return _chain(context, "add", tensors, len(tensors))


@lowers("Max")
def maximum(context: Context, *tensors: Tensor) -> Tensor:
    return _chain(context, "max", sorted(tensors, key=context.is_constant))


@lowers("Min")
def minimum(context: Context, *tensors: Tensor) -> Tensor:
    return _chain(context, "min", sorted(tensors, key=context.is_constant))


@lowers("Clip")
def clip(
    context: Context, x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None
) -> Tensor:
    if x.dtype == "float32":  # a bound that is left out is the type's, which an infinity is past
        min, max = -_LARGEST if min is None else min, _LARGEST if max is None else max

    def clamp(value: Expr) -> Expr:
        for name, bound in (("max", min), ("min", max)):
            if bound is not None:
                value = op(name, value, single(bound) if isinstance(bound, Tensor) else bound)
        return value

    return elementwise(context, clamp, x)


@lowers("Identity")
def identity(context: Context, x: Tensor) -> Tensor:
    return x


@lowers("Dropout")
def dropout(
    context: Context,
    x: Tensor,
    ratio: Tensor | float | None = None,
    training_mode: Tensor | None = None,
    *,
    seed: int = 0,
) -> tuple[Tensor, Tensor]:
    training = training_mode is not None and context.value(training_mode).item()
    if training and (not isinstance(ratio, Tensor) or context.value(ratio).item() != 0):
        raise UnsupportedError("it is in training mode, which is random; export the model for inference")
    return x, context.stage(x.shape, lambda *_: const(1, "bool" if context.opset >= 10 else x.dtype))
