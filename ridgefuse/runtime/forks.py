"""A fork copies a driver's objects but not its threads, so a call in the child would wait for ever."""

from __future__ import annotations

import os

from ridgefuse.errors import DeviceError

_owner: int | None = None  # the process that started the drivers


class ForkedError(DeviceError):
    """The drivers were started by the process that this one was forked from."""


def claim() -> None:
    """Call it once a driver has started."""
    global _owner
    _owner = os.getpid()


def inherited() -> bool:
    """If so, nothing may be called or destroyed, and no lock taken that the parent may have held."""
    return _owner is not None and _owner != os.getpid()


def refuse_inherited() -> None:
    if inherited():
        raise ForkedError(
            "a process forked from one that has used Vulkan cannot use it, since no driver survives a fork. "
            'Use multiprocessing.get_context("spawn"), and compile or open the model in each process.'
        )
