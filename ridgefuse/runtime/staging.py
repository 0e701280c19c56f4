"""Boxes on their way between the host and memory that it cannot reach quickly."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

from ridgefuse.ir.types import Array
from ridgefuse.runtime.boxes import CopyBox, Storage
from ridgefuse.runtime.commands import Stream, full_barrier
from ridgefuse.runtime.context import Scope
from ridgefuse.runtime.loader import Handle
from ridgefuse.runtime.memory import DeviceRange, aligned, allocate
from ridgefuse.runtime.words import Words


class Staging:
    """The copies in one direction, with those of the `words`. They are recorded again only when they change.

    Its memory follows the largest boxes so far, and not their tensors' capacity.
    """

    def __init__(
        self, scope: Scope, stream: Stream, use: Literal["upload", "readback"], words: Words | None = None
    ) -> None:
        self._stream, self._use, self._words = stream, use, words
        self._memory = Scope(scope.context)
        scope.defer(self._memory.close)
        self._rooms: dict[tuple[DeviceRange, Storage], DeviceRange] = {}
        self.boxes: tuple[CopyBox, ...] | None = None
        self.commands: Handle = None
        self.bytes = 0
        self.copies: list[DeviceRange] = []  # for each box
        self.arrays: list[Array] = []

    def reserve(self, boxes: Iterable[CopyBox]) -> None:
        """Make room for them, and for twice their size where they may grow."""
        wanted = {key: room.bytes for key, room in self._rooms.items()}
        short = {box[:2]: box for box in boxes if box.bytes > wanted.get(box[:2], -1)}
        if short:
            wanted |= {key: min(aligned(2 * box.bytes + 1), box.region.bytes) for key, box in short.items()}
            self._rooms, self.boxes, self.copies, self.arrays = {}, None, [], []
            self._memory.close()
            self._rooms = dict(
                zip(wanted, allocate(self._memory, [*wanted.values()], self._use), strict=True)
            )

    def prepare(self, boxes: tuple[CopyBox, ...]) -> None:
        """Have `commands` copy these. None of the earlier ones may be in flight."""
        if boxes == self.boxes:
            return
        self.boxes = None
        self.reserve(boxes)
        packed = {box: box.packed(self._rooms[box[:2]]) for box in boxes}
        old, self.commands = self.commands, None
        if old:
            self._stream.forget(old)
        self.commands = self._record(packed)
        self.copies = [copy.reach() for copy in packed.values()]
        self.arrays = [packed[box].host() for box in boxes]
        self.boxes, self.bytes = boxes, sum(box.bytes for box in packed)

    def _record(self, packed: dict[CopyBox, CopyBox]) -> Handle:
        words, inwards = self._words, self._use == "upload"
        with self._stream.record() as commands:
            full_barrier(commands)
            for box, copy in packed.items():
                source, target = (copy, box) if inwards else (box, copy)
                source.record_copy(commands, target)
            if words:
                (words.record_before if inwards else words.record_after)(commands)
            if inwards or packed or (words and words.staged):
                full_barrier(commands)
        return commands

    def rooms(self) -> list[DeviceRange]:
        return list(self._rooms.values())
