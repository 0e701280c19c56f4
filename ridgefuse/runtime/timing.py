"""Times each dispatch in place: by timestamps where they can be believed, else by the host's clock."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from statistics import median
from time import perf_counter
from typing import Literal

from ridgefuse.runtime.commands import Recording, Stream, compute_barrier, full_barrier
from ridgefuse.runtime.context import Scope
from ridgefuse.runtime.dispatches import BoundDispatches, Piece
from ridgefuse.runtime.loader import Handle, vk

_LONG_RUN_MS = 5.0  # beyond this, submitting and waking up are a small part of the wall time
# Stamps with no work between them end each submission. They show what a stamp itself costs, which on a
# software driver is as much as a dispatch, and which a plain run does not pay.
_IDLE_STAMPS = 5
_ATTEMPTS = 3  # one disagreement with the wall clock may be the host's scheduler


@dataclass(frozen=True)
class Timing:
    kernel_ms: tuple[float, ...]  # for each dispatch, with its barrier
    wall_ms: float  # from the kernels' first submission to their last fence, without copies
    method: Literal["timestamps", "submissions"]


def intervals_ms(stamps: Sequence[int], valid_bits: int, period_ns: float) -> list[float]:
    """The differences of consecutive stamps of a counter that wraps."""
    return [(end - start) % (1 << valid_bits) * period_ns / 1e6 for start, end in pairwise(stamps)]


def without_stamps(kernel_ms: Sequence[float], stamp_ms: float) -> tuple[float, ...]:
    """Noise may put a short kernel under the cost of a stamp, but none is free."""
    return tuple(max(ms - stamp_ms, ms / 4) for ms in kernel_ms)


def plausible(kernel_ms: Sequence[float], wall_ms: float, *, clock_confirmed: bool = False) -> bool:
    total_ms = sum(kernel_ms)
    if total_ms > 1.05 * wall_ms + 0.01:  # too long a period, or a stamp that went backwards
        return False
    if kernel_ms and 2 * sum(each == 0 for each in kernel_ms) >= len(kernel_ms):  # all taken at one moment
        return False
    return clock_confirmed or wall_ms < _LONG_RUN_MS or total_ms >= 0.25 * wall_ms


class Timer:
    """Its commands are recorded on first use, since most models are never timed."""

    def __init__(self, scope: Scope, stream: Stream, bound: BoundDispatches) -> None:
        self._scope = scope
        self._stream = stream
        self._bound = bound
        physical = scope.context.physical
        self.trusts_stamps = physical.timestamp_bits > 0 and physical.timestamp_period_ns > 0

    def time(self, before: Recording) -> Timing:
        """`before` prepares a run, and is not timed."""
        context = self._scope.context
        for _ in range(_ATTEMPTS if self.trusts_stamps and self._bound.dispatches else 0):
            self._stream.execute([before])
            timing, stamp_ms = self._by_timestamps()
            if plausible(timing.kernel_ms, timing.wall_ms, clock_confirmed=context.clock_confirmed):
                if timing.wall_ms >= _LONG_RUN_MS and sum(timing.kernel_ms) >= 0.8 * timing.wall_ms:
                    context.clock_confirmed = True
                return replace(timing, kernel_ms=without_stamps(timing.kernel_ms, stamp_ms))
        self.trusts_stamps = False
        self._stream.execute([before])
        return self._by_submissions()

    def _wall_ms(self, recordings: Sequence[Recording]) -> float:
        start = perf_counter()
        self._stream.execute(recordings)
        return (perf_counter() - start) * 1e3

    @cached_property
    def _stamped(self) -> list[tuple[Recording, Handle, list[Piece]]]:
        # Each submission has a first stamp of its own, so the gaps between them count for no kernel.
        result, end = [], vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT
        for pieces in self._bound.submissions():
            count = 1 + len(pieces) + _IDLE_STAMPS
            pool = self._scope.create("QueryPool", queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=count)
            with self._stream.record() as recording:
                commands = recording.handle
                vk.vkCmdResetQueryPool(commands, pool, 0, count)
                full_barrier(commands)
                vk.vkCmdWriteTimestamp(commands, end, pool, 0)
                for slot in range(1, count):
                    if slot <= len(pieces):
                        self._bound.record(commands, pieces[slot - 1])
                    compute_barrier(commands)
                    vk.vkCmdWriteTimestamp(commands, end, pool, slot)
            result.append((recording, pool, pieces))
        self._scope.defer(self._stream.settle)  # the pools are destroyed before the stream
        return result

    def _by_timestamps(self) -> tuple[Timing, float]:
        """The times with their stamps in them, and a stamp's own."""
        context, physical = self._scope.context, self._scope.context.physical
        wall_ms = self._wall_ms([recording for recording, _, _ in self._stamped])
        kernel_ms, stamp_ms = [0.0] * len(self._bound.dispatches), 0.0
        for _, pool, pieces in self._stamped:
            count = 1 + len(pieces) + _IDLE_STAMPS
            # The fence has passed, so a stamp that is not ready never will be: it stays 0, and is caught.
            stamps = vk.ffi.new("uint64_t[]", count)
            vk.vkGetQueryPoolResults(
                context.handle, pool, 0, count, 8 * count, stamps, 8, vk.VK_QUERY_RESULT_64_BIT
            )
            found_ms = intervals_ms(list(stamps), physical.timestamp_bits, physical.timestamp_period_ns)
            for piece, ms in zip(pieces, found_ms[:-_IDLE_STAMPS], strict=True):
                kernel_ms[piece.dispatch] += ms
            stamp_ms += median(found_ms[-_IDLE_STAMPS:]) / len(self._stamped)
        return Timing(tuple(kernel_ms), wall_ms, "timestamps"), stamp_ms

    @cached_property
    def singles(self) -> list[list[Recording]]:
        """For each dispatch, a command buffer for each of its pieces."""
        indices = range(len(self._bound.dispatches))
        return [[self._alone(piece) for piece in self._bound.pieces(index)] for index in indices]

    def _alone(self, piece: Piece) -> Recording:
        with self._stream.record() as recording:
            compute_barrier(recording.handle)
            self._bound.record(recording.handle, piece)
        return recording

    @cached_property
    def _empty(self) -> Recording:
        with self._stream.record() as recording:
            return recording

    def _by_submissions(self) -> Timing:
        floor_ms = min(self._wall_ms([self._empty]) for _ in range(3))
        walls_ms = [self._wall_ms(recordings) for recordings in self.singles]
        # Noise may put a short kernel under the cost of an empty submission, but none is free.
        kernel_ms = tuple(max(wall_ms - floor_ms, 0.05 * wall_ms) for wall_ms in walls_ms)
        return Timing(kernel_ms, sum(walls_ms), "submissions")
