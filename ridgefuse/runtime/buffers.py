"""Gives each of a manifest's buffers a region, and its first contents."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ridgefuse.errors import ModelError
from ridgefuse.ir.manifest import Image, Manifest
from ridgefuse.runtime.boxes import Storage
from ridgefuse.runtime.commands import Stream
from ridgefuse.runtime.context import DeviceContext, Scope
from ridgefuse.runtime.memory import DeviceRange, Use, aligned, allocate
from ridgefuse.runtime.tensors import Lease, Slot, StateTable
from ridgefuse.runtime.transfer import upload

# The constants on a device, by key and size. An entry lasts as long as its block has a holder.
ConstantTable = dict[tuple[str, int], DeviceRange]


def place_buffers(
    scope: Scope, stream: Stream, image: Image, shared: ConstantTable, table: StateTable, *, staging: bool
) -> tuple[list[DeviceRange], dict[int, Slot]]:
    """Every buffer's region, and the slots of the state buffers. Call it under `Context.sharing`."""
    manifest, context = image.manifest, scope.context
    regions = _place_constants(scope, stream, image, shared, staging=staging)
    for_ports: Use = (
        "unified" if context.physical.claimed.features.unified_memory and not staging else "device"
    )
    keys = _state_keys(context, manifest)
    state = {number: slot for number, key in keys.items() if (slot := table.get(key))}
    groups: list[tuple[tuple[str, ...], Use]] = [
        (("arena",), "device"),
        (("input", "output", "status", "sizes"), for_ports),
        (("state",), for_ports),
    ]
    fresh: dict[int, DeviceRange] = {}
    for roles, use in groups:
        sizes = {
            n: each.bytes for n, each in enumerate(manifest.buffers) if each.role in roles and n not in state
        }
        fresh.update(
            zip(sizes, allocate(scope, [*sizes.values()], use, mapped=use == "unified"), strict=True)
        )
    # New memory may hold anything, and a stray NaN in a padding lane would spread.
    with stream.once() as commands:
        for block in dict.fromkeys(region.block for region in fresh.values()):
            DeviceRange(block, 0, block.bytes).record_fill(commands)
    if missing := keys.keys() - state.keys():
        lease = Lease(context, {fresh[number].block for number in missing})
        for number in missing:
            table[keys[number]] = state[number] = Slot(fresh[number], lease)
    for block in {slot.region.block for slot in state.values()}:
        scope.hold(block.scope)
    regions |= fresh | {number: slot.region for number, slot in state.items()}
    return [regions[number] for number in range(len(manifest.buffers))], state


def _state_keys(context: DeviceContext, manifest: Manifest) -> dict[int, Hashable]:
    """Plans share a state buffer only if they also lay it out alike."""
    layouts: dict[int, set[Storage]] = {}
    for port in (*manifest.inputs, *manifest.outputs):
        layouts.setdefault(port.buffer, set()).add(Storage.of(port))
    return {
        number: (context, buffer.key or object(), buffer.bytes, frozenset(layouts.get(number, ())))
        for number, buffer in enumerate(manifest.buffers)
        if buffer.role == "state"
    }


def _place_constants(
    scope: Scope, stream: Stream, image: Image, shared: ConstantTable, *, staging: bool
) -> dict[int, DeviceRange]:
    buffers = image.manifest.buffers
    keys = {n: (buffer.key, buffer.bytes) for n, buffer in enumerate(buffers) if buffer.role == "constant"}
    missing = {key: number for number, key in keys.items() if key[0] and key not in shared}
    private = [number for number, key in keys.items() if not key[0]]

    regions: dict[int, DeviceRange] = {}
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


def _contents(
    image: Image, regions: dict[int, DeviceRange]
) -> Iterator[tuple[DeviceRange, NDArray[np.uint8]]]:
    for number, region in regions.items():
        data = np.ascontiguousarray(image.constant(number)).reshape(-1).view(np.uint8)
        if data.size > region.bytes:
            raise ModelError(
                f"constant buffer {number} has {data.size} bytes of data but room for {region.bytes}. "
                "Compile the model again."
            )
        yield region, data
