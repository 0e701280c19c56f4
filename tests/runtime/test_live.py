"""Live sizes: one recording serves every size, and copies follow the size."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from ridgefuse.errors import DeviceError, InputError
from ridgefuse.runtime import RunFault, boxes
from ridgefuse.runtime.loader import vk
from ridgefuse.runtime.sizes import InputShapes, PastBound
from tests.harness import poison
from tests.runtime.images import chain, image_of, passing, widened, widened_case

pytestmark = pytest.mark.device
both_paths = pytest.mark.parametrize("staging", [False, True])


def check(executable, rows, columns):
    inputs, expected = widened_case(rows, columns)
    y = executable.run(inputs)["y"]
    np.testing.assert_array_equal(y, expected, strict=True)
    assert y.flags.c_contiguous


@both_paths
@pytest.mark.parametrize("most", [(8, 100), (40, 3000)])
def test_every_size_runs_with_nothing_dispatched_anew(device, monkeypatch, staging, most):
    with device.load(widened(*most), staging=staging) as executable:
        monkeypatch.setattr(vk, "vkCmdBindPipeline", lambda *_: pytest.fail("it recorded a kernel"))
        for size in (most, (0, 5), (3, 33), (3, 33), (3, 33), (3, 31), (5, 0), (1, 1), most):
            poison(executable)
            check(executable, *size)


@both_paths
def test_only_the_live_workgroups_run_and_poison_fills_the_rest(device, staging):
    with device.load(widened(), staging=staging) as executable:
        poison(executable)
        check(executable, 3, 10)
        assert np.frombuffer(executable.read(0, 0, 24), np.int32).tolist() == [3, 10, 20, 3, 1, 1]
        x, y = (np.frombuffer(executable.read(n, 0, size), np.float32) for n, size in ((2, 3200), (4, 6400)))
    assert (np.count_nonzero(~np.isnan(x)), np.count_nonzero(~np.isnan(y))) == (30, 60)


@both_paths
def test_bytes_copied_follow_the_live_size(device, staging):
    with device.load(widened(64, 20_000), staging=staging) as executable:
        check(executable, 64, 20_000)
        for _ in range(3):
            before = device.copies
            check(executable, 2, 100)
            assert device.copies.to_device_bytes - before.to_device_bytes == 4 * (200 + 100)
            assert device.copies.to_host_bytes - before.to_host_bytes == 4 * 400


def test_repeated_sizes_take_one_submission_and_changing_ones_no_more_memory(device, monkeypatch):
    with device.load(widened(40, 3000), staging=True) as executable:
        for _ in range(2):
            check(executable, 40, 3000)
        submitted, submit, objects = [], vk.vkQueueSubmit, device.live_objects
        monkeypatch.setattr(vk, "vkQueueSubmit", lambda *given: submitted.append(submit(*given)))
        check(executable, 40, 3000)
        assert len(submitted) == 1

        held, allocate, free = [], vk.vkAllocateCommandBuffers, vk.vkFreeCommandBuffers
        monkeypatch.setattr(vk, "vkAllocateCommandBuffers", lambda *given: held.append(allocate(*given)))
        monkeypatch.setattr(vk, "vkFreeCommandBuffers", lambda *given: (held.pop(0), free(*given)))
        monkeypatch.setattr(vk, "vkAllocateMemory", lambda *_: pytest.fail("it allocated"))
        held.append("the first is freed before the next is made")
        for rows in range(1, 20):
            check(executable, rows, 7 * rows)
        assert len(held) <= 2
        assert device.live_objects == objects


@settings(max_examples=40)
@given(st.data(), st.sampled_from(["uint8", "float16", "int64"]), st.sampled_from([1, 16]))
def test_any_box_crosses_whole_in_a_bounded_number_of_ranges(device, data, dtype, gap_bytes):
    capacity = tuple(data.draw(st.lists(st.integers(1, 5), min_size=1, max_size=4)))
    copy, counts = vk.vkCmdCopyBuffer, []
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (("WHOLE_BYTES", 0), ("GAP_BYTES", gap_bytes), ("MOST_RANGES", 6)):
            patch.setattr(boxes, name, value)
        patch.setattr(vk, "vkCmdCopyBuffer", lambda *given: (counts.append(given[3]), copy(*given)))
        with device.load(passing(dtype, capacity, stored=dtype, live=True), staging=True) as executable:
            for _ in range(3):
                shape = tuple(data.draw(st.integers(0, most)) for most in capacity)
                x = np.random.default_rng(shape).integers(1, 200, shape).astype(dtype)
                counts.clear()
                np.testing.assert_array_equal(executable.run({"x": x})["y"], x, strict=True)
                assert sum(counts) <= 2 * (6 + 1)  # each way, with the sizes buffer
                left = np.frombuffer(executable.read(0, 0, np.prod(capacity) * x.itemsize), dtype)
                np.testing.assert_array_equal(left.reshape(capacity)[tuple(map(slice, shape))], x)


@both_paths
@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (np.array([True, False, True]), "bool"),
        (np.array([[0, 255, 7]], np.uint8), "uint8"),
        (np.array([2**63 - 1, -(2**40)]), "int64"),
        (np.array(1 + 2.0**-40), "float64"),
        (np.array([1.5, -3, 256], "bfloat16"), "bfloat16"),
        (np.array([-8, 7, 1], "int4"), "int8"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_ports_cross_in_their_own_width(device, staging, value, stored):
    with device.load(passing(value.dtype.name, value.shape, stored=stored), staging=staging) as executable:
        before = device.copies.to_device_bytes
        np.testing.assert_array_equal(executable.run({"x": value})["y"], value, strict=True)
        assert device.copies.to_device_bytes - before == value.nbytes
        assert executable.read(0, 0, value.nbytes) == value.astype(stored).tobytes()


def test_a_value_that_a_narrower_port_would_wrap_is_refused(device):
    with device.load(passing("int64", (1,))) as executable, pytest.raises(InputError, match="32 bits"):
        executable.run({"x": np.array([2**31])})


@pytest.mark.parametrize(
    ("x", "b", "message"),
    [
        ((9, 5), (5,), r"'x' has 9 on axis 0, .* 'rows' of at most 8\. .* --dim rows=1\.\.9"),
        ((2, 0), (0,), r"'columns' of at least 1\."),
        ((2, 5), (6,), r"disagree on 'columns': 'x' has 5 on axis 1, and 'b' has 6 on axis 0"),
        ((2, 5, 1), (5,), r"'x' must have the shape \[rows, columns\], but was given \[2, 5, 1\]"),
    ],
)
def test_wrong_shapes_are_clear_and_spoil_nothing(device, x, b, message):
    with device.load(widened(least=1)) as executable:
        with pytest.raises(InputError, match=message) as caught:
            executable.run({"x": np.zeros(x, np.float32), "b": np.zeros(b, np.float32)})
        assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
        check(executable, 2, 5)


def test_dimensions_are_read_from_any_of_the_inputs():
    shapes = InputShapes(widened().manifest)
    assert shapes.dimensions({"b": np.zeros(3)}) == (8, 3)
    with pytest.raises(PastBound) as caught:
        shapes.dimensions({"b": np.zeros(101)})
    assert (caught.value.dimension.name, caught.value.size) == ("columns", 101)
    with pytest.raises(InputError, match=r"must have the shape \[256\]"):
        InputShapes(chain().manifest).dimensions({"x": np.zeros(1)})


@both_paths
def test_a_capacity_fault_says_what_was_needed(device, staging):
    with device.load(widened(room=50), staging=staging) as executable:
        for attempt in (executable.run, executable.time, lambda inputs: list(executable.step(inputs))):
            with pytest.raises(RunFault, match="too many columns") as caught:
                attempt(widened_case(2, 30)[0])
            assert (caught.value.kind, caught.value.size, caught.value.value) == ("capacity", "wide", 60)
            check(executable, 2, 25)


def test_an_extent_past_its_room_is_never_read(device):
    image = widened()
    y = replace(image.manifest.outputs[0], shape=(8, 10))
    image = image_of(replace(image.manifest, outputs=(y,)), image.glsl)
    with device.load(image) as executable, pytest.raises(DeviceError, match="room for 10"):
        executable.run(widened_case(1, 6)[0])


@both_paths
def test_timing_and_stepping_run_at_the_live_size(device, staging):
    def sizes():
        return np.frombuffer(executable.read(0, 0, 12), np.int32).tolist()

    with device.load(widened(), staging=staging) as executable:
        assert (executable.time().executions, sizes()) == ((1, 1), [8, 100, 200])
        inputs, expected = widened_case(1, 7)
        for fed in (inputs, None):
            assert min(executable.time(fed).kernel_ms) > 0
            assert sizes() == [1, 7, 14]
        poison(executable)
        assert [(index, sizes()) for index in executable.step(inputs)] == [(0, [1, 7, 14]), (1, [1, 7, 14])]
        assert executable.read(4, 0, expected.nbytes) == expected.tobytes()
