"""A Target: a device's identity and limits, its roofs, its costs, and the measurements behind them."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from ridgefuse.target.classes import MATRIX_PRODUCT, ROOFS
from ridgefuse.target.device import DeviceInfo, Positive

FORMAT = 1
# Raised whenever generated kernels or their counts change enough that fitted costs no longer describe them.
KERNELS_VERSION = 3

Rate = Annotated[float, Meta(gt=0)]
Amount = Annotated[float, Meta(ge=0)]
# What a Target's costs rest on: its own kernels' times, roofs that others measured, or a data sheet.
Basis = Literal["calibrated", "published", "assumed"]


class Level(Struct, frozen=True, forbid_unknown_fields=True):
    """A cache, or with no capacity the main memory."""

    name: str
    bytes_per_second: Rate
    capacity_bytes: Positive | None = None
    latency_ns: Amount = 0  # of a dependent load; 0 on a CPU, whose waits are the costs of lines


class Roofs(Struct, frozen=True, forbid_unknown_fields=True):
    flops_per_second: dict[str, Rate]  # by precision: fp32, and where present fp16, int8, matrix, matrix8
    memory: Annotated[tuple[Level, ...], Meta(min_length=1)]  # smallest first
    shared_bytes_per_second: Rate
    upload_bytes_per_second: Rate
    download_bytes_per_second: Rate
    dispatch_us: Amount  # a dispatch and its barrier
    submit_us: Amount  # what a run costs besides its dispatches and copies

    def level(self, working_set_bytes: float) -> Level:
        """The smallest level that holds a working set."""
        fitting = (level for level in self.memory if working_set_bytes <= (level.capacity_bytes or -1))
        return next(fitting, self.memory[-1])


class Machine(Struct, frozen=True, forbid_unknown_fields=True):
    """How a device runs work in parallel. A unit is a GPU's multiprocessor or a CPU's core."""

    units: Positive
    lanes: Positive  # invocations that execute an instruction together
    registers: Positive  # values that one invocation can keep before it spills
    saturating_subgroups: Positive = 1  # what a unit needs in flight to hide its latencies
    resident_subgroups: Positive = 1
    uniform_registers: Positive = 1 << 30  # where values that a subgroup shares have registers of their own
    register_file_words: Positive = 1 << 30  # per unit
    shared_bytes: Positive = 1 << 30  # per unit
    overlap: Annotated[float, Meta(ge=0, le=1)] = 0.95  # of the lesser of issue time and memory time
    # The share of the work issued after a load is fetched ahead that really runs while it is in flight.
    prefetch: Annotated[float, Meta(ge=0, le=1)] = 1
    # How far kernels that share a barrier run side by side: 0 is one after another.
    concurrency: Annotated[float, Meta(ge=0, le=1)] = 0
    pooled_registers: bool = (
        False  # a subgroup has as many whatever its size, so a wider one's lanes have fewer
    )


def costs_at_roofs(roofs: Roofs, machine: Machine) -> dict[str, float]:
    """What each class of products costs if it runs at its roof."""
    products = {"fma": machine.lanes, "fma16": 2 * machine.lanes, "dot": 4 * machine.lanes}
    return {
        name: 2e9 * machine.units * products.get(name, MATRIX_PRODUCT) / roofs.flops_per_second[roof]
        for name, roof in ROOFS.items()
        if roof in roofs.flops_per_second
    }


class Counts(Struct, frozen=True, forbid_unknown_fields=True):
    """All that the cost model knows of a kernel."""

    instructions: dict[str, float]  # per invocation, by class
    workgroups: int
    invocations: int  # per workgroup
    registers: int
    shared_bytes: int
    # Bytes moved, and the bytes touched since their last use; -1 where they arrive cold.
    traffic: tuple[tuple[float, float], ...]
    waits: dict[str, float] = {}  # lines of the whole launch, by class
    length: float = 0  # of the code, in instructions
    unspilled: float = 0  # of those instructions, the ones that a strip keeps in registers
    uniform_registers: int = 0  # of those registers, the ones that all invocations have alike
    subgroup_size: int = 0  # where the kernel asks for one
    chain: float = 0  # global loads that an invocation waits for, one after another
    chain_ahead: float = 0  # and those that it fetches ahead
    covering: dict[str, float] = {}  # of the instructions, those issued while the latter are in flight


class Sample(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    counts: Counts
    measured_ms: float
    learned: bool = False  # it comes from a user's model, not from calibration
    stale: bool = False  # it was learnt on another driver or with other kernels, and is not fitted


class Spread(Struct, frozen=True, forbid_unknown_fields=True):
    """How far predictions are from measurements, as fractions of the measurement."""

    median: Amount
    p90: Amount


class Calibration(Struct, frozen=True, forbid_unknown_fields=True):
    created: str
    kernels_version: int
    quick: bool
    reference_ms: Rate  # the fixed reference workload's time, by which drift is known
    curves: dict[str, tuple[tuple[float, float], ...]] = {}  # the points from which roofs were read
    samples: tuple[Sample, ...] = ()
    # The range of that workload's time in nine tenths of the calibration's rounds, over `reference_ms`.
    drift: tuple[Rate, Rate] = (1.0, 1.0)


class Winner(Struct, frozen=True, forbid_unknown_fields=True):
    """A schedule that was measured to beat the cost model's choice for one kernel."""

    kind: str  # the name of its class
    fields: dict[str, Any]


class Target(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """All that offline work needs to know about a device."""

    format: int = FORMAT
    name: str
    device: DeviceInfo
    roofs: Roofs
    machine: Machine
    # Nanoseconds that a unit spends on one instruction of a whole subgroup, by class.
    costs_ns: dict[str, Amount]
    error: Spread  # per kernel: held out from the fit, or for an uncalibrated Target assumed
    source: str = ""  # who measured the roofs of an uncalibrated Target, if anybody did
    lacked: tuple[str, ...] = ()  # what an earlier version did not store, and has assumed values
    calibration: Calibration | None = None
    winners: dict[str, Winner] = {}  # by a digest of the kernel's structure and layouts
    tuned_on: dict[str, str] = {}  # a winner's driver and kernels, where they are not the calibration's

    @property
    def calibrated(self) -> bool:
        return self.calibration is not None

    @property
    def has_latency(self) -> bool:
        """Whether its waits are chains of loads, as on a GPU, rather than the costs of lines."""
        return any(level.latency_ns for level in self.roofs.memory)

    @property
    def basis(self) -> Basis:
        return "calibrated" if self.calibration else "published" if self.source else "assumed"

    def staleness(self, device: DeviceInfo | None = None) -> str | None:
        """Why its costs may no longer hold, on `device` if one is given."""
        assumed = f", so its {' and '.join(self.lacked)} figures are assumed" if self.lacked else ""
        if self.calibration and self.calibration.kernels_version != KERNELS_VERSION:
            return f"it was calibrated with another version's kernels{assumed}"
        if self.lacked:
            return f"an earlier version stored it{assumed}"
        if self.calibration is None:
            return None
        was, now = self.device.identity, (device or self.device).identity
        if (was.name, was.driver) == (now.name, now.driver) and was.driver_version != now.driver_version:
            return f"it was calibrated on driver version {was.driver_version}, not {now.driver_version}"
        return None
