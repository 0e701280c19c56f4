"""The parameters of a skeleton."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from ridgefuse.ir.program import Form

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

    def __str__(self) -> str:
        unroll = ", ".join(_product(sizes) for sizes in self.unroll)
        parts = [f"{self.skeleton} tile {_product(self.tile)}", f"unroll {unroll}" * bool(unroll)]
        parts += [f"teams of {self.team}" * (self.team > 1), str(self.forms)]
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

    shape: tuple[int, int, int]  # rows, columns and depth of the device's product
    tile: tuple[int, int]  # matrices that a subgroup keeps, down and across
    subgroups: tuple[int, int]  # of a workgroup, down and across
    depth: int  # reduction steps between barriers
    forms: Forms = Forms()

    skeleton = "matrix"

    @property
    def block(self) -> tuple[int, int, int]:
        rows, columns = (self.shape[side] * self.tile[side] * self.subgroups[side] for side in (0, 1))
        return rows, columns, self.depth

    @property
    def shared_bytes(self) -> int:
        rows, columns, depth = self.block
        return (rows + columns) * (2 * depth + 16) + 4 * rows * columns

    def __str__(self) -> str:
        block, shape = "x".join(map(str, self.block)), "x".join(map(str, self.shape))
        return f"contraction in {shape} cooperative matrices, block {block}, {self.forms.varying} loads"


BlockSchedule = SharedSchedule | MatrixSchedule
AnySchedule = Schedule | BlockSchedule


def _product(sizes: tuple[int, ...]) -> str:
    return "x".join(str(size) for size in sizes if size > 1) or "1"
