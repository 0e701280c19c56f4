"""The Vulkan instance, and what its validation layers say."""

from __future__ import annotations

import logging
from collections import deque
from typing import Any

from ridgefuse.errors import DeviceError
from ridgefuse.runtime import forks
from ridgefuse.runtime.loader import (
    INSTALL_HINT,
    Handle,
    extension_function,
    fetch,
    fetch_all,
    struct,
    text,
    version,
    vk,
)

NEWEST_API = version(1, 3)
_DEBUG_UTILS = "VK_EXT_debug_utils"
_PORTABILITY = "VK_KHR_portability_enumeration"

_log = logging.getLogger(__name__)
_messages: deque[str] = deque(maxlen=100)


def take_validation_messages() -> list[str]:
    """The validation layers' latest warnings and errors since the last call."""
    return [_messages.popleft() for _ in range(len(_messages))]


def _receive(severity: int, kinds: int, data: Handle, user: Handle) -> int:
    message = text(data.pMessage)
    _messages.append(message)
    _log.warning("%s", message)
    return 0


class Instance:
    def __init__(self, newest_api: int = NEWEST_API) -> None:
        forks.refuse_inherited()
        if not hasattr(vk.lib, "vkEnumerateInstanceVersion"):
            raise DeviceError(f"the Vulkan loader is older than version 1.1. {INSTALL_HINT}")
        self.api: int = min(fetch("uint32_t", vk.vkEnumerateInstanceVersion), newest_api)
        listed = fetch_all("VkExtensionProperties", vk.vkEnumerateInstanceExtensionProperties, vk.NULL)
        extensions = sorted({text(entry.extensionName) for entry in listed} & {_DEBUG_UTILS, _PORTABILITY})
        self.has_labels = _DEBUG_UTILS in extensions
        self.handle: Handle = None
        self._messenger: Handle = None
        self.physical_devices = self._create(extensions)
        forks.claim()
        # The Vulkan version that the active validation layer knows, or 0 where there is none.
        layers = fetch_all("VkLayerProperties", vk.vkEnumerateDeviceLayerProperties, self.physical_devices[0])
        self.validation_api: int = max(
            (layer.specVersion for layer in layers if "validation" in text(layer.layerName)), default=0
        )
        if self.validation_api and self.has_labels:
            self._listen()

    def _create(self, extensions: list[str]) -> list[Handle]:
        portable = _PORTABILITY in extensions  # without this flag the loader hides MoltenVK
        description = struct(
            "VkInstanceCreateInfo",
            flags=vk.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR if portable else 0,
            pApplicationInfo=struct("VkApplicationInfo", pEngineName="ridgefuse", apiVersion=self.api),
            enabledExtensionCount=len(extensions),
            ppEnabledExtensionNames=extensions,
        )
        missing = (
            f"no Vulkan driver with a device was found. {INSTALL_HINT}\n"
            "If VK_ICD_FILENAMES or VK_DRIVER_FILES is set, check that it names a driver's file."
        )
        try:
            self.handle = fetch("VkInstance", vk.vkCreateInstance, description, vk.NULL)
            devices = fetch_all("VkPhysicalDevice", vk.vkEnumeratePhysicalDevices, self.handle)
        except DeviceError as error:
            self.close()
            raise DeviceError(missing) from error
        if not devices:
            self.close()
            raise DeviceError(missing)
        return devices

    def _listen(self) -> None:
        self._callback = vk.ffi.callback("PFN_vkDebugUtilsMessengerCallbackEXT", _receive)
        description = struct(
            "VkDebugUtilsMessengerCreateInfoEXT",
            messageSeverity=vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT
            | vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
            messageType=vk.VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT
            | vk.VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
            pfnUserCallback=self._callback,
        )
        create = self.function("vkCreateDebugUtilsMessengerEXT")
        self._messenger = fetch("VkDebugUtilsMessengerEXT", create, self.handle, description, vk.NULL)

    def function(self, name: str) -> Any:
        return extension_function("vkGetInstanceProcAddr", self.handle, name)

    def close(self) -> None:
        if self._messenger is not None:
            self.function("vkDestroyDebugUtilsMessengerEXT")(self.handle, self._messenger, vk.NULL)
        if self.handle is not None:
            vk.vkDestroyInstance(self.handle, vk.NULL)
        self.handle = self._messenger = None
