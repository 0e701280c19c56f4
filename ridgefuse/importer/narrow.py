"""What a kernel can hold: the types that it has or carries, and values that fit in 32 bits."""

from __future__ import annotations

from typing import Any

from ridgefuse.errors import UnsupportedError
from ridgefuse.ir.constants import Constant, Source
from ridgefuse.ir.expr import Const, Expr, Op, const, fits_device, rewriter
from ridgefuse.ir.node import walk
from ridgefuse.ir.types import PORT_TYPES, Array, DType, past_word


def check_type(what: str, dtype: DType) -> None:
    if dtype not in PORT_TYPES:
        name = "string" if dtype == "object" else dtype
        raise UnsupportedError(f"{what} {name}, which kernels cannot hold")


def check_types(body: Expr) -> None:
    for node in walk([body]):
        if isinstance(node, Expr):
            check_type("it computes with", node.dtype)


def check_values(what: str, array: Array) -> Array:
    if (worst := past_word(array)) is not None:
        raise UnsupportedError(
            f"{what} holds {worst}, which does not fit in the 32 bits of a kernel's {array.dtype}"
        )
    return array


def checked_when_read(what: str, constant: Constant) -> Source:
    return Source(constant.key, constant.shape, constant.dtype, lambda: check_values(what, constant.value()))


def too_large(node: object) -> bool:
    return isinstance(node, Const) and node.dtype == "int64" and not fits_device(node)


def refusal_of(large: object) -> UnsupportedError:
    return UnsupportedError(f"its constant {large} does not fit in the 32 bits of a kernel's int64")


def decided(body: Expr) -> Expr:
    """A constant past 32 bits is beyond every value in a kernel, which settles a comparison or a bound."""
    result: Expr = rewriter(_decided)(body)
    return result


def _decided(node: Any) -> Any:
    if not isinstance(node, Op) or len(node.args) != 2:
        return node
    for place, large in enumerate(node.args):
        if isinstance(large, Const) and too_large(large):
            if node.name == ("min" if large.value > 0 else "max"):
                return node.args[1 - place]
            if node.name in ("eq", "lt", "le"):
                return const(node.name != "eq" and (large.value > 0) == (place == 1), "bool")
    return node
