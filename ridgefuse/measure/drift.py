"""The fixed workload whose time shows how a device has drifted since its calibration.

It is made of generated layers, since a microbenchmark does not slow down as a model does: on a shared
CPU one was 13% out. They are planned for the generic target, so only the device and KERNELS_VERSION
decide them, and no fitted cost.
"""

from __future__ import annotations

from functools import cache
from itertools import islice

from ridgefuse.measure.bench import Bench, Trial, load_trials
from ridgefuse.measure.trials import layers
from ridgefuse.passes.tiles import Tiler
from ridgefuse.runtime import Device
from ridgefuse.target.device import DeviceInfo
from ridgefuse.target.store import generic_target

_SEED, _LAYERS = 7, 12


def load_reference(device: Device) -> Bench:
    """Its time is the sum of its kernels'."""
    return load_trials(device, generic_target(device.info), reference_trials(device.info), lambda: None)


@cache
def reference_trials(info: DeviceInfo) -> list[Trial]:
    return list(islice(layers(Tiler(generic_target(info)), _SEED, explore=0), _LAYERS))
