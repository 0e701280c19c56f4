import json

import pytest

from ridgefuse.target import classes as classes_module
from ridgefuse.target.builtin import builtin_names, builtin_target, datasheets, generic_target
from ridgefuse.target.classes import classes
from ridgefuse.target.device import DeviceInfo, Features, Identity, Limits
from ridgefuse.target.store import load_target


@pytest.mark.parametrize("name", builtin_names())
def test_a_builtin_prices_every_class_under_its_published_peaks(name):
    target, sheet = builtin_target(name), datasheets()[name]
    machine, roofs = target.machine, target.roofs
    assert not target.calibrated
    assert set(target.costs_ns) == set(classes(target.device.features))
    assert sheet.floor_ms(roofs.flops_per_second["fp32"], 0) <= 1000.001
    assert sheet.floor_ms(0, roofs.memory[-1].bytes_per_second) <= 1000
    # The multiply-add's cost and the roof are one figure.
    flops = 2e9 * machine.units * machine.lanes / target.costs_ns["fma"]
    assert flops == pytest.approx(roofs.flops_per_second["fp32"])
    assert target.device.limits.shared_bytes <= machine.shared_bytes


@pytest.mark.parametrize(("name", "tflops"), [("h100", 66.9), ("a100", 19.5), ("t4", 8.14), ("l4", 30.3)])
def test_the_figures_multiply_out_to_the_advertised_peak(name, tflops):
    assert datasheets()[name].floor_ms(tflops * 1e12, 0) == pytest.approx(1000, rel=0.005)


def test_portable_assumes_only_what_vulkan_guarantees():
    device = builtin_target("portable").device
    assert (device.limits, device.features) == (Limits(), Features())


def test_a_class_with_no_rule_fails_loudly(monkeypatch):
    monkeypatch.setitem(classes_module.WORK, "novel", "a class added later")
    with pytest.raises(KeyError, match="novel"):
        builtin_target("h100")


@pytest.mark.parametrize("kind", ["discrete", "integrated", "virtual", "software", "other"])
def test_a_generic_target_keeps_the_devices_own_limits(kind):
    info = DeviceInfo(Identity("Card", kind), Limits(invocations=512), Features(subgroup_size=16, int64=True))
    target = generic_target(info)
    assert (target.device, target.machine.lanes, target.calibrated) == (info, 16, False)
    assert set(target.costs_ns) == set(classes(info.features))


def test_with_no_device_the_generic_target_is_discrete_on_portable_limits():
    device = generic_target(None).device
    assert (device.identity.kind, device.limits, device.features) == ("discrete", Limits(), Features())


def test_a_generic_gpu_multiplies_matrices_quicker_than_plain_numbers():
    features = builtin_target("t4").device.features
    for kind in ("discrete", "integrated"):
        flops = generic_target(DeviceInfo(Identity("Card", kind), features=features)).roofs.flops_per_second
        assert flops["matrix8"] > flops["matrix"] > 2 * flops["fp32"]


def test_an_unknown_small_gpu_is_taken_for_no_quicker_than_the_slowest_measured():
    slowest = builtin_target("mali-g710-mp7").roofs
    for target in (generic_target(DeviceInfo(Identity("Chip", "integrated"))), builtin_target("portable")):
        assert target.roofs.flops_per_second["fp32"] <= slowest.flops_per_second["fp32"]
        assert target.roofs.memory[-1].bytes_per_second <= slowest.memory[-1].bytes_per_second


def test_only_measured_devices_claim_a_source_and_its_narrower_interval():
    targets = [builtin_target(name) for name in builtin_names()]
    published = [target for target in targets if target.basis == "published"]
    assert len(published) == 7 and all("igpu-roofline" in target.source for target in published)
    assumed = [target for target in targets if target.basis == "assumed"]
    assert max(each.error.p90 for each in published) < min(each.error.p90 for each in assumed)
    assert not any(target.machine.concurrency for target in targets)


def test_a_file_of_figures_can_give_each_quantity(tmp_path):
    def loaded(**more):
        features = {"subgroup_size": 32, "subgroup_shuffle": True, "float16": True, "int8_dot": True}
        shape = {"m": 16, "n": 16, "k": 32, "operands": "int8", "accumulator": "int32"}
        figures = {"units": 10, "lanes_per_unit": 100, "clock_mhz": 1000, "memory_gb_per_s": 100}
        figures["features"] = features | {"cooperative_matrix": [shape]}
        (tmp_path / "card.json").write_text(json.dumps(figures | more))
        return load_target(tmp_path / "card.json")

    ratios = {"int8_ratio": 3, "matrix_ratio": 4, "matrix8_ratio": 1.5, "memory_efficiency": 0.5}
    clocks = {"barrier_clocks": 70, "shared_bytes_per_clock": 68, "pooled_registers": True}
    target = loaded(**ratios, **clocks, cache_latency_ns=11, memory_latency_ns=22)
    roofs = target.roofs
    assert (roofs.flops_per_second["int8"], roofs.flops_per_second["matrix8"]) == (6e12, 12e12)
    assert (roofs.memory[-1].bytes_per_second, roofs.shared_bytes_per_second) == (50e9, 680e9)
    assert [level.latency_ns for level in roofs.memory] == [11, 22]
    assert target.costs_ns["barrier"] == 70 and target.machine.pooled_registers
    assert target.costs_ns["dot"] == pytest.approx(4 / 3 * target.costs_ns["fma"])

    target = loaded(measured={"source": "clpeak", "fp32_gflops": 1500, "memory_gb_per_s": 70})
    assert (target.basis, target.source) == ("published", "clpeak")
    assert (target.roofs.flops_per_second["fp32"], target.roofs.memory[-1].bytes_per_second) == (1.5e12, 70e9)


def test_emulated_dots_cost_more_than_the_multiply_adds_that_they_replace():
    def dot_in_fmas(**features):
        info = DeviceInfo(Identity("gpu", "integrated"), features=Features(int8_dot=True, **features))
        costs = generic_target(info).costs_ns
        return costs["dot"] / costs["fma"]

    assert dot_in_fmas() < 4 < dot_in_fmas(int8_dot_emulated=True)
