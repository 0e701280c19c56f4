"""The conditions under which an expression's value cannot be trusted, as expressions themselves."""

from __future__ import annotations

from ridgefuse.ir.expr import (
    Const,
    Expr,
    FaultKind,
    Guard,
    Op,
    Reduce,
    Require,
    cast,
    const,
    guard,
    op,
    reduce_over,
)
from ridgefuse.ir.node import Node, walk
from ridgefuse.ir.scalar import OPS
from ridgefuse.ir.types import INT_MIN, is_float

MESSAGES: dict[FaultKind, str] = {
    "index": "an index is out of range",
    "overflow": "an int64 value does not fit in the 32 bits that kernels compute with",
    "zero_division": "an integer is divided by zero",
    "half_overflow": "a value is too large for float16 (--precision fp32 with a float32 model avoids that)",
    "region": "a region of RoiAlign is over twice its image's size (clip the boxes, or set sampling_ratio)",
    "shapes": "the inputs' shapes do not suit the model",
    "padded": "a sequence does not fill the cache that is appended to in place",
}
_FALSE = const(False, "bool")
Faults = dict[FaultKind, Expr]


def faults(expr: Expr, *, narrow: bool) -> Faults:
    """For each kind of fault that `expr` can have, a bool that is true where it has.

    With `narrow`, int64 is computed in 32 bits, as on a device. Only the side of a guard that is
    taken counts, so what a kernel computes and discards raises nothing.
    """
    found: dict[Node, Faults] = {}
    for node in walk([expr]):
        below = [found[child] for child in node.children if child in found]
        own = _own(node, narrow)
        if not below and not own:
            continue
        kinds = [kind for kind in MESSAGES if any(kind in part for part in (*below, own))]
        found[node] = {kind: op("or", _inherited(node, kind, found), own.get(kind, _FALSE)) for kind in kinds}
    return {kind: fault for kind, fault in found.get(expr, {}).items() if fault is not _FALSE}


def _inherited(node: Node, kind: FaultKind, found: dict[Node, Faults]) -> Expr:
    parts = [found.get(child, {}).get(kind, _FALSE) for child in node.children]
    if isinstance(node, Guard):
        return op("or", parts[0], guard(node.index, node.extent, parts[1], parts[2]))
    if isinstance(node, Reduce):
        return reduce_over("max", node.over, parts[0])
    result: Expr = _FALSE
    for part in parts:
        result = op("or", result, part)
    return result


def _own(node: Node, narrow: bool) -> Faults:
    own: Faults = {}
    if isinstance(node, Require):
        own[node.kind] = op("not", node.holds)
    if isinstance(node, Op) and node.name in ("div", "mod", "fmod") and not is_float(node.dtype):
        own["zero_division"] = op("eq", node.args[1], 0)
    if narrow and isinstance(node, Op | Reduce) and node.dtype == "int64" and (fault := _overflow(node)):
        own["overflow"] = fault
    return own


def _overflow(node: Op | Reduce) -> Expr | None:
    if isinstance(node, Reduce):
        if node.reducer in ("max", "min"):
            return None
        return _wrapped(node, reduce_over(node.reducer, node.over, cast(node.body, "float32")))
    first = node.args[0]
    if node.name == "cast":
        if not is_float(first.dtype):
            return None
        value = cast(first, "float32")
        return op("not", op("and", op("le", INT_MIN, value), op("lt", value, -INT_MIN)))
    if not OPS[node.name].overflows or node.name == "not":
        return None
    if node.name == "div":
        harmless = isinstance(node.args[1], Const) and node.args[1].value != -1
        return None if harmless else op("and", op("eq", first, INT_MIN), op("eq", node.args[1], -1))
    reals = [cast(arg, "float32") for arg in node.args]
    return _wrapped(node, reals[0] * op("pow", 2, reals[1]) if node.name == "shl" else op(node.name, *reals))


def _wrapped(value: Expr, estimate: Expr) -> Expr:
    """Wrapping moves a value by a multiple of 2**32, which even a float32 estimate of it shows."""
    return op("not", op("lt", op("abs", estimate - cast(value, "float32")), 2.0**31))
