"""The float operations that must be `precise`. Some drivers make each such one a slow call, so few are.

Otherwise a driver may reassociate, or fuse a product into a sum. That moves a result by about one rounding,
which matters only where terms cancel, constants could be merged, or a step or comparison follows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ridgefuse.ir.expr import Const, Op
from ridgefuse.ir.node import Node, walk
from ridgefuse.ir.scalar import OPS
from ridgefuse.ir.statements import Assign, Statement, Store, flattened
from ridgefuse.ir.values import is_free, is_marked

_SUMS, _PRODUCTS = ("add", "sub", "neg"), ("mul", "div", "neg")
_STEPS = ("floor", "ceil", "round", "sign", "mod", "fmod")


def exact_operations(body: Sequence[Statement]) -> set[Node]:
    writes = [each for each in flattened(body) if isinstance(each, Assign | Store)]
    operations = [
        n
        for n in walk(each.value for each in writes)
        if type(n) is Op and n.args[-1].dtype in ("float16", "float32")
    ]
    exact = set(walk(node for node in operations if _is_step(node)))
    terms: dict[tuple[Node, tuple[str, ...]], frozenset[object]] = {}
    for node in operations:
        for family in (family for family in (_SUMS, _PRODUCTS) if node.name in family):
            # All constants count as one term, since any two could be merged.
            parts = [
                terms.get((a, family), frozenset([Const if type(a) is Const else a])) for a in _operands(node)
            ]
            terms[node, family] = parts[0] | parts[-1]
            shared = parts[0] & parts[-1] if parts[1:] else ()
            if shared and (family is _SUMS or node.name == "div" or Const in shared):
                exact.add(node)
        # Fused into a difference, a product would not cancel its own rounded copy, such as a row's peak.
        if node.name == "sub" and any(type(arg) is Op and arg.name in _PRODUCTS for arg in _operands(node)):
            exact.add(node)
    arithmetic = (node for node in operations if node.name in ("add", "sub", "mul", "div"))
    return exact.intersection(arithmetic)


def _is_step(node: Op) -> bool:
    if node.name == "cast":
        return node.dtype != "float32" and not is_marked(node)
    return node.name in _STEPS or (OPS[node.name].compares and len(node.args) == 2)


def _operands(node: Op) -> Iterator[Node]:
    """Without the casts that print as nothing."""
    for arg in node.args:
        while type(arg) is Op and is_free(arg):
            arg = arg.args[0]
        yield arg
