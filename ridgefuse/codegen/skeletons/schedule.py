"""The parameters of a skeleton."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from ridgefuse.ir.program import Form
from ridgefuse.target.device import MatrixShape

Skeleton = Literal["map", "row", "contraction", "attention"]


@dataclass(frozen=True)
class Forms:
    """How a kernel reaches memory."""

    varying: Form = "storage"  # loads that differ between invocations
    uniform: Form = "storage"  # loads that a whole workgroup shares
    shuffled: bool = False  # each lane loads a part of those, in the varying form, and shuffles share it
    wide: bool = False  # storage accesses may move eight words at once

    def __str__(self) -> str:
        uniform = "shuffled" if self.shuffled else self.uniform
        return f"{self.varying} loads, {uniform} uniform loads" + ", 64-bit words" * self.wide


@dataclass(frozen=True)
class Schedule:
    """Each invocation computes a tile in registers. Axes are numbered as in the kernel's Nest.

    An axis that is spread over neither invocations nor workgroups is a loop in each invocation.
    """

    skeleton: Skeleton
    tile: tuple[int, ...]  # per axis
    unroll: tuple[tuple[int, ...], ...]  # per sweep, per variable
    lanes: tuple[int, ...]  # the axes spread over invocations, slowest first
    groups: tuple[int, ...]  # the axes spread over workgroups only, slowest first
    invocations: int
    forms: Forms = Forms()
    team: int = 1  # invocations that share each reduction
    groups_inside: bool = False  # consecutive workgroups differ in `groups`, not in `lanes`
    steps_outside: bool = False  # a step of the reduction is finished for the whole tile before the next
    strips: bool = False  # a few of the tile's sums at a time take all of the unrolled steps

    def __str__(self) -> str:
        unroll = ", ".join(_product(sizes) for sizes in self.unroll)
        parts = [f"{self.skeleton} tile {_product(self.tile)}", f"unroll {unroll}" * bool(unroll)]
        parts += ["in strips" * self.strips, f"teams of {self.team}" * (self.team > 1), str(self.forms)]
        return ", ".join(filter(None, parts))


@dataclass(frozen=True)
class SharedSchedule:
    """A contraction whose operands pass through shared memory, a block at a time."""

    block: tuple[int, int, int]  # rows, columns and reduction steps of a workgroup
    tile: tuple[int, int]  # rows and columns of an invocation
    forms: Forms = Forms()

    skeleton = "shared"

    @property
    def invocations(self) -> int:
        return self.block[0] // self.tile[0] * (self.block[1] // self.tile[1])

    def __str__(self) -> str:
        block, tile = "x".join(map(str, self.block)), "x".join(map(str, self.tile))
        return f"contraction in shared memory, block {block}, tile {tile}, {self.forms.varying} loads"


@dataclass(frozen=True)
class MatrixSchedule:
    """A contraction in shared memory whose products are cooperative matrices."""

    shape: MatrixShape
    tile: tuple[int, int]  # matrices that a subgroup keeps, down and across
    subgroups: tuple[int, int]  # of a workgroup, down and across
    products: int  # that each of those matrices takes between barriers
    forms: Forms = Forms()

    skeleton = "matrix"

    @property
    def block(self) -> tuple[int, int, int]:
        """Rows, columns and reduction steps of a workgroup. A step of bytes takes a word of them."""
        shape, tile, subgroups = self.shape, self.tile, self.subgroups
        steps = shape.row_words if shape.of_bytes else shape.k
        return shape.m * tile[0] * subgroups[0], shape.n * tile[1] * subgroups[1], self.products * steps

    @property
    def shared_bytes(self) -> int:
        rows, columns, _ = self.block
        return 4 * ((rows + columns) * (self.products * self.shape.row_words + 4) + rows * columns)

    def __str__(self) -> str:
        block = "x".join(map(str, self.block))
        return f"contraction in {self.shape} cooperative matrices, block {block}, {self.forms.varying} loads"


BlockSchedule = SharedSchedule | MatrixSchedule
AnySchedule = Schedule | BlockSchedule


def in_strips(schedule: Schedule) -> Schedule:
    return replace(schedule, steps_outside=False, strips=True)


def reordered(schedule: AnySchedule) -> list[Schedule]:
    """The schedule with its multiply-adds in each of the other orders."""
    if not isinstance(schedule, Schedule) or schedule.skeleton != "contraction" or not schedule.groups:
        return []
    orders = [replace(schedule, steps_outside=outside, strips=False) for outside in (False, True)]
    orders += [] if schedule.forms.shuffled else [in_strips(schedule)]
    return [order for order in orders if order != schedule]


def _product(sizes: tuple[int, ...]) -> str:
    return "x".join(str(size) for size in sizes if size > 1) or "1"
