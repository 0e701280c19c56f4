"""What a kernel can hold: the device's types, and int64 values that fit in 32 bits."""

from __future__ import annotations

from typing import Any

from ridgefuse.errors import UnsupportedError
from ridgefuse.ir.constants import Constant, Source
from ridgefuse.ir.expr import Const, Expr, Op, const, fits_device, rewriter
from ridgefuse.ir.node import walk
from ridgefuse.ir.types import DEVICE_TYPES, INT_MAX, INT_MIN, Array, DType


def check_type(what: str, dtype: DType) -> None:
    if dtype not in DEVICE_TYPES:
        name = "string" if dtype == "object" else dtype
        raise UnsupportedError(f"{what} {name}, but kernels have only {', '.join(DEVICE_TYPES)}")


def check_values(what: str, array: Array) -> Array:
    if array.dtype == "int64" and array.size and (array.min() < INT_MIN or array.max() > INT_MAX):
        worst = array.min() if array.min() < INT_MIN else array.max()
        raise UnsupportedError(f"{what} holds {worst}, which does not fit in the 32 bits of a kernel's int64")
    return array


def checked_when_read(what: str, constant: Constant) -> Source:
    return Source(constant.key, constant.shape, constant.dtype, lambda: check_values(what, constant.value()))


def for_device(body: Expr) -> Expr:
    """`body`, or an equal expression that a kernel can compute."""
    nodes = [node for node in walk([body]) if isinstance(node, Expr)]
    for node in nodes:
        check_type("it computes with", node.dtype)
    if any(map(_too_large, nodes)):
        body = rewriter(_decided)(body)
        for large in filter(_too_large, walk([body])):
            raise UnsupportedError(f"its constant {large} does not fit in the 32 bits of a kernel's int64")
    return body


def _too_large(node: object) -> bool:
    return isinstance(node, Const) and not fits_device(node)


def _decided(node: Any) -> Any:
    """A constant past 32 bits is beyond every value in a kernel, which settles a comparison or a bound."""
    if not isinstance(node, Op) or len(node.args) != 2:
        return node
    for place, large in enumerate(node.args):
        if isinstance(large, Const) and not fits_device(large):
            if node.name == ("min" if large.value > 0 else "max"):
                return node.args[1 - place]
            if node.name in ("eq", "lt", "le"):
                return const(node.name != "eq" and (large.value > 0) == (place == 1), "bool")
    return node
