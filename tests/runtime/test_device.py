import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ridgefuse.codegen.glsl.compiler import compile_glsl
from ridgefuse.errors import DeviceError
from ridgefuse.runtime import Device, list_devices, open_device, probes
from ridgefuse.runtime.instance import Instance
from ridgefuse.runtime.loader import version
from ridgefuse.runtime.physical import PhysicalDevice
from ridgefuse.runtime.registry import choose
from ridgefuse.runtime.statistics import normalise
from ridgefuse.target.device import Identity
from tests.runtime.images import chain, check_chain

DEVICES = [
    Identity("SwiftShader Device", "software"),
    Identity("llvmpipe (LLVM 7)", "software"),
    Identity("Intel Graphics", "integrated"),
    Identity("GeForce 4090", "discrete", driver="NVK"),
]
SIZES = [4, 8, 32, 32]
OPEN = """
from ridgefuse.errors import DeviceError
from ridgefuse.runtime import open_device
try:
    print(open_device().info)
except DeviceError as error:
    print(error)
"""


def python(code, **environment):
    """What a fresh process prints. It must end cleanly."""
    result = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | environment,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def test_the_default_is_the_likeliest_to_be_fast():
    assert [choose(None, DEVICES[:count], SIZES) for count in (1, 2, 3, 4)] == [0, 1, 2, 3]
    assert choose(None, DEVICES, [4, 8, 32, None]) == 2


@pytest.mark.parametrize(("choice", "index"), [(0, 0), ("2", 2), ("SWIFT", 0), ("4090", 3), ("nvk", 3)])
def test_choice_by_index_or_name(choice, index):
    assert choose(choice, DEVICES, SIZES) == index


@pytest.mark.parametrize("choice", [-1, 4, "7", "Radeon"])
def test_a_choice_that_matches_nothing_lists_the_devices(choice):
    with pytest.raises(DeviceError, match="3: GeForce 4090"):
        choose(choice, DEVICES, SIZES)


def test_a_device_that_is_too_old_is_refused():
    with pytest.raises(DeviceError, match="lacks Vulkan"):
        choose(3, DEVICES, [4, 8, 32, None])


def test_importing_does_not_load_vulkan():
    assert python("import sys, ridgefuse.runtime; print('vulkan' in sys.modules)") == "False\n"


def test_a_missing_loader_says_what_to_install():
    output = python("import sys; sys.modules['vulkan'] = None" + OPEN)
    assert "loader was not found. Install" in output


def test_subgroups_that_are_not_full_fail_the_probe():
    index = np.arange(128)
    full = np.stack([np.full(128, 32), np.full(128, 4), index % 4, index // 4], axis=1)
    narrower_than_claimed = np.stack([np.full(128, 32), np.full(128, 16), index // 8, index % 8], axis=1)
    assert probes.are_full(full, 32)
    assert not probes.are_full(narrower_than_claimed, 32)


def test_statistics_get_common_names():
    radeon = {"SGPRs": 128, "VGPRs": 24, "Spilled SGPRs": 1, "Spilled VGPRs": 2, "Pre-Sched VGPRs": 99}
    assert normalise(radeon) == radeon | {"registers": 24, "spills": 3}
    assert normalise({"Register Count": 40}) == {"Register Count": 40, "registers": 40}


@pytest.mark.device
def test_a_missing_driver_says_what_to_install(tmp_path):
    absent = str(tmp_path / "absent.json")
    output = python(OPEN, VK_ICD_FILENAMES=absent, VK_DRIVER_FILES=absent)
    assert "no Vulkan driver with a device was found. Install" in output


@pytest.mark.device
def test_a_device_is_shared(device):
    assert open_device(list_devices().index(device.identity)) is device
    assert device.info.identity == device.identity


@pytest.mark.device
def test_probes_need_no_compiler(device, tmp_path):
    assert python(OPEN, PATH=str(tmp_path), RIDGEFUSE_CACHE=str(tmp_path)).startswith(str(device.info))


@pytest.mark.device
def test_probes_are_cached(device):
    physical = device._context.physical
    first = probes.probed(physical.claimed, physical.fingerprint, device.load)
    assert probes.probed(physical.claimed, physical.fingerprint, load=None) == first == device.info


@pytest.mark.device
def test_shipped_probes_behave_as_their_sources(device):
    names = ("probe_loop", "probe_subgroup")
    compiled = compile_glsl([probes.shipped(f"{name}.glsl").decode() for name in names])
    size = device.info.features.subgroup_size
    for loop, subgroup in (compiled, [probes.shipped(f"{name}.spv") for name in names]):
        assert probes.loop_cap(device.load, loop) == device.info.limits.loop_trips
        assert probes.has_full_subgroups(device.load, subgroup, size) == bool(size)


@pytest.mark.device
def test_vulkan_1_1_is_enough(device):
    instance = Instance(version(1, 1))
    old = Device(PhysicalDevice(instance, instance.physical_devices[list_devices().index(device.identity)]))
    try:
        check_chain(old.load(chain()))
    finally:
        old.close()
        instance.close()
