"""What one invocation of a Program executes, by class, with values shared and hoisted as they are printed."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ridgefuse.costmodel.copies import NONE, Signature, copies, signature
from ridgefuse.costmodel.traffic import replays, traffic, waits
from ridgefuse.ir.evaluate import evaluate_index
from ridgefuse.ir.expr import Const, Expr, Lookup, Op, substitute
from ridgefuse.ir.fixing import Fixer
from ridgefuse.ir.index import Div, Formula, Index, Mod, Var
from ridgefuse.ir.node import Node, walk
from ridgefuse.ir.program import LOADED_AT_ONCE, Launch, Program
from ridgefuse.ir.scalar import OPS
from ridgefuse.ir.size import Over, Rest, Sizes, Symbol
from ridgefuse.ir.statements import (
    Assign,
    Barrier,
    Fetch,
    For,
    Let,
    MatrixAssign,
    MatrixStore,
    Replicate,
    Statement,
    Store,
    opened,
)
from ridgefuse.ir.types import WIDE_TYPES, DType, arithmetic, is_float
from ridgefuse.ir.values import (
    Access,
    Fold,
    Fragment,
    InRange,
    Load,
    Register,
    Shuffle,
    Unpack,
    Unrolled,
    is_free,
)
from ridgefuse.ir.wide import OPERATIONS, conversion_steps
from ridgefuse.target.classes import MATRIX_PRODUCT, MATRIX_VALUES, load_class, matrix_classes, store_class
from ridgefuse.target.schema import Counts, Machine

# A loop body of this many instructions no longer fits a first-level instruction cache.
LONG_BODY = 1024
_PRODUCTS = {"dot": "dot", "pairs": "fma16"}
_ROUNDING_TO_HALF = 12  # the instructions of rf_half


def operation_counts(name: str, dtype: DType) -> dict[str, float]:
    """The instructions of one scalar operation on operands of `dtype`."""
    if name in _PRODUCTS:
        return {_PRODUCTS[name]: 1}
    row = OPS[name]
    if row.wide:
        return {}
    if name in OPERATIONS.get(dtype, ()):
        return dict(zip(("alu", "divide"), OPERATIONS[dtype][name], strict=True))
    if is_float(dtype):
        return {"alu": row.alu, "special": row.special, "divide": row.divisions}
    return {"alu": 6, "int_divide": 1} if row.divisions else {"alu": 96 if name == "pow" else 1}


def counts_of(node: Op) -> dict[str, float]:
    if is_free(node):
        return {}
    if node.name == "cast":
        source, rounding = node.args[0].dtype, _ROUNDING_TO_HALF * (node.dtype == "float16")
        if source in WIDE_TYPES or node.dtype in WIDE_TYPES:
            return {"alu": rounding + sum(alu for _, alu in conversion_steps(source, node.dtype))}
        held_so = node.dtype == "int32" and arithmetic(source) == "int"
        return {} if held_so else {"alu": rounding or 1}
    return operation_counts(node.name, node.args[-1].dtype)


def product_class(reducer: str | None, term: Expr) -> str | None:
    """The class of the one instruction that both multiplies and adds this term, if there is one."""
    if reducer != "add" or type(term) is not Op:
        return None
    return "fma" if term.name == "mul" and term.dtype in ("float16", "float32") else _PRODUCTS.get(term.name)


def count(program: Program, machine: Machine, sizes: Sizes | None = None) -> Counts:
    """Live sizes are typical, unless `sizes` has them."""
    fix = Fixer(sizes or {}) if program.symbols else None
    counter = _Counter(program, machine, fix)
    program = replace(program, launch=counter.fixed_launch) if fix else program
    counter.statements(program.body)
    counter.close_level()
    # A GPU's units start together and keep pace. A CPU's cores each work through a run of their own.
    abreast = machine.units if machine.resident_subgroups > 1 else 1
    return Counts(
        instructions={name: float(times) for name, times in counter.totals.items() if times},
        workgroups=program.launch.workgroup.extent,
        invocations=program.launch.invocation.extent,
        registers=program.registers,
        shared_bytes=program.shared_bytes,
        traffic=traffic(program, counter.accesses, abreast),
        waits=waits(program, counter.accesses, counter.executions, machine.lanes),
        length=counter.length,
        unspilled=counter.unspilled,
        uniform_registers=counter.most_uniform,
        subgroup_size=program.launch.lane.extent if program.launch.lane else 0,
        chain=counter.chain,
        chain_ahead=counter.chain_ahead,
        covering={name: float(times) for name, times in counter.covering.items() if times},
    )


class _Counter:
    def __init__(self, program: Program, machine: Machine, fix: Fixer | None) -> None:
        self.launch, self.lanes, self.fix = program.launch, machine.lanes, fix
        self.fixed_launch = _fixed(self.launch, fix) if fix else self.launch
        self.varying = frozenset((*self.launch.across_invocations, self.launch.invocation, self.launch.lane))
        self.totals: defaultdict[str, float] = defaultdict(float)
        self.accesses: list[tuple[Access, Index]] = []
        self.executions: list[float] = []  # of each of those, by one invocation
        self.length = self.unspilled = 0.0
        self.signatures: dict[Node, Signature] = {}
        self.levels: dict[Node, int] = {}
        self.counted: set[Node] = set()
        self.depths: dict[Var, int] = {}
        self.trips = [1.0]  # executions of each open loop's body
        self.lets: dict[Var, Index] = {}
        self.declared: dict[str, int] = {}  # the level of each register
        self.repeats = 1  # printed copies of the present statement
        # For each open loop, the longest run of dependent global loads since it last waited.
        self.phases = [0.0]
        self.chain = self.chain_ahead = 0.0
        self.covering: defaultdict[str, float] = defaultdict(float)
        self.fetching = False
        self.lengths = [0.0]  # instructions in it
        self.hoisted: set[Node] = set()
        self.most_uniform = 0

    def add(self, name: str, times: float, level: int = -1) -> None:
        self.totals[name] += times * self.trips[level]
        if self.fetching and level in (-1, len(self.trips) - 1):
            self.covering[name] += times * self.trips[level]
        # An access is checked against its binding's end, unless it goes by address.
        code = 4 if name.startswith("load.address") else 16 if name.startswith(("load", "store")) else 1
        self.lengths[level] += times * code

    def close_phase(self) -> None:
        self.chain += self.phases[-1] * self.trips[-1] * self.repeats
        self.phases[-1] = 0

    def close_level(self) -> None:
        self.close_phase()
        self.phases.pop()
        length, trips = self.lengths.pop(), self.trips.pop()
        self.length += length
        self.totals["fetch"] += trips * max(length - LONG_BODY, 0)

    def statements(self, body: Sequence[Statement]) -> None:
        for statement in body:
            if isinstance(statement, Let | Barrier):
                self.depths.update(dict.fromkeys(opened(statement), len(self.trips) - 1))
            match statement:
                case Let(var, index):
                    self.values([index])
                    if (
                        len(self.trips) > 1
                    ):  # the launch does not know it, so accesses are judged by its value
                        self.lets[var] = substitute(index, self.lets)
                        self.varying |= {var} if self.varying & index.variables else set()
                case Barrier(_, subgroup):
                    self.add("shuffle" if subgroup else "barrier", self.repeats)
                    self.close_phase()
                case For():
                    self._loop(statement)
                case Replicate(var, inner):
                    self.repeats *= var.extent
                    self.statements(inner)
                    self.repeats //= var.extent
                case Fetch(_, loads):
                    # Several operands' fetches are in flight together.
                    self.chain_ahead += self.trips[-1] * (not self.fetching)
                    self.fetching = False
                    self.values(loads)
                    self.phases[-1], self.fetching = max(self.phases[-1] - 1, 0), True
                case Assign():
                    self._assign(statement)
                case Store():
                    self._store(statement)
                case MatrixAssign(over, sums, operands):
                    self.values(operands)
                    values = self._copies(over) * sums.shape.m * sums.shape.n
                    if len(operands) == 2:
                        self._add_matrix(
                            matrix_classes(sums.shape)[0], values * sums.shape.k / MATRIX_PRODUCT
                        )
                    else:
                        self._add_matrix("alu", values / self.lanes)
                case MatrixStore(over, sums, _):
                    self._add_matrix(
                        "matrix.store", self._copies(over) * sums.shape.m * sums.shape.n / MATRIX_VALUES
                    )

    def _copies(self, over: Sequence[Var]) -> int:
        return self.repeats * math.prod(var.extent for var in over)

    def _add_matrix(self, name: str, times: float, level: int = -1) -> None:
        """Counts are of the machine's usual subgroups, and the kernel's own may have another size."""
        assert self.launch.lane is not None
        self.add(
            name, times * min(self.lanes, self.launch.invocation.extent) / self.launch.lane.extent, level
        )

    def _loop(self, loop: For) -> None:
        self.depths.update(dict.fromkeys(opened(loop), len(self.trips)))
        var, stop = (
            (self.fix.var(loop.var), loop.stop and self.fix(loop.stop)) if self.fix else (loop.var, loop.stop)
        )
        self.trips.append(self.trips[-1] * mean_trips(var.extent, stop))
        self.lengths.append(0)
        self.phases.append(0)
        self.add("loop", 1)
        self.add("index", 3 * len(loop.odometer.digits) if loop.odometer else 0)
        self.statements(loop.body)
        self.close_level()
        level = len(self.trips)
        self.counted = {node for node in self.counted if self.levels[node] < level}
        self.declared = {name: own for name, own in self.declared.items() if own < level}
        if level == 1:
            self.hoisted.clear()
            self.close_phase()

    def _assign(self, statement: Assign) -> None:
        over, register, term, reducer, strips = statement
        slots, times = register.slot.high + 1, self._copies(over)
        if reducer is None:
            self.declared.setdefault(register.name, len(self.trips) - 1)
            self.values([term])
            return
        self._combine(reducer, term, times, -1)
        self._wait_in_turns(term)
        if strips:
            self.add("strip", strips.number)
            if product_class(reducer, term) == "fma":
                self.unspilled += (times - slots) * self.trips[-1]
        elif over and over[0] not in register.slot.variables:
            self.totals["revisit"] += (times - slots) * self.trips[-1]
        loops = len(self.trips) - 1 - self.declared.get(register.name, 0)
        if loops > 0:
            self.add("carried", slots)
        if loops > 1:
            self.totals["nested"] += slots * self.trips[-1]
        self._note_uniform(over, term)

    def _wait_in_turns(self, term: Expr) -> None:
        """Operands that do not all fit in registers arrive in turns, each of which is waited for."""
        words = sum(
            load.access.width * copies(self.signatures[load])
            for load in walk([term])
            if type(load) is Load
            and load.access.form != "shared"
            and self.levels[load] == len(self.trips) - 1
        )
        self.phases[-1] = max(self.phases[-1], words / LOADED_AT_ONCE)

    def _combine(self, reducer: str, term: Expr, times: float, level: int) -> None:
        if kind := product_class(reducer, term):
            self.add(kind, times, level)
            self.values(term.children)
        else:
            for name, each in operation_counts(reducer, term.dtype).items():
                self.add(name, times * each, level)
            self.values([term])

    def _store(self, store: Store) -> None:
        access, times = store.access, self._copies(store.over)
        self.fetching = False
        self.values([store.position, store.value, store.condition])
        self.add(store_class(access.form, access.width), times)
        # Converting or masking each of the values that share a word, and putting them together.
        sharing = math.prod(var.extent for var in store.lanes) // access.width
        self.add("alu", times * access.width * (2 * sharing - 1) * (sharing > 1))
        self.add("diverge", times * (not isinstance(store.condition, Const)))
        self._touch(access, store.position, times, -1)
        self._note_uniform((*store.over, *store.lanes), store.value)

    def _touch(self, access: Access, index: Index, times: float, level: int) -> None:
        index = substitute(index, self.lets)
        index = self.fix(index) if self.fix else index
        extra = times * replays(access, index, self.fixed_launch, self.lanes) * self.trips[level]
        self.totals["bank_conflict" if access.form == "shared" else "scatter"] += extra
        if access.form != "shared" and self.trips[level]:
            self.accesses.append((access, index))
            self.executions.append(times * self.trips[level])

    def values(self, roots: Sequence[Node]) -> None:
        nodes = [node for node in walk(roots) if node not in self.counted]
        links: dict[Node, int] = {}
        for node in nodes:
            self.signatures[node] = signature(node, self.signatures)
            if isinstance(node, Var):
                level = self.depths.get(node, 0)
            elif type(node) is Register:
                level = max(
                    self.declared.get(node.name, 0), self.depths.get(node.within, 0) if node.within else 0
                )
            else:
                level = max([self.levels[child] for child in node.children], default=0)
            self.levels[node] = level
            before = [
                links[child] for child in node.children if child in links and self.levels[child] == level
            ]
            if type(node) is Load and node.access.form != "shared":
                links[node] = 1 + max(before, default=0)
                self.phases[level] = max(self.phases[level], links[node])
            elif before:
                links[node] = max(before)
        # The product under a Fold is part of its multiply-adds.
        self.counted.update(n.body for n in nodes if type(n) is Fold and product_class(n.reducer, n.body))
        nodes = [node for node in nodes if node not in self.counted]
        self.counted.update(nodes)
        for node in nodes:
            self._value(node, copies(self.signatures[node]), self.levels[node])
        inner = len(self.trips) - 1
        self.hoisted.update(
            child
            for node in nodes
            if inner and self.levels[node] == inner
            for child in node.children
            if isinstance(child, Expr)
            and child.dtype != "bool"
            and child.children
            and self.levels[child] < inner
        )

    def _value(self, node: Node, times: int, level: int) -> None:
        static = not node.symbols and all(type(var) is Unrolled for var in node.variables)
        match node:
            case Op():
                settled = node.name == "where" and _is_literal(node.args[0])
                if not settled and not _is_literal(node):
                    for name, each in counts_of(node).items():
                        self.add(name, times * each, level)
            case Load():
                access = node.access
                uniform = access.form != "shared" and self.varying.isdisjoint(node.variables)
                self.add(load_class(access.form, access.width, uniform), times, level)
                self.add("index", times * (not node.index.within(node.extent)), level)
                self._touch(access, node.index, times, level)
            case Index() if not static:
                moving = [a for a, _ in node.terms if self.levels[a] == level and type(a) is not Unrolled]
                self.add("index", times * (self.signatures[node] != NONE) + 2 * len(moving) - 1, level)
            case Div() | Mod() if not static:
                self.add("index_divide" if node.divisor & (node.divisor - 1) else "index", times, level)
            case Formula() | Symbol():
                # A remainder comes with its quotient, and shares its division.
                self.add(
                    "int_divide" if type(node) is Over else "index", times * (1 + (type(node) is Rest)), level
                )
            case InRange() | Lookup() if not _is_literal(node):
                self.add("index", times * (1 if type(node) is InRange else 2), level)
            case Unpack():
                self.add("alu", times * (1 if node.dtype == "float16" else 2), level)
            case Fragment():
                values = {"left": node.shape.m * node.shape.k, "right": node.shape.k * node.shape.n}
                if node.use in values:
                    self._add_matrix(
                        matrix_classes(node.shape)[1], times * values[node.use] / MATRIX_VALUES, level
                    )
                else:  # 32-bit values move at the rate at which they are stored
                    self._add_matrix(
                        "matrix.store", times * node.shape.m * node.shape.n / MATRIX_VALUES, level
                    )
            case Shuffle():
                self.add("shuffle", times * (2 if node.dtype in WIDE_TYPES else 1), level)
            case Fold():
                self._combine(node.reducer, node.body, times * math.prod(v.extent for v in node.over), level)

    def _note_uniform(self, over: Sequence[Var], value: Expr) -> None:
        """A uniform value stays live while unrolled variables that it does not depend on run their course."""
        live = {node: copies(self.signatures[node]) for node in self.hoisted}
        nodes = list(walk([value]))
        # Each copy of the statement works through its folds whole, so theirs are the innermost variables.
        folded = dict.fromkeys(var for node in nodes if type(node) is Fold for var in node.over)
        for load in [node for node in nodes if type(node) is Load]:
            wide = [var for var in over if var not in load.index.variables]
            inside = (*over[over.index(wide[0]) :], *folded) if wide else ()
            held = math.prod(var.extent for var in inside if var in load.index.variables)
            live[load] = live.get(load, 0) + load.access.width * min(held, copies(self.signatures[load]))
        uniform = sum(words for node, words in live.items() if self.varying.isdisjoint(node.variables))
        # In a block's prologue, a compiler issues all the uniform loads of its folds before their first use.
        in_folds = [load for load in nodes if type(load) is Load and load.index.variables & folded.keys()]
        words = sum(
            load.access.width * copies(self.signatures[load])
            for load in in_folds
            if load.access.form != "shared" and self.varying.isdisjoint(load.variables)
        )
        self.most_uniform = max(self.most_uniform, uniform, words)


def _fixed(launch: Launch, fix: Fixer) -> Launch:
    """Even an empty launch is priced as one workgroup."""
    invocations, workgroups = (
        tuple(fix.var(var, 1) for var in part)
        for part in (launch.across_invocations, launch.across_workgroups)
    )
    return replace(
        launch,
        workgroup=fix.var(launch.workgroup, 1),
        across_invocations=invocations,
        across_workgroups=workgroups,
    )


def mean_trips(extent: int, stop: Index | None) -> float:
    if stop is None:
        return extent
    grid = np.indices([var.extent for var in stop.variables], sparse=True)
    return float(
        np.mean(np.clip(evaluate_index(stop, dict(zip(stop.variables, grid, strict=True))), 0, extent))
    )


def _is_literal(node: Node) -> bool:
    """Whether a condition is settled when its statement is unrolled."""
    if type(node) is Op:
        return node.name == "and" and all(map(_is_literal, node.args))
    return type(node) is InRange and not node.symbols and all(type(var) is Unrolled for var in node.variables)
