"""The fixed workload whose time shows how a device has drifted since its calibration.

It is made of generated layers, since a microbenchmark does not slow down as a model does: on a shared
CPU one was 13% out. Products take most of its time, as they do of a model's: small kernels feel a busy
neighbour more. They are planned for the generic target, so only the device and KERNELS_VERSION decide
them, and no fitted cost.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import islice

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike
from scipy.ndimage import median_filter

from ridgefuse.ir.types import Array
from ridgefuse.measure.calibration.layers import convolution, depthwise, linear, pointwise, vector
from ridgefuse.measure.calibration.trials import layers
from ridgefuse.measure.harness.bench import Bench, Trial, load_trials
from ridgefuse.passes.tiling.search import Tiler
from ridgefuse.runtime import Device
from ridgefuse.target.device import DeviceInfo
from ridgefuse.target.store import generic_target

_SEED, _MIX = 7, (pointwise, linear, depthwise, convolution, vector, pointwise, linear)
# Slow spells outlast this many runs of the reference, and its own jitter does not.
_SPELL = 3


def load_reference(device: Device) -> Bench:
    return load_trials(device, generic_target(device.info), reference_trials(device.info))


@cache
def reference_trials(info: DeviceInfo) -> list[Trial]:
    # It uses none of the arithmetic that calibration may find wrong.
    features = replace(info.features, float16=False, int8_dot=False, cooperative_matrix=())
    target = generic_target(replace(info, features=features))
    return list(islice(layers(Tiler(target), _SEED, explore=0, mix=_MIX), len(_MIX)))


def reference_ms(times_ms: ArrayLike) -> float:
    """From times by run and kernel. A model's time is the same sum of medians, so spikes move neither."""
    return float(np.median(np.asarray(times_ms), axis=0).sum())


def spells(times_ms: Array) -> Array:
    """How slow the device was at each run of the reference, 1 being its median. By run and kernel."""
    totals = np.maximum(median_filter(times_ms.sum(axis=1), _SPELL), 1e-9)
    return np.asarray(totals / np.median(totals))


def drift_range(rounds: Sequence[Array], typical_ms: float) -> tuple[float, float]:
    """The range of nine tenths of the rounds, over the typical one. A profile lasts about a round."""
    low, high = np.quantile([reference_ms(each) / typical_ms for each in rounds], (0.05, 0.95)).tolist()
    return min(max(low, 1e-3), 1.0), max(high, 1.0)


def drifts_beside(references_ms: Array, calibrated_ms: float) -> Array:
    """The drift during each run of a model, where run `n` lies between references `2n` and `2n + 1`."""
    slowness = spells(references_ms)
    typical = reference_ms(references_ms / slowness[:, None]) / calibrated_ms
    return np.asarray(typical * (slowness[::2] + slowness[1::2]) / 2)


def overall_drift(kernels_ms: Array, drifts: Array) -> float:
    """A model's time as measured, over its time with each run corrected by its own drift.

    Where a device flips between speeds, the model's median and the reference's may lie at different ones.
    """
    steadied_ms = reference_ms(kernels_ms / drifts[:, None])
    return reference_ms(kernels_ms) / steadied_ms if steadied_ms else float(np.median(drifts))
