import dataclasses
import gc

import numpy as np
import pytest

from ridgefuse.errors import DeviceError, InputError, ModelError
from ridgefuse.runtime import commands, open_device
from ridgefuse.runtime.loader import checked, vk
from tests.runtime.images import X, chain, check_chain

pytestmark = pytest.mark.device


@pytest.fixture(autouse=True)
def nothing_leaks(device):
    gc.collect()
    before = device.live_objects
    yield
    assert device.live_objects == before


def count_calls(monkeypatch, name, fail_at=None, result=0):
    calls, real = [], getattr(vk, name)

    def function(*arguments):
        calls.append(arguments)
        return result if len(calls) == fail_at else real(*arguments)

    monkeypatch.setattr(vk, name, checked(name, function))
    return calls


def test_closing_is_idempotent_and_final(device):
    before = device.live_objects
    executable = device.load(chain())
    executable.time({"x": X})
    assert device.live_objects > before
    executable.close()
    executable.close()
    with pytest.raises(InputError, match="closed"):
        executable.run({"x": X})


def test_a_forgotten_model_is_released_even_during_a_load(device):
    forgotten = [device.load(chain(key="w"))]
    with device.load(chain(key="w"), progress=lambda done, total: forgotten.clear()) as executable:
        check_chain(executable)


def test_hundreds_of_constants_take_a_few_allocations_and_one_pipeline(device, monkeypatch):
    assert device.info  # the probes allocate too
    allocations = count_calls(monkeypatch, "vkAllocateMemory")
    pipelines = count_calls(monkeypatch, "vkCreateComputePipelines")
    progress = []
    with device.load(chain(200), staging=True, progress=lambda *step: progress.append(step)) as executable:
        check_chain(executable)
        assert len(allocations) <= 6
        device.load(chain()).close()
    assert len(pipelines) == 1
    assert progress == [(0, 1), (1, 1)]


def test_equal_keys_share_constants_while_any_user_lives(device):
    uploads = []

    def load(steps):
        image = chain(steps, key="w")
        return device.load(
            dataclasses.replace(image, constant=lambda n: uploads.append(n) or image.constant(n))
        )

    first, second = load(2), load(3)
    assert uploads == [3, 4, 5]
    first.close()
    check_chain(second)
    second.close()
    load(2).close()
    assert uploads == [3, 4, 5, 3, 4]


@pytest.mark.parametrize(
    ("function", "fail_at"),
    [("vkAllocateMemory", call) for call in range(1, 7)]
    + [(name, 1) for name in ("vkCreateComputePipelines", "vkCreateDescriptorPool", "vkQueueSubmit")],
)
def test_running_out_of_memory_is_clear_and_leaves_nothing(device, monkeypatch, function, fail_at):
    assert device.info
    count_calls(monkeypatch, function, fail_at, vk.VK_ERROR_OUT_OF_DEVICE_MEMORY)
    with pytest.raises(DeviceError, match="out of device memory"):
        device.load(chain(key="w"), staging=True)
    with device.load(chain(key="w")) as executable:
        check_chain(executable)


def test_a_constant_that_does_not_fit_is_refused(device):
    with pytest.raises(ModelError, match="room for"):
        device.load(dataclasses.replace(chain(key="w"), constant=lambda _: np.zeros(1 << 20)))


def test_what_is_not_spirv_never_reaches_the_driver(device):
    with pytest.raises(DeviceError, match="not SPIR-V"):
        device.load(dataclasses.replace(chain(), spirv=(b"some text, of enough length.",)))


def test_a_lost_device_is_clear_and_can_be_reopened(monkeypatch):
    from ridgefuse.runtime import registry

    monkeypatch.setattr(registry, "_open", {})  # other tests' models live on the shared device
    lost = open_device()
    with lost.load(chain()) as executable:
        monkeypatch.setattr(commands, "_SHORT_WAIT_S", 0)
        count_calls(monkeypatch, "vkWaitForFences", 1, vk.VK_ERROR_DEVICE_LOST)
        for _ in range(2):
            with pytest.raises(DeviceError, match="was lost"):
                executable.run({"x": X})
        with pytest.raises(DeviceError, match="was lost"):
            lost.load(chain())
    fresh = open_device()
    assert fresh is not lost
    executable = fresh.load(chain())
    check_chain(executable)
    fresh.close()
    with pytest.raises(DeviceError, match="closed"):
        executable.run({"x": X})
