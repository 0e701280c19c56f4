"""Square roots, made exact where a rounding or a comparison would show their last bit.

A device's own may be 2.5 ULP out, so that Floor(Sqrt(x)) of 9 would be 2.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ridgefuse.importer.ops.quantize_rounding import square_root
from ridgefuse.ir.expr import Const, Expr, Op, Read, Reduce, Tensor, as_result, cast, is_unrounded
from ridgefuse.ir.node import Node, walk
from ridgefuse.ir.stage import Stage
from ridgefuse.ir.types import is_float

_STEPS = ("floor", "ceil", "round", "mod", "fmod", "sign", "eq", "lt", "le")
# Behind any other operation, or a sum, the last bit already differs from one implementation to the next.
_REPEATABLE = ("add", "sub", "mul", "div", "sqrt", "neg", "abs", "min", "max", "where", "cast", "unrounded")


def exact_before_steps(stages: Sequence[Stage]) -> list[Stage]:
    watched: set[Tensor] = set()
    result = []
    for stage in reversed(stages):
        if _is_step(stage.body):
            watched.update(stage.inputs)
        elif stage.output in watched and is_float(stage.output.dtype):
            if all(map(_is_repeatable, walk([stage.body]))):
                watched.update(stage.inputs)
            stage = replace(stage, body=_exact(stage.body))
        result.append(stage)
    return result[::-1]


def _is_step(body: Expr) -> bool:
    """Whether it is an operator of the model's own that jumps. Quantising makes its division exact itself."""
    if not isinstance(body, Op) or not all(isinstance(_unconverted(arg), Read | Const) for arg in body.args):
        return False
    truncates = body.name == "cast" and not is_float(body.dtype)
    return is_float(body.args[0].dtype) and (truncates or body.name in _STEPS)


def _unconverted(value: Expr) -> Expr:
    while isinstance(value, Op) and value.name in ("cast", "unrounded"):
        value = value.args[0]
    return value


def _is_repeatable(node: Node) -> bool:
    if isinstance(node, Reduce):
        return node.reducer in ("max", "min")
    return not (isinstance(node, Op) and is_float(node.dtype)) or node.name in _REPEATABLE


def _exact(value: Expr) -> Expr:
    """`value`, with its last operation rounded as IEEE 754 says."""
    if not isinstance(value, Op):
        return value
    if is_unrounded(value) or (value.name == "cast" and is_unrounded(value.args[0])):
        return as_result(_exact(value.args[0]), value.dtype)
    if value.name == "sqrt" and value.dtype != "float64":
        return as_result(square_root(cast(value.args[0], "float32")), value.dtype)
    return value
