"""What measuring gives, as plain data. Times are in ms."""

from __future__ import annotations

from collections.abc import Callable

from msgspec import Struct

# Called with what is being done, and how many of how many steps are finished.
Progress = Callable[[str, int, int], None]


def silent(what: str, done: int, total: int) -> None:
    """A Progress that shows nothing."""


class KernelMeasurement(Struct, frozen=True):
    measured_ms: float  # the median
    p95_ms: float
    spread: float  # the interquartile range over the median
    registers: int | None = None  # the driver's own counts, where it gives them
    spills: int | None = None


class PointMeasurement(Struct, frozen=True):
    """At one point of a prediction's curve."""

    dimension: str
    size: int
    measured_ms: float
    wall_ms: float
    drift: float


class TurnMeasurement(Struct, frozen=True):
    """A whole run of a model whose cache stays on the device."""

    context: int
    tokens: int
    wall_ms: float
    drift: float


class Measurement(Struct, frozen=True):
    device: str
    kernels: tuple[KernelMeasurement, ...]
    measured_ms: float  # the sum over kernels
    p95_ms: float  # these two are of whole runs
    spread: float
    wall_ms: float  # a whole run, from input array to output array, by the host's clock
    drift: float  # the reference workload's time now over its time at calibration; 1 with no calibration
    runs: int
    method: str
    warnings: tuple[str, ...]
    drifts: tuple[float, ...] = ()  # during each run, where it was measured
    executions: tuple[int, ...] = ()  # how often a run dispatched each kernel, where that was counted
    points: tuple[PointMeasurement, ...] = ()
    turns: tuple[TurnMeasurement, ...] = ()
    computed: dict[str, int] = {}  # the sizes that the run computed


class DecisionMeasurement(Struct, frozen=True):
    """Both sides of one fusion decision."""

    apart_ms: float
    fused_ms: float
    distinct: bool  # they differ by more than the measurement's noise
