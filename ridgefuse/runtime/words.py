"""The status and sizes buffers: the words through which the host and a run's kernels talk."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ridgefuse.errors import InputError
from ridgefuse.ir.manifest import Fault, Manifest
from ridgefuse.runtime.context import Scope
from ridgefuse.runtime.loader import Handle
from ridgefuse.runtime.memory import DeviceRange, allocate


class RunFault(InputError):
    """A run reported a fault: `value`, at `offset` in the status buffer. `kind` and `size` are a Fault's."""

    def __init__(
        self, message: str, offset: int = 0, kind: str = "value", size: str = "", value: int = 1
    ) -> None:
        super().__init__(message)
        self.offset, self.kind, self.size, self.value = offset, kind, size, value


class Words:
    def __init__(self, scope: Scope, manifest: Manifest, regions: Sequence[DeviceRange]) -> None:
        self._status, self._sizes = (
            [region for region, buffer in zip(regions, manifest.buffers, strict=True) if buffer.role == role]
            for role in ("status", "sizes")
        )
        hidden = [region for region in (*self._status, *self._sizes) if not region.block.cached]
        copies = allocate(scope, [region.bytes for region in hidden], "readback")
        self._copies = dict(zip(hidden, copies, strict=True))
        self._seen = [self._copies.get(region, region) for region in (*self._status, *self._sizes)]
        seen = [region.host().view(np.int32) for region in self._seen]
        self._status_words, self._size_words = seen[: len(self._status)], seen[len(self._status) :]
        self._faults = {fault.offset: fault for fault in manifest.faults}

        # What each run finds in the sizes buffer: zeros, and the dimensions.
        self._first = allocate(scope, [region.bytes for region in self._sizes], "upload")
        for region in self._first:
            region.host()[:] = 0
            region.flush()
        self._first_words = [region.host().view(np.int32) for region in self._first]
        self._offsets = [dimension.offset for dimension in manifest.dimensions]
        self.dimensions: dict[int, int] = {}  # by their offsets
        self.write(tuple(dimension.most for dimension in manifest.dimensions))

    def write(self, dimensions: Sequence[int]) -> None:
        if dimensions:
            self.dimensions = dict(zip(self._offsets, dimensions, strict=True))
            for offset, size in self.dimensions.items():
                self._first_words[0][offset // 4] = size
            self._first[0].flush()

    def record_before(self, commands: Handle) -> None:
        for region in self._status:
            region.record_fill(commands)
        for first, region in zip(self._first, self._sizes, strict=True):
            first.record_copy(commands, region)

    @property
    def staged(self) -> bool:
        return bool(self._copies)

    def record_after(self, commands: Handle) -> None:
        for region, copy in self._copies.items():
            region.record_copy(commands, copy)

    def look(self, *, check: bool = True) -> None:
        """Make visible what finished commands have left, and raise the first fault that they reported."""
        for region in self._seen:
            region.invalidate()
        for words in self._status_words if check else ():
            if np.count_nonzero(words):
                word = int(np.flatnonzero(words)[0])
                unknown = Fault(4 * word, f"a kernel reported a fault in status word {word}")
                fault = self._faults.get(4 * word, unknown)
                raise RunFault(fault.message, fault.offset, fault.kind, fault.size, int(words[word]))

    def size(self, offset: int) -> int:
        """A word of the sizes buffer, as of the last `look`."""
        size: int = self._size_words[0].item(offset // 4)
        return size
