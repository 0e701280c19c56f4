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


class Stream:
    """A command pool and a fence, for one thread at a time."""

    def __init__(self, scope: Scope) -> None:
        self._context = context = scope.context
        self._pool = scope.create("CommandPool", queueFamilyIndex=context.physical.queue_family)
        self._fence = scope.create("Fence")
        self._fences = array("VkFence", [self._fence])
        self._submission = struct("VkSubmitInfo")
        self._in_flight = False
        self._last_wait_s = 0.0
        scope.defer(self.settle)

    @contextmanager
    def record(self, *, repeated: bool = False) -> Iterator[Handle]:
        """Record a command buffer for the stream's life. If `repeated` it may be in flight many times."""
        description = struct("VkCommandBufferAllocateInfo", commandPool=self._pool, commandBufferCount=1)
        commands = fetch("VkCommandBuffer", vk.vkAllocateCommandBuffers, self._context.handle, description)
        flags = vk.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT if repeated else 0
        vk.vkBeginCommandBuffer(commands, struct("VkCommandBufferBeginInfo", flags=flags))
        yield commands
        vk.vkEndCommandBuffer(commands)

    def forget(self, commands: Handle) -> None:
        self.settle()
        vk.vkFreeCommandBuffers(self._context.handle, self._pool, 1, [commands])

    @contextmanager
    def once(self) -> Iterator[Handle]:
        """Record commands, run them apart from all earlier and later ones, and forget them."""
        with self.record() as commands:
            full_barrier(commands)
            yield commands
            full_barrier(commands)
        try:
            self.execute([commands])
        finally:
            self.forget(commands)  # it waits, since the caller is about to destroy what the commands use

    def execute(self, batch: Sequence[Handle]) -> None:
        """Run command buffers as one submission, with nothing else of this stream in flight."""
        self.settle()
        self.finish(batch)

    def submit(self, batch: Sequence[Handle], fence: Handle = None) -> None:
        context, submission = self._context, self._submission
        submission.pCommandBuffers = handles = vk.ffi.new("VkCommandBuffer[]", batch)
        submission.commandBufferCount = len(handles)
        try:
            self._in_flight = context.has_submitted = True
            with context.queue_lock:
                vk.vkQueueSubmit(context.queue, 1, submission, fence or vk.NULL)
        except DeviceLostError:
            context.lost = True
            raise

    def finish(self, batch: Sequence[Handle]) -> None:
        """Submit, and wait for that and for all earlier submissions."""
        try:
            vk.vkResetFences(self._context.handle, 1, self._fences)
            self.submit(batch, self._fence)
            self._wait()
            self._in_flight = False
        except DeviceLostError:
            self._context.lost = True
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


def _size_reads() -> int:
    return int(vk.VK_ACCESS_UNIFORM_READ_BIT | vk.VK_ACCESS_INDIRECT_COMMAND_READ_BIT)


def compute_barrier(commands: Handle, *, sizes: bool = False) -> None:
    """Later dispatches wait for earlier ones, and see what they wrote.

    With `sizes` that also holds for uniforms and counts of workgroups, which costs a GPU more.
    """
    stages, write = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, vk.VK_ACCESS_SHADER_WRITE_BIT
    stages |= vk.VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT if sizes else 0
    barrier = _memory_barrier(write, write | vk.VK_ACCESS_SHADER_READ_BIT | (_size_reads() if sizes else 0))
    vk.vkCmdPipelineBarrier(commands, stages, stages, 0, 1, barrier, 0, vk.NULL, 0, vk.NULL)


def full_barrier(commands: Handle) -> None:
    """Later dispatches and copies, and the host, see all that earlier dispatches and copies wrote."""
    stages = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | vk.VK_PIPELINE_STAGE_TRANSFER_BIT
    stages |= vk.VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT
    writes = vk.VK_ACCESS_SHADER_WRITE_BIT | vk.VK_ACCESS_TRANSFER_WRITE_BIT
    reads = vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_TRANSFER_READ_BIT | vk.VK_ACCESS_HOST_READ_BIT
    barrier = _memory_barrier(writes, writes | reads | _size_reads())
    later = stages | vk.VK_PIPELINE_STAGE_HOST_BIT
    vk.vkCmdPipelineBarrier(commands, stages, later, 0, 1, barrier, 0, vk.NULL, 0, vk.NULL)
