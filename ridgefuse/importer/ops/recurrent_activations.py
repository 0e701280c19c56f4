"""The activations that a recurrent operator may name in its attributes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ridgefuse.importer.ops.common import choice
from ridgefuse.ir.expr import Expr, op

Activation = Callable[[Expr], Expr]

# Each function, with the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Expr], dict[str, float]]] = {
    "relu": (lambda x: op("max", x, 0), {}),
    "tanh": (lambda x: op("tanh", x), {}),
    "sigmoid": (lambda x: op("sigmoid", x), {}),
    "affine": (lambda x, alpha, beta: x * alpha + beta, {"alpha": 1, "beta": 0}),
    "leakyrelu": (lambda x, alpha: op("where", op("lt", x, 0), x * alpha, x), {"alpha": 0.01}),
    "thresholdedrelu": (lambda x, alpha: op("where", op("lt", x, alpha), 0, x), {"alpha": 1}),
    "scaledtanh": (lambda x, alpha, beta: op("tanh", x * beta) * alpha, {"alpha": 1, "beta": 1}),
    "hardsigmoid": (
        lambda x, alpha, beta: op("min", op("max", x * alpha + beta, 0), 1),
        {"alpha": 0.2, "beta": 0.5},
    ),
    "elu": (lambda x, alpha: op("where", op("lt", x, 0), op("expm1", x) * alpha, x), {"alpha": 1}),
    "softsign": (lambda x: x / (op("abs", x) + 1), {}),
    "softplus": (lambda x: op("max", x, 0) + op("log1p", op("exp", -op("abs", x))), {}),
}


def activations_named(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    """Alphas and betas go, in their order, to the activations that take them."""
    given = {"alpha": iter(alphas), "beta": iter(betas)}
    result: list[Activation] = []
    for name in names:
        function, defaults = _ACTIVATIONS[choice("activations", name.lower(), *_ACTIVATIONS)]
        result.append(partial(function, **{key: next(given[key], value) for key, value in defaults.items()}))
    return result
