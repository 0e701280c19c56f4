"""The statements of a Program, which do the storing, assigning and waiting.

One with `over` variables stands for a copy at each of their values: register tiles stay rolled until they
are printed.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ridgefuse.ir.expr import Expr, Reducer
from ridgefuse.ir.index import Index, Var
from ridgefuse.ir.node import Rewrite
from ridgefuse.ir.text import expression_text
from ridgefuse.ir.values import TRUE, Access, Fragment, Load, Place, Register
from ridgefuse.target.device import MatrixShape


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

    def map(self, rewrite: Rewrite) -> Assign:
        return self._replace(value=rewrite(self.value))


class Store(NamedTuple):
    """Write the values that `value` takes over `lanes` as one vector, where `condition` holds."""

    over: tuple[Var, ...]
    access: Access
    position: Index
    lanes: tuple[Var, ...]
    value: Expr
    condition: Expr = TRUE

    def map(self, rewrite: Rewrite) -> Store:
        position, value, condition = map(rewrite, (self.position, self.value, self.condition))
        return self._replace(position=position, value=value, condition=condition)


class Fetch(NamedTuple):
    """Issue these loads now. A later statement uses them, and only that one waits."""

    over: tuple[Var, ...]
    loads: tuple[Load, ...]


class Barrier(NamedTuple):
    """Wait for the workgroup, or only the subgroup, and its shared memory, which then has a new `version`."""

    version: Var | None = None
    subgroup: bool = False


class Odometer(NamedTuple):
    """The digits, slowest first, of `start + step * trip`, kept by adding and carrying, with no division."""

    digits: tuple[Var, ...]
    start: Index
    step: int


class For(NamedTuple):
    var: Var
    body: tuple[Statement, ...]
    odometer: Odometer | None = None
    stop: Index | None = None  # where it ends early; the same for a whole workgroup


class Replicate(NamedTuple):
    """A copy of the body for each value of an unrolled variable."""

    var: Var
    body: tuple[Statement, ...]


class Sums(NamedTuple):
    """One slot of an array of cooperative matrices in which a subgroup keeps sums."""

    name: str
    slot: Index
    shape: MatrixShape

    def __str__(self) -> str:
        return f"{self.name}[{self.slot}]"


class MatrixAssign(NamedTuple):
    """With no operand, clear the sums. With one, scale each by its element. With two, add their product."""

    over: tuple[Var, ...]
    sums: Sums
    operands: tuple[Fragment, ...] = ()


class MatrixStore(NamedTuple):
    """Registers cannot be indexed, so a slot that depends on a loop's variable is chosen by branches."""

    over: tuple[Var, ...]
    sums: Sums
    place: Place


Statement = Let | Assign | Store | Fetch | Barrier | For | Replicate | MatrixAssign | MatrixStore


def opened(statement: For | Barrier | Let) -> tuple[Var, ...]:
    """The variables that get a value here. Nothing that depends on one is computed further out."""
    if isinstance(statement, Let):
        return (statement.var,)
    if isinstance(statement, Barrier):
        return (statement.version,) if statement.version else ()
    return statement.var, *(statement.odometer.digits if statement.odometer else ())


def flattened(body: Sequence[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        if isinstance(statement, For | Replicate):
            yield from flattened(statement.body)


def loop_trips(body: Sequence[Statement]) -> int:
    """Loop trips of one invocation. A loop's failing last test counts, since a driver's cap counts it."""
    loops = sum(1 + each.var.extent * (1 + loop_trips(each.body)) for each in body if isinstance(each, For))
    return loops + sum(
        each.var.extent * loop_trips(each.body) for each in body if isinstance(each, Replicate)
    )


def lines(body: Sequence[Statement], indent: str) -> Iterator[str]:
    for statement in body:
        yield indent + _line(statement)
        if isinstance(statement, For | Replicate):
            yield from lines(statement.body, indent + "  ")


def _line(statement: Statement) -> str:
    match statement:
        case For(var, _, odometer, stop):
            counting = f", counting {list(odometer.digits)} by {odometer.step}" if odometer else ""
            return f"for {var} < {var.live}{f' and {stop}' if stop else ''}{counting}:"
        case Replicate(var, _):
            return f"{_each((var,))}of:"
        case Let(var, index):
            return f"{var} = {index}"
        case Assign(over, register, value, reducer, strips):
            how = f" in {strips.number} strips" if strips else ""
            return f"{_each(over)}{register} {reducer or ''}= {expression_text([value])}{how}"
        case Store(over, access, position, lanes, value, condition):
            target = f"{access.region}.{access.form}{access.width}[{position}]"
            when = "" if condition is TRUE else f" if {expression_text([condition])}"
            return f"{_each(over)}{target} = {_each(lanes)}{expression_text([value])}{when}"
        case Fetch(over, loads):
            return f"{_each(over)}fetch {expression_text(loads)}"
        case Barrier(_, subgroup):
            return "subgroup " * subgroup + "barrier"
        case MatrixAssign(over, sums, operands):
            return f"{_each(over)}{sums} {('= 0', 'mul= ', 'add= ')[len(operands)]}" + " times ".join(
                map(str, operands)
            )
        case MatrixStore(over, sums, place):
            return f"{_each(over)}{place} = {sums}"


def _each(over: tuple[Var, ...]) -> str:
    return f"each({', '.join(f'{var}<{var.extent}' for var in over)}) " if over else ""
