"""Device tensors keep their values, and are copied only when that needs it."""

import copy
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ridgefuse.errors import DeviceError, InputError
from ridgefuse.runtime import Device, RunFault, StateTable
from ridgefuse.runtime.loader import vk
from tests.harness import poison
from tests.runtime.images import (
    X,
    appending,
    chain,
    numbered,
    numbered_result,
    passing,
    widened,
    widened_case,
)
from tests.runtime.test_lifetimes import count_calls

pytestmark = pytest.mark.device
both_paths = pytest.mark.parametrize("staging", [False, True])
EMPTY = np.zeros((2, 0, 4), np.float32)


@pytest.fixture(autouse=True)
def nothing_leaks(device):
    gc.collect()
    before = device.live_objects
    yield
    assert device.live_objects == before


def tokens(count, seed=0):
    return np.random.default_rng(seed).integers(0, 99, (2, count, 4)).astype(np.float32)


def append(executable, past, expected, new):
    """The next tensor, and what it should hold."""
    outputs = executable.run({"past0": past, "new": new}, on_device=["present0"])
    expected = np.concatenate([expected, new], axis=1)
    np.testing.assert_array_equal(outputs["sums"], expected.sum(axis=1))
    return outputs["present0"], expected


def kept(executable, x, name="y"):
    return executable.run({"x": x}, on_device=[name])[name]


