"""A logical device, its queue, and the lifetimes of the objects made on it."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from ridgefuse.errors import DeviceError
from ridgefuse.runtime import forks
from ridgefuse.runtime.loader import (
    DeviceLostError,
    Handle,
    chain,
    extension_function,
    fetch,
    struct,
    vk,
)
from ridgefuse.runtime.physical import PhysicalDevice


@dataclass
class Copies:
    """What runs and device tensors have copied so far."""

    to_device_bytes: int = 0
    to_host_bytes: int = 0
    on_device: int = 0  # how many tensors, moved out of a run's way or into its inputs


class DeviceContext:
    def __init__(self, physical: PhysicalDevice) -> None:
        forks.refuse_inherited()
        self.physical = physical
        features, extensions = physical.features_to_enable(), physical.extensions_to_enable()
        queue = struct(
            "VkDeviceQueueCreateInfo",
            queueFamilyIndex=physical.queue_family,
            queueCount=1,
            pQueuePriorities=[1.0],
        )
        description = struct(
            "VkDeviceCreateInfo",
            pNext=chain(features),
            queueCreateInfoCount=1,
            pQueueCreateInfos=queue,
            enabledExtensionCount=len(extensions),
            ppEnabledExtensionNames=extensions,
        )
        self.handle = fetch("VkDevice", vk.vkCreateDevice, physical.handle, description, vk.NULL)
        self.queue = fetch("VkQueue", vk.vkGetDeviceQueue, self.handle, physical.queue_family, 0)
        # Re-entrant, since garbage collection may release a model in a thread that is submitting.
        self.queue_lock = threading.RLock()
        # While it is held no device tensor moves or closes, and no other run writes where one may lie.
        self.tensor_lock = threading.RLock()
        self.copies = Copies()
        self.has_submitted = False
        self.lost = False
        self.closed = False
        self.clock_confirmed = False  # its timestamps have agreed with the wall clock over a long run
        self.objects: set[object] = set()
        self.roots: set[Scope] = set()
        self._sharing_lock = threading.Lock()
        self._released: deque[Scope] = deque()

    def function(self, name: str) -> Any:
        return extension_function("vkGetDeviceProcAddr", self.handle, name)

    def check_usable(self) -> None:
        if self.lost:
            raise DeviceLostError("the device was lost earlier. Compile or open the model again.")
        if self.closed:
            raise DeviceError("the device has been closed. Compile or open the model again.")

    def wait_idle(self) -> None:
        """Wait for whatever was submitted. It never raises, since it precedes destruction."""
        if self.has_submitted:  # a device that only compiles may have nothing behind its queue
            with self.queue_lock, suppress(DeviceError):
                vk.vkQueueWaitIdle(self.queue)

    @contextmanager
    def sharing(self) -> Iterator[None]:
        """While this is held nothing is released, so shared constants and pipelines can be taken."""
        forks.refuse_inherited()
        try:
            with self._sharing_lock:
                self.check_usable()
                yield
        except DeviceLostError:
            self.lost = True
            raise
        finally:
            self._collect()

    def release(self, root: Scope) -> None:
        """Close a root scope now, or as soon as `sharing` ends. It is safe in a finaliser."""
        if not forks.inherited():
            self._released.append(root)
            self._collect()

    def _collect(self) -> None:
        while self._released and self._sharing_lock.acquire(blocking=False):
            try:
                while self._released:
                    root = self._released.popleft()
                    root.close()
                    self.roots.discard(root)
            finally:
                self._sharing_lock.release()

    def close(self) -> None:
        if forks.inherited():
            return
        with self._sharing_lock, self.queue_lock:
            if self.closed:
                return
            self.closed = True
            self.wait_idle()
            while self.roots:
                self.roots.pop().close()
            vk.vkDestroyDevice(self.handle, vk.NULL)


class Scope:
    """Owns Vulkan objects, and destroys them in reverse order."""

    def __init__(self, context: DeviceContext) -> None:
        self.context = context
        self._cleanups: list[Callable[[], object]] = []
        self._holders = 0

    def create(self, kind: str, /, **fields: Any) -> Handle:
        """Make an object through vkCreate<kind>."""
        description = struct(f"Vk{kind}CreateInfo", **fields)
        handle = fetch(f"Vk{kind}", getattr(vk, f"vkCreate{kind}"), self.context.handle, description, vk.NULL)
        return self.adopt(handle, getattr(vk, f"vkDestroy{kind}"))

    def adopt(self, handle: Handle, destroy: Callable[..., object]) -> Handle:
        context, token = self.context, object()  # handles need not be unique

        def cleanup() -> None:
            destroy(context.handle, handle, vk.NULL)
            context.objects.discard(token)

        self.defer(cleanup)
        context.objects.add(token)
        return handle

    def defer(self, cleanup: Callable[[], object]) -> None:
        self._cleanups.append(cleanup)

    def hold(self, shared: Scope) -> Scope:
        """Keep another scope open until all its holders have closed. Call it under `Context.sharing`."""
        shared._holders += 1
        self.defer(shared._drop)
        return shared

    def _drop(self) -> None:
        self._holders -= 1
        if not self._holders:
            self.close()

    def close(self) -> None:
        while self._cleanups:
            self._cleanups.pop()()

    def __enter__(self) -> Scope:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
