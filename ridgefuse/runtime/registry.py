"""The process's one instance and its open devices, and how a device is chosen."""

from __future__ import annotations

import atexit
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache

from ridgefuse.errors import DeviceError
from ridgefuse.runtime import forks
from ridgefuse.runtime.device import Device
from ridgefuse.runtime.instance import Instance
from ridgefuse.runtime.physical import PhysicalDevice
from ridgefuse.target.device import Identity

_PREFERENCE = ("discrete", "integrated", "virtual", "other", "software")

_lock = threading.Lock()
_open: dict[int, Device] = {}
_lost: list[Device] = []  # their models may still be in use in other threads


@cache
def _physical_devices() -> list[PhysicalDevice]:
    instance = Instance()
    atexit.register(_shut_down, instance)
    return [PhysicalDevice(instance, handle) for handle in instance.physical_devices]


def _shut_down(instance: Instance) -> None:
    if forks.inherited():
        return
    with _lock:
        for device in (*_lost, *_open.values()):
            device.close()
        _lost.clear()
        _open.clear()
        _physical_devices.cache_clear()
        instance.close()


def list_devices() -> list[Identity]:
    """Every device, in the loader's order: a device's index is its position."""
    with nullcontext() if forks.inherited() else _lock:
        return [physical.identity for physical in _physical_devices()]


def open_device(choice: int | str | None = None) -> Device:
    """The shared Device for an index or a part of a name; by default the one likely to be fastest.

    A forked process gets its parent's, whose `info` serves for planning. Loading or running there is refused.
    """
    with nullcontext() if forks.inherited() else _lock:
        physicals = _physical_devices()
        sizes = [physical.subgroup_size if physical.usable else None for physical in physicals]
        index = choose(choice, [physical.identity for physical in physicals], sizes)
        if index in _open and not _open[index].usable:
            _lost.append(_open.pop(index))
        for device in [device for device in _lost if not device.live_objects]:
            device.close()
            _lost.remove(device)
        if index not in _open:
            _open[index] = Device(physicals[index])
        return _open[index]


def choose(
    choice: int | str | None, devices: Sequence[Identity], subgroup_sizes: Sequence[int | None]
) -> int:
    """The index of the best device that matches. One that cannot be used has the subgroup size None."""
    if isinstance(choice, str) and choice.isdecimal() and len(choice) <= 2:  # "4090" is a name
        choice = int(choice)
    if isinstance(choice, int):
        matches = [index for index in range(len(devices)) if index == choice]
    else:
        part = (choice or "").casefold()
        matches = [index for index, device in enumerate(devices) if part in device.name.casefold()]
        matches = matches or [
            index for index, device in enumerate(devices) if part in device.driver.casefold()
        ]
    if not matches:
        listing = "".join(f"\n  {index}: {each.name} ({each.kind})" for index, each in enumerate(devices))
        raise DeviceError(
            f"no device matches {choice!r}. Give --device an index or a part of a name:{listing}"
        )
    usable = [index for index in matches if subgroup_sizes[index] is not None]
    if not usable:
        raise DeviceError(
            f"{devices[matches[0]].name} lacks Vulkan 1.1 or a compute queue. "
            "Update its driver, or use another --device."
        )

    def rank(index: int) -> tuple[int, int]:
        kind = devices[index].kind
        # A software driver's subgroup is as wide as the vectors that it uses.
        return _PREFERENCE.index(kind), -(subgroup_sizes[index] or 0) if kind == "software" else 0

    return min(usable, key=rank)
