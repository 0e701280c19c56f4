"""A kernel as products of matrices: their axes, their operands, and the order of their sum's steps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from ridgefuse.codegen.loops.nest import Nest, guarded_variables, is_repackable, stride
from ridgefuse.codegen.loops.reductions import Reduction
from ridgefuse.ir.expr import Const, Expr, Guard, Op, Read, substitute
from ridgefuse.ir.index import Index, Var, unflatten
from ridgefuse.ir.node import walk
from ridgefuse.ir.size import is_live, larger
from ridgefuse.ir.types import per_word
from ridgefuse.ir.values import Register, is_free

# The steps of a usual trip. Where a sum's inner variables do not divide into such trips, trips straddle them.
_USUAL_DEPTH = 32
_WINDOW = 16
_FAR = 1 << 30


@dataclass(frozen=True)
class Sides:
    """A product's axes: those of only one operand, for each, and those of both."""

    own: tuple[tuple[Var, ...], tuple[Var, ...]]
    batch: tuple[Var, ...]

    @property
    def extents(self) -> list[int]:
        return list(map(extent_of, self.own))


def sides_of(nest: Nest) -> Sides | None:
    """The sides of the kernel's longest sum of products, if it has one."""
    products = [r for sweep in nest.sweeps for r in sweep.reductions if len(r.factors) == 2]
    if not products:
        return None
    left, right = max(products, key=lambda reduction: len(nest.result_axes[reduction.result])).factors
    rows = tuple(var for var in nest.axes if var in left.variables and var not in right.variables)
    columns = tuple(var for var in nest.axes if var in right.variables and var not in left.variables)
    return Sides((rows, columns), tuple(var for var in nest.axes if var not in rows + columns))


