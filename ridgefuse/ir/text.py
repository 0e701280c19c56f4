"""Text for expressions, in which a value that is used twice is written once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ridgefuse.ir.expr import Expr, Guard, IndexValue, Lookup, Op, Read, Reduce, Require, Shifted
from ridgefuse.ir.index import Div, Formula, Index, Mod
from ridgefuse.ir.node import Node, walk

_LONGEST_REPEATED = 120  # a read or an index is clearer in place, unless it is long


def expression_text(roots: Sequence[Expr]) -> str:
    """`roots`, separated by commas, and then `where` with the values that they share."""
    nodes = list(walk(roots))
    uses = Counter(child for node in nodes for child in node.children)
    texts: dict[Node, str] = {}
    shared: list[str] = []
    for node in nodes:
        text = _text(node, [texts[child] for child in node.children])
        if uses[node] > 1 and (isinstance(node, Op | Guard | Reduce) or len(text) > _LONGEST_REPEATED):
            shared.append(f"%{len(shared)} = {text}")
            text = f"%{len(shared) - 1}"
        texts[node] = text
    return ", ".join(texts[root] for root in roots) + (" where " + "; ".join(shared) if shared else "")


def _text(node: Node, parts: list[str]) -> str:
    match node:
        case Index():
            pairs = zip(parts, node.terms, strict=True)
            terms = [text if factor == 1 else f"{factor}*{text}" for text, (_, factor) in pairs]
            terms += [str(node.offset)] if node.offset or not terms else []
            return " + ".join(terms).replace("+ -", "- ")
        case Div() | Mod():
            numerator = f"({parts[0]})" if " " in parts[0] else parts[0]
            return f"({numerator} {'/' if isinstance(node, Div) else '%'} {node.divisor})"
        case Formula():
            return f"(({parts[0]}) {node.sign} ({parts[1]}))"
        case Lookup():
            return f"clamp({parts[0]}, {node.extent})"
        case IndexValue():
            return f"int({parts[0]})"
        case Read():
            return f"{node.tensor.name}[{', '.join(parts)}]"
        case Op():
            return f"{node.dtype if node.name == 'cast' else node.name}({', '.join(parts)})"
        case Guard():
            return f"({parts[1]} if 0 <= {parts[0]} < {node.extent} else {parts[2]})"
        case Reduce():
            return f"{node.reducer}[{', '.join(f'{var}<{var.live}' for var in node.over)}]({parts[0]})"
        case Require() | Shifted():
            return f"{type(node).__name__.lower()}({', '.join(parts)})"
    return str(node)
