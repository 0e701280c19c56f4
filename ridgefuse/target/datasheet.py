"""A whole, uncalibrated Target from the few figures that a GPU's data sheet gives."""

from __future__ import annotations

import math
import unicodedata
from typing import Annotated

from msgspec import Meta, Struct

from ridgefuse.target.classes import (
    LINE_BYTES,
    MATRIX_PRODUCT,
    MATRIX_VALUES,
    STARTS,
    WAITS,
    classes,
    matrix_classes,
)
from ridgefuse.target.device import DeviceInfo, DeviceKind, Features, Identity, Limits
from ridgefuse.target.schema import FORMAT, Level, Machine, Roofs, Spread, Target

# Refresh, bank turnarounds and read-write switches keep DRAM from its pin rate.
DRAM_EFFICIENCY = 0.85
# Packet headers and flow control on a host link.
LINK_EFFICIENCY = 0.8
# Under a power limit a GPU settles this far from its base clock towards its boost clock: power grows
# with about the cube of the clock, so the upper part of that range is the dearest.
SUSTAINED_SHARE = 0.25
# The last cache delivers this share of what the units' own caches do.
LAST_CACHE_SHARE = 0.5
# Shared memory works beside the arithmetic and broadcasts, so only this share of its time is waited for.
SHARED_EXPOSED = 0.25
# Subgroups that each scheduler needs in order to have one ready while the others wait.
SUBGROUPS_PER_SCHEDULER = 2
# Nothing here was measured on the device, and a driver's compiler can halve or double a kernel's speed.
ASSUMED_ERROR = Spread(median=0.5, p90=1.5)

Count = Annotated[int, Meta(gt=0, le=1 << 20)]
Figure = Annotated[float, Meta(ge=1e-3, le=1e9)]


