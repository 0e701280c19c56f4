"""Calibration against a simulated GPU, some 500 times as quick as lavapipe."""

import numpy as np
import pytest
from msgspec.structs import replace

from ridgefuse.costmodel.timing import estimate
from ridgefuse.measure.calibration import driver
from ridgefuse.measure.calibration.on_device import OnDevice
from ridgefuse.target.builtin import builtin_target
from ridgefuse.target.classes import WAITS
from tests.measure.simulated import SimulatedLoader

# The classes that a probe or a microbenchmark spends most of its time on. No kernel does on the others:
# stores wait for memory, shared memory for its banks, and the rest come in small numbers beside these.
IDENTIFIABLE = [
    *("fma", "fma16", "dot", "matrix", "matrix8", "alu", "index", "special", "int_divide", "index_divide"),
    *("barrier", "scatter", "bank_conflict"),
    *("load.storage1", "load.storage4", "load.storage8", "load.texel1", "load.texel4"),
]


def device(**costs):
    """Each of its costs is off from a real card's by some 40%, and calibration knows neither."""
    card, random = builtin_target("rtx4070ti-super"), np.random.default_rng(1)
    drawn = {name: card.costs_ns[name] * random.lognormal(0, 0.4) for name in sorted(card.costs_ns)}
    machine = replace(card.machine, prefetch=0.6, concurrency=0.7, overlap=0.85)
    return replace(card, costs_ns=drawn | {"fma": card.costs_ns["fma"]} | costs, machine=machine)


@pytest.fixture(scope="module")
def loader():
    return SimulatedLoader(device())


@pytest.fixture(scope="module")
def found(loader):
    return driver.drive(OnDevice(loader), quick=True)


@pytest.fixture
def few_layers(monkeypatch):
    monkeypatch.setattr(driver, "_QUICK_BATCHES", ((1, 0),))


pytestmark = pytest.mark.device  # for the shader compiler


def test_it_recovers_the_costs(loader, found):
    ratios = {name: found.costs_ns[name] / loader.truth.costs_ns[name] for name in IDENTIFIABLE}
    assert {name: ratio for name, ratio in ratios.items() if abs(ratio - 1) > 0.1} == {}
    # Uniform loads are so cheap that their probes' waiting counts, and what a unit can hold is not measured.
    uniform = [name for name in found.costs_ns if name.endswith(".uniform")]
    assert [found.costs_ns[name] / loader.truth.costs_ns[name] for name in uniform] == pytest.approx(
        [1] * 7, 0.2
    )
    assert not any(found.costs_ns[name] for name in WAITS)


def test_it_recovers_the_roofs_and_the_machine(loader, found):
    def figures(target):
        roofs, machine = target.roofs, target.machine
        levels = [(at.bytes_per_second, at.latency_ns, at.capacity_bytes or 0) for at in roofs.memory]
        return [
            *np.ravel(levels),
            *(roofs.flops_per_second["fp32"], roofs.shared_bytes_per_second, roofs.upload_bytes_per_second),
            *(roofs.dispatch_us, roofs.submit_us),
            *(machine.units, machine.overlap, machine.prefetch, machine.concurrency),
        ]

    assert figures(found) == pytest.approx(figures(loader.truth), rel=0.1)


def test_its_kernels_are_priced_as_the_device_runs_them(loader, found):
    counts = [sample.counts for sample in found.calibration.samples]
    misses = [abs(estimate(each, found).ms / estimate(each, loader.truth).ms - 1) for each in counts]
    assert len(misses) > 90 and np.quantile(misses, 0.95) < 0.1


def test_its_probes_outlast_the_clocks_ticks_and_none_risks_the_device(loader, found):
    assert all(1.4 < loader.micro_ms[name] < 7 for name in ("fp32", "fp16", "int8", "matrix", "shared"))
    assert np.median([sample.measured_ms for sample in found.calibration.samples]) > 0.04
    assert loader.longest_ms < 100


def test_wrong_arithmetic_is_dropped_and_emulated_arithmetic_is_priced_out(few_layers, caplog):
    slow = 300 * builtin_target("rtx4070ti-super").costs_ns["matrix"]
    found = driver.drive(OnDevice(SimulatedLoader(device(matrix=slow), wrong={"dot"})), quick=True)
    assert not found.device.features.int8_dot and "will not use int8 dot" in caplog.text
    assert not {"dot", "matrix8"} & {*found.costs_ns, *found.roofs.flops_per_second}
    assert found.costs_ns["matrix"] == pytest.approx(slow, rel=0.15)
