"""Where float32 may stand for float64: wherever the result stays within float32's rounding."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum

import numpy as np

from ridgefuse.errors import UnsupportedError
from ridgefuse.ir.expr import Const, Expr, Guard, Op, Read, Reduce, Require, Tensor
from ridgefuse.ir.node import Node, walk
from ridgefuse.ir.stage import Stage
from ridgefuse.ir.types import Array, is_float

_SELECTING = ("where", "neg", "abs", "min", "max")  # rounding before these is rounding after them
_KEEPING = ("floor", "ceil", "round", "sign", "fmod")  # these make float32 values of float32 values
_ADVICE = "Cast its inputs to float, or export the model in float32"
_FLOAT32 = np.finfo(np.float32)


class _Loss(IntEnum):
    NONE = 0  # the float32 is the float64
    ROUNDED = 1
    SCALED = 2  # it may have left float32's range, so no factor may bring it back


class Doubles:
    def __init__(self, values: Callable[[Tensor], Array | None]) -> None:
        """`values` gives those of a constant's values that are at hand."""
        self._values = values
        self._losses: dict[Tensor, _Loss] = {}

    def add(self, stage: Stage) -> None:
        """Refuse a stage whose result would be further from float64's than float32's rounding."""
        losses: dict[Node, _Loss] = {}
        for node in walk([stage.body]):
            below = [losses[child] for child in node.children if child in losses]
            if isinstance(node, Expr) and (below or node.dtype == "float64"):
                loss = self._loss(node, max(below, default=_Loss.NONE), whole=node is stage.body)
                if node.dtype == "float64":
                    losses[node] = loss
        if stage.body in losses:
            self._losses[stage.output] = losses[stage.body]

    def check_output(self, what: str, tensor: Tensor) -> None:
        if tensor.dtype == "float64" and self._of(tensor):
            raise UnsupportedError(
                f"{what} is float64, but would have only float32's digits. "
                "Cast it to float, or export the model in float32."
            )

    def _of(self, tensor: Tensor) -> _Loss:
        values = self._values(tensor)
        return self._losses.get(tensor, _Loss.ROUNDED) if values is None else _loss_of(values)

    def _loss(self, node: Expr, worst: _Loss, *, whole: bool) -> _Loss:
        match node:
            case Const():
                return _loss_of(np.asarray(node.value))
            case Read():
                return self._of(node.tensor)
            case Guard() | Require() | Reduce(reducer="max" | "min"):
                return worst
            case Op(name="cast", dtype="float64"):
                wide = node.args[0].dtype in ("int32", "uint32", "int64")
                return _Loss.ROUNDED if wide else _Loss.NONE
            # Inside a longer formula, a cast would only hide arithmetic that the model wants in float64.
            case Op(name="cast") if whole and (is_float(node.dtype) or not worst):
                return worst
            case Op() if node.name in _SELECTING or (node.name in _KEEPING and not worst):
                return worst
            case Op(name="mul" | "div") if worst < _Loss.SCALED:
                return _Loss(worst + 1)
            case Op() if node.name != "cast" and not worst:
                return _Loss.ROUNDED if node.name in ("add", "sub", "sqrt") else _Loss.SCALED
        raise UnsupportedError(f"it computes in float64, and kernels have only float32's digits. {_ADVICE}")


def _loss_of(values: Array) -> _Loss:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if np.any((sizes < _FLOAT32.smallest_normal) | (sizes > _FLOAT32.max)):
        return _Loss.SCALED
    return _Loss.NONE if np.array_equal(sizes.astype(np.float32), sizes) else _Loss.ROUNDED