class Datasheet(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A unit is a multiprocessor, compute unit or shader core. MB and KB are powers of two, GB of ten."""

    format: int = FORMAT
    name: Annotated[str, Meta(min_length=1)]
    description: str = ""
    kind: DeviceKind = "discrete"
    units: Count
    lanes_per_unit: Count  # fp32 multiply-adds a clock
    clock_mhz: Annotated[float, Meta(ge=10, le=20_000)] | None = None  # the boost clock
    fp32_gflops: Figure | None = None
    # Given only where a power or heat limit keeps the device from holding its boost clock.
    base_clock_mhz: Annotated[float, Meta(ge=10, le=20_000)] | None = None
    memory_gb_per_s: Annotated[float, Meta(ge=0.01, le=1e6)]
    cache_mb: Figure = 2  # the last level
    fp16_ratio: Figure = 1  # to the fp32 rate
    matrix_ratio: Figure = 1  # the same for cooperative matrices of float16; those of int8 get twice this
    subgroup_size: Count = 32
    registers: Count = 128  # per invocation
    # Per subgroup, where values that its lanes share have registers of their own; less those for addresses.
    uniform_registers: Count = 1 << 20
    register_file_kb: Count = 256  # per unit, as are the next four
    shared_kb: Count = 64
    shared_bytes_per_clock: Count = 128
    cache_bytes_per_clock: Count = 64
    resident_invocations: Count = 1024
    # Shared memory is ordinary cached memory, with no banks of its own.
    shared_in_cache: bool = False
    # Of a dependent load. The defaults are the middle of published measurements of desktop GPUs.
    cache_latency_ns: Figure = 90
    memory_latency_ns: Figure = 290
    host_gb_per_s: Figure = 16
    dispatch_us: Figure = 4
    submit_us: Figure = 60
    limits: Limits = Limits()
    features: Features = Features()

    def __post_init__(self) -> None:
        if any(unicodedata.category(letter) == "Cc" for letter in self.name + self.description):
            raise ValueError("`name` and `description` may hold no control characters")
        if self.clock_mhz is None and self.fp32_gflops is None:
            raise ValueError("give `clock_mhz` or `fp32_gflops`")
        gflops = 2e-3 * self.units * self.lanes_per_unit * self.boost_mhz
        if self.fp32_gflops and not math.isclose(gflops, self.fp32_gflops, rel_tol=0.05):
            raise ValueError(
                f"`fp32_gflops` is {self.fp32_gflops:g}, but 2 × units × lanes_per_unit × clock is {gflops:g}"
            )
        if not 10 <= self.boost_mhz <= 20_000:
            raise ValueError(f"`fp32_gflops` implies a clock of {self.boost_mhz:g} MHz")
        if (self.base_clock_mhz or 0) > self.boost_mhz:
            raise ValueError("`base_clock_mhz` is above the boost clock")
        if self.features.subgroup_size not in (0, self.subgroup_size):
            raise ValueError("`subgroup_size` differs from `features.subgroup_size`")

    @property
    def boost_mhz(self) -> float:
        return self.clock_mhz or (self.fp32_gflops or 0) * 1e3 / (2 * self.units * self.lanes_per_unit)

    @property
    def sustained_mhz(self) -> float:
        base_mhz = self.base_clock_mhz or self.boost_mhz
        return base_mhz + SUSTAINED_SHARE * (self.boost_mhz - base_mhz)

    def floor_ms(self, flops: float, moved_bytes: float) -> float:
        """The textbook roofline on the figures as published, with nothing taken off."""
        peak = 2e6 * self.units * self.lanes_per_unit * self.boost_mhz
        return 1e3 * max(flops / peak, moved_bytes / (1e9 * self.memory_gb_per_s))


def derive(sheet: Datasheet) -> Target:
    cycles = _cycles(sheet)
    return Target(
        name=sheet.name,
        device=DeviceInfo(
            Identity(sheet.description or sheet.name, sheet.kind), sheet.limits, sheet.features
        ),
        roofs=_roofs(sheet),
        machine=_machine(sheet),
        # A class with no rule below is a KeyError here, never a cost of zero.
        costs_ns={name: 1e3 * cycles[name] / sheet.sustained_mhz for name in classes(sheet.features)},
        error=ASSUMED_ERROR,
    )


def _roofs(sheet: Datasheet) -> Roofs:
    unit_clocks = 1e6 * sheet.sustained_mhz * sheet.units
    cached = unit_clocks * sheet.cache_bytes_per_clock
    flops = {"fp32": 2 * unit_clocks * sheet.lanes_per_unit}
    if sheet.features.float16:
        flops["fp16"] = flops["fp32"] * sheet.fp16_ratio
    if sheet.features.int8_dot:
        flops["int8"] = flops["fp32"] * 4
    for shape in sheet.features.matrices:
        flops[matrix_classes(shape)[0]] = flops["fp32"] * sheet.matrix_ratio * (2 if shape.of_bytes else 1)
    dram = 1e9 * sheet.memory_gb_per_s * DRAM_EFFICIENCY
    cache = Level(
        "cache", max(cached * LAST_CACHE_SHARE, dram), round(sheet.cache_mb * 2**20), sheet.cache_latency_ns
    )
    host = 1e9 * sheet.host_gb_per_s * LINK_EFFICIENCY
    return Roofs(
        flops_per_second=flops,
        memory=(cache, Level("memory", dram, None, sheet.memory_latency_ns)),
        shared_bytes_per_second=cached
        if sheet.shared_in_cache
        else unit_clocks * sheet.shared_bytes_per_clock,
        upload_bytes_per_second=host,
        download_bytes_per_second=host,
        dispatch_us=sheet.dispatch_us,
        submit_us=sheet.submit_us,
    )


def _machine(sheet: Datasheet) -> Machine:
    resident = max(sheet.resident_invocations // sheet.subgroup_size, 1)
    schedulers = max(sheet.lanes_per_unit // sheet.subgroup_size, 4)
    return Machine(
        units=sheet.units,
        lanes=sheet.subgroup_size,
        registers=sheet.registers,
        saturating_subgroups=min(schedulers * SUBGROUPS_PER_SCHEDULER, resident),
        resident_subgroups=resident,
        uniform_registers=sheet.uniform_registers,
        register_file_words=sheet.register_file_kb * 256,
        shared_bytes=sheet.shared_kb << 10,
    )


def _cycles(sheet: Datasheet) -> dict[str, float]:
    """Clocks that a unit spends on each class."""
    slot = sheet.subgroup_size / sheet.lanes_per_unit  # one full-rate instruction of a subgroup
    banked_word = 4 * sheet.subgroup_size / sheet.shared_bytes_per_clock  # a word for every lane
    cached_word = 4 * sheet.subgroup_size / sheet.cache_bytes_per_clock
    shared_word = cached_word / 2 if sheet.shared_in_cache else SHARED_EXPOSED * banked_word
    cycles = {
        "fma": slot,
        "fma16": 2 * slot / sheet.fp16_ratio,
        "dot": slot,
        "alu": slot,
        "index": 1.5 * slot,  # integer multiplies run at half rate
        "special": 4 * slot,  # a quarter as many lanes
        "divide": 5 * slot,  # a reciprocal and a multiply
        "int_divide": 30 * slot,  # no GPU has an instruction for it
        "index_divide": 5 * slot,  # a wide multiply, shifts and a correction
        "shuffle": slot + banked_word,  # it crosses the same crossbar
        "barrier": 8 * slot,
        "loop": 3 * slot,  # add, compare, branch
        "carried": 0.0,  # accumulators stay in their registers
        "nested": 0.0,
        "spill": 2 * cached_word,  # a store and a load
        "revisit": 0.0,  # a GPU's compiler orders a block's instructions anew
        "strip": 8 * slot,  # a branch, and no load is issued ahead across it
        "fetch": 0.01 * slot,
        "diverge": 2 * slot,
        "scatter": LINE_BYTES / sheet.cache_bytes_per_clock,
        "bank_conflict": 0.0 if sheet.shared_in_cache else 128 / sheet.shared_bytes_per_clock,
        "subgroup": 16 * slot,
        "workgroup": 32.0,
    }
    # Other subgroups run while one waits for a line. What lines cost is bandwidth, which the roofs price.
    # What starting costs is part of the dispatch.
    cycles |= dict.fromkeys((*WAITS, *STARTS), 0.0)
    product = MATRIX_PRODUCT / (sheet.lanes_per_unit * sheet.matrix_ratio)
    moved = MATRIX_VALUES / sheet.shared_bytes_per_clock  # a byte for each value
    cycles |= {"matrix": product, "matrix.load": 2 * moved, "matrix.store": 4 * moved}
    cycles |= {"matrix8": product / 2, "matrix.load8": moved}
    for width in (1, 4, 8):
        cycles[f"load.shared{width}"] = cycles[f"store.shared{width}"] = max(width * shared_word, slot)
        cycles[f"store.storage{width}"] = slot + width * cached_word
        # A texel fetch also converts a format, and 64-bit words must be taken apart.
        for form, extra in (("storage", 0), ("address", slot), ("texel", 2 * slot)):
            issue = slot + extra + slot * width * (width == 8)
            cycles[f"load.{form}{width}"] = issue + width * cached_word
            # One address needs one cache look-up, but every lane's register is still written.
            cycles[f"load.{form}{width}.uniform"] = issue + width * cached_word / 2
    return cycles
