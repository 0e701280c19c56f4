"""The built-in Targets, from the figures in builtin.json, and stand-ins for uncalibrated devices."""

from __future__ import annotations

from functools import cache
from importlib.resources import files

import msgspec
from msgspec.structs import replace

from ridgefuse.target.datasheet import Datasheet, derive
from ridgefuse.target.device import DeviceInfo, Identity
from ridgefuse.target.generic import software_target
from ridgefuse.target.schema import Spread, Target

# Devices of one kind differ tenfold in speed, so these serve to choose kernels more than to time them.
_DISCRETE = Datasheet(
    name="generic-discrete", units=40, lanes_per_unit=128, clock_mhz=1600, memory_gb_per_s=400, cache_mb=4
)
_INTEGRATED = Datasheet(
    name="generic-integrated",
    units=8,
    lanes_per_unit=128,
    clock_mhz=1000,
    memory_gb_per_s=60,
    dispatch_us=10,
    submit_us=200,
)
_UNKNOWN_DEVICE_ERROR = Spread(median=1.0, p90=5.0)


@cache
def datasheets() -> dict[str, Datasheet]:
    text = files("ridgefuse.target").joinpath("builtin.json").read_bytes()
    return {sheet.name: sheet for sheet in msgspec.json.decode(text, type=list[Datasheet])}


def builtin_names() -> list[str]:
    return list(datasheets())


def builtin_target(name: str) -> Target:
    target = derive(datasheets()[name])
    # A sheet of no particular kind describes no particular device.
    return replace(target, error=_UNKNOWN_DEVICE_ERROR) if target.device.identity.kind == "other" else target


def generic_target(info: DeviceInfo | None) -> Target:
    """A typical device of this one's kind, with its own limits and features."""
    info = info or DeviceInfo(Identity("a generic discrete GPU", "discrete"))
    if info.identity.kind == "software":
        return software_target(info)
    typical = _DISCRETE if info.identity.kind in ("discrete", "virtual") else _INTEGRATED
    sheet = replace(
        typical,
        subgroup_size=info.features.subgroup_size or typical.subgroup_size,
        shared_kb=max(typical.shared_kb, info.limits.shared_bytes >> 10),
        features=info.features,
    )
    return replace(derive(sheet), device=info, error=_UNKNOWN_DEVICE_ERROR)
