"""A Program's statements as lines of GLSL: unrolled, with each value named once and hoisted."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, product

from ridgefuse.codegen.glsl import scalars as spelling
from ridgefuse.codegen.glsl.exactness import exact_operations
from ridgefuse.codegen.glsl.matrices import arrangement, fragment_type
from ridgefuse.codegen.glsl.scalars import type_name
from ridgefuse.ir.expr import Const, Expr, IndexValue, Lookup, Op, Reducer, cast, op, substitute
from ridgefuse.ir.index import Atom, Div, Formula, Index, Least, Mod, Var, constant, unflatten
from ridgefuse.ir.node import Node
from ridgefuse.ir.program import converts
from ridgefuse.ir.size import Over, SizeProduct, Symbol, index_of, is_live
from ridgefuse.ir.statements import (
    Assign,
    Barrier,
    Fetch,
    For,
    Let,
    MatrixAssign,
    MatrixStore,
    Odometer,
    Replicate,
    Statement,
    Store,
    Strips,
    Sums,
    opened,
)
from ridgefuse.ir.types import arithmetic
from ridgefuse.ir.values import (
    Access,
    Component,
    Fold,
    Fragment,
    InRange,
    Load,
    Place,
    Register,
    Shuffle,
    Unpack,
    Unrolled,
    Widened,
    is_free,
)

Value = tuple[str, int]  # a GLSL name or literal, and the depth of the loop in which it is known
# subgroupBarrier() would also wait for global memory, where earlier results are on their way.
SUBGROUP_BARRIER = (
    "controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, "
    "gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);"
)
ROLLED = "[[dont_unroll]] "
# A driver that unrolls longer loops keeps whatever two of them both load, and spills.
_MOST_UNROLLED_TRIPS = 32
_FUSED = {("mul", "float"): "fma", ("pairs", "int"): "rf_pairs"}  # products that also add


def statement_lines(
    body: Sequence[Statement], ending: tuple[Var, Index] | None = None, *, has_float16: bool = True
) -> list[str]:
    """With an `ending`, nothing is done once the variable reaches that index."""
    printer = _Printer(exact_operations(body), has_float16=has_float16)
    if ending:
        printer.leave(*ending)
    printer.statements(body)
    return printer.scopes[0].lines


def symbol_name(symbol: Symbol) -> str:
    return f"size{symbol.offset // 4}"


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
    # By the text of their value, and the version of the memory that it reads.
    names: dict[tuple[str, object], str] = field(default_factory=dict)
    values: dict[tuple[object, ...], Value] = field(default_factory=dict)
    registers: set[str] = field(default_factory=set)


class _Printer:
    def __init__(self, exact: set[Node], *, has_float16: bool) -> None:
        self.exact, self.has_float16, self.scopes = exact, has_float16, [_Scope()]
        self.depths: dict[Var, int] = {}
        self.literals: dict[Var, int] = {}
        self.counts: Counter[str] = Counter()
        self.unrolled: dict[Node, tuple[Var, ...]] = {}
        self.stripped: tuple[Var, ...] = ()  # what depends on these is loaded inside the open strip

    def leave(self, var: Var, end: Index) -> None:
        self._line(f"if ({var} >= {self._sum(end)[0]}) return;")

    def statements(self, body: Sequence[Statement]) -> None:
        for statement in body:
            if isinstance(statement, Let | Barrier):
                self.depths.update(dict.fromkeys(opened(statement), len(self.scopes) - 1))
            match statement:
                case Let(var, index):
                    self._line(f"int {var} = {self._sum(index)[0]};")
                case Barrier(_, subgroup):
                    self._line(SUBGROUP_BARRIER if subgroup else "barrier();")
                case For():
                    self._loop(statement)
                case Replicate(var, inner):
                    for _ in self._copies([var]):
                        self.statements(inner)
                case Fetch(over, loads):
                    for _ in self._copies(over):
                        for load in loads:
                            self.value(load)
                case Assign(strips=Strips() as strips):
                    self._strips(statement, strips)
                case Assign():
                    for _ in self._copies(statement.over):
                        self._assign(statement)
                case Store():
                    self._stores(statement)
                case MatrixAssign():
                    for _ in self._copies(statement.over):
                        self._matrix_assign(statement)
                case MatrixStore():
                    for _ in self._copies(statement.over):
                        self._matrix_store(statement)

    def _loop(self, loop: For) -> None:
        var, stop, odometer = loop.var, self._index(index_of(loop.var.live))[0], loop.odometer
        if loop.stop:
            stop = self._named(
                "int", "stop", f"min({self._sum(loop.stop)[0]}, {stop})", len(self.scopes) - 1
            )[0]
        if odometer:
            starts = unflatten(odometer.start, [digit.extent for digit in odometer.digits])
            self.statements(list(map(Let, odometer.digits, starts)))
        self.depths.update(dict.fromkeys(opened(loop), len(self.scopes)))
        self.scopes.append(_Scope())
        self.statements(loop.body)
        if odometer:
            self._advance(odometer)
        lines = self.scopes.pop().lines
        # Unrolled, a loop of barriers or matrices gains nothing, and takes a driver long to compile.
        waits = any(isinstance(each, Barrier | MatrixAssign) for each in loop.body)
        rolled = waits or var.extent > _MOST_UNROLLED_TRIPS or is_live(var.live)
        self._line(f"{ROLLED * rolled}for (int {var} = 0; {var} < {stop}; {var}++) {{")
        self.scopes[-1].lines += lines
        self._line("}")

    def _advance(self, odometer: Odometer) -> None:
        digits, carry = odometer.digits, ""
        steps = unflatten(constant(odometer.step), [digit.extent for digit in digits])
        for digit, step in zip(digits[::-1], steps[::-1], strict=True):
            self._line(f"{digit} += {' + '.join(filter(None, [str(step.offset or ''), carry])) or 0};")
            if digit is not digits[0]:
                self._line(f"bool {digit}_carries = {digit} >= {digit.extent};")
                self._line(f"{digit} = mix({digit}, {digit} - {digit.extent}, {digit}_carries);")
                carry = f"int({digit}_carries)"

    def _matrix_store(self, store: MatrixStore) -> None:
        slot, where = self._bound(store.sums.slot), self._locate(store.place)[0]
        turn = next(iter(slot.variables), None)
        for value in range(turn.extent if turn else 1):
            sums = store.sums._replace(slot=substitute(slot, {turn: constant(value)} if turn else {}))
            self._line(
                f"{f'if ({turn} == {value}) ' if turn else ''}coopMatStore({self._name(sums)}, {where});"
            )

    def _matrix_assign(self, statement: MatrixAssign) -> None:
        name, operands = self._name(statement.sums), [self.value(each)[0] for each in statement.operands]
        if not operands:
            kind = fragment_type(statement.sums.shape, "sums")
            self._set(kind, name, f"{kind}({arithmetic(statement.sums.shape.accumulator)}(0))")
        elif len(operands) == 1:
            self._line(f"{name} = {name} * {operands[0]};")
        else:
            self._line(f"{name} = coopMatMulAdd({', '.join(operands)}, {name});")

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

    def _locate(self, place: Place) -> Value:
        position, depth = self._sum(self._bound(place.position))
        return f"{array_name(place.access)}, {position}, {arrangement(place)}", depth

    def _copies(self, over: Sequence[Var]) -> Iterator[None]:
        for values in product(*(range(var.extent) for var in over)):
            self.literals.update(zip(over, values, strict=True))
            yield

    def _line(self, text: str, depth: int | None = None) -> None:
        depth = len(self.scopes) - 1 if depth is None else depth
        self.scopes[depth].lines.append("    " * (depth + 1) + text)

    def _name(self, register: Register | Sums) -> str:
        return f"{register.name}_{self._bound(register.slot).offset}"

    def _assign(self, statement: Assign) -> None:
        name = self._name(statement.register)
        if statement.reducer:
            self._line(f"{name} = {self._combined(statement.reducer, name, statement.value)[0]};")
        else:
            self._set(type_name(statement.register.dtype), name, self.value(statement.value)[0])

    def _set(self, kind: str, name: str, text: str) -> None:
        if any(name in scope.registers for scope in self.scopes):
            self._line(f"{name} = {text};")
        else:
            self._line(f"{kind} {name} = {text};")
            self.scopes[-1].registers.add(name)

    def _combined(self, reducer: Reducer, total: str, term: Expr) -> Value:
        if (
            reducer == "add"
            and type(term) is Op
            and (fused := _FUSED.get((term.name, type_name(term.dtype))))
        ):
            (left, left_depth), (right, right_depth) = self.value(term.args[0]), self.value(term.args[1])
            return f"{fused}({left}, {right}, {total})", max(left_depth, right_depth)
        text, depth = self.value(term)
        return spelling.operation(reducer, (total, text), term.dtype), depth

    def _stores(self, store: Store) -> None:
        access, converting = store.access, converts(store)
        for _ in self._copies(store.over):
            condition = self.value(store.condition)[0]
            if condition == "false":
                continue
            values = [self.value(store.value)[0] for _ in self._copies(store.lanes)]
            sharing = len(values) // access.width
            words = [
                spelling.packed(
                    values[at : at + sharing],
                    store.value.dtype,
                    converting=converting,
                    has_float16=self.has_float16,
                )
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

    def _named(self, kind: str, stem: str, text: str, depth: int, version: Var | None = None) -> Value:
        names, key = self.scopes[depth].names, (text, version and (version, self.literals.get(version)))
        if key not in names:
            names[key] = self._fresh(stem)
            self._line(f"{kind} {names[key]} = {text};", depth)
        return names[key], depth

    def _fresh(self, stem: str) -> str:
        self.counts[stem] += 1
        return f"{stem}{self.counts[stem] - 1}"

    def _compute(self, node: Expr) -> Value:
        match node:
            case Const():
                return spelling.literal(node), 0
            case Op():
                return self._operation(node)
            case Load():
                return self._load(node)
            case Fragment():
                return self._fragment(node)
            case Component():
                return self._component(node)
            case Register():
                name = self._name(node)
                declared = next(depth for depth, scope in enumerate(self.scopes) if name in scope.registers)
                return name, max(declared, self._depth(node.within))
            case IndexValue():
                return self._index(node.index)
            case InRange():
                return self._in_range(self._bound(node.index), node.extent)
            case Widened():
                return self.value(node.word)
            case Unpack():
                word, depth = self.value(node.word)
                place, place_depth = self._index(node.place)
                text = spelling.unpacked(word, place, node.dtype)
                return self._named(type_name(node.dtype), "t", text, max(depth, place_depth))
            case Shuffle():
                text, depth = self.value(node.value)
                call = f"subgroupShuffle{'Xor' * node.xor}({text}, {self._bound(node.lane).offset}u)"
                return self._named(type_name(node.dtype), "shuffled", call, depth)
            case Fold():
                return self._fold(node)
        raise TypeError(f"{type(node).__name__} has no GLSL")

    def _in_range(self, index: Index, extent: int) -> Value:
        if index.within(extent) or index.outside(extent):
            return ("true" if index.within(extent) else "false"), 0
        if is_live(extent):
            end = f"uint({self._sum(index_of(extent))[0]})"
        else:
            # Counted in the index's own steps, the lanes of a vector share one or two tests.
            step = math.gcd(*(factor for _, factor in index.terms))
            index, end = index // step, f"{-((index.offset % step - extent) // step)}u"
        text, depth = self._sum(index)
        return self._named("bool", "inside", f"uint({text}) < {end}", depth)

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
        if is_free(node):
            return texts[0], depths[0]
        if node.name == "cast":
            text = spelling.conversion(texts[0], node.args[0].dtype, node.dtype)
        else:
            text = spelling.operation(node.name, texts, node.args[-1].dtype)
        kind = "precise float" if node in self.exact else type_name(node.dtype)
        return self._named(kind, "t", text, max(depths))

    def _fold(self, node: Fold) -> Value:
        total: Value | None = None
        for _ in self._copies(node.over):
            if total is None:
                total = self.value(node.body)
            else:
                text, depth = self._combined(node.reducer, total[0], node.body)
                total = self._named(type_name(node.dtype), "t", text, max(depth, total[1]))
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
        depth = max(depth, self._depth(node.version))
        if depth == len(self.scopes) - 2 and not node.variables.isdisjoint(self.stripped):
            depth += 1
        return self._named(vector_type(node.access), f"{node.access.region}_v", text, depth, node.version)

    def _fragment(self, node: Fragment) -> Value:
        where, depth = self._locate(node.place)
        name, depth = self._fresh(node.use), max(depth, self._depth(node.version))
        self._line(f"{fragment_type(node.shape, node.use)} {name};", depth)
        self._line(f"coopMatLoad({name}, {where});", depth)
        return name, depth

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
            elif isinstance(atom, Formula) and any(type(var) is Unrolled for var in atom.variables):
                mixed.append(atom.map(self._bound) * factor)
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

    def _formula(self, atom: Formula) -> Value:
        (left, first), (right, second) = self._index(atom.left), self._index(atom.right)
        if type(atom) in (Least, SizeProduct):
            text = f"min({left}, {right})" if type(atom) is Least else f"{left} * {right}"
            return self._named("int", "at", text, max(first, second))
        quotient, depth = self._named("int", "at", f"int(uint({left}) / uint({right}))", max(first, second))
        if type(atom) is Over:
            return quotient, depth
        return self._named("int", "at", f"{left} - {quotient} * {right}", depth)

    def _atom(self, atom: Atom) -> Value:
        if isinstance(atom, Var):
            return atom.name, self._depth(atom)
        if isinstance(atom, Lookup):
            word = atom.value
            if word.dtype == "int64":
                word = cast(op("min", op("max", word, 0), atom.high), "int32")
            text, depth = self.value(word)
            return self._named("int", "at", f"clamp({text}, 0, {atom.high})", depth)
        if isinstance(atom, Symbol):
            return symbol_name(atom), 0
        if isinstance(atom, Formula):
            return self._formula(atom)
        assert isinstance(atom, Div | Mod)
        text, depth = self._sum(atom.numerator)
        divisor, divides = atom.divisor, isinstance(atom, Div)
        if divisor & (divisor - 1):
            operation = f"{'/' if divides else '%'} {divisor}u"
        else:
            operation = f">> {divisor.bit_length() - 1}" if divides else f"& {divisor - 1}u"
        return self._named("int", "at", f"int(uint({text}) {operation})", depth)
