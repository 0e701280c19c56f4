"""The live part of a tensor that has the strides of its capacity, and the copies that move it."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ridgefuse.ir.manifest import Port
from ridgefuse.ir.types import Array, Shape
from ridgefuse.runtime.loader import Handle, vk
from ridgefuse.runtime.memory import DeviceRange

WHOLE_BYTES = 1 << 16  # up to here, copying all of a tensor costs less than recording a copy of a part
GAP_BYTES = 1 << 12  # a shorter gap is copied along, since each range of a copy has a cost too
MOST_RANGES = 1 << 13  # of one command


class Storage(NamedTuple):
    """How a tensor of `dtype` lies in memory: as a row-major array of `capacity` and `element`."""

    capacity: Shape
    element: np.dtype[Any]
    dtype: np.dtype[Any]

    @staticmethod
    def of(port: Port) -> Storage:
        return Storage(port.shape, np.dtype(port.element), np.dtype(port.dtype))

    def bytes(self, shape: Shape) -> int:
        return math.prod(shape) * self.element.itemsize

    def hull(self, shape: Shape) -> Shape:
        """A box around the live one that takes at most MOST_RANGES ranges to copy."""
        if self.bytes(self.capacity) <= WHOLE_BYTES:
            return self.capacity
        for cut in range(1, len(shape)):
            gap_bytes = self.bytes(self.capacity[cut:]) - self.bytes(shape[cut:])
            if 0 not in shape and (gap_bytes < GAP_BYTES or math.prod(shape[:cut]) > MOST_RANGES):
                return shape[:cut] + self.capacity[cut:]
        return shape


class CopyBox(NamedTuple):
    """The first `shape` elements of a tensor, along each axis."""

    region: DeviceRange
    storage: Storage
    shape: Shape

    @property
    def bytes(self) -> int:
        return self.storage.bytes(self.shape)

    def packed(self, region: DeviceRange) -> CopyBox:
        """The same elements with no gaps, somewhere else."""
        return CopyBox(region, self.storage._replace(capacity=self.shape), self.shape)

    def host(self) -> Array:
        """The mapped elements. They must not be touched once the block's scope has closed."""
        capacity, element, _ = self.storage
        return corner(np.ndarray(capacity, element, self.region.host()), self.shape)

    def reach(self) -> DeviceRange:
        """The bytes up to its last element."""
        strides = _strides(self.storage)
        last = sum((extent - 1) * stride for extent, stride in zip(self.shape, strides, strict=True))
        return self.region.part(0, max(last, 0) + self.storage.element.itemsize)

    def record_copy(self, commands: Handle, to: CopyBox) -> None:
        ranges = _ranges(self, to)
        source, target = self.region.block.buffer, to.region.block.buffer
        for start in range(0, len(ranges), MOST_RANGES):
            some = ranges[start : start + MOST_RANGES]
            vk.vkCmdCopyBuffer(
                commands, source, target, len(some), vk.ffi.from_buffer("VkBufferCopy[]", some)
            )


def corner(array: Array, shape: Shape) -> Array:
    return array if array.shape == shape else array[tuple(map(slice, shape))]


def _strides(storage: Storage) -> list[int]:
    return [storage.bytes(storage.capacity[axis + 1 :]) for axis in range(len(storage.capacity))]


def _ranges(source: CopyBox, target: CopyBox) -> NDArray[np.int64]:
    """The rows of a VkBufferCopy array: where from, where to, and how many bytes."""
    shape, cut = source.shape, len(source.shape) - 1
    while cut > 0 and shape[cut] == source.storage.capacity[cut] == target.storage.capacity[cut]:
        cut -= 1
    first = source.region.offset, target.region.offset, source.storage.bytes(shape[cut:])
    ranges = np.array([first], np.int64)
    for extent, *strides in zip(
        shape[:cut], _strides(source.storage), _strides(target.storage), strict=False
    ):
        if extent > 1:
            ranges = (ranges[:, None] + np.arange(extent)[:, None] * (*strides, 0)).reshape(-1, 3)
    return ranges[:0] if 0 in shape else ranges
