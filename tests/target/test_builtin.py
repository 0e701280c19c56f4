import pytest

from ridgefuse.target import classes as classes_module
from ridgefuse.target.builtin import builtin_names, builtin_target, datasheets, generic_target
from ridgefuse.target.classes import classes
from ridgefuse.target.device import DeviceInfo, Features, Identity, Limits


@pytest.mark.parametrize("name", builtin_names())
def test_a_builtin_prices_every_class_under_its_published_peaks(name):
    target, sheet = builtin_target(name), datasheets()[name]
    machine, roofs = target.machine, target.roofs
    assert not target.calibrated
    assert set(target.costs_ns) == set(classes(target.device.features))
    assert sheet.floor_ms(roofs.flops_per_second["fp32"], 0) <= 1000.001
    assert sheet.floor_ms(0, roofs.memory[-1].bytes_per_second) < 1000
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
