"""Recording, submitting and waiting."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from time import perf_counter

from ridgefuse.runtime.context import Scope
from ridgefuse.runtime.loader import DeviceLostError, Handle, array, fetch, struct, vk

_WAIT_SLICE_NS = 100_000_000  # Python handles Ctrl-C only between calls
# Waking from a sleep takes some 0.1 ms, which matters little to a run longer than this.
_SHORT_WAIT_S = 0.005


class Recording:
    """A command buffer, ready to be submitted any number of times."""

    def __init__(self, handle: Handle) -> None:
        self.handle = handle
        self.submission = struct("VkSubmitInfo", commandBufferCount=1, pCommandBuffers=[handle])


class Stream:
    """A command pool and a fence, for one thread at a time."""

    def __init__(self, scope: Scope) -> None:
        self._context = context = scope.context
        self._pool = scope.create("CommandPool", queueFamilyIndex=context.physical.queue_family)
        self._fence = scope.create("Fence")
        self._fences = array("VkFence", [self._fence])
        self._in_flight = False
        self._last_wait_s = 0.0
        scope.defer(self.settle)

    @contextmanager
    def record(self) -> Iterator[Recording]:
        """Record a command buffer that lives as long as the stream."""
        description = struct("VkCommandBufferAllocateInfo", commandPool=self._pool, commandBufferCount=1)
        handle = fetch("VkCommandBuffer", vk.vkAllocateCommandBuffers, self._context.handle, description)
        vk.vkBeginCommandBuffer(handle, struct("VkCommandBufferBeginInfo"))
        yield Recording(handle)
        vk.vkEndCommandBuffer(handle)

    @contextmanager
    def once(self) -> Iterator[Handle]:
        """Record commands, run them apart from all earlier and later ones, and forget them."""
        with self.record() as recording:
            full_barrier(recording.handle)
            yield recording.handle
            full_barrier(recording.handle)
        try:
            self.execute([recording])
        finally:
            self.settle()  # the caller is about to destroy what the commands use
            vk.vkFreeCommandBuffers(self._context.handle, self._pool, 1, [recording.handle])

    def execute(self, recordings: Sequence[Recording]) -> None:
        """Submit each recording on its own, and wait for the last."""
        context = self._context
        self.settle()
        try:
            vk.vkResetFences(context.handle, 1, self._fences)
            self._in_flight = context.has_submitted = True
            with context.queue_lock:
                for recording in recordings:
                    fence = self._fence if recording is recordings[-1] else vk.NULL
                    vk.vkQueueSubmit(context.queue, 1, recording.submission, fence)
            self._wait()
            self._in_flight = False
        except DeviceLostError:
            context.lost = True
            raise

    def _wait(self) -> None:
        """Spin where the last wait was short, unless the device is the host's own cores."""
        context, start, status = self._context, perf_counter(), vk.VK_NOT_READY
        if self._last_wait_s < _SHORT_WAIT_S and context.physical.identity.kind != "software":
            while status != vk.VK_SUCCESS and perf_counter() - start < _SHORT_WAIT_S:
                status = vk.vkGetFenceStatus(context.handle, self._fence)
        while status != vk.VK_SUCCESS:
            status = vk.vkWaitForFences(context.handle, 1, self._fences, 1, _WAIT_SLICE_NS)
        self._last_wait_s = perf_counter() - start

    def settle(self) -> None:
        """Wait for work that an interrupt or an error left behind, whose fence may never be signalled."""
        if self._in_flight:
            self._context.wait_idle()
            self._in_flight = False


@cache
def _memory_barrier(source: int, destination: int) -> Handle:
    return struct("VkMemoryBarrier", srcAccessMask=source, dstAccessMask=destination)


def compute_barrier(commands: Handle) -> None:
    """Later dispatches wait for earlier ones, and see what they wrote."""
    stage, write = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, vk.VK_ACCESS_SHADER_WRITE_BIT
    barrier = _memory_barrier(write, write | vk.VK_ACCESS_SHADER_READ_BIT)
    vk.vkCmdPipelineBarrier(commands, stage, stage, 0, 1, barrier, 0, vk.NULL, 0, vk.NULL)


def full_barrier(commands: Handle) -> None:
    """Later dispatches and copies, and the host, see all that earlier dispatches and copies wrote."""
    stages = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | vk.VK_PIPELINE_STAGE_TRANSFER_BIT
    writes = vk.VK_ACCESS_SHADER_WRITE_BIT | vk.VK_ACCESS_TRANSFER_WRITE_BIT
    reads = vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_TRANSFER_READ_BIT | vk.VK_ACCESS_HOST_READ_BIT
    barrier = _memory_barrier(writes, writes | reads)
    later = stages | vk.VK_PIPELINE_STAGE_HOST_BIT
    vk.vkCmdPipelineBarrier(commands, stages, later, 0, 1, barrier, 0, vk.NULL, 0, vk.NULL)
