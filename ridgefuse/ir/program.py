"""A kernel as data. The GLSL that runs and the counts that predict its time are both read from this."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, get_args

from ridgefuse.ir.expr import FaultKind, Op, Tensor
from ridgefuse.ir.index import Var
from ridgefuse.ir.manifest import View
from ridgefuse.ir.node import walk
from ridgefuse.ir.size import Symbol
from ridgefuse.ir.stage import Stage
from ridgefuse.ir.statements import Assign, MatrixAssign, Statement, Store, flattened, lines, loop_trips
from ridgefuse.ir.values import Access, is_rounded
from ridgefuse.target.device import MatrixShape

STATUS, SIZES = "status", "sizes"
# Addresses, loop counters and temporaries that any kernel keeps.
BASE_REGISTERS = 12
# A compiler issues a statement's loads early, up to about this many values, judging by a Radeon's.
LOADED_AT_ONCE = 32
FAULT_WORDS: tuple[FaultKind, ...] = get_args(FaultKind)


@dataclass(frozen=True)
class Region:
    """Memory that a kernel names: an activation, packed constants, shared memory or the status words."""

    words: int
    tensor: Tensor | None = None  # the kernel's activation that it holds
    parts: tuple[tuple[int, Stage], ...] = ()  # constants: each one's first word, and how to compute it


class RegionBinding(NamedTuple):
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
    bindings: tuple[RegionBinding, ...]
    accesses: tuple[Access, ...]
    faults: tuple[FaultKind, ...]
    in_place: tuple[Tensor, ...]  # inputs that the one output may overwrite
    registers: int = BASE_REGISTERS  # as its schedule states them
    symbols: tuple[Symbol, ...] = ()  # the live sizes that it reads
    has_float16: bool = False  # of the device that it is built for

    @property
    def shared_bytes(self) -> int:
        shared = {access.region for access in self.accesses if access.form == "shared"}
        return sum(4 * self.regions[name].words for name in shared)

    @property
    def loop_trips(self) -> int:
        return loop_trips(self.body)

    @property
    def matrix_shape(self) -> MatrixShape | None:
        return next((each.sums.shape for each in self.body if isinstance(each, MatrixAssign)), None)

    @cached_property
    def features(self) -> tuple[str, ...]:
        writes = [each for each in flattened(self.body) if isinstance(each, Assign | Store)]
        operations = {node.name for node in walk(each.value for each in writes) if type(node) is Op}
        shape = self.matrix_shape
        needed = {
            "subgroup_shuffle": self.launch.lane is not None,
            "int64": any(access.width == 8 for access in self.accesses),
            "device_address": any(access.form == "address" for access in self.accesses),
            "int8_dot": "dot" in operations,
            "float16": "pairs" in operations
            or any(map(converts, writes))
            or bool(shape and not shape.of_bytes),
            "cooperative_matrix": shape is not None,
        }
        return tuple(name for name, used in needed.items() if used)

    def __str__(self) -> str:
        launch = f"{self.launch.workgroup.live} workgroups of {self.launch.invocation.extent}"
        return "\n".join([f"{self.schedule}; {launch}", *lines(self.body, "  ")]) + "\n"


def converts(statement: Statement) -> bool:
    """Whether it rounds values to float16 as it packs them, which takes the device's own conversion."""
    if not isinstance(statement, Store) or statement.access.word != "int32":
        return False
    return statement.value.dtype == "float16" and not is_rounded(statement.value)


def view_of(access: Access) -> View:
    if access.form != "texel":
        return "address" if access.form == "address" else "storage"
    if access.word == "float32":
        return "rgba32f" if access.width == 4 else "r32f"
    return "rgba32i" if access.width == 4 else "r32i"
