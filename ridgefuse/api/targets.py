"""Which Target to plan for, and what the user should know about it."""

from __future__ import annotations

import logging
from functools import lru_cache
from os import PathLike
from pathlib import Path

from ridgefuse.api.keeping import keep_calibration
from ridgefuse.codegen.glsl.support import compilable
from ridgefuse.errors import DeviceError, InputError
from ridgefuse.measure.results import Progress
from ridgefuse.runtime import Device, open_device
from ridgefuse.runtime.forks import ForkedError
from ridgefuse.target.device import DeviceInfo
from ridgefuse.target.merging import stale_winners
from ridgefuse.target.schema import Target
from ridgefuse.target.store import generic_target, resolve_target, stored_path, stored_target

TargetLike = str | PathLike[str] | Target
DeviceLike = int | str | None


@lru_cache(maxsize=256)
def notify(message: str) -> None:
    """Said once, and not for each of a program's models. Unconfigured logging writes to standard error."""
    logging.getLogger("ridgefuse").warning("%s", message)


def named_target(spec: TargetLike) -> Target:
    target = resolve_target(spec)
    if not target.calibrated:
        basis = "roofs are published measurements" if target.basis == "published" else "costs are assumed"
        notify(f"the target {target.name!r} is not calibrated: its {basis}, so its times are rough")
    notify_stale(target, None)
    return target


def device_target(info: DeviceInfo | None) -> Target:
    """The device's stored calibration, or else a generic target for its class, as far as it compiles here."""
    if info and (stored := stored_target(info)):
        notify_stale(stored, info)
        return compilable(stored)
    target = compilable(generic_target(info))
    why = f"{info.identity.name} is not calibrated" if info else "there is no Vulkan device"
    advice = "Measure it: ridgefuse calibrate" if info else "Name a target: --target NAME"
    notify(f"{why}, so the generic target {target.name!r} is used and times are rough. {advice}")
    return target


def offline_target(spec: TargetLike | None = None, device: DeviceLike = None) -> Target:
    """The one named, or the device's. Having no device is an error only where one was asked for."""
    if spec is not None:
        return named_target(spec)
    try:
        info = open_device(device).info
    except DeviceError as error:
        if device is not None or isinstance(error, ForkedError):
            raise
        info = None
    return device_target(info)


def calibrated_target(device: Device, progress: Progress) -> Target:
    """The device's stored calibration, made now if there is none."""
    if stored := stored_target(device.info):
        notify_stale(stored, device.info)
        return stored
    from ridgefuse.measure.calibration.driver import calibrate  # it needs scipy, which is slow to import

    notify(f"{device.identity.name} is not calibrated yet, so a quick calibration comes first")
    return keep(calibrate(device, quick=True, progress=progress))[0]


def keep(target: Target) -> tuple[Target, Path | None]:
    """A device's Target as it is stored, and where. A cache that cannot be written does not throw it away."""
    try:
        return keep_calibration(target, None), stored_path(target)
    except InputError as error:
        notify(f"the calibration is not stored: {error}")
        return target, None


def notify_stale(target: Target, info: DeviceInfo | None) -> None:
    if why := target.staleness(info):
        notify(f"the target {target.name!r} is stale: {why}. Measure it again: ridgefuse calibrate")
    # Once it has been tuned again, only `calibrate` and `devices` speak of those that are left over.
    if target.winners and len(stale_winners(target)) == len(target.winners):
        notify(
            f"the winners in {target.name!r} are stale and not used, since they were measured on another "
            "driver or with another version's kernels. Measure them again: ridgefuse tune MODEL"
        )
