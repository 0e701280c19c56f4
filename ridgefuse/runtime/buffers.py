"""Gives each of a manifest's buffers a region, and its first contents."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ridgefuse.errors import ModelError
from ridgefuse.ir.manifest import Image
from ridgefuse.runtime.commands import Stream
from ridgefuse.runtime.context import Scope
from ridgefuse.runtime.memory import Region, Use, aligned, allocate
from ridgefuse.runtime.transfer import upload

# The constants on a device, by key and size. An entry lasts as long as its block has a holder.
ConstantTable = dict[tuple[str, int], Region]


def place_buffers(
    scope: Scope, stream: Stream, image: Image, shared: ConstantTable, *, staging: bool
) -> list[Region]:
    """Call it under `Context.sharing`."""
    buffers = image.manifest.buffers
    regions = _place_constants(scope, stream, image, shared, staging=staging)
    unified = scope.context.physical.claimed.features.unified_memory and not staging
    groups: list[tuple[tuple[str, ...], Use]] = [
        (("arena",), "device"),
        (("input", "output", "status"), "unified" if unified else "device"),
    ]
    fresh: dict[int, Region] = {}
    for roles, use in groups:
        numbers = [number for number, buffer in enumerate(buffers) if buffer.role in roles]
        placed = allocate(scope, [buffers[number].bytes for number in numbers], use, mapped=use == "unified")
        fresh.update(zip(numbers, placed, strict=True))
    # New memory may hold anything, and a stray NaN in a padding lane would spread.
    with stream.once() as commands:
        for block in dict.fromkeys(region.block for region in fresh.values()):
            Region(block, 0, block.bytes).record_zeroing(commands)
    regions.update(fresh)
    return [regions[number] for number in range(len(buffers))]


def _place_constants(
    scope: Scope, stream: Stream, image: Image, shared: ConstantTable, *, staging: bool
) -> dict[int, Region]:
    buffers = image.manifest.buffers
    keys = {n: (buffer.key, buffer.bytes) for n, buffer in enumerate(buffers) if buffer.role == "constant"}
    missing = {key: number for number, key in keys.items() if key[0] and key not in shared}
    private = [number for number, key in keys.items() if not key[0]]

    regions: dict[int, Region] = {}
    for numbers in (list(missing.values()), private):  # apart, so that a shared block pins nothing private
        placed = allocate(scope, [buffers[number].bytes for number in numbers], "device", mapped=not staging)
        regions.update(zip(numbers, placed, strict=True))
    upload(scope, stream, _contents(image, regions), sum(aligned(each.bytes) for each in regions.values()))

    for key, number in missing.items():  # only now, so that a failed upload is never shared
        regions[number].block.scope.defer(partial(shared.pop, key, None))
        shared[key] = regions[number]
    regions.update({number: shared[key] for number, key in keys.items() if key[0]})
    for block in {region.block for region in regions.values()}:
        scope.hold(block.scope)
    return regions


def _contents(image: Image, regions: dict[int, Region]) -> Iterator[tuple[Region, NDArray[np.uint8]]]:
    for number, region in regions.items():
        data = np.ascontiguousarray(image.constant(number)).reshape(-1).view(np.uint8)
        if data.size > region.bytes:
            raise ModelError(
                f"constant buffer {number} has {data.size} bytes of data but room for {region.bytes}. "
                "Compile the model again."
            )
        yield region, data
