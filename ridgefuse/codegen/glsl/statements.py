"""A Program's statements as lines of GLSL: unrolled, with each value named once and hoisted."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, product

from ridgefuse.codegen.glsl import scalars as spelling
from ridgefuse.codegen.glsl.matrices import matrix_lines
from ridgefuse.ir.expr import Const, Expr, IndexValue, Lookup, Op, Reducer
from ridgefuse.ir.index import Atom, Div, Index, Mod, Var
from ridgefuse.ir.node import Node
from ridgefuse.ir.program import (
    Access,
    Assign,
    Barrier,
    Component,
    Fold,
    InRange,
    Let,
    Load,
    Loop,
    Place,
    Register,
    Shuffle,
    Statement,
    Store,
    Strips,
    Unpack,
    Unrolled,
    Widened,
)
from ridgefuse.ir.types import arithmetic, is_float

Value = tuple[str, int]  # a GLSL name or literal, and the depth of the loop in which it is known


def statement_lines(body: Sequence[Statement]) -> list[str]:
    printer = _Printer()
    printer.statements(body)
    return printer.scopes[0].lines


def array_name(access: Access) -> str:
    kind = {"storage": "", "texel": "_texels", "address": "_direct", "shared": ""}[access.form]
    element = ("f" if access.word == "float32" else "i") + str(access.width)
    return f"{access.region}{kind}_{element}" + (f"_from{access.first_word}" if access.first_word else "")


def vector_type(access: Access) -> str:
    if access.width == 1:
        return arithmetic(access.word)
    return "u64vec4" if access.width == 8 else f"{'' if access.word == 'float32' else 'i'}vec{access.width}"


@dataclass
class _Scope:
    lines: list[str] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)  # by the text of their value
    values: dict[tuple[object, ...], Value] = field(default_factory=dict)
    registers: set[str] = field(default_factory=set)


class _Printer:
    def __init__(self) -> None:
        self.scopes = [_Scope()]
        self.depths: dict[Var, int] = {}
        self.literals: dict[Var, int] = {}
        self.counts: Counter[str] = Counter()
        self.unrolled: dict[Node, tuple[Var, ...]] = {}
        self.stripped: tuple[Var, ...] = ()  # what depends on these is loaded inside the open strip

    def statements(self, body: Sequence[Statement]) -> None:
        for statement in body:
            match statement:
                case Let(var, index):
                    self._line(f"int {var} = {self._sum(index)[0]};")
                case Barrier():
                    self._line("barrier();")
                case Loop(var, inner):
                    self.depths[var] = len(self.scopes)
                    self.scopes.append(_Scope())
                    self.statements(inner)
                    lines = self.scopes.pop().lines
                    self._line(f"for (int {var} = 0; {var} < {var.extent}; {var}++) {{")
                    self.scopes[-1].lines += lines
                    self._line("}")
                case Assign(strips=Strips() as strips):
                    self._strips(statement, strips)
                case Assign():
                    for _ in self._copies(statement.over):
                        self._assign(statement)
                case Store():
                    self._stores(statement)
                case _:
                    for line in matrix_lines(statement, self._locate):
                        self._line(line)

    def _strips(self, statement: Assign, strips: Strips) -> None:
        self.stripped, copies = strips.across, self._copies(statement.over)
        each = strips.width * math.prod(var.extent for var in statement.over[len(strips.across) :])
        for _ in range(strips.number):
            self.scopes.append(_Scope())
            for _ in islice(copies, each):
                self._assign(statement)
            lines = self.scopes.pop().lines
            # Every dispatch is one layer deep. Neighbours test that differently, or they would be joined.
            self.counts["strip"] += 1
            test = f"gl_NumWorkGroups.z != {2 + self.counts['strip'] % 2}u"
            self._line(f"if ({self._named('bool', 'always', test, 0)[0]}) {{")
            self.scopes[-1].lines += lines
            self._line("}")
        self.stripped = ()

    def _locate(self, place: Place, offset: int) -> str:
        return f"{array_name(place.access)}, {self._sum(place.position + offset)[0]}"

    def _copies(self, over: Sequence[Var]) -> Iterator[None]:
        for values in product(*(range(var.extent) for var in over)):
            self.literals.update(zip(over, values, strict=True))
            yield

    def _line(self, text: str, depth: int | None = None) -> None:
        depth = len(self.scopes) - 1 if depth is None else depth
        self.scopes[depth].lines.append("    " * (depth + 1) + text)

    def _assign(self, statement: Assign) -> None:
        register = statement.register
        name = f"{register.name}_{self._bound(register.slot).offset}"
        if statement.reducer:
            self._line(f"{name} = {self._combined(statement.reducer, name, statement.value)[0]};")
        elif any(name in scope.registers for scope in self.scopes):
            self._line(f"{name} = {self.value(statement.value)[0]};")
        else:
            self._line(f"{arithmetic(register.dtype)} {name} = {self.value(statement.value)[0]};")
            self.scopes[-1].registers.add(name)

    def _combined(self, reducer: Reducer, total: str, term: Expr) -> Value:
        if reducer == "add" and type(term) is Op and term.name == "mul" and is_float(term.dtype):
            (left, left_depth), (right, right_depth) = self.value(term.args[0]), self.value(term.args[1])
            return f"fma({left}, {right}, {total})", max(left_depth, right_depth)
        text, depth = self.value(term)
        return spelling.operation(reducer, (total, text), term.dtype), depth

    def _stores(self, store: Store) -> None:
        access = store.access
        for _ in self._copies(store.over):
            condition = self.value(store.condition)[0]
            if condition == "false":
                continue
            values = [self.value(store.value)[0] for _ in self._copies(store.lanes)]
            sharing = len(values) // access.width
            words = [
                spelling.packed(values[at : at + sharing], store.value.dtype)
                for at in range(0, len(values), sharing)
            ]
            if access.width == 8:
                bits = "floatBitsToUint(vec2({}, {}))" if access.word == "float32" else "uvec2({}, {})"
                words = [f"packUint2x32({bits.format(*words[at : at + 2])})" for at in range(0, 8, 2)]
            vector = f"{vector_type(access)}({', '.join(words)})" if access.width > 1 else words[0]
            position = self._sum(self._bound(store.position))[0]
            when = "" if condition == "true" else f"if ({condition}) "
            self._line(f"{when}{array_name(access)}[{position}] = {vector};")

    def value(self, node: Expr) -> Value:
        over = self.unrolled.get(node)
        if over is None:
            over = self.unrolled[node] = tuple(var for var in node.variables if type(var) is Unrolled)
        key = (node, *[self.literals[var] for var in over])
        for scope in reversed(self.scopes):
            if key in scope.values:
                return scope.values[key]
        result = self._compute(node)
        self.scopes[result[1]].values[key] = result
        return result

    def _named(self, kind: str, stem: str, text: str, depth: int) -> Value:
        names = self.scopes[depth].names
        if text not in names:
            names[text] = f"{stem}{self.counts[stem]}"
            self.counts[stem] += 1
            self._line(f"{kind} {names[text]} = {text};", depth)
        return names[text], depth

    def _compute(self, node: Expr) -> Value:
        match node:
            case Const():
                return spelling.literal(node), 0
            case Op():
                return self._operation(node)
            case Load():
                return self._load(node)
            case Component():
                return self._component(node)
            case Register():
                name = f"{node.name}_{self._bound(node.slot).offset}"
                declared = next(depth for depth, scope in enumerate(self.scopes) if name in scope.registers)
                return name, max(declared, self._depth(node.within))
            case IndexValue():
                return self._index(node.index)
            case InRange():
                index = self._bound(node.index)
                if index.within(node.extent) or index.high < 0 or index.low >= node.extent:
                    return ("true" if index.within(node.extent) else "false"), 0
                text, depth = self._sum(index)
                return self._named("bool", "inside", f"uint({text}) < {node.extent}u", depth)
            case Widened():
                return self.value(node.word)
            case Unpack():
                word, depth = self.value(node.word)
                place, place_depth = self._index(node.place)
                text = spelling.unpacked(word, place, node.dtype)
                return self._named(arithmetic(node.dtype), "t", text, max(depth, place_depth))
            case Shuffle():
                text, depth = self.value(node.value)
                call = f"subgroupShuffle{'Xor' * node.xor}({text}, {self._bound(node.lane).offset}u)"
                return self._named(arithmetic(node.dtype), "shuffled", call, depth)
            case Fold():
                return self._fold(node)
        raise TypeError(f"{type(node).__name__} has no GLSL")

    def _operation(self, node: Op) -> Value:
        if node.args[0].dtype == "bool" and node.name in ("where", "and"):
            known = self.value(node.args[0])[0]
            if known == "true":
                return self.value(node.args[1])
            if known == "false":
                return self.value(node.args[2] if node.name == "where" else node.args[0])
        texts, depths = zip(*map(self.value, node.args), strict=True)
        if node.name == "and" and texts[1] in ("true", "false"):
            return self.value(node.args[texts[1] == "false"])
        if node.name == "cast":
            if node.dtype == "float16" and isinstance(node.args[0], Op) and node.args[0].name == "unrounded":
                return texts[0], depths[0]
            text = spelling.conversion(texts[0], node.args[0].dtype, node.dtype)
        else:
            text = spelling.operation(node.name, texts, node.args[-1].dtype)
        # Without `precise` a driver may reassociate, which turns (x + c) - c into x and x - x into 0.
        exact = is_float(node.dtype) and node.name in ("add", "sub", "mul", "div")
        return self._named("precise float" if exact else arithmetic(node.dtype), "t", text, max(depths))

    def _fold(self, node: Fold) -> Value:
        total: Value | None = None
        for _ in self._copies(node.over):
            if total is None:
                total = self.value(node.body)
            else:
                text, depth = self._combined(node.reducer, total[0], node.body)
                total = self._named(arithmetic(node.dtype), "t", text, max(depth, total[1]))
        assert total is not None
        return total

    def _load(self, node: Load) -> Value:
        index, name = self._bound(node.index), array_name(node.access)
        position, depth = self._sum(index)
        if not index.within(node.extent):
            position, _ = self._named("int", "at", f"int(min(uint({position}), {node.extent - 1}u))", depth)
        text = f"{name}[{position}]"
        if node.access.form == "texel":
            text = f"texelFetch({name}, {position})" + (".x" if node.access.width == 1 else "")
        depth = max(depth, self._depth(node.within))
        if depth == len(self.scopes) - 2 and not node.variables.isdisjoint(self.stripped):
            depth += 1
        return self._named(vector_type(node.access), f"{node.access.region}_v", text, depth)

    def _component(self, node: Component) -> Value:
        vector, depth = self.value(node.vector)
        place = self._bound(node.place).offset
        assert isinstance(node.vector, Load)
        if node.vector.access.width < 8:
            return f"{vector}.{'xyzw'[place]}", depth
        kind, convert = ("vec2", "uintBitsToFloat") if node.dtype == "float32" else ("ivec2", "ivec2")
        pair, _ = self._named(
            kind, "pair", f"{convert}(unpackUint2x32({vector}.{'xyzw'[place // 2]}))", depth
        )
        return f"{pair}.{'xy'[place % 2]}", depth

    def _depth(self, var: Var | None) -> int:
        return self.depths.get(var, 0) if var else 0

    def _bound(self, index: Index) -> Index:
        """`index` with this copy's literals in it. Computed indices keep theirs, for `value` to find."""
        terms, offset, mixed = [], index.offset, []
        for atom, factor in index.terms:
            if type(atom) is Unrolled:
                offset += factor * self.literals[atom]
            elif isinstance(atom, Div | Mod) and any(type(var) is Unrolled for var in atom.variables):
                inner = self._bound(atom.numerator)
                mixed.append((inner // atom.divisor if type(atom) is Div else inner % atom.divisor) * factor)
            else:
                terms.append((atom, factor))
        return sum(mixed, Index(tuple(terms), offset))

    def _index(self, index: Index) -> Value:
        text, depth = self._sum(self._bound(index))
        return (text, depth) if text.isalnum() else self._named("int", "at", text, depth)

    def _sum(self, index: Index) -> Value:
        """Text for an index whose literals are in it. Terms are added up in the loops where they change."""
        by_depth: dict[int, list[str]] = {}
        for atom, factor in index.terms:
            text, depth = self._atom(atom)
            by_depth.setdefault(depth, []).append(text if factor == 1 else f"{text} * {factor}")
        total, depth = "", 0
        for depth in sorted(by_depth):
            text = " + ".join(filter(None, [total, *by_depth[depth]]))
            total = self._named("int", "at", text, depth)[0] if " " in text else text
        if total and index.offset:
            return f"{total} {'+' if index.offset > 0 else '-'} {abs(index.offset)}", depth
        return total or str(index.offset), depth

    def _atom(self, atom: Atom) -> Value:
        if isinstance(atom, Var):
            return atom.name, self._depth(atom)
        if isinstance(atom, Lookup):
            text, depth = self.value(atom.value)
            return self._named("int", "at", f"clamp({text}, 0, {atom.high})", depth)
        assert isinstance(atom, Div | Mod)
        text, depth = self._sum(atom.numerator)
        sign = "/" if isinstance(atom, Div) else "%"
        return self._named("int", "at", f"int(uint({text}) {sign} {atom.divisor}u)", depth)
