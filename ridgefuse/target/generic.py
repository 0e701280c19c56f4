"""The costs assumed for a software driver that has not been calibrated."""

from __future__ import annotations

from ridgefuse.target.classes import classes
from ridgefuse.target.device import DeviceInfo
from ridgefuse.target.schema import Level, Machine, Roofs, Spread, Target

# Rounded from calibrations of two lavapipe versions, per instruction of eight lanes.
_COSTS_NS = {
    "fma": 0.18,
    "alu": 0.18,
    "index": 0.1,
    "special": 3.5,
    "divide": 1.0,
    "int_divide": 15.0,
    "index_divide": 2.0,
    "shuffle": 0.2,
    "barrier": 18.0,
    "loop": 2.0,
    "carried": 0.3,
    "nested": 0.2,
    "spill": 0.08,
    "revisit": 0.05,
    "strip": 2.0,
    "fetch": 0.04,
    "diverge": 1.0,
    "scatter": 0.03,
    "bank_conflict": 0.0,
    "dot": 4.0,
    "fma16": 4.0,
    "matrix": 1600.0,
    "matrix8": 1600.0,
    "matrix.load": 320.0,
    "matrix.load8": 320.0,
    "matrix.store": 320.0,
    "subgroup": 3.0,
    "workgroup": 30.0,
    "line.cold": 4.0,
    "line.fresh": 4.0,
    "line.written": 10.0,
    "line.large": 2.0,
    "line.crossed": 2.0,
    "line.near": 0.1,
    "line.middle": 0.15,
    "line.far": 0.6,
    "line.jump": 2.0,
    "line.rejump": 0.3,
    "line.alias": 0.3,
    "start.code": 10.0,
    "start.units": 10_000.0,
    "load.storage1": 7.0,
    "load.storage4": 19.0,
    "load.storage8": 26.0,
    "load.storage1.uniform": 4.0,
    "load.storage4.uniform": 9.0,
    "load.storage8.uniform": 16.0,
    "load.texel1": 6.0,
    "load.texel4": 7.0,
    "load.texel1.uniform": 6.0,
    "load.texel4.uniform": 8.0,
    "load.address1.uniform": 4.0,
    "load.address4.uniform": 9.0,
    "load.shared1": 10.0,
    "load.shared4": 25.0,
    "store.storage1": 6.0,
    "store.storage4": 9.0,
    "store.storage8": 10.0,
    "store.shared1": 11.0,
    "store.shared4": 12.0,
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
            dispatch_us=80,
            submit_us=100,
        ),
        machine=Machine(units=cores, lanes=device.features.subgroup_size or 8, registers=32),
        costs_ns={name: _COSTS_NS[name] for name in classes(device.features)},
        error=Spread(median=0.5, p90=2.0),
    )
