from itertools import islice

import numpy as np
import pytest
from msgspec.structs import replace

from ridgefuse.costmodel.fit import fit
from ridgefuse.costmodel.timing import estimate
from ridgefuse.costmodel.traffic import COLD
from ridgefuse.measure.calibration.probes import probes
from ridgefuse.measure.calibration.trials import layers
from ridgefuse.passes.tiling.search import Tiler
from ridgefuse.target.device import DeviceInfo, Identity
from ridgefuse.target.generic import software_target
from ridgefuse.target.schema import Counts, Sample

ASSUMED = software_target(DeviceInfo(Identity("cpu", "software")))


@pytest.fixture(scope="module")
def counts():
    tiler = Tiler(ASSUMED)
    trials = (*probes(tiler, quick=False), *islice(layers(tiler, 0, explore=1), 60))
    return [trial.kernel.choice.counts for trial in trials]


def samples_of(counts, truth, noise):
    random = np.random.default_rng(0)
    return [Sample("", each, estimate(each, truth).ms * random.lognormal(0, noise)) for each in counts]


def another_device():
    random = np.random.default_rng(1)
    return replace(
        ASSUMED, costs_ns={name: ns * random.lognormal(0, 0.7) for name, ns in ASSUMED.costs_ns.items()}
    )


def test_it_recovers_another_devices_costs(counts):
    truth = another_device()
    fitted = fit(ASSUMED, samples_of(counts, truth, 0))
    assert fitted.error.median < 0.02
    for name in ("load.texel4", "store.storage4", "int_divide"):
        assert fitted.costs_ns[name] == pytest.approx(truth.costs_ns[name], rel=0.15)
    assert min(fitted.costs_ns.values()) > 0


def test_the_stored_error_shows_the_noise_that_it_cannot_explain(counts):
    error = fit(ASSUMED, samples_of(counts, another_device(), 0.3)).error
    assert 0.15 < error.median < 0.35
    assert error.p90 > error.median


def test_a_few_disturbed_measurements_do_not_bend_it(counts):
    samples = samples_of(counts, another_device(), 0)
    samples[::20] = [replace(sample, measured_ms=5 * sample.measured_ms) for sample in samples[::20]]
    assert fit(ASSUMED, samples).error.median < 0.05


def test_a_kernel_whose_rereads_are_overcounted_does_not_raise_the_bandwidth_roof(counts):
    samples = samples_of(counts, ASSUMED, 0)
    for n in range(0, len(samples), 8):
        overcounted = replace(counts[n], traffic=(*counts[n].traffic, (1e9, 1e5)))
        samples[n] = replace(samples[n], counts=overcounted)
    found, measured = (each.roofs.memory[-1].bytes_per_second for each in (fit(ASSUMED, samples), ASSUMED))
    assert found < 1.05 * measured


def dram_gain(target):
    return target.roofs.memory[-1].bytes_per_second / ASSUMED.roofs.memory[-1].bytes_per_second


def streaming(speed_up):
    """Kernels that only read weights, that many times as fast as the measured roof allows."""
    streams = [Counts({}, 2, 8, 16, 0, ((size * 1e7, COLD),)) for size in range(1, 21)]
    return [Sample("", each, estimate(each, ASSUMED).ms / speed_up) for each in streams]


def test_kernels_that_beat_the_bandwidth_roof_raise_it(counts):
    assert dram_gain(fit(ASSUMED, samples_of(counts, ASSUMED, 0) + streaming(1.5))) > 1.3


def test_a_clock_that_reads_zero_does_not_raise_the_bandwidth_roof(counts):
    samples = samples_of(counts, ASSUMED, 0)
    for n in range(0, len(samples), 4):
        samples[n] = replace(samples[n], counts=replace(counts[n], traffic=(*counts[n].traffic, (1e9, 1e5))))
    samples += [replace(sample, measured_ms=1e-6) for sample in streaming(1)[:3]]
    assert dram_gain(fit(ASSUMED, samples)) == pytest.approx(1, abs=1e-3)


def test_fitting_again_does_not_raise_the_bandwidth_roof(counts):
    samples = samples_of(counts, ASSUMED, 0)
    assert dram_gain(fit(fit(ASSUMED, samples), samples)) == pytest.approx(1, abs=1e-3)
