"""Times each dispatch in place: by timestamps where they can be believed, else by the host's clock."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from time import perf_counter
from typing import Literal

from ridgefuse.runtime.commands import Stream, compute_barrier, full_barrier
from ridgefuse.runtime.context import Scope
from ridgefuse.runtime.dispatches import BoundDispatches
from ridgefuse.runtime.loader import Handle, vk
from ridgefuse.runtime.ports import Ports
from ridgefuse.runtime.readings import IDLE_STAMPS, Reading, Readings
from ridgefuse.runtime.steps import Part, Piece, Steps

_ATTEMPTS = 3  # one disagreement with the wall clock may be the host's scheduler
_MORE_RECORDINGS = 32  # loops join their parts into submissions in many ways


@dataclass(frozen=True)
class Timing:
    kernel_ms: tuple[float, ...]  # for each dispatch, with its barrier, summed over its executions
    wall_ms: float  # from each submission of kernels to its fence, without copies
    method: Literal["timestamps", "submissions"]
    executions: tuple[int, ...]  # how often each dispatch ran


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
            readings = self._by_timestamps(check)
            if readings.plausible(clock_confirmed=context.clock_confirmed):
                context.clock_confirmed |= readings.confirms_clock()
                return self._timing(readings, "timestamps")
        self.trusts_stamps = False
        return self._timing(self._by_submissions(check), "submissions")

    def _timing(self, readings: Readings, method: Literal["timestamps", "submissions"]) -> Timing:
        dispatches = self._bound.dispatches
        return Timing(
            readings.dispatch_ms(len(dispatches)), readings.wall_ms, method, readings.executions(dispatches)
        )

    def _submissions(self, check: bool) -> Iterator[tuple[tuple[Part, ...], list[Piece]]]:
        """Those of one run, for the caller to execute. The copies before and after them are not timed."""
        ports, words = self._ports, self._ports.words
        self._stream.execute([ports.before])
        for parts, then in self._steps.submissions(words.dimensions, words.size):
            if pieces := [piece for part in parts for piece in part.pieces]:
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
        count = 1 + self._steps.most_pieces + IDLE_STAMPS
        pool = self._scope.create("QueryPool", queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=count)
        self._scope.defer(self._stream.settle)  # the pool is destroyed before the stream
        return pool

    def _with_stamps(self, parts: tuple[Part, ...], pieces: Sequence[Piece]) -> Handle:
        if parts in self._stamped:
            return self._stamped[parts]
        if len(self._stamped) >= len(self._steps.parts) + _MORE_RECORDINGS:
            self._stream.forget(self._stamped.pop(next(iter(self._stamped))))
        # Each submission has a first stamp of its own, so the gaps between them count for no kernel.
        count, end = 1 + len(pieces) + IDLE_STAMPS, vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT
        with self._stream.record() as commands:
            vk.vkCmdResetQueryPool(commands, self._pool, 0, count)
            full_barrier(commands)
            vk.vkCmdWriteTimestamp(commands, end, self._pool, 0)
            for slot, (piece, following) in enumerate(pairwise([*pieces, None]), start=1):
                assert piece
                self._bound.record(commands, piece)
                self._bound.record_barrier(commands, piece, following, always=True)
                vk.vkCmdWriteTimestamp(commands, end, self._pool, slot)
            for slot in range(count - IDLE_STAMPS, count):
                compute_barrier(commands)
                vk.vkCmdWriteTimestamp(commands, end, self._pool, slot)
        self._stamped[parts] = commands
        return commands

    def _by_timestamps(self, check: bool) -> Readings:
        context, readings = self._scope.context, []
        for parts, pieces in self._submissions(check):
            wall_ms = self._wall_ms(self._with_stamps(parts, pieces))
            count = 1 + len(pieces) + IDLE_STAMPS
            # The fence has passed, so a stamp that is not ready never will be: it stays 0, and is caught.
            stamps = vk.ffi.new("uint64_t[]", count)
            vk.vkGetQueryPoolResults(
                context.handle, self._pool, 0, count, 8 * count, stamps, 8, vk.VK_QUERY_RESULT_64_BIT
            )
            readings.append(Reading(wall_ms, [piece.dispatch for piece in pieces], list(stamps)))
        return Readings(readings, context.physical.timestamp_bits, context.physical.timestamp_period_ns)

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

    def _by_submissions(self, check: bool) -> Readings:
        empty_ms = min(self._wall_ms(self._empty) for _ in range(_ATTEMPTS))
        pieces = (piece for _, pieces in self._submissions(check) for piece in pieces)
        readings = [Reading(self._wall_ms(self.alone(piece)), [piece.dispatch]) for piece in pieces]
        return Readings(readings, empty_ms=empty_ms)
