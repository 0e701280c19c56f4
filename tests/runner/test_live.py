"""Live sizes, steps, caches and outputs that stay on the device."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ridgefuse.ir.manifest import Repeat, While
from ridgefuse.measure.calibration.via_runner.files import read_timings
from tests.runner.calls import bundle_of_plans, input_options, outputs_of, refusal, target_of
from tests.runner.session import STORAGE, Refused
from tests.runtime import images
from tests.runtime.images import (
    STEPPED_CASES,
    X,
    appending,
    chain,
    stepped,
    stepped_inputs,
    widened,
    widened_case,
)

pytestmark = pytest.mark.device
both_paths = pytest.mark.parametrize(("staging", "quirks"), [(False, ()), (True, ("incoherent",))])


@both_paths
def test_each_size_runs_on_the_first_plan_that_holds_it(c, load):
    load(widened(2, 10), widened(8, 1100))
    y = c.output("y", (8, 2200))
    for rows, columns, plan in [
        (8, 1100, 1),
        (3, 65, 1),
        (2, 10, 0),
        (0, 4, 0),
        (1, 11, 1),
        (5, 0, 1),
        (1, 1, 0),
    ]:
        inputs, expected = widened_case(rows, columns)
        c.feed(**inputs)
        c("run")
        assert_array_equal(y(), expected, strict=True)
        assert int(c("plan")) == plan


@both_paths
def test_a_wrong_size_names_its_bound_and_the_model_stays_usable(c, load):
    load(widened(least=2, room=150))
    y = c.output("y", (8, 100))
    for inputs, complaint in [
        (widened_case(9, 5)[0], "'x' has 9 on axis 0, .* for 'rows' of at most 8. .* --dim rows=2..9"),
        (widened_case(2, 1)[0], "'columns' of at least 2"),
        (widened_case(2, 5)[0] | {"b": X[:4]}, "disagree on 'columns': 'x' has 5 on axis 1, and 'b' has 4"),
        (widened_case(2, 76)[0], "y has too many columns This run needed 'wide' to be 152"),
        (widened_case(8, 51)[0], "3264 bytes, but was given room for 3200"),
    ]:
        c.feed(**inputs)
        with pytest.raises(Refused, match=f"input: .*{complaint}"):
            c("run")
        inputs, expected = widened_case(3, 7)
        c.feed(**inputs)
        c("run")
        assert_array_equal(y(), expected)
    c("set_shape", "x", 4, 7)
    with pytest.raises(Refused, match="which is 112 bytes, but was given 84"):
        c("run")


def test_a_buffer_has_the_strides_of_the_largest_shape(c, load):
    load(widened(2, 10), widened(4, 16))
    x = X[:64].reshape(4, 16)
    c.bind("input", "x", x, STORAGE | 3)
    y = c.bind("output", "y", np.zeros((4, 32), np.float32), STORAGE | 3)
    for rows, columns in ((2, 7), (3, 12)):
        c("set_shape", "x", rows, columns)
        c.feed(b=X[:columns])
        c("run")
        expected = np.repeat(x[:rows, :columns] + X[:columns], 2, axis=1)
        assert_array_equal(c.read(y).reshape(4, 32)[:rows, : 2 * columns], expected)


@both_paths
def test_steps(c, load):
    for steps, results in STEPPED_CASES.values():
        load(stepped(*steps))
        y = c.output("y", (), np.int32)
        for case, expected in results.items():
            c.feed(**stepped_inputs(*case))
            for way in ("run", "time"):
                c(way)
                assert y() == expected, (steps, case, way)


def test_a_loop_ends_at_its_limit_and_at_a_fault(c, load):
    count = (images.INCREMENT, images.COUNT_DOWN)
    for loop, n, complaint in [
        (While(images.LEFT, count, 50, "too many trips"), 51, "too many trips"),
        (While(images.LEFT, count, 50, "too many trips"), -1, "an unlucky number"),
        (Repeat(50, count, images.LEFT), 51, "needs 51 trips, and was compiled for at most 50"),
    ]:
        load(stepped(loop))
        y = c.output("y", (), np.int32)
        c.feed(**stepped_inputs(n))
        with pytest.raises(Refused, match=complaint):
            c("run")
        c.feed(**stepped_inputs(50))
        c("run")
        assert y() == 50


def tokens(count, seed):
    return np.random.default_rng(seed).integers(0, 99, (2, count, 4)).astype(np.float32)


@both_paths
@pytest.mark.parametrize("rooms", [(16, 16), (8, 16)])
def test_a_cache_grows_in_place_across_plans(c, load, staging, rooms):
    model = load(appending(rooms[0], 1, 2), appending(rooms[1], 4, 2))
    sums, cache = c.output("sums", (2, 4)), tokens(0, 0)

    def append(new):
        c.feed(new=new)
        c("run")
        assert_array_equal(sums(), (grown := np.concatenate([cache, new], 1)).sum(1))
        assert int(c("state_length")) == grown.shape[1]
        return grown

    before = int(c("copied_bytes"))
    for seed, count in enumerate((3, 1, 1, 4, 1, 4)):
        cache = append(tokens(count, seed))
    assert staging or (int(c("copied_bytes")) == before) == (rooms[0] == rooms[1])
    c.feed(new=tokens(3, 0))
    with pytest.raises(Refused, match="the cache is full"):
        c("run")
    cache = append(tokens(2, 7))
    with pytest.raises(Refused, match="cannot be cut back to 17"):
        c("cut_state", 17)
    c("cut_state", 5)
    cache, present = cache[:, :5], c.output("present1", (2, 16, 4))
    assert_array_equal(cache := append(tokens(1, 8)), present())

    c("submit")
    c("frame", model, 1)
    with pytest.raises(Refused, match="frame 0 is still appending"):
        c("run")


def test_an_older_cache_is_kept_and_fed_again(c, load):
    load(appending())
    sums, older = c.output("sums", (2, 4)), c.slot()
    c("keep", "present0", older)
    c.feed(past0=tokens(2, 0), new=tokens(3, 1))
    c("run")
    for name in ("present0", "past0"):
        c("unbind", name)
    c("cut_state", 1)
    c("run")
    c("feed", "past0", older)
    c("run")
    assert_array_equal(sums(), tokens(2, 0).sum(1) + 2 * tokens(3, 1).sum(1))


@both_paths
def test_an_output_stays_on_the_device_for_another_model(c, load):
    first, kept = load(widened(4, 10)), c.slot()
    c("keep", "y", kept)
    second = load(widened(8, 100))
    c("feed", "x", kept)
    y = c.output("y", (8, 200))
    with pytest.raises(Refused, match="'x' holds no value"):
        c("run")
    for rows, columns in ((4, 10), (2, 3)):
        inputs, between = widened_case(rows, columns)
        c("frame", first, 0)
        c.feed(**inputs)
        c("run")
        c("frame", second, 0)
        c.feed(b=X[: 2 * columns])
        c("run")
        assert_array_equal(y(), np.repeat(between + X[: 2 * columns], 2, axis=1))
    with pytest.raises(Refused, match=r"'b' must have the shape \[columns\]"):
        c("feed", "b", kept)
    c("close", first)
    with pytest.raises(Refused, match="'x' has been closed"):
        c("run")


def test_an_output_is_its_own_models_next_input_but_no_other_devices(c, load, tmp_path):
    load(chain())
    c.feed(x=X)
    c("keep", "y", kept := c.slot())
    c("run")
    c("feed", "x", kept)
    c("run")
    c("run")
    y = c.output("y", X.shape)
    c("run")
    assert_array_equal(y(), X + 24)
    c.load(tmp_path / "plans.rfz", c.new_device())
    with pytest.raises(Refused, match="on another device"):
        c("feed", "x", kept)


def test_the_program_takes_sizes_from_its_arrays(sanitized, device, tmp_path):
    target = target_of(device.info)
    bundle = bundle_of_plans(tmp_path, (widened(2, 10), target), (widened(), target))
    inputs, expected = widened_case(3, 7)
    timed = ("--timings", tmp_path / "t.json", "--runs", 1)
    assert_array_equal(outputs_of(sanitized, bundle, inputs, *timed)["y"], expected, strict=True)
    timings = read_timings(tmp_path / "t.json", bundle, [2, 2], "")
    assert (timings.plan, timings.dimensions) == (1, {"rows": 3, "columns": 7})
    written = json.loads((tmp_path / "t.json").read_text())["runs"][0]
    assert timings.runs[0].raw and timings.dispatch_ms[0] == pytest.approx(written["dispatch_ms"])

    assert outputs_of(sanitized, bundle, {"b": X[:5]}, "--zeros")["y"].shape == (8, 10)
    options = input_options(tmp_path, widened_case(9, 7)[0])
    assert "'rows' of at most 8" in refusal(sanitized, "run", bundle, *options, driver=False)


def test_the_program_starts_each_timed_run_with_empty_caches(sanitized, device, tmp_path):
    bundle = bundle_of_plans(tmp_path, (appending(), target_of(device.info)))
    outputs = outputs_of(sanitized, bundle, {"new": tokens(3, 0)}, "--timings", tmp_path / "t.json")
    assert_array_equal(outputs["present0"], tokens(3, 0))