@dataclass(frozen=True, eq=False)
class Operand:
    """A factor of a product, and how it lies in memory."""

    nest: Nest
    value: Expr
    side: int

    @cached_property
    def reads(self) -> list[Read]:
        return [node for node in walk([self.value]) if type(node) is Read]

    @cached_property
    def weights(self) -> Read | None:
        """The constant that it is, if that can be stored in any order, with its padding, at no great size."""
        read = self.value
        while type(read) is Op and is_free(read):
            read = read.args[0]
        if type(read) is not Read or not self.nest.is_constant(read) or not is_repackable(read):
            return None
        if is_live(*(var.live for var in read.variables)):
            return None
        return read if math.prod(var.extent for var in read.variables) <= 2 * read.tensor.size else None

    @cached_property
    def sharing(self) -> int:
        """How many of the values that it mostly reads share a word."""
        return self.sharing_of(max(self.reads, key=lambda read: len(read.variables))) if self.reads else 1

    def sharing_of(self, read: Read) -> int:
        packed = self.nest.is_constant(read) or self.nest.layouts[read.tensor.name].packed
        return per_word(read.dtype) if packed else 1

    def stride(self, var: Var) -> int:
        return min((stride(at, var) for at in self._positions if var in at.variables), default=_FAR)

    def is_aligned(self, var: Var) -> bool:
        """Whether each four values of `var` are a vector."""
        group, lane = Var("_group", -(-var.extent // 4)), Var("_lane", 4)
        moved = [
            substitute(at, {var: group.index * 4 + lane.index})
            for at in self._positions
            if var in at.variables
        ]
        return bool(moved) and all(at % 4 is lane.index for at in moved)

    @cached_property
    def _positions(self) -> list[Index]:
        return [read.indices[0] for read in self.reads if not self.nest.is_constant(read)]


class Walk(NamedTuple):
    """A sum's steps as `digits * inside + within`. If `inside` is a trip, all invocations count alike."""

    extents: tuple[int, ...]  # of the sum's variables, with padding
    inside: int
    radices: tuple[int, ...]
    trips: int


@dataclass(frozen=True, eq=False)
class Product:
    """Sums of products over the same axes. The output's fastest axis is a column wherever it can be."""

    sides: Sides
    operands: tuple[Operand, ...]
    terms: tuple[tuple[Reduction, Operand, Operand], ...]
    over: tuple[Var, ...]  # slowest first
    kind: str  # the narrowest type that holds all operands: float32, int32, float16 or int8 (in words)

    @property
    def stops(self) -> bool:
        """Whether its main loop ends at a live length. With several variables it guards their capacity."""
        return len(self.over) == 1 and is_live(self.over[0].live)

    def runs_across(self, operand: Operand) -> bool:
        """Whether its memory runs along its own axis, and not along the sum."""
        return operand.stride(self.sides.own[operand.side][-1]) == 1 != operand.stride(self.over[-1])

    def cell(self, *, halves: bool) -> int:
        """The steps that one invocation fetches together. With `halves`, shared memory holds float16."""
        packed = any(operand.sharing in (2, 8, 16) for operand in self.operands)
        return 8 if (halves or packed) and self.over[-1].extent > 4 else 4

    @cached_property
    def straddles(self) -> bool:
        """Whether each invocation counts the sum's variables itself, which spares padding them to trips."""
        uneven = _walk(self.over, _USUAL_DEPTH, _USUAL_DEPTH).trips > _walk(self.over, _USUAL_DEPTH, 8).trips
        return uneven and not any(map(self.runs_across, self.operands))

    def typical_walk(self, depth: int, cell: int) -> Walk:
        walk = self.walk(depth, cell)
        return walk._replace(trips=-(-self.over[0].typical // depth)) if self.stops else walk

    def walk(self, depth: int, cell: int) -> Walk:
        even = _walk(self.over, depth, depth)
        return (
            min(even, _walk(self.over, depth, cell), key=lambda each: each.trips) if self.straddles else even
        )


@lru_cache(maxsize=64)
def product_of(nest: Nest) -> Product | None:
    """The kernel's products, if it has no other reduction."""
    sides = sides_of(nest)
    if sides is None or not all(sides.own) or len(nest.sweeps) > 1 or nest.is_online:
        return None
    if nest.axes[-1] in sides.own[0]:
        sides = Sides(sides.own[::-1], sides.batch)
    operands: dict[Expr, Operand] = {}
    terms = []
    for reduction in nest.sweeps[0].reductions:
        factors = sorted(reduction.factors, key=lambda factor: factor.variables.isdisjoint(sides.own[0]))
        others = zip(factors, sides.own[::-1], strict=False)
        if len(factors) != 2 or any(not factor.variables.isdisjoint(other) for factor, other in others):
            return None
        left, right = (operands.setdefault(f, Operand(nest, f, side)) for side, f in enumerate(factors))
        terms.append((reduction, left, right))
    kinds = {_kind(reduction) for reduction, _, _ in terms}
    if len(kinds) > 1 or not kinds <= {"float32", "int32", "float16", "int8"}:
        return None
    if any(type(node) is Register for node in walk(operands)):
        return None
    found = tuple(operands.values())
    return Product(sides, found, tuple(terms), _ordered(nest.sweeps[0].over, found), kinds.pop())


def is_half(value: Expr) -> bool:
    """Whether a float32 value comes from a float16 one, so that matrix units may take it."""
    if type(value) is Guard:
        return is_half(value.inside) and is_half(value.outside)
    if type(value) is Op and value.name == "cast" and value.dtype == "float32":
        return value.args[0].dtype == "float16"
    return type(value) is Const and value.value == 0


def extent_of(axes: Sequence[Var]) -> int:
    return math.prod(larger(var.live, 0) for var in axes)


def core_of(operand: Expr) -> Expr:
    """Without its padding, and the casts that need no instruction."""
    if type(operand) is Guard:
        return core_of(operand.inside)
    return core_of(operand.args[0]) if type(operand) is Op and is_free(operand) else operand


def unflattened(position: Index, variables: Sequence[Var]) -> dict[Var, Index]:
    return dict(zip(variables, unflatten(position, [var.live for var in variables]), strict=True))


def _kind(reduction: Reduction) -> str:
    if type(reduction.body) is Op and reduction.body.name == "dot":
        return "int8"
    return "float16" if all(map(is_half, reduction.factors)) else reduction.result.dtype


def _ordered(over: Sequence[Var], operands: Sequence[Operand]) -> tuple[Var, ...]:
    """Windows go outermost, and innermost the variable along which memory runs: a convolution's channels."""
    guarded = frozenset[Var]().union(*(guarded_variables(operand.value) for operand in operands))

    def rank(var: Var) -> tuple[int, int]:
        if any(operand.is_aligned(var) for operand in operands):
            return 2, 0
        if var.extent < _WINDOW and (var in guarded or var.extent & (var.extent - 1)):
            return 0, var.extent
        return 1, -min(operand.stride(var) for operand in operands)

    return tuple(sorted(over, key=rank))


def _walk(over: Sequence[Var], depth: int, inside: int) -> Walk:
    """Inner variables are padded until runs of `inside` steps straddle none of them."""
    extents, left = [var.extent for var in over], inside
    radices = extents.copy()
    for place in reversed(range(len(over))):
        taken = min(1 << (extents[place] - 1).bit_length(), left) if place else left
        radices[place] = -(-extents[place] // taken)
        extents[place], left = radices[place] * taken, left // taken
    kept = tuple(radix for radix in radices if radix > 1)
    return Walk(tuple(extents), inside, kept, -(-math.prod(radices) * inside // depth))
