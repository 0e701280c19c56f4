"""A run's inputs, outputs and status words, as the host sees them."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgefuse.errors import InputError
from ridgefuse.ir.manifest import Manifest, Port
from ridgefuse.runtime.commands import full_barrier
from ridgefuse.runtime.context import Scope
from ridgefuse.runtime.loader import Handle
from ridgefuse.runtime.memory import Region, Use, allocate


class RunFault(InputError):
    """A kernel reported a fault, at this offset in the status buffer."""

    def __init__(self, message: str, offset: int = 0) -> None:
        super().__init__(message)
        self.offset = offset


def _words(port: Port, region: Region) -> NDArray[Any]:
    word = np.float32 if "float" in port.dtype else np.int32
    return region.host()[: 4 * math.prod(port.shape)].view(word).reshape(port.shape)


def _host_side(scope: Scope, regions: Sequence[Region], numbers: set[int], use: Use) -> dict[int, Region]:
    """For each buffer its own region where the host can use that quickly, and else a staging copy."""
    hidden = sorted(number for number in numbers if not regions[number].block.cached)
    copies = allocate(scope, [regions[number].bytes for number in hidden], use)
    return {number: regions[number] for number in numbers} | dict(zip(hidden, copies, strict=True))


class Ports:
    def __init__(self, scope: Scope, manifest: Manifest, regions: Sequence[Region]) -> None:
        self._regions = regions
        self._status = [number for number, buffer in enumerate(manifest.buffers) if buffer.role == "status"]
        self._written = _host_side(scope, regions, {port.buffer for port in manifest.inputs}, "upload")
        read = {port.buffer for port in manifest.outputs}.union(self._status)
        self._read = _host_side(scope, regions, read, "readback")
        for region in self._written.values():  # timing may come before any inputs
            region.host()[:] = 0
            region.flush()

        self._inputs = [(port.name, _words(port, self._written[port.buffer])) for port in manifest.inputs]
        self._outputs = [
            (port.name, _words(port, self._read[port.buffer]), np.dtype(port.dtype))
            for port in manifest.outputs
        ]
        self._buffers = {port.name: port.buffer for port in manifest.outputs}
        self._messages = {fault.offset // 4: fault.message for fault in manifest.faults}
        self._status_words = [self._read[number].host().view(np.uint32) for number in self._status]

    def record_before(self, commands: Handle) -> None:
        full_barrier(commands)
        for number, region in self._written.items():
            if region is not self._regions[number]:
                region.record_copy(commands, self._regions[number])
        for number in self._status:
            self._regions[number].record_zeroing(commands)
        full_barrier(commands)

    def staged(self, outputs: Collection[str] | None = None) -> frozenset[int]:
        """The buffers that must be copied before the host can read these outputs, or with None all."""
        wanted = self._read if outputs is None else (*self._status, *map(self._buffers.__getitem__, outputs))
        return frozenset(number for number in wanted if self._read[number] is not self._regions[number])

    def record_after(self, commands: Handle, staged: Collection[int]) -> None:
        full_barrier(commands)
        for number in sorted(staged):
            self._regions[number].record_copy(commands, self._read[number])
        if staged:
            full_barrier(commands)

    def write(self, inputs: Mapping[str, NDArray[Any]]) -> None:
        for name, words in self._inputs:
            np.copyto(words, inputs[name], casting="unsafe")
        for region in self._written.values():
            region.flush()

    def check(self) -> None:
        """Make a finished run's results visible, and raise the first fault that it reported."""
        for region in self._read.values():
            region.invalidate()
        for words in self._status_words:
            if np.count_nonzero(words):
                word = int(np.flatnonzero(words)[0])
                unknown = f"a kernel reported a fault in status word {word}"
                raise RunFault(self._messages.get(word, unknown), 4 * word)

    def read(self, outputs: Collection[str] | None = None) -> dict[str, NDArray[Any]]:
        """Call it after `check`."""
        with np.errstate(over="ignore"):  # a float16 output overflows to infinity, as it does elsewhere
            return {
                name: words.astype(dtype)
                for name, words, dtype in self._outputs
                if outputs is None or name in outputs
            }
