"""What all skeletons share: lowering expressions, the stores at the end, and the target's limits."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ridgefuse.codegen.loops.accesses import KernelMemory, by_words, of_words
from ridgefuse.codegen.loops.nest import Nest, is_gathered
from ridgefuse.codegen.loops.words import as_words, left_to_device
from ridgefuse.codegen.refusal import Refused
from ridgefuse.codegen.skeletons.schedule import Forms
from ridgefuse.ir.expr import (
    Expr,
    Guard,
    N,
    Read,
    Reducer,
    cast,
    const,
    op,
    substitute,
    substituter,
)
from ridgefuse.ir.index import Index, Var, constant, flatten, least, unflatten
from ridgefuse.ir.node import Node, walk
from ridgefuse.ir.program import BASE_REGISTERS, FAULT_WORDS, Launch, Program, converts
from ridgefuse.ir.size import capacity, is_live, larger
from ridgefuse.ir.statements import Assign, Barrier, For, Let, Statement, Store
from ridgefuse.ir.types import per_word
from ridgefuse.ir.values import TRUE, Component, Fold, Load, Register, Shuffle, Unrolled, in_range
from ridgefuse.target.device import DeviceInfo

Bound = tuple[Index, int]
# A team adds up its parts in shared memory this many at a time.
TEAM_RADIX = 16
_OVERFLOWED = Register("overflowed", constant(0), "bool", None)


def unrolled(name: str, size: int) -> tuple[tuple[Var, ...], Index]:
    """Variables, slowest first, that count to `size` with a vector's lanes apart; and their value."""
    extents = (size // 8, 2, 4) if size % 8 == 0 else (size // 4, 1, 4) if size % 4 == 0 else (1, 1, size)
    digits = [Unrolled(f"{name}_{suffix}", extent) for suffix, extent in zip("hml", extents, strict=True)]
    return tuple(var for var in digits if var.extent > 1), flatten([var.index for var in digits], extents)


def looped(variables: Sequence[Var], body: Sequence[Statement]) -> list[Statement]:
    statements = list(body)
    for var in reversed(variables):
        if var.extent > 1 or is_live(var.live):
            statements = [For(var, tuple(statements))]
    return statements


def slot_of(tile: Sequence[Var]) -> Index:
    return flatten([var.index for var in tile], [var.extent for var in tile])


class Builder:
    def __init__(self, nest: Nest, device: DeviceInfo, forms: Forms, subgroup_size: int = 0) -> None:
        self.nest, self.device, self.forms = nest, device, forms
        self.memory = KernelMemory(nest, device, forms.wide)
        self.body: list[Statement] = []
        self.registers: dict[Register, Expr] = {}  # what each reduction's result is now
        self.across_invocations: list[Var] = []  # slowest first, as are the next
        self.across_workgroups: list[Var] = []
        self.launch_order: list[Var] = []  # both kinds, as they change from one workgroup to the next
        self.split: dict[Var, int] = {}  # invocation variables that also differ between workgroups
        self.lane = Var("lane", subgroup_size or device.features.subgroup_size)
        self.faults = dict.fromkeys(kind for kind, _ in nest.faults)
        self.uses_subgroups = False

    def spread(self, position: Index, names: Sequence[str], counts: Sequence[int]) -> list[Var]:
        """Name the digits of `position`. The slowest may run past its count."""
        variables = []
        for name, digit, count in zip(names, unflatten(position, counts), counts, strict=True):
            if digit.symbols:  # a quotient by a live size has bounds that are far too wide
                digit = least(digit, constant(capacity(count)))
            live = count if digit.within(count) else larger(count + 1, 1)
            variables.append(Var(name, live if is_live(count) and digit.within(live) else digit.high + 1))
            if digit.high or is_live(variables[-1].live):
                self.body.append(Let(variables[-1], digit))
        return variables

    def lower(self, expr: N, loops: Sequence[Var], over: Sequence[Var], lanes: Sequence[Var] = ()) -> N:
        """`expr` with loads for its reads, for a statement inside `loops` that is unrolled `over`.

        `lanes`, slowest first, stand for the invocation where its own variables do not appear.
        """
        nodes = list(walk([expr]))
        folded = list(dict.fromkeys(var for node in nodes if type(node) is Fold for var in node.over))
        varying = frozenset(lanes or self.across_invocations)
        differs: set[Node] = set()
        for node in nodes:
            if type(node) is Register or node in varying or not differs.isdisjoint(node.children):
                differs.add(node)
        done: dict[tuple[Node, bool], Any] = {}

        def visit(node: Node, shuffling: bool = self.forms.shuffled) -> Any:
            if not node.children and type(node) is not Read:
                return node
            if (node, shuffling) not in done:
                if shuffling and node not in differs and isinstance(node, Expr):
                    done[node, shuffling] = self._shuffled(convert(node, False), [*over, *folded])
                else:
                    done[node, shuffling] = convert(node, shuffling)
            return done[node, shuffling]

        def convert(node: Node, shuffling: bool) -> Any:
            if type(node) is Register:
                return self.registers.get(node, node)
            if type(node) is Guard:
                return self._select(node, lambda child: visit(child, shuffling))
            rebuilt = node.rebuilt(lambda child: visit(child, shuffling))
            if type(node) is not Read:
                return rebuilt
            uniform = node not in differs and not self.forms.shuffled
            order = self.packing_order(node, loops, [*over, *folded], lanes)
            return self.memory.load(
                rebuilt, self.forms.uniform if uniform else self.forms.varying, order, self.split
            )

        result: N = visit(expr)
        return result

    def write(
        self, indices: Mapping[Var, Index], loops: Sequence[Var], over: Sequence[Var], bounds: Sequence[Bound]
    ) -> list[Statement]:
        """The kernel's stores and fault checks, with its axes at `indices`, where all `bounds` hold."""
        place = substituter(indices)
        needed = [(index, extent) for index, extent in bounds if not index.within(extent)]
        live: Expr = TRUE
        for index, extent in needed:
            live = op("and", live, in_range(index, extent))
        statements: list[Statement] = []
        for index, extent in self.nest.edges:
            live = op("and", live, in_range(place(index), extent))
        for output in self.nest.outputs:
            along, block = (place(output.spare[0]), output.spare[1]) if output.spare else (None, 1)
            limits = [(index, extent, block if index is along else 1) for index, extent in needed]
            value = self.lower(place(output.value), loops, over)
            position = place(output.position)
            if is_gathered(position):
                position = self.lower(position, loops, over)
            stores = self.memory.stores(output.memory, position, value, over, limits)
            statements += self.narrowed(stores, live)
        for kind, fault in self.nest.faults:
            condition = op("and", self.lower(place(fault), loops, over), live)
            statements.append(self.memory.flag(FAULT_WORDS.index(kind), over, condition))
        return statements

    def narrowed(self, stores: Sequence[Store], live: Expr) -> list[Store | Assign]:
        """Stores of one value. Where they pack it as float16, a `live` one that overflows is a fault."""
        value, over = stores[0].value, (*stores[0].over, *stores[0].lanes)
        if (
            stores[0].access.word == "int32"
            and (left := left_to_device(value, self.device.features)) is not value
        ):
            return [as_words(store) or store._replace(value=left) for store in stores]
        if not converts(stores[0]):
            return [as_words(store) or store for store in stores]
        wide = cast(value, "float32")
        if not self.device.features.float16:
            stores = [store._replace(value=cast(wide, "float16")) for store in stores]
        return [*stores, *self.overflowing(over, op("past_half", wide), live)]

    def overflowing(self, over: Sequence[Var], condition: Expr, live: Expr) -> list[Store | Assign]:
        """Note whether the condition holds for any `live` element of a tile. The end raises the fault."""

        def anywhere(value: Expr, variables: frozenset[Var]) -> Expr:
            folded = tuple(var for var in over if var in variables)
            return Fold("max", folded, value) if folded else value

        found = op("and", anywhere(condition, condition.variables - live.variables), live)
        if found is const(False, "bool"):
            return []
        self.faults["half_overflow"] = None
        return [Assign((), _OVERFLOWED, anywhere(found, found.variables), "max")]

    def across_lanes(self, value: Expr, reducer: Reducer, lanes: int, apart: int = 1) -> Expr:
        """Combine the values of so many lanes of a subgroup, which lie this far apart. All get the result."""
        self.uses_subgroups |= lanes > 1
        for bit in range(lanes.bit_length() - 1):
            value = op(reducer, value, Shuffle(value, constant(apart << bit), True))
        return value

    def team_total(
        self, part: Register, reducer: Reducer, tile: tuple[Var, ...], team: int, invocation: Var
    ) -> Expr:
        """Combine the parts that each `team` of neighbouring invocations holds. All get the result."""
        if team == 1:
            return part
        features, lanes = self.device.features, self.lane.extent
        near = (
            min(team, lanes) if features.subgroup_shuffle and lanes and invocation.extent % lanes == 0 else 1
        )
        total = self.across_lanes(part, reducer, near)
        row = part.slot * (invocation.extent // team) + invocation.index // team
        member, parts = invocation.index % team, team // near
        writes = in_range(member % near, 1)
        member //= near
        while parts > 1:
            size = (row.high + 1) * parts
            access = self.memory.shared(f"{part.name}_parts{parts}", size, 1, part.dtype)
            condition = op("and", writes, in_range(member, parts))
            stored = Var(access.region, 1)
            over, position, word = by_words(tile, row * parts + member, total)
            self.body += [Store(over, access, position, (), word, condition), Barrier(stored)]
            term = Unrolled("part", min(parts, TEAM_RADIX))
            left = parts // term.extent
            load = partial(self.memory.shared_word, access, stored)
            other = of_words(load, row * parts + term.index * left + member % left, part.dtype)
            total, parts = Fold(reducer, (term,), other), left
        result = Register(f"{part.name}_total", part.slot, part.dtype, None)
        self.body.append(Assign(tile, result, total))
        return result

    def finish(
        self, schedule: str, workgroup: Var, invocation: Var, registers: int = BASE_REGISTERS
    ) -> Program:
        limits = self.device.limits
        if "half_overflow" in self.faults:
            self.body.insert(0, Assign((), _OVERFLOWED, const(False, "bool")))
            self.body.append(self.memory.flag(FAULT_WORDS.index("half_overflow"), (), _OVERFLOWED))
        launch = Launch(
            workgroup,
            invocation,
            self.lane if self.uses_subgroups else None,
            tuple(var for var in reversed(self.across_invocations) if var.extent > 1),
            tuple(var for var in reversed(self.launch_order) if var.extent > 1),
        )
        memory = self.memory
        program = Program(
            schedule,
            launch,
            tuple(self.body),
            memory.regions,
            memory.bindings(),
            tuple(memory.accesses),
            tuple(self.faults),
            self.nest.in_place,
            registers,
            tuple(sorted(self.nest.kernel.symbols, key=lambda symbol: symbol.offset)),
            self.device.features.float16,
        )
        if invocation.extent > limits.invocations or workgroup.extent > limits.workgroups_per_axis**2:
            raise Refused("its launch is larger than the target allows")
        if launch.lane and invocation.extent > (limits.subgroups or math.inf) * launch.lane.extent:
            raise Refused("its launch has more subgroups than the target allows")
        if program.shared_bytes > limits.shared_bytes:
            raise Refused(f"it needs {program.shared_bytes} bytes of shared memory")
        if limits.loop_trips is not None and program.loop_trips > limits.loop_trips:
            raise Refused(f"it loops {program.loop_trips} times; the driver stops at {limits.loop_trips}")
        return program

    def packing_order(
        self, read: Expr, loops: Sequence[Var], over: Sequence[Var], lanes: Sequence[Var]
    ) -> list[Var]:
        """Memory order for a constant: as it is read, with neighbouring invocations' vectors adjacent."""
        steps = [var for var in over if var in read.variables]
        slow, fastest = ([], lanes) if lanes else (self.across_invocations[:-1], self.across_invocations[-1:])
        vector: list[Var] = []
        if not fastest or not read.variables.isdisjoint(fastest):
            room = 4 * per_word(read.dtype)
            # A block's vectors are its innermost steps, and a tile's are its digits of four.
            for var in sorted(steps, key=lambda var: (not lanes and var.extent != 4, -steps.index(var))):
                if room % var.extent == 0 and (vector or var.extent == 4 or lanes):
                    vector.append(var)
                    room //= var.extent
        outer, inner = ([var for var in steps if (var in vector) == inside] for inside in (False, True))
        return [*self.across_workgroups, *slow, *loops, *outer, *fastest, *inner]

    def _select(self, node: Guard, visit: Any) -> Expr:
        """Guards with one fallback become one select, whose condition can leave the inner loops."""
        condition: Expr = const(True, "bool")
        inside: Expr = node
        while isinstance(inside, Guard) and inside.outside is node.outside:
            condition = op("and", condition, in_range(visit(inside.index), inside.extent))
            inside = inside.inside
        return op("where", condition, visit(inside), visit(node.outside))

    def _shuffled(self, value: Expr, over: Sequence[Var]) -> Expr:
        """A value that all lanes need, with each lane computing a different unrolled copy of it."""
        nodes = list(walk([value]))
        if not any(type(node) is Load for node in nodes):
            return value
        pinned = frozenset[Var]().union(*(node.place.variables for node in nodes if type(node) is Component))
        slots = [var for var in over if var in value.variables and var not in pinned]
        extents = [var.extent for var in slots]
        if math.prod(extents) < 2 or value.dtype == "bool":
            return value
        slot, size = flatten([var.index for var in slots], extents), self.lane.extent
        mine = unflatten(slot // size * size + self.lane.index, extents)
        self.uses_subgroups = True
        return Shuffle(substitute(value, dict(zip(slots, mine, strict=True))), slot % size, False)
