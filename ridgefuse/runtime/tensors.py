"""Tensors that stay on the device.

An output's tensor refers to the model's own buffer. Only a run that is about to overwrite it while it is
alive moves it away. All that a state buffer has handed out are prefixes of its longest tensor, so appending
to that one endangers none.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from operator import le
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from ridgefuse.errors import InputError
from ridgefuse.ir.types import Array, Shape
from ridgefuse.runtime import forks
from ridgefuse.runtime.boxes import CopyBox, Storage, corner
from ridgefuse.runtime.commands import Stream, full_barrier
from ridgefuse.runtime.context import DeviceContext, Scope
from ridgefuse.runtime.memory import BLOCK_BYTES, Allocation, DeviceRange, aligned
from ridgefuse.runtime.staging import Staging
from ridgefuse.runtime.transfer import upload

_SPARE_BYTES = 1 << 20  # small tensors share a block, since a device may allow only 4,096 allocations
_SPARE_BLOCKS = 2  # a loop's last tensor keeps one busy while the next is filled


class DeviceTensor:
    """An output that stayed on the device. Any later run there accepts it, and `np.asarray` reads it.

    Its value never changes. It outlives its model, and frees its memory when it is closed or collected.
    """

    __slots__ = ("__weakref__", "_slot", "_storage", "shape")

    def __init__(self, slot: Slot, storage: Storage, shape: Shape) -> None:
        self._slot: Slot | None = slot
        self._storage = storage
        self.shape = shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._storage.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a device tensor cannot be read without a copy")
        context = self._context("this device tensor")
        forks.refuse_inherited()
        with context.tensor_lock, np.errstate(over="ignore"):
            context.check_usable()
            return _read(context, self._box()).astype(dtype or self.dtype, copy=False)

    def close(self) -> None:
        """Let its memory go now, and spare the copy that would keep it."""
        if (slot := self._slot) and not forks.inherited():
            with slot.region.block.scope.context.tensor_lock:
                self._slot = None

    def __enter__(self) -> DeviceTensor:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __copy__(self) -> DeviceTensor:
        if not (slot := self._slot):
            return self
        with slot.region.block.scope.context.tensor_lock:
            box = self._box()
            assert self._slot
            return self._slot.hand_out(box.storage, box.shape)

    def __deepcopy__(self, memo: object) -> DeviceTensor:
        return self.__copy__()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a device tensor cannot leave its process. Read it first: np.asarray(tensor)")

    def __repr__(self) -> str:
        return f"<{'' if self._slot else 'closed '}DeviceTensor {self.dtype}{list(self.shape)}>"

    def _open(self, what: str) -> Slot:
        if not (slot := self._slot):
            raise InputError(f"{what} has been closed. Run the model that made it again.")
        return slot

    def _context(self, what: str) -> DeviceContext:
        return self._open(what).region.block.scope.context

    def _box(self) -> CopyBox:
        return CopyBox(self._open("this device tensor").region, self._storage, self.shape)


def _read(context: DeviceContext, box: CopyBox) -> Array:
    if box.region.block.cached:
        box.reach().invalidate()
        context.copies.to_host_bytes += box.bytes
        return box.host().astype(box.storage.dtype, order="C")
    with Scope(context) as scope:
        stream = Stream(scope)
        staging = Staging(scope, stream, "readback")
        scope.defer(stream.settle)
        staging.prepare((box._replace(shape=box.storage.hull(box.shape)),))
        stream.execute([staging.commands])
        staging.copies[0].invalidate()
        context.copies.to_host_bytes += staging.bytes
        return corner(staging.arrays[0], box.shape).astype(box.storage.dtype, order="C")


def uploaded(context: DeviceContext, array: Array) -> DeviceTensor:
    forks.refuse_inherited()
    context.check_usable()
    lease, data = Lease(context), np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    block = Allocation(lease.scope, max(data.size, 1), "device", mapped=False)
    region = DeviceRange(block, 0, block.bytes)
    with Scope(context) as scope:
        upload(scope, Stream(scope), [(region, data)], region.bytes)
    context.copies.to_device_bytes += data.size
    return DeviceTensor(Slot(region, lease), Storage(array.shape, array.dtype, array.dtype), array.shape)


def _nothing() -> None:
    return None


class Slot:
    """Memory in which tensors may lie. It stays allocated as long as `owner` lives."""

    __slots__ = ("__weakref__", "_handed", "_most", "holds", "owner", "region")

    def __init__(self, region: DeviceRange, owner: object) -> None:
        self.region, self.owner = region, owner
        # The tensor that can be fed to its input with no copy, and with no danger to any other.
        self.holds: Callable[[], DeviceTensor | None] = _nothing
        self._handed: list[weakref.ref[DeviceTensor]] = []
        self._most = 0

    def hand_out(self, storage: Storage, shape: Shape, longest: bool = False) -> DeviceTensor:
        if len(self._handed) > self._most:
            self.living()
        tensor = DeviceTensor(self, storage, shape)
        self._handed.append(reference := weakref.ref(tensor))
        if longest:
            self.holds = reference
        return tensor

    def living(self) -> list[DeviceTensor]:
        tensors = [tensor for each in self._handed if (tensor := each()) and tensor._slot is self]
        self._handed, self._most = list(map(weakref.ref, tensors)), 2 * len(tensors) + 16
        return tensors

    def endangered(self, kept: CopyBox | None = None) -> Sequence[DeviceTensor]:
        """Call it before writing here, anywhere but in `kept`. It gives the tensors that must move first."""
        self.holds = _nothing
        if not self._handed:
            return ()
        return [
            tensor
            for tensor in self.living()
            if not (kept and tensor._storage == kept.storage and all(map(le, tensor.shape, kept.shape)))
        ]


# The state buffers that the plans of one model share. An entry lasts as long as a plan or a tensor uses it.
StateTable = weakref.WeakValueDictionary[Hashable, Slot]


class Lease:
    """Keeps blocks allocated until it is collected or ended. To take shared ones, hold `Context.sharing`."""

    def __init__(self, context: DeviceContext, blocks: Iterable[Allocation] = ()) -> None:
        self.scope = Scope(context)
        context.roots.add(self.scope)
        self.end = weakref.finalize(self, context.release, self.scope)
        self.end.atexit = False
        for block in blocks:
            self.scope.hold(block.scope)


@dataclass(eq=False)
class _Tenancy:
    """The tensors in a spare block share one. When it is gone the block is empty."""

    lease: Lease
    used_bytes: int = 0


@dataclass
class _SpareBlock:
    lease: Lease
    block: Allocation
    tenancy: Callable[[], _Tenancy | None] = _nothing


class Mover:
    """Copies tensors on the device: out of a run's way, and into its inputs."""

    def __init__(self, context: DeviceContext, stream: Stream) -> None:
        self._context, self._stream = context, stream
        self._spare: list[_SpareBlock] = []

    def move(
        self, leaving: Iterable[DeviceTensor], arriving: Sequence[tuple[DeviceTensor, CopyBox]] = ()
    ) -> None:
        """Nothing changes for the tensors unless all goes well."""
        # Prefixes of one tensor move together, as the longest of them.
        groups: dict[CopyBox, list[DeviceTensor]] = {}
        for tensor in dict.fromkeys(leaving):
            groups.setdefault(tensor._box()._replace(shape=()), []).append(tensor)
        boxes = [
            box._replace(shape=tuple(map(max, zip(*(tensor.shape for tensor in group), strict=True))))
            for box, group in groups.items()
        ]
        left_bytes, slots = sum(aligned(box.bytes) for box in boxes), []
        for box in boxes:
            slots.append(self._take(box.bytes, left_bytes))
            left_bytes -= aligned(box.bytes)
        copies = [box.packed(slot.region) for box, slot in zip(boxes, slots, strict=True)]
        moved = {
            tensor: copy for copy, group in zip(copies, groups.values(), strict=True) for tensor in group
        }
        sources = [
            (moved.get(tensor) or tensor._box())._replace(shape=tensor.shape) for tensor, _ in arriving
        ]

        with self._stream.once() as commands:
            for box, copy in zip(boxes, copies, strict=True):
                box.record_copy(commands, copy)
            if boxes and arriving:
                full_barrier(commands)
            for source, (_, target) in zip(sources, arriving, strict=True):
                source.record_copy(commands, target)
        self._context.copies.on_device += sum(box.bytes > 0 for box in (*boxes, *sources))
        for slot, copy, group in zip(slots, copies, groups.values(), strict=True):
            for tensor in group:
                tensor._slot, tensor._storage = slot, copy.storage

    def _take(self, size_bytes: int, left_bytes: int) -> Slot:
        """Room in a recent block, or else in a new one that also has room for the `left_bytes` to come."""
        size_bytes = aligned(max(size_bytes, 1))
        for spare in self._spare:
            tenancy = spare.tenancy() or _Tenancy(spare.lease)
            if tenancy.used_bytes + size_bytes <= spare.block.bytes:
                break
        else:
            lease = Lease(self._context)
            # A quarter more lets a cache that grows by a token use the block again.
            block_bytes = max(size_bytes, _SPARE_BYTES, min(left_bytes * 5 // 4, BLOCK_BYTES))
            spare = _SpareBlock(lease, Allocation(lease.scope, block_bytes, "device", mapped=False))
            self._spare, tenancy = [spare, *self._spare][:_SPARE_BLOCKS], _Tenancy(lease)
        spare.tenancy = weakref.ref(tenancy)
        tenancy.used_bytes += size_bytes
        return Slot(DeviceRange(spare.block, tenancy.used_bytes - size_bytes, size_bytes), tenancy)

    def close(self) -> None:
        self._spare = []
