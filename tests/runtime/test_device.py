import os
import subprocess
import sys
from pathlib import Path

import pytest

from ridgefuse.errors import DeviceError
from ridgefuse.runtime import Device, list_devices, open_device
from ridgefuse.runtime.instance import Instance
from ridgefuse.runtime.loader import version, vk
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
def test_the_loader_is_found_where_the_system_does_not_look(device, tmp_path):
    """As on macOS, no bare name opens it."""
    output = python(
        f"""
import pathlib, shutil, sys, importlib.util
from ridgefuse.runtime import loader
folder = pathlib.Path(importlib.util.find_spec("vulkan").origin).parent
shutil.copytree(folder, {str(tmp_path / "vulkan")!r}, ignore=shutil.ignore_patterns("__pycache__"))
wrappers = pathlib.Path({str(tmp_path / "vulkan" / "_vulkan.py")!r})
wrappers.write_text(wrappers.read_text().replace("ffi.dlopen(name)", "ffi.dlopen('absent-' + name)"))
sys.path.insert(0, {str(tmp_path)!r})
loader._UNSEARCHED = [pathlib.Path("/absent"), wrappers, pathlib.Path({loader_path()!r})]
{OPEN}"""
    )
    assert output.startswith(str(device.info))


def loader_path():
    return next(word for word in Path("/proc/self/maps").read_text().split() if "/libvulkan.so" in word)


@pytest.mark.device
def test_a_forked_process_is_refused_and_ends_and_its_parent_goes_on():
    output = python(
        """
import gc, os, signal, sys
from ridgefuse.errors import DeviceError
from ridgefuse.runtime import open_device
from tests.runtime.images import X, chain, check_chain

device, image = open_device(), chain()
kept, closed, dropped = (device.load(image) for _ in range(3))
check_chain(kept)
kept._lock.acquire()  # as if another thread were running it
if not os.fork():
    signal.alarm(20)
    assert open_device().info == device.info
    for use in (check_chain, lambda e: e.time(), lambda e: next(e.step({"x": X})), lambda e: e.read(0, 0, 4),
                lambda e: open_device().load(image)):
        try:
            use(kept)
        except DeviceError as error:
            print("spawn" in str(error))
    closed.close()
    del dropped
    gc.collect()
    device.close()
    sys.exit(0)
print(os.wait()[1])
kept._lock.release()
check_chain(closed)
"""
    )
    assert output.split()[:6] == ["True"] * 5 + ["0"]


@pytest.mark.device
def test_a_queue_that_was_never_used_is_not_waited_for(device, monkeypatch):
    """A driver that only compiles, such as Mesa's null Radeon, crashes on that."""
    unused = Device(device._context.physical)
    unused.statistics(chain())
    monkeypatch.setattr(vk, "vkQueueWaitIdle", lambda queue: pytest.fail("it waited"))
    unused.close()
    assert not unused.usable


@pytest.mark.device
def test_vulkan_1_1_is_enough(device):
    instance = Instance(version(1, 1))
    old = Device(PhysicalDevice(instance, instance.physical_devices[list_devices().index(device.identity)]))
    try:
        check_chain(old.load(chain()))
    finally:
        old.close()
        instance.close()
