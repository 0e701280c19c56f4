"""The figures of a GPU's data sheet, and those that somebody measured on it."""

from __future__ import annotations

import math
import unicodedata
from typing import Annotated

from msgspec import Meta, Struct

from ridgefuse.target.device import DeviceKind, Features, Limits
from ridgefuse.target.schema import FORMAT

# Under a power limit a GPU settles this far from its base clock towards its boost clock: power grows
# with about the cube of the clock, so the upper part of that range is the dearest.
SUSTAINED_SHARE = 0.25

Count = Annotated[int, Meta(gt=0, le=1 << 20)]
Figure = Annotated[float, Meta(ge=1e-3, le=1e9)]


class Measured(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Rates that Vulkan shaders reached on the device. Each replaces what the other figures imply."""

    source: Annotated[str, Meta(min_length=1)]
    fp32_gflops: Figure
    fp16_gflops: Figure | None = None
    int8_gops: Figure | None = None  # a dot product of four bytes counts 8
    matrix_gflops: Figure | None = None  # float16, with float32 sums
    matrix8_gops: Figure | None = None
    memory_gb_per_s: Figure  # of reading
    copy_gb_per_s: Figure | None = None  # which counts both ways
    cache_gb_per_s: Figure | None = None  # these two are of a loop that adds up what it reads
    shared_gb_per_s: Figure | None = None
    first_cache_latency_ns: Figure | None = None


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
    # The share of that which reading reaches; by default, what devices of its kind were measured to.
    memory_efficiency: Annotated[float, Meta(ge=0.01, le=1)] | None = None
    cache_mb: Figure = 2  # the last level
    fp16_ratio: Figure = 1  # to the fp32 rate
    int8_ratio: Figure = 1.75  # the same for dot products of bytes: the least measured on a desktop
    matrix_ratio: Figure = 2.5  # and for cooperative float16 matrices, which were measured at 2.1 to 9
    matrix8_ratio: Figure = 2  # int8 matrices, to those of float16
    subgroup_size: Count = 32
    registers: Count = 128  # per invocation
    pooled_registers: bool = False  # a subgroup has as many whatever its size
    # Per subgroup, where values that its lanes share have registers of their own; less those for addresses.
    uniform_registers: Count = 1 << 20
    register_file_kb: Count = 256  # per unit, as are the next four
    shared_kb: Count = 64
    shared_bytes_per_clock: Count = 128
    cache_bytes_per_clock: Count = 64
    resident_invocations: Count = 1024
    # Shared memory is ordinary cached memory, with no banks of its own, and reads at half the cache's rate.
    shared_in_cache: bool = False
    # Of a dependent load. The defaults are the middle of published measurements of desktop GPUs.
    cache_latency_ns: Figure = 90
    memory_latency_ns: Figure = 290
    barrier_clocks: Figure | None = None  # that a unit loses for each subgroup at a barrier
    host_gb_per_s: Figure = 16
    dispatch_us: Figure = 4
    submit_us: Figure = 60
    measured: Measured | None = None
    limits: Limits = Limits()
    features: Features = Features()

    def __post_init__(self) -> None:
        text = self.name + self.description + (self.measured.source if self.measured else "")
        if any(unicodedata.category(letter) == "Cc" for letter in text):
            raise ValueError("`name`, `description` and `source` may hold no control characters")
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
        if self.subgroup_size not in (self.features.subgroup_sizes or [self.subgroup_size]):
            raise ValueError("`subgroup_size` is not among `features.subgroup_sizes`")
        if self.measured and self.measured.fp32_gflops > 1.25 * gflops:
            raise ValueError(f"`measured.fp32_gflops` is far above the peak of {gflops:g}")
        if self.measured and self.measured.memory_gb_per_s > 1.25 * self.memory_gb_per_s:
            raise ValueError("`measured.memory_gb_per_s` is far above `memory_gb_per_s`")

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
