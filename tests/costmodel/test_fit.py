from itertools import islice

import numpy as np
import pytest
from msgspec.structs import replace

from ridgefuse.costmodel.fit import fit
from ridgefuse.costmodel.timing import estimate
from ridgefuse.measure.trials import layers, probes
from ridgefuse.passes.tiles import Tiler
from ridgefuse.target.device import DeviceInfo, Identity
from ridgefuse.target.generic import software_target
from ridgefuse.target.schema import Sample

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
