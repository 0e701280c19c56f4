"""A kernel as data. The GLSL that runs and the counts that predict its time are both read from this.

Statements do the storing and assigning. Expressions are pure, and loads are always in range, so
each value is computed once, at its first use, in the outermost loop that its variables allow.
A statement with `over` variables stands for one copy at each of their values: register tiles stay
rolled until they are printed.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from ridgefuse.ir.expr import Expr, FaultKind, Op, Reducer, Tensor, const
from ridgefuse.ir.index import Index, Var
from ridgefuse.ir.manifest import View
from ridgefuse.ir.node import Rewrite, walk
from ridgefuse.ir.stage import Stage
from ridgefuse.ir.text import expression_text
from ridgefuse.ir.types import DType
from ridgefuse.target.device import MatrixShape

Form = Literal["storage", "texel", "address", "shared"]
TRUE = const(True, "bool")
STATUS = "status"
FAULT_WORDS: tuple[FaultKind, ...] = ("index", "overflow", "zero_division")


class Unrolled(Var):
    """A variable that is a literal in each printed copy of a statement."""


class Access(NamedTuple):
    """A way to reach a region: `width` 32-bit words at a time. Eight words go as four 64-bit ones."""

    region: str
    form: Form
    width: int
    word: DType
    first_word: int = 0  # where the segment starts, in a region that is larger than one binding


class Load(Expr):
    """A word or a vector of them. An index outside `0 .. extent - 1` reads some other place inside."""

    def __init__(self, access: Access, index: Index, extent: int, within: Var | None) -> None:
        self.access, self.index, self.extent, self.dtype = access, index, extent, access.word
        self.within = within  # the loop in whose every trip this memory is rewritten
        self._adopt((index,))
        if within:
            self.variables = self.variables | {within}

    def map(self, rewrite: Rewrite) -> Expr:
        return Load(self.access, rewrite(self.index), self.extent, self.within)

    def __str__(self) -> str:
        return f"{self.access.region}.{self.access.form}{self.access.width}[{self.index}]"


class Component(Expr):
    """One word of a loaded vector. The place depends only on unrolled variables."""

    def __init__(self, vector: Expr, place: Index) -> None:
        self.vector, self.place, self.dtype = vector, place, vector.dtype
        self._adopt((vector, place))

    def map(self, rewrite: Rewrite) -> Expr:
        return Component(rewrite(self.vector), rewrite(self.place))

    def __str__(self) -> str:
        return f"{self.vector}.({self.place})"


class Unpack(Expr):
    """One of the small values that share a word."""

    def __init__(self, word: Expr, place: Index, dtype: DType) -> None:
        self.word, self.place, self.dtype = word, place, dtype
        self._adopt((word, place))

    def map(self, rewrite: Rewrite) -> Expr:
        return Unpack(rewrite(self.word), rewrite(self.place), self.dtype)

    def __str__(self) -> str:
        return f"unpack({self.word}, {self.place})"


class Widened(Expr):
    """A word as the one value that it holds. No instruction is needed."""

    def __init__(self, word: Expr, dtype: DType) -> None:
        self.word, self.dtype = word, dtype
        self._adopt((word,))

    def map(self, rewrite: Rewrite) -> Expr:
        return Widened(rewrite(self.word), self.dtype)

    def __str__(self) -> str:
        return str(self.word)


class InRange(Expr):
    dtype = "bool"

    def __init__(self, index: Index, extent: int) -> None:
        self.index, self.extent = index, extent
        self._adopt((index,))

    def map(self, rewrite: Rewrite) -> Expr:
        return in_range(rewrite(self.index), self.extent)

    def __str__(self) -> str:
        return f"0 <= {self.index} < {self.extent}"


class Register(Expr):
    """One slot of an array of variables. `within` is the loop in whose every trip it is assigned."""

    def __init__(self, name: str, slot: Index, dtype: DType, within: Var | None) -> None:
        self.name, self.slot, self.dtype, self.within = name, slot, dtype, within
        self._adopt((slot,))
        if within:
            self.variables = self.variables | {within}

    def map(self, rewrite: Rewrite) -> Expr:
        return Register(self.name, rewrite(self.slot), self.dtype, self.within)

    def __str__(self) -> str:
        return f"{self.name}[{self.slot}]"


class Shuffle(Expr):
    """`value` as another lane of the subgroup has it: lane `lane`, or this lane xor `lane`."""

    def __init__(self, value: Expr, lane: Index, xor: bool) -> None:
        self.value, self.lane, self.xor, self.dtype = value, lane, xor, value.dtype
        self._adopt((value, lane))

    def map(self, rewrite: Rewrite) -> Expr:
        return Shuffle(rewrite(self.value), rewrite(self.lane), self.xor)

    def __str__(self) -> str:
        return f"shuffle{'_xor' * self.xor}({self.value}, {self.lane})"


class Fold(Expr):
    """A short reduction, written out term by term."""

    def __init__(self, reducer: Reducer, over: tuple[Var, ...], body: Expr) -> None:
        self.reducer, self.over, self.body, self.dtype = reducer, over, body, body.dtype
        self.children = (body,)
        self.variables = body.variables.difference(over)

    def map(self, rewrite: Rewrite) -> Expr:
        return Fold(self.reducer, self.over, rewrite(self.body))

    def __str__(self) -> str:
        return f"{self.reducer}{list(self.over)}({expression_text([self.body])})"


def in_range(index: Index, extent: int) -> Expr:
    if index.within(extent) or index.high < 0 or index.low >= extent:
        return const(index.within(extent), "bool")
    return InRange(index, extent)


class Let(NamedTuple):
    var: Var
    value: Index


class Strips(NamedTuple):
    """A statement's copies in separate blocks, each with `width` values of its leading variables.

    A driver may interleave all of a block's sums, and if they outnumber its registers it then loads and
    stores one at every step. It cannot move work across a branch, even one that is always taken.
    """

    across: tuple[Var, ...]
    width: int

    @property
    def number(self) -> int:
        return -(-math.prod(var.extent for var in self.across) // self.width)


class Assign(NamedTuple):
    """`register = value`, which declares it the first time; or, with a reducer, `register op= value`."""

    over: tuple[Var, ...]
    register: Register
    value: Expr
    reducer: Reducer | None = None
    strips: Strips | None = None


class Store(NamedTuple):
    """Write the values that `value` takes over `lanes` as one vector, where `condition` holds."""

    over: tuple[Var, ...]
    access: Access
    position: Index
    lanes: tuple[Var, ...]
    value: Expr
    condition: Expr = TRUE


class Barrier(NamedTuple):
    """Wait for the workgroup and its shared memory."""


class Loop(NamedTuple):
    var: Var
    body: tuple[Statement, ...]


class Matrices(NamedTuple):
    """The cooperative matrices in which a subgroup keeps its sums."""

    shape: MatrixShape
    tile: tuple[int, int]  # how many there are, down and across


class Place(NamedTuple):
    """A block of shared memory: its first vector, and the vectors from one row to the next."""

    access: Access
    position: Index
    pitch: int


class MatrixStart(NamedTuple):
    matrices: Matrices


class MatrixProduct(NamedTuple):
    """Add `left` times `right` transposed."""

    matrices: Matrices
    left: Place
    right: Place


class MatrixStore(NamedTuple):
    matrices: Matrices
    place: Place


Statement = Let | Assign | Store | Barrier | Loop | MatrixStart | MatrixProduct | MatrixStore


@dataclass(frozen=True)
class Region:
    """Memory that a kernel names: an activation, packed constants, shared memory or the status words."""

    words: int
    tensor: Tensor | None = None  # the kernel's activation that it holds
    parts: tuple[tuple[int, Stage], ...] = ()  # constants: each one's first word, and how to compute it


class Binding(NamedTuple):
    """A segment of a region, as the runtime binds it."""

    region: str
    view: View
    first_word: int
    words: int
    written: bool


@dataclass(frozen=True)
class Launch:
    """How a kernel's work is spread over a device."""

    workgroup: Var  # the number of this workgroup
    invocation: Var  # the number of this invocation in it
    lane: Var | None  # its lane in a full subgroup, where the kernel relies on those
    # The variables that differ between invocations, and between workgroups, fastest first.
    across_invocations: tuple[Var, ...]
    across_workgroups: tuple[Var, ...]


