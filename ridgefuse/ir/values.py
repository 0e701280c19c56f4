"""The values that a Program computes with, besides those of stages: loads, registers and their parts.

They are pure, and loads are always in range, so each is computed once, at its first use, in the outermost
loop that its variables allow. Shared memory is rewritten, so a load from it names a version: the variable of
the loop whose every trip rewrites it, or of the barrier after which it is read.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from ridgefuse.ir.expr import Const, Expr, Op, Reducer, const
from ridgefuse.ir.index import Index, Var
from ridgefuse.ir.node import Rewrite
from ridgefuse.ir.size import symbols_of
from ridgefuse.ir.text import expression_text
from ridgefuse.ir.types import DType
from ridgefuse.target.device import MatrixShape

Form = Literal["storage", "texel", "address", "shared"]
Use = Literal["left", "right", "sums"]
TRUE: Expr = const(True, "bool")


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

    def __init__(self, access: Access, index: Index, extent: int, version: Var | None) -> None:
        self.access, self.index, self.extent, self.dtype = access, index, extent, access.word
        self.version = version
        self._adopt((index, version) if version else (index,))

    def map(self, rewrite: Rewrite) -> Expr:
        return Load(self.access, rewrite(self.index), self.extent, self.version)

    def __str__(self) -> str:
        return f"{self.access.region}.{self.access.form}{self.access.width}[{self.index}]"


class Place(NamedTuple):
    """A matrix in shared memory: its first vector, and the vectors from one line to the next."""

    access: Access
    position: Index
    pitch: int
    by_columns: bool = False  # a line is a column

    def __str__(self) -> str:
        return f"{self.access.region}[{self.position}]" + "'" * self.by_columns


class Fragment(Expr):
    """A cooperative matrix that a subgroup loads."""

    def __init__(self, shape: MatrixShape, use: Use, place: Place, version: Var) -> None:
        self.shape, self.use, self.place, self.version = shape, use, place, version
        self.dtype = shape.accumulator if use == "sums" else shape.operands
        self._adopt((place.position, version))

    def __str__(self) -> str:
        return str(self.place)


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
        self.symbols |= symbols_of([extent])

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
        self.variables, self.symbols = body.variables.difference(over), body.symbols

    def map(self, rewrite: Rewrite) -> Expr:
        return Fold(self.reducer, self.over, rewrite(self.body))

    def __str__(self) -> str:
        return f"{self.reducer}{list(self.over)}({expression_text([self.body])})"


def in_range(index: Index, extent: int) -> Expr:
    if index.within(extent) or index.outside(extent):
        return const(index.within(extent), "bool")
    return InRange(index, extent)


def is_marked(value: Expr) -> bool:
    """Whether this is a cast to float16 that need not round. Only a store that packs the value does."""
    inner = value.args[0] if type(value) is Op and value.name == "cast" and value.dtype == "float16" else None
    return type(inner) is Op and inner.name == "unrounded"


def is_free(node: Op) -> bool:
    """Whether it needs no instruction, since a kernel holds a float16 value as a float32."""
    widens = node.name == "cast" and (node.args[0].dtype, node.dtype) == ("float16", "float32")
    return widens or node.name == "unrounded" or is_marked(node)


def is_rounded(value: Expr) -> bool:
    """Whether float16 is sure to hold this value exactly."""
    if type(value) is not Op:
        return (type(value) is Unpack and value.dtype == "float16") or (
            type(value) is Const and not value.value
        )
    if value.name == "cast" and value.dtype == "float16" and not is_marked(value):
        return True
    choices = value.args[1:] if value.name == "where" else value.args
    return value.name in ("cast", "unrounded", "where") and all(map(is_rounded, choices))
