from types import SimpleNamespace

import numpy as np
import pytest

from ridgefuse.errors import DeviceError
from ridgefuse.ir.manifest import Buffer, Manifest
from ridgefuse.runtime import memory, transfer
from ridgefuse.runtime.loader import checked, vk
from ridgefuse.runtime.memory import CACHED, COHERENT, LOCAL, VISIBLE, memory_types
from ridgefuse.target.device import Identity
from tests.runtime.images import chain, check_chain, image_of

HOST = VISIBLE | COHERENT
DISCRETE = [0, LOCAL | 0x40, LOCAL | HOST, LOCAL, HOST | CACHED, HOST]
PHONE = [LOCAL | HOST, LOCAL | VISIBLE | CACHED, LOCAL | 0x10]


@pytest.mark.parametrize(
    ("types", "use", "expected"),
    [
        (DISCRETE, "device", 3),
        (DISCRETE, "upload", 5),
        (DISCRETE, "readback", 4),
        (PHONE, "device", 0),
        (PHONE, "unified", 1),
        (PHONE, "readback", 1),
    ],
)
def test_memory_type(types, use, expected):
    assert memory_types(types, 0xFF, use)[0] == expected


def test_memory_type_keeps_to_what_the_buffer_allows():
    assert memory_types(DISCRETE, 0b100110, "device") == [2, 5]
    with pytest.raises(DeviceError, match="no memory"):
        memory_types(DISCRETE, 0b1000, "upload")


@pytest.mark.device
@pytest.mark.parametrize("staging", [False, True])
def test_constants_cross_chunks_and_blocks(device, monkeypatch, staging):
    monkeypatch.setattr(transfer, "CHUNK_BYTES", 1024)
    monkeypatch.setattr(memory, "BLOCK_BYTES", 4096)
    random = np.random.default_rng(0)
    sizes = [4, 260, 1024, 9000, 12, 3000, 1028]
    constants = {number: random.integers(1, 256, size - 3, np.uint8) for number, size in enumerate(sizes)}
    manifest = Manifest(tuple(Buffer("constant", size) for size in sizes), (), ())
    with device.load(image_of(manifest, [], constants), staging=staging) as executable:
        for number, size in enumerate(sizes):
            assert executable.read(number, 0, size) == constants[number].tobytes() + bytes(3)
        assert executable.read(3, 1001, 2050) == constants[3][1001:3051].tobytes()


@pytest.mark.device
@pytest.mark.parametrize("staging", [False, True])
def test_memory_that_is_not_coherent_is_flushed_and_invalidated(device, monkeypatch, staging):
    physical, calls = device._context.physical, []
    monkeypatch.setattr(physical, "memory_flags", [flags & ~COHERENT for flags in physical.memory_flags])
    for name in ("vkFlushMappedMemoryRanges", "vkQueueSubmit", "vkInvalidateMappedMemoryRanges"):
        real = getattr(vk, name)
        monkeypatch.setattr(vk, name, lambda *given, name=name, real=real: calls.append(name) or real(*given))
    with device.load(chain(), staging=staging) as executable:
        calls.clear()
        check_chain(executable)
    assert calls == ["vkFlushMappedMemoryRanges", "vkQueueSubmit", "vkInvalidateMappedMemoryRanges"]


@pytest.mark.device
def test_only_an_integrated_gpu_overflows_into_other_heaps(monkeypatch):
    def local_heap_is_full(device, request, allocator, result):
        return vk.VK_ERROR_OUT_OF_DEVICE_MEMORY if request.memoryTypeIndex == 0 else 0

    def allocate_on(kind):
        physical = SimpleNamespace(memory_flags=[LOCAL, HOST], identity=Identity("gpu", kind))
        needs = SimpleNamespace(size=256, memoryTypeBits=0b11)
        return memory._allocate_memory(
            SimpleNamespace(handle=None, physical=physical), needs, "device", vk.NULL
        )

    monkeypatch.setattr(vk, "vkAllocateMemory", checked("vkAllocateMemory", local_heap_is_full))
    assert allocate_on("integrated")[1] == 1
    with pytest.raises(DeviceError, match="out of device memory"):
        allocate_on("discrete")