@dataclass(frozen=True, eq=False)
class Program:
    schedule: str  # the skeleton and its parameters, for people
    launch: Launch
    body: tuple[Statement, ...]
    regions: Mapping[str, Region]
    bindings: tuple[Binding, ...]
    accesses: tuple[Access, ...]
    faults: tuple[FaultKind, ...]
    in_place: tuple[Tensor, ...]  # inputs that the one output may overwrite

    @property
    def shared_bytes(self) -> int:
        shared = {access.region for access in self.accesses if access.form == "shared"}
        return sum(4 * self.regions[name].words for name in shared)

    @property
    def loop_trips(self) -> int:
        return loop_trips(self.body)

    @property
    def matrix_shape(self) -> MatrixShape | None:
        return next((each.matrices.shape for each in self.body if isinstance(each, MatrixStart)), None)

    @cached_property
    def features(self) -> tuple[str, ...]:
        needed = {
            "subgroup_shuffle": self.launch.lane is not None,
            "int64": any(access.width == 8 for access in self.accesses),
            "device_address": any(access.form == "address" for access in self.accesses),
            "int8_dot": any(type(node) is Op and node.name == "dot" for node in walk(_values(self.body))),
            "cooperative_matrix": self.matrix_shape is not None,
        }
        return tuple(name for name, used in needed.items() if used)

    def __str__(self) -> str:
        launch = f"{self.launch.workgroup.extent} workgroups of {self.launch.invocation.extent}"
        return "\n".join([f"{self.schedule}; {launch}", *_lines(self.body, "  ")]) + "\n"


