"""The built-in Targets, from builtin.json and measured.json, and stand-ins for uncalibrated devices."""

from __future__ import annotations

from functools import cache
from importlib.resources import files

import msgspec
from msgspec.structs import replace

from ridgefuse.target.datasheet import Datasheet
from ridgefuse.target.derive import derive
from ridgefuse.target.device import DeviceInfo, Identity
from ridgefuse.target.generic import software_target
from ridgefuse.target.schema import Spread, Target

# Devices of one kind differ tenfold in speed, so these serve to choose kernels more than to time them.
_DISCRETE = Datasheet(
    name="generic-discrete", units=40, lanes_per_unit=128, clock_mhz=1600, memory_gb_per_s=400, cache_mb=4
)
# A small one: submissions are cut by their predicted time, and too long a one loses the device.
_INTEGRATED = Datasheet(
    name="generic-integrated",
    kind="integrated",
    units=4,
    lanes_per_unit=128,
    clock_mhz=400,
    memory_gb_per_s=25,
    dispatch_us=10,
    submit_us=200,
)
_POOLED_WORDS = 2048  # of a subgroup: 128 registers of 16 lanes, as on an Arc B580
_UNKNOWN_DEVICE_ERROR = Spread(median=1.0, p90=5.0)


@cache
def datasheets() -> dict[str, Datasheet]:
    texts = (
        files("ridgefuse.target").joinpath(f"{name}.json").read_bytes() for name in ("measured", "builtin")
    )
    return {sheet.name: sheet for text in texts for sheet in msgspec.json.decode(text, type=list[Datasheet])}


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
    sizes = info.features.subgroup_sizes
    lanes = info.features.subgroup_size or max(sizes, default=typical.subgroup_size)
    # Subgroups narrower than 32 are offered as a choice where they leave each lane more registers.
    pooled = len(sizes) > 1 and min(sizes) < 32
    sheet = replace(
        typical,
        subgroup_size=lanes,
        registers=max(_POOLED_WORDS // lanes, 32) if pooled else typical.registers,
        pooled_registers=pooled,
        shared_kb=max(typical.shared_kb, info.limits.shared_bytes >> 10),
        features=info.features,
    )
    return replace(derive(sheet), device=info, error=_UNKNOWN_DEVICE_ERROR)
