"""The parameters of a skeleton."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from ridgefuse.ir.values import Form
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
class BlockSchedule:
    """A product whose operands pass through shared memory, a block at a time.

    A worker is an invocation, or with a `shape` a subgroup, whose sums are cooperative matrices.
    """

    rows: int  # of a workgroup
    columns: int
    depth: int  # steps of the sum in one trip; a step of bytes takes a word of them
    tile_rows: int  # of a worker
    tile_columns: int
    slices: int = 1  # workers that share a tile, each taking a part of every trip's steps
    # 1: the next block is fetched while this one is multiplied. 2: into a second copy, which saves a barrier.
    ahead: int = 0
    subgroup_size: int = 0
    shape: MatrixShape | None = None
    half_sums: bool = False  # a trip's sums are pairs of float16
    forms: Forms = Forms()

    @property
    def skeleton(self) -> str:
        return "matrix" if self.shape else "shared"

    @property
    def workers(self) -> int:
        return self.rows // self.tile_rows * (self.columns // self.tile_columns) * self.slices

    @property
    def invocations(self) -> int:
        return self.workers * self.subgroup_size if self.shape else self.workers

    def __str__(self) -> str:
        parts = [f"contraction in {_units(self.shape)}"]
        parts += [
            f"block {self.rows}x{self.columns}x{self.depth}",
            f"tile {self.tile_rows}x{self.tile_columns}",
        ]
        parts += [f"{self.slices} slices" * (self.slices > 1), "float16 pairs" * self.half_sums]
        return ", ".join(filter(None, [*parts, *_pipeline(self), f"{self.forms.varying} loads"]))


@dataclass(frozen=True)
class AttentionSchedule:
    """Attention from blocks in shared memory, and with a `shape` on the matrix units."""

    rows: int  # queries of a workgroup
    keys: int  # in one trip
    ahead: int
    subgroup_size: int
    shape: MatrixShape | None = None
    forms: Forms = Forms()

    @property
    def skeleton(self) -> str:
        return "matrix attention" if self.shape else "shared attention"

    @property
    def team(self) -> int:
        """The lanes that share a query. Without matrices they share four."""
        return self.subgroup_size // self.shape.m if self.shape else 8

    @property
    def invocations(self) -> int:
        return self.rows * self.team // (1 if self.shape else 4)

    def __str__(self) -> str:
        parts = [
            f"attention in {_units(self.shape)}",
            f"{self.rows} queries by {self.keys} keys",
            *_pipeline(self),
        ]
        return ", ".join(filter(None, [*parts, f"{self.forms.varying} loads"]))


@dataclass(frozen=True)
class TransposeSchedule:
    """A map that turns square blocks of one input in shared memory, so loads and stores coalesce."""

    side: int
    invocations: int
    forms: Forms = Forms()

    skeleton = "transpose"

    def __str__(self) -> str:
        return f"transpose in shared memory, block {self.side}x{self.side}, {self.forms.varying} loads"


@dataclass(frozen=True)
class SequenceSchedule:
    """Several steps in one kernel, with what passes between them in shared memory."""

    rows: int  # of a workgroup
    shares: int  # the workgroups among which those rows' last step is shared out
    steps: tuple[Schedule, ...]
    forms: Forms = Forms()

    skeleton = "sequence"

    @property
    def invocations(self) -> int:
        return self.steps[0].invocations

    def __str__(self) -> str:
        steps = "; ".join(str(step).removesuffix(f", {step.forms}") for step in self.steps)
        shares = f", last step in {self.shares} shares" * (self.shares > 1)
        return (
            f"sequence through shared memory, {self.rows} rows ({steps}){shares}, {self.forms.varying} loads"
        )


AnySchedule = Schedule | BlockSchedule | AttentionSchedule | TransposeSchedule | SequenceSchedule


def in_strips(schedule: Schedule) -> Schedule:
    return replace(schedule, steps_outside=False, strips=True)


def reordered(schedule: AnySchedule) -> list[Schedule]:
    """The schedule with its multiply-adds in each of the other orders."""
    if not isinstance(schedule, Schedule) or schedule.skeleton != "contraction" or not schedule.groups:
        return []
    orders = [replace(schedule, steps_outside=outside, strips=False) for outside in (False, True)]
    orders += [] if schedule.forms.shuffled else [in_strips(schedule)]
    return [order for order in orders if order != schedule]


def _units(shape: MatrixShape | None) -> str:
    return f"{shape} cooperative matrices" if shape else "shared memory"


def _pipeline(schedule: BlockSchedule | AttentionSchedule) -> list[str]:
    fetching = ("", "fetched ahead", "fetched ahead into a second copy")[schedule.ahead]
    return [fetching, f"subgroups of {schedule.subgroup_size}" * bool(schedule.subgroup_size)]


def _product(sizes: tuple[int, ...]) -> str:
    return "x".join(str(size) for size in sizes if size > 1) or "1"