@both_paths
def test_plans_of_one_model_append_with_no_copy_while_every_version_lives(device, staging):
    load = {"staging": staging, "state": StateTable()}
    with device.load(appending(9000, 8), **load) as prompt, device.load(appending(9000, 1), **load) as step:
        poison(prompt)
        versions, before = [append(prompt, EMPTY, EMPTY, tokens(5))], device.copies
        for seed in range(40):
            versions.append(append(step, *versions[-1], tokens(1, seed)))
        after = device.copies
        assert after.on_device == before.on_device
        assert (
            after.to_device_bytes - before.to_device_bytes
            == after.to_host_bytes - before.to_host_bytes
            == 40 * 32
        )
    for tensor, expected in versions:
        assert (tensor.shape, tensor.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_array_equal(tensor, expected)


@both_paths
def test_a_branch_copies_once_and_only_what_is_alive(device, staging):
    with device.load(appending(), staging=staging) as model:
        root = append(model, EMPTY, EMPTY, tokens(2))
        longer = [append(model, *root, tokens(1, 1))]
        longer.append(append(model, *longer[0], tokens(3, 2)))
        before = device.copies.on_device
        other = append(model, *root, tokens(2, 3))
        assert device.copies.on_device == before + 1
        for tensor, expected in (root, other, *longer):
            np.testing.assert_array_equal(tensor, expected)
        other[0].close()
        append(model, *root, tokens(1, 4))
        append(model, *root, tokens(1, 5))
        assert device.copies.on_device == before + 1


@settings(max_examples=25)
@given(st.booleans(), st.lists(st.tuples(st.integers(0, 9), st.integers(0, 99)), min_size=15, max_size=15))
def test_every_tensor_keeps_its_value_through_any_use(device, staging, actions):
    shared = StateTable()
    shapes = (64, 4, shared), (64, 2, shared), (3000, 2, shared), (64, 4, StateTable())
    models = [
        device.load(appending(room, most), staging=staging, state=table) for room, most, table in shapes
    ]
    alive = [(EMPTY, EMPTY)]
    for seed, (action, choice) in enumerate(actions):
        model, at = models[choice % 4], choice % len(alive) if action % 2 else -1
        if action < 6:
            alive.append(append(model, *alive[at], tokens(1 + seed % 2, seed)))
        elif action == 6:
            alive.append(append(model, alive[at][1], alive[at][1], tokens(1, seed)))
        elif action == 7 and at:
            del alive[at]
        elif action == 8:
            model.time()
        else:
            list(model.step({"past0": alive[at][0], "new": tokens(2, seed)}))
    for model in models:
        model.close()
    for tensor, expected in alive:
        np.testing.assert_array_equal(tensor, expected)


def test_a_full_cache_spoils_no_tensor(device):
    with device.load(appending(4)) as small, device.load(appending(8)) as large:
        past = append(small, EMPTY, EMPTY, tokens(3))
        with pytest.raises(RunFault) as caught:
            append(small, *past, tokens(2))
        assert caught.value.value == 5
        del caught
        np.testing.assert_array_equal(*append(small, *past, tokens(1)))
        grown = append(large, *past, tokens(2))
        np.testing.assert_array_equal(*grown)
        with pytest.raises(InputError, match="'past' of at most 4"):
            append(small, *grown, tokens(1))


@both_paths
def test_an_output_moves_only_if_it_is_alive_when_overwritten(device, staging):
    with device.load(chain(), staging=staging) as model:
        before = device.copies
        kept(model, X)
        kept(model, X).close()
        first = kept(model, X)
        assert (device.copies.on_device, device.copies.to_host_bytes) == (
            before.on_device,
            before.to_host_bytes,
        )
        twin = copy.deepcopy(first)
        first.close()
        np.testing.assert_array_equal(model.run({"x": -X})["y"], 6 - X)
        assert device.copies.on_device == before.on_device + 1
    np.testing.assert_array_equal(twin, X + 6)


def test_feeding_an_output_back_reuses_its_memory_and_many_share_a_block(device, monkeypatch):
    with device.load(chain()) as model:
        allocations, versions = count_calls(monkeypatch, "vkAllocateMemory"), [kept(model, X)]
        for _ in range(50):
            versions.append(kept(model, versions[-1]))
        assert len(allocations) == 1
        np.testing.assert_array_equal(versions, [X + 6 * (1 + count) for count in range(51)])
    with device.load(passing("float32", (1 << 18,))) as model:
        allocations.clear()
        for value in range(9):
            last = kept(model, np.full(1 << 18, value, np.float32))
        assert len(allocations) == 1
        assert np.asarray(last).min() == 8


@both_paths
def test_another_model_takes_a_tensor_of_any_strides_and_copies_it_once(device, staging):
    inputs, y = widened_case(3, 20)
    with (
        device.load(widened(), staging=staging) as first,
        device.load(widened(5, 50), staging=staging) as second,
    ):
        tensor, b = first.run(inputs, on_device=["y"])["y"], np.ones(40, np.float32)
        before = device.copies.on_device
        for x, expected, copies in ((tensor, y, 1), (tensor, y, 1), (-y, -y, 1), (tensor, y, 2)):
            np.testing.assert_array_equal(
                second.run({"x": x, "b": b})["y"], np.repeat(expected + 1, 2, axis=1)
            )
            assert device.copies.on_device == before + copies


def test_a_kernel_that_overwrites_its_input_spares_the_tensor(device):
    with device.load(numbered((4, 1, 1), 1)) as model:
        once = kept(model, X, "x")
        twice, again = kept(model, once, "x"), kept(model, once, "x")
        added = numbered_result((4, 1, 1)) - X
        np.testing.assert_array_equal([once, twice, again], [X + added, X + 2 * added, X + 2 * added])


def test_ports_of_different_widths_take_each_others_tensors(device):
    with (
        device.load(passing("int64", (2,), stored="int64")) as wide,
        device.load(passing("int64", (2,))) as narrow,
    ):
        assert np.asarray(kept(wide, kept(narrow, kept(wide, np.array([-5, 7]))))).tolist() == [-5, 7]
        with pytest.raises(InputError, match="32 bits"):
            kept(narrow, kept(wide, np.array([2**40, 0])))


def test_closed_foreign_and_mistyped_tensors_are_clear_errors(device):
    other = Device(device._context.physical)
    foreign = kept(other.load(chain()), X)
    with device.load(chain()) as model, device.load(passing("int32", X.shape)) as integers:
        with kept(model, X) as closed:
            kept(model, closed)
        for tensor, cause in (
            (closed, "closed"),
            (foreign, "another device"),
            (kept(integers, X), "must be float32"),
        ):
            with pytest.raises(InputError, match=f"input 'x' .*{cause}"):
                kept(model, tensor)
        other.close()
        with pytest.raises(InputError, match="lost or closed"):
            kept(model, foreign)
        with pytest.raises(InputError, match="no output named 'z'"):
            kept(model, X, "z")
        with pytest.raises(TypeError, match=r"np\.asarray"):
            pickle.dumps(kept(model, X))
    with pytest.raises(InputError, match="closed"):
        np.asarray(closed)
    with pytest.raises(DeviceError, match="closed"):
        np.asarray(foreign)


def test_a_tensor_that_cannot_move_stops_the_run_and_keeps_its_value(device, monkeypatch):
    with device.load(chain()) as model:
        first = kept(model, X)
        count_calls(monkeypatch, "vkAllocateMemory", 1, vk.VK_ERROR_OUT_OF_DEVICE_MEMORY)
        with pytest.raises(DeviceError, match="out of device memory"):
            kept(model, -X)
        np.testing.assert_array_equal([kept(model, -X), first], [6 - X, 6 + X])


def test_threads_each_grow_their_own_cache_in_one_model(device):
    def work(seed):
        past = EMPTY, EMPTY
        for turn in range(10):
            past = append(plans[(seed + turn) % 2], *past, tokens(1, 10 * seed + turn))
        np.testing.assert_array_equal(*past)

    table = StateTable()
    plans = [device.load(appending(most=most), state=table) for most in (1, 4)]
    with plans[0], plans[1], ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
