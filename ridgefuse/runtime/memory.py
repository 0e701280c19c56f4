"""Device memory: a few large blocks, each one allocation under one VkBuffer, cut into regions."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ridgefuse.errors import DeviceError
from ridgefuse.runtime.context import DeviceContext, Scope
from ridgefuse.runtime.loader import Handle, OutOfMemoryError, fetch, struct, version, vk

Use = Literal["device", "unified", "upload", "readback"]

ALIGNMENT_BYTES = 256  # Vulkan's bound on every offset alignment, and on the atom of non-coherent memory
BLOCK_BYTES = 256 << 20  # a larger buffer gets a block of its own

# VkMemoryPropertyFlagBits. Types with any other bit (protected, lazy, AMD's uncached) are never used.
LOCAL, VISIBLE, COHERENT, CACHED = 1, 2, 4, 8
# For each use: the flags that it needs, those that it would like, and those that it would rather not have.
_PREFERENCES: dict[Use, tuple[int, int, int]] = {
    "device": (0, LOCAL, VISIBLE),  # a discrete GPU's host-visible window may be only 256 MiB
    "unified": (VISIBLE, LOCAL | CACHED, 0),
    "upload": (VISIBLE, COHERENT, LOCAL | CACHED),
    "readback": (VISIBLE, CACHED, LOCAL),  # reading uncached memory is some 30 times slower
}


def aligned(size_bytes: int) -> int:
    return -(-size_bytes // ALIGNMENT_BYTES) * ALIGNMENT_BYTES


def memory_types(flags_by_type: Sequence[int], allowed_bits: int, use: Use) -> list[int]:
    """The types for a use, best first. Equals keep their order, since drivers list the fastest first."""
    needed, liked, disliked = _PREFERENCES[use]
    scores = {
        index: (-(flags & liked).bit_count(), (flags & disliked).bit_count())
        for index, flags in enumerate(flags_by_type)
        if allowed_bits >> index & 1
        and flags & needed == needed
        and not flags & ~(LOCAL | VISIBLE | COHERENT | CACHED)
    }
    if not scores:
        raise DeviceError(f"the device has no memory for {use} buffers. Use another --device.")
    return sorted(scores, key=scores.__getitem__)


def _allocate_memory(context: DeviceContext, needs: Handle, use: Use, flags: Handle) -> tuple[Handle, int]:
    """An allocation and its type."""

    def attempt(index: int) -> tuple[Handle, int]:
        request = struct(
            "VkMemoryAllocateInfo", pNext=flags, allocationSize=needs.size, memoryTypeIndex=index
        )
        return fetch("VkDeviceMemory", vk.vkAllocateMemory, context.handle, request, vk.NULL), index

    types = memory_types(context.physical.memory_flags, needs.memoryTypeBits, use)
    # An integrated GPU's own heap may be a small part of the same RAM, so any other will do.
    # A discrete GPU would read the others over its bus, far slower than was predicted.
    if context.physical.identity.kind != "integrated":
        return attempt(types[0])
    for index in types[:-1]:
        with suppress(OutOfMemoryError):
            return attempt(index)
    return attempt(types[-1])


class Allocation:
    """One allocation. With `mapped` false it is treated as hidden from the host, whatever its type."""

    def __init__(self, scope: Scope, size_bytes: int, use: Use, *, mapped: bool = True) -> None:
        self.scope = scope
        self.bytes = size_bytes = aligned(size_bytes)
        context, physical = scope.context, scope.context.physical
        usage = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        for_shaders = use in ("device", "unified")
        addressed = for_shaders and "bufferDeviceAddress" in physical.enabled
        flags = vk.NULL
        if for_shaders:
            usage |= vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | vk.VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT
            usage |= vk.VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT | vk.VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT
        if addressed:
            usage |= vk.VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT
            flags = struct("VkMemoryAllocateFlagsInfo", flags=vk.VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT)
        self.buffer = scope.create("Buffer", size=size_bytes, usage=usage)

        needs = struct("VkMemoryRequirements")
        vk.vkGetBufferMemoryRequirements(context.handle, self.buffer, needs)
        memory, index = _allocate_memory(context, needs, use, flags)
        self.memory = scope.adopt(memory, vk.vkFreeMemory)
        vk.vkBindBufferMemory(context.handle, self.buffer, memory, 0)

        self.address = self._address() if addressed else 0
        self.coherent = bool(physical.memory_flags[index] & COHERENT)
        self.host: NDArray[np.uint8] | None = None
        if mapped and physical.memory_flags[index] & VISIBLE:
            pointer = fetch("void*", vk.vkMapMemory, context.handle, memory, 0, needs.size, 0)
            self.host = np.frombuffer(vk.ffi.buffer(pointer, size_bytes), np.uint8)
        self.cached = self.host is not None and bool(physical.memory_flags[index] & CACHED)

    def _address(self) -> int:
        context = self.scope.context
        suffix = "" if context.physical.api >= version(1, 2) else "KHR"
        query = context.function(f"vkGetBufferDeviceAddress{suffix}")
        return int(query(context.handle, struct("VkBufferDeviceAddressInfo", buffer=self.buffer)))


@dataclass(frozen=True)
class DeviceRange:
    block: Allocation
    offset: int
    bytes: int

    def part(self, offset: int, size_bytes: int) -> DeviceRange:
        return DeviceRange(self.block, self.offset + offset, size_bytes)

    def host(self) -> NDArray[np.uint8]:
        """The mapped bytes. They must not be touched once the block's scope has closed."""
        assert self.block.host is not None
        return self.block.host[self.offset : self.offset + self.bytes]

    def flush(self) -> None:
        """Call after the host has written."""
        if not self.block.coherent:
            vk.vkFlushMappedMemoryRanges(self.block.scope.context.handle, 1, self._atoms())

    def invalidate(self) -> None:
        """Call before the host reads."""
        if not self.block.coherent:
            vk.vkInvalidateMappedMemoryRanges(self.block.scope.context.handle, 1, self._atoms())

    def _atoms(self) -> Handle:
        start = self.offset - self.offset % ALIGNMENT_BYTES
        size_bytes = aligned(self.offset + self.bytes) - start
        return struct("VkMappedMemoryRange", memory=self.block.memory, offset=start, size=size_bytes)

    def record_copy(self, commands: Handle, to: DeviceRange) -> None:
        span = struct("VkBufferCopy", srcOffset=self.offset, dstOffset=to.offset, size=self.bytes)
        vk.vkCmdCopyBuffer(commands, self.block.buffer, to.block.buffer, 1, span)

    def record_fill(self, commands: Handle, word: int = 0) -> None:
        vk.vkCmdFillBuffer(commands, self.block.buffer, self.offset, self.bytes, word)


def allocate(
    holder: Scope, sizes_bytes: Sequence[int], use: Use, *, mapped: bool = True
) -> list[DeviceRange]:
    """A region for each size, in blocks that other scopes may come to hold too."""
    groups: list[list[int]] = []
    room_bytes = 0
    for size_bytes in sizes_bytes:
        if aligned(size_bytes) > room_bytes:
            groups.append([])
            room_bytes = BLOCK_BYTES
        groups[-1].append(size_bytes)
        room_bytes -= aligned(size_bytes)

    regions = []
    for group in groups:
        block = Allocation(holder.hold(Scope(holder.context)), sum(map(aligned, group)), use, mapped=mapped)
        offset = 0
        for size_bytes in group:
            regions.append(DeviceRange(block, offset, size_bytes))
            offset += aligned(size_bytes)
    return regions
