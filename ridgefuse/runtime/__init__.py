"""Vulkan: devices, memory, pipelines, execution and timing. The loader is opened on first use."""

from ridgefuse.runtime.device import Device
from ridgefuse.runtime.executable import Executable
from ridgefuse.runtime.instance import take_validation_messages
from ridgefuse.runtime.registry import list_devices, open_device
from ridgefuse.runtime.requirements import unmet
from ridgefuse.runtime.tensors import DeviceTensor, StateTable
from ridgefuse.runtime.timing import Timing
from ridgefuse.runtime.words import RunFault

__all__ = [
    "Device",
    "DeviceTensor",
    "Executable",
    "RunFault",
    "StateTable",
    "Timing",
    "list_devices",
    "open_device",
    "take_validation_messages",
    "unmet",
]
