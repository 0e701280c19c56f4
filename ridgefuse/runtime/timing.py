"""Times each dispatch in place: by timestamps where they can be believed, else by the host's clock."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from statistics import median
from time import perf_counter
from typing import Literal

from ridgefuse.runtime.commands import Stream, compute_barrier, full_barrier
from ridgefuse.runtime.context import Scope
from ridgefuse.runtime.dispatches import BoundDispatches
from ridgefuse.runtime.loader import Handle, vk
from ridgefuse.runtime.ports import Ports
from ridgefuse.runtime.steps import Part, Piece, Steps

_LONG_RUN_MS = 5.0  # beyond this, submitting and waking up are a small part of the wall time
# Stamps with no work between them end each submission. They show what a stamp itself costs, which on a
# software driver is as much as a dispatch, and which a plain run does not pay.
_IDLE_STAMPS = 5
_ATTEMPTS = 3  # one disagreement with the wall clock may be the host's scheduler
_MORE_RECORDINGS = 32  # loops join their parts into submissions in many ways


@dataclass(frozen=True)
class Timing:
    kernel_ms: tuple[float, ...]  # for each dispatch, with its barrier, summed over its executions
    wall_ms: float  # from each submission of kernels to its fence, without copies
    method: Literal["timestamps", "submissions"]
    executions: tuple[int, ...]  # how often each dispatch ran


def intervals_ms(stamps: Sequence[int], valid_bits: int, period_ns: float) -> list[float]:
    """The differences of consecutive stamps of a counter that wraps."""
    return [(end - start) % (1 << valid_bits) * period_ns / 1e6 for start, end in pairwise(stamps)]


def without_stamps(
    kernel_ms: Sequence[float], executions: Sequence[int], stamp_ms: float
) -> tuple[float, ...]:
    """Noise may put a short kernel under the cost of a stamp, but none is free."""
    return tuple(max(ms - count * stamp_ms, ms / 4) for ms, count in zip(kernel_ms, executions, strict=True))


def plausible(kernel_ms: Sequence[float], wall_ms: float, *, clock_confirmed: bool = False) -> bool:
    total_ms = sum(kernel_ms)
    if total_ms > 1.05 * wall_ms + 0.01:  # too long a period, or a stamp that went backwards
        return False
    if kernel_ms and 2 * sum(each == 0 for each in kernel_ms) >= len(kernel_ms):  # all taken at one moment
        return False
    return clock_confirmed or wall_ms < _LONG_RUN_MS or total_ms >= 0.25 * wall_ms


class Timer:
    """Its commands are recorded on first use, since most models are never timed.

    It waits for each submission, since a loop's next may write the same stamps.
    """

    def __init__(
        self, scope: Scope, stream: Stream, bound: BoundDispatches, steps: Steps, ports: Ports
    ) -> None:
        self._scope, self._stream, self._bound, self._steps, self._ports = scope, stream, bound, steps, ports
        physical = scope.context.physical
        self.trusts_stamps = physical.timestamp_bits > 0 and physical.timestamp_period_ns > 0
        self._stamped: dict[tuple[Part, ...], Handle] = {}
        self._alone: dict[Piece, Handle] = {}

    def time(self, *, check: bool) -> Timing:
        context = self._scope.context
        for _ in range(_ATTEMPTS if self.trusts_stamps and self._bound.dispatches else 0):
            timing, stamp_ms, waits = self._by_timestamps(check)
            # Each wait adds to the wall time, so the clock is judged by the average one.
            ran_ms = [
                ms / waits for ms, count in zip(timing.kernel_ms, timing.executions, strict=True) if count
            ]
            wall_ms = timing.wall_ms / waits
            if plausible(ran_ms, wall_ms, clock_confirmed=context.clock_confirmed):
                if wall_ms >= _LONG_RUN_MS and sum(ran_ms) >= 0.8 * wall_ms:
                    context.clock_confirmed = True
                return replace(
                    timing, kernel_ms=without_stamps(timing.kernel_ms, timing.executions, stamp_ms)
                )
        self.trusts_stamps = False
        return self._by_submissions(check)

    def _submissions(
        self, executions: list[int], check: bool
    ) -> Iterator[tuple[tuple[Part, ...], list[Piece]]]:
        """Those of one run, for the caller to execute. The copies before and after them are not timed."""
        ports, words = self._ports, self._ports.words
        self._stream.execute([ports.before])
        for parts, then in self._steps.submissions(words.dimensions, words.size):
            pieces = [piece for part in parts for piece in part.pieces]
            for piece in pieces:
                executions[piece.dispatch] += piece.number == 0
            if pieces:
                yield tuple(parts), pieces
            if then == "read" or (then == "end" and check):
                self._stream.execute([ports.peek])
                words.look(check=check)

    def _wall_ms(self, commands: Handle) -> float:
        start = perf_counter()
        self._stream.execute([commands])
        return (perf_counter() - start) * 1e3

    @cached_property
    def _pool(self) -> Handle:
        count = 1 + self._steps.most_pieces + _IDLE_STAMPS
        pool = self._scope.create("QueryPool", queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=count)
        self._scope.defer(self._stream.settle)  # the pool is destroyed before the stream
        return pool

    def _with_stamps(self, parts: tuple[Part, ...], pieces: Sequence[Piece]) -> Handle:
        if parts in self._stamped:
            return self._stamped[parts]
        if len(self._stamped) >= len(self._steps.parts) + _MORE_RECORDINGS:
            self._stream.forget(self._stamped.pop(next(iter(self._stamped))))
        # Each submission has a first stamp of its own, so the gaps between them count for no kernel.
        count, end = 1 + len(pieces) + _IDLE_STAMPS, vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT
        with self._stream.record() as commands:
            vk.vkCmdResetQueryPool(commands, self._pool, 0, count)
            full_barrier(commands)
            vk.vkCmdWriteTimestamp(commands, end, self._pool, 0)
            for slot, (piece, following) in enumerate(pairwise([*pieces, None]), start=1):
                assert piece
                self._bound.record(commands, piece)
                self._bound.record_barrier(commands, piece, following, always=True)
                vk.vkCmdWriteTimestamp(commands, end, self._pool, slot)
            for slot in range(count - _IDLE_STAMPS, count):
                compute_barrier(commands)
                vk.vkCmdWriteTimestamp(commands, end, self._pool, slot)
        self._stamped[parts] = commands
        return commands

    def _by_timestamps(self, check: bool) -> tuple[Timing, float, int]:
        """The times with their stamps in them, a stamp's own, and the number of submissions."""
        context, physical = self._scope.context, self._scope.context.physical
        kernel_ms, executions = [0.0] * len(self._bound.dispatches), [0] * len(self._bound.dispatches)
        wall_ms, stamps_ms = 0.0, []
        for parts, pieces in self._submissions(executions, check):
            wall_ms += self._wall_ms(self._with_stamps(parts, pieces))
            count = 1 + len(pieces) + _IDLE_STAMPS
            # The fence has passed, so a stamp that is not ready never will be: it stays 0, and is caught.
            stamps = vk.ffi.new("uint64_t[]", count)
            vk.vkGetQueryPoolResults(
                context.handle, self._pool, 0, count, 8 * count, stamps, 8, vk.VK_QUERY_RESULT_64_BIT
            )
            found_ms = intervals_ms(list(stamps), physical.timestamp_bits, physical.timestamp_period_ns)
            for piece, ms in zip(pieces, found_ms[:-_IDLE_STAMPS], strict=True):
                kernel_ms[piece.dispatch] += ms
            stamps_ms.append(median(found_ms[-_IDLE_STAMPS:]))
        waits = max(len(stamps_ms), 1)
        return (
            Timing(tuple(kernel_ms), wall_ms, "timestamps", tuple(executions)),
            sum(stamps_ms) / waits,
            waits,
        )

    def alone(self, piece: Piece) -> Handle:
        """A command buffer with only this piece."""
        if piece not in self._alone:
            with self._stream.record() as commands:
                self._bound.record_barrier(commands, None)
                self._bound.record(commands, piece)
            self._alone[piece] = commands
        return self._alone[piece]

    @cached_property
    def _empty(self) -> Handle:
        with self._stream.record() as commands:
            return commands

    def _by_submissions(self, check: bool) -> Timing:
        floor_ms = min(self._wall_ms(self._empty) for _ in range(3))
        kernel_ms, executions = [0.0] * len(self._bound.dispatches), [0] * len(self._bound.dispatches)
        total_ms = 0.0
        for _, pieces in self._submissions(executions, check):
            for piece in pieces:
                total_ms += (wall_ms := self._wall_ms(self.alone(piece)))
                # Noise may put a short kernel under the cost of an empty submission, but none is free.
                kernel_ms[piece.dispatch] += max(wall_ms - floor_ms, 0.05 * wall_ms)
        return Timing(tuple(kernel_ms), total_ms, "submissions", tuple(executions))
