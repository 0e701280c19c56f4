"""The costs assumed for a software driver that has not been calibrated."""

from __future__ import annotations

from ridgefuse.target.classes import classes
from ridgefuse.target.device import DeviceInfo
from ridgefuse.target.schema import Level, Machine, Roofs, Spread, Target

# Rounded from calibrations of three software drivers, per instruction of eight lanes.
_COSTS_NS = {
    "fma": 0.3,
    "alu": 0.25,
    "index": 0.25,
    "special": 3.0,
    "divide": 1.0,
    "int_divide": 15.0,
    "index_divide": 2.0,
    "shuffle": 0.3,
    "barrier": 30.0,
    "loop": 3.0,
    "carried": 0.3,
    "spill": 0.02,
    "fetch": 0.02,
    "diverge": 2.0,
    "scatter": 0.05,
    "bank_conflict": 0.0,
    "subgroup": 40.0,
    "workgroup": 60.0,
    "line.near": 0.1,
    "line.middle": 0.5,
    "line.far": 1.5,
    "line.cold": 3.0,
    "load.storage1": 10.0,
    "load.storage4": 25.0,
    "load.storage8": 36.0,
    "load.storage1.uniform": 8.0,
    "load.storage4.uniform": 18.0,
    "load.storage8.uniform": 36.0,
    "load.texel1": 5.0,
    "load.texel4": 12.0,
    "load.texel1.uniform": 5.0,
    "load.texel4.uniform": 12.0,
    "load.address1.uniform": 8.0,
    "load.address4.uniform": 22.0,
    "load.shared1": 10.0,
    "load.shared4": 25.0,
    "store.storage1": 11.0,
    "store.storage4": 25.0,
    "store.storage8": 30.0,
    "store.shared1": 11.0,
    "store.shared4": 25.0,
}


def software_target(device: DeviceInfo, cores: int = 2) -> Target:
    """A CPU that runs shaders eight lanes at a time. The cores are assumed, so that plans repeat anywhere."""
    return Target(
        name="generic-software",
        device=device,
        roofs=Roofs(
            flops_per_second={"fp32": 50e9 * cores},
            memory=(Level("memory", 10e9 * cores),),
            shared_bytes_per_second=5e9 * cores,
            upload_bytes_per_second=8e9,
            download_bytes_per_second=8e9,
            dispatch_us=50,
            submit_us=100,
        ),
        machine=Machine(units=cores, lanes=device.features.subgroup_size or 8, registers=32),
        costs_ns={name: _COSTS_NS[name] for name in classes(device.features)},
        error=Spread(median=0.5, p90=2.0),
    )