def view_of(access: Access) -> View:
    if access.form != "texel":
        return "address" if access.form == "address" else "storage"
    if access.word == "float32":
        return "rgba32f" if access.width == 4 else "r32f"
    return "rgba32i" if access.width == 4 else "r32i"


def loop_trips(body: tuple[Statement, ...]) -> int:
    """Loop trips of one invocation. A loop's failing last test counts, since a driver's cap counts it."""
    return sum(1 + loop.var.extent * (1 + loop_trips(loop.body)) for loop in body if isinstance(loop, Loop))


def _values(body: tuple[Statement, ...]) -> Iterator[Expr]:
    for statement in body:
        if isinstance(statement, Loop):
            yield from _values(statement.body)
        elif isinstance(statement, Assign | Store):
            yield statement.value


def _lines(body: tuple[Statement, ...], indent: str) -> Iterator[str]:
    for statement in body:
        match statement:
            case Loop(var, inner):
                yield f"{indent}for {var} < {var.extent}:"
                yield from _lines(inner, indent + "  ")
            case Let(var, index):
                yield f"{indent}{var} = {index}"
            case Assign(over, register, value, reducer, strips):
                how = f" in {strips.number} strips" if strips else ""
                yield f"{indent}{_each(over)}{register} {reducer or ''}= {expression_text([value])}{how}"
            case Store(over, access, position, lanes, value, condition):
                target = f"{access.region}.{access.form}{access.width}[{position}]"
                when = "" if condition is TRUE else f" if {expression_text([condition])}"
                yield f"{indent}{_each(over)}{target} = {_each(lanes)}{expression_text([value])}{when}"
            case Barrier():
                yield f"{indent}barrier"
            case MatrixStart(matrices):
                yield f"{indent}{matrices} = 0"
            case MatrixProduct(_, left, right):
                yield f"{indent}matrices add= {_place(left)} times {_place(right)}"
            case MatrixStore(_, place):
                yield f"{indent}{_place(place)} = matrices"


def _place(place: Place) -> str:
    return f"{place.access.region}[{place.position}]"


def _each(over: tuple[Var, ...]) -> str:
    return f"each({', '.join(f'{var}<{var.extent}' for var in over)}) " if over else ""
