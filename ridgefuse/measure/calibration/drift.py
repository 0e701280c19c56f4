"""The fixed workload whose time shows how a device has drifted since its calibration.

It is made of generated layers, since a microbenchmark does not slow down as a model does: on a shared
CPU one was 13% out. Products take most of its time, as they do of a model's: small kernels feel a busy
neighbour more. They are planned for the generic target, so only the device and KERNELS_VERSION decide
them, and no fitted cost.
"""

from __future__ import annotations

from functools import cache
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike

from ridgefuse.measure.calibration.layers import convolution, depthwise, linear, pointwise, vector
from ridgefuse.measure.calibration.probes import layers
from ridgefuse.measure.harness.bench import Bench, Trial, load_trials
from ridgefuse.passes.tiling.search import Tiler
from ridgefuse.runtime import Device
from ridgefuse.target.device import DeviceInfo
from ridgefuse.target.store import generic_target

_SEED, _MIX = 7, (pointwise, linear, depthwise, convolution, vector, pointwise, linear)


def load_reference(device: Device) -> Bench:
    return load_trials(device, generic_target(device.info), reference_trials(device.info), lambda: None)


@cache
def reference_trials(info: DeviceInfo) -> list[Trial]:
    return list(islice(layers(Tiler(generic_target(info)), _SEED, explore=0, mix=_MIX), len(_MIX)))


def reference_ms(times_ms: ArrayLike) -> float:
    """From times by run and kernel. A model's time is the same sum of medians, so spikes move neither."""
    return float(np.median(np.asarray(times_ms), axis=0).sum())
