"""The conditions under which an expression's value cannot be trusted, as expressions themselves."""

from __future__ import annotations

from ridgefuse.ir.expr import Expr, FaultKind, Guard, Op, Reduce, Require, const, guard, op, reduce_over
from ridgefuse.ir.node import Node, walk
from ridgefuse.ir.types import is_float

MESSAGES: dict[FaultKind, str] = {
    "index": "an index is out of range",
    "overflow": "a float64 angle is past 6e9, or the quotient behind a float64 remainder past 9e18",
    "zero_division": "an integer is divided by zero",
    "half_overflow": "a value is too large for float16 (--precision fp32 with a float32 model avoids that)",
    "region": "a region of RoiAlign is over twice its image's size (clip the boxes, or set sampling_ratio)",
    "shapes": "the inputs' shapes do not suit the model",
    "capacity": "a size that a run computes is past its capacity",
    "padded": "a sequence does not fill the cache that is appended to in place",
}
_FALSE = const(False, "bool")
Faults = dict[FaultKind, Expr]


def faults(expr: Expr) -> Faults:
    """For each kind of fault that `expr` can have, a bool that is true where it has.

    Only the side of a guard that is taken counts, so what a kernel computes and discards raises nothing.
    """
    found: dict[Node, Faults] = {}
    for node in walk([expr]):
        below = [found[child] for child in node.children if child in found]
        own = _own(node)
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


def _own(node: Node) -> Faults:
    own: Faults = {}
    if isinstance(node, Require):
        own[node.kind] = op("not", node.holds)
    if isinstance(node, Op) and node.name in ("div", "mod", "fmod") and not is_float(node.dtype):
        own["zero_division"] = op("eq", node.args[1], 0)
    return own
