"""From a timed run's raw readings to its dispatches' times. It needs no Vulkan.

The runner's readings are judged here too. It has a copy, runner/src/frame/policy.c, since it must choose its
clock on the spot and serve C programs. Both are tested on one table of cases.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median
from typing import Annotated

from msgspec import Meta, Struct

from ridgefuse.ir.manifest import Dispatch

# Stamps with no work between them end each submission. They show what a stamp itself costs, which on a
# software driver is as much as a dispatch, and which a plain run does not pay.
IDLE_STAMPS = 5
_LONG_RUN_MS = 5.0  # beyond this, submitting and waking up are a small part of the wall time
# No run takes a day, and squares and sums of these stay finite.
Ms = Annotated[float, Meta(ge=0, le=1e8)]


class Reading(Struct, frozen=True):
    """What was read off the clocks for one submission."""

    wall_ms: Ms
    dispatches: list[Annotated[int, Meta(ge=0)]]  # one for each piece, in the order in which they ran
    stamps: list[int] = []  # one before them, one after each, and the idle ones; or none

    def __post_init__(self) -> None:
        if self.stamps and len(self.stamps) != 1 + len(self.dispatches) + IDLE_STAMPS:
            raise ValueError("its stamps are not those of its dispatches")


class Readings(Struct, frozen=True):
    """Those of one run."""

    readings: list[Reading]
    stamp_bits: Annotated[int, Meta(ge=0, le=64)] = 0
    stamp_period_ns: Ms = 0.0
    empty_ms: Ms = 0.0  # without stamps: what a submission of nothing takes

    @property
    def wall_ms(self) -> float:
        return sum(reading.wall_ms for reading in self.readings)

    @property
    def pieces(self) -> Counter[int]:
        """How many each dispatch ran."""
        return Counter(number for reading in self.readings for number in reading.dispatches)

    def plausible(self, *, clock_confirmed: bool = False) -> bool:
        """Whether the stamps agree with the host's clock."""
        sums_ms = self._sums_ms().values()
        if sum(sums_ms) > 1.05 * self.wall_ms + 0.01 * len(self.readings):
            return False  # too long a period, or a stamp that went backwards
        if sums_ms and 2 * sum(ms == 0 for ms in sums_ms) >= len(sums_ms):  # all taken at one moment
            return False
        return clock_confirmed or not self._is_long() or sum(sums_ms) >= 0.25 * self.wall_ms

    def confirms_clock(self) -> bool:
        """Whether plausible stamps agree so well that a later, slower host cannot discredit them."""
        return self._is_long() and sum(self._sums_ms().values()) >= 0.8 * self.wall_ms

    def dispatch_ms(self, count: int) -> tuple[float, ...]:
        """Summed over each one's pieces and trips.

        Noise may put a short kernel under the cost of a stamp or of an empty submission, but none is free.
        """
        times_ms = [0.0] * count
        if idle_ms := [median(self._intervals_ms(r)[-IDLE_STAMPS:]) for r in self.readings if r.stamps]:
            stamp_ms, pieces = fmean(idle_ms), self.pieces
            for number, ms in self._sums_ms().items():
                times_ms[number] = max(ms - pieces[number] * stamp_ms, ms / 4)
            return tuple(times_ms)
        for reading in self.readings:
            for number in reading.dispatches:
                times_ms[number] += max(reading.wall_ms - self.empty_ms, 0.05 * reading.wall_ms)
        return tuple(times_ms)

    def executions(self, dispatches: Sequence[Dispatch]) -> tuple[int, ...]:
        pieces = self.pieces
        return tuple(pieces[number] // dispatch.pieces for number, dispatch in enumerate(dispatches))

    def _is_long(self) -> bool:
        """Each wait adds to the wall time, so the clock is judged by the average one."""
        return self.wall_ms >= _LONG_RUN_MS * max(len(self.readings), 1)

    def _intervals_ms(self, reading: Reading) -> list[float]:
        wrap = 1 << self.stamp_bits
        return [(end - start) % wrap * self.stamp_period_ns / 1e6 for start, end in pairwise(reading.stamps)]

    def _sums_ms(self) -> dict[int, float]:
        sums_ms: dict[int, float] = defaultdict(float)
        for reading in self.readings:
            for number, ms in zip(reading.dispatches, self._intervals_ms(reading), strict=False):
                sums_ms[number] += ms
        return sums_ms
