"""Copies between the host and any region, through staging memory of a bounded size."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ridgefuse.runtime.commands import Stream
from ridgefuse.runtime.context import Scope
from ridgefuse.runtime.memory import Allocation, DeviceRange, aligned

CHUNK_BYTES = 32 << 20


def _fill(region: DeviceRange, data: NDArray[np.uint8]) -> None:
    host = region.host()
    host[: data.size] = data
    host[data.size :] = 0
    region.flush()


def upload(
    scope: Scope, stream: Stream, contents: Iterable[tuple[DeviceRange, NDArray[np.uint8]]], total_bytes: int
) -> None:
    """Fill regions with data and then zeros. Small ones share a submission, and large ones take several."""
    pending: list[tuple[DeviceRange, DeviceRange]] = []

    def drain() -> None:
        with stream.once() as commands:
            for source, destination in pending:
                source.record_copy(commands, destination)
        pending.clear()

    with Scope(scope.context) as temporary:
        staging: Allocation | None = None
        used_bytes = 0
        for region, data in contents:
            if region.block.host is not None:
                _fill(region, data)
                continue
            staging = staging or Allocation(temporary, min(CHUNK_BYTES, total_bytes), "upload")
            for start in range(0, region.bytes, staging.bytes):
                size_bytes = min(staging.bytes, region.bytes - start)
                if used_bytes + size_bytes > staging.bytes:
                    drain()
                    used_bytes = 0
                source = DeviceRange(staging, used_bytes, size_bytes)
                _fill(source, data[start : start + size_bytes])
                pending.append((source, region.part(start, size_bytes)))
                used_bytes += aligned(size_bytes)
        if pending:
            drain()


def download(scope: Scope, stream: Stream, region: DeviceRange) -> bytes:
    if not region.bytes:
        return b""
    chunks = []
    with Scope(scope.context) as temporary:
        staging = Allocation(temporary, min(CHUNK_BYTES, region.bytes), "readback")
        for start in range(0, region.bytes, staging.bytes):
            chunk = DeviceRange(staging, 0, min(staging.bytes, region.bytes - start))
            with stream.once() as commands:
                region.part(start, chunk.bytes).record_copy(commands, chunk)
            chunk.invalidate()
            chunks.append(chunk.host().tobytes())
    return b"".join(chunks)
