"""The library on an application's device, whose driver is made to behave as hardware may."""

import json
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from ridgefuse.ir.manifest import Requirements
from tests.runner.calls import bundle_of, call, refusal
from tests.runtime.images import X, chain

pytestmark = pytest.mark.device
OPTIONAL = ("int64", "float16", "int8_dot", "device_address")


@pytest.fixture
def application(sanitized):
    return sanitized.with_name("application")


def report(application, bundle, *words, steps=3):
    done = call(application, bundle, *words)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    np.testing.assert_array_equal(result["outputs"], np.tile(X + steps * (steps + 1) // 2, 2))
    assert result["live_objects"] == 0
    assert result["without_inputs"] == "no array was given for the input 'x'"
    return result


@pytest.mark.parametrize(
    ("word", "enabled"), [("no_features", ()), ("core_features", ("int64",)), ("all_features", OPTIONAL)]
)
def test_only_features_that_the_application_enabled_count(application, device, tmp_path, word, enabled):
    features = report(application, bundle_of(tmp_path, chain()), word)["device"]["features"]
    for name in OPTIONAL:
        assert features[name] == (name in enabled and getattr(device.info.features, name)), name


def test_a_bundle_that_needs_a_feature_that_was_left_off_is_refused(application, tmp_path):
    image = chain()
    manifest = msgspec.structs.replace(image.manifest, requires=Requirements(("int64",)))
    bundle = bundle_of(tmp_path, replace(image, manifest=manifest))
    assert "feature int64, which the device lacks" in refusal(application, bundle, code=3)


def test_a_bundle_that_needs_an_unknown_feature_is_refused_with_every_feature_on(application, tmp_path):
    image = chain()
    manifest = msgspec.structs.replace(image.manifest, requires=Requirements(("telepathy",)))
    said = refusal(
        application, bundle_of(tmp_path, replace(image, manifest=manifest)), "all_features", code=3
    )
    assert "feature telepathy, which only a newer runner may know" in said


@pytest.mark.parametrize("staging", [False, True])
@pytest.mark.parametrize("quirk", ["incoherent", "uncached"])
def test_memory_that_the_host_cannot_simply_share(application, tmp_path, staging, quirk):
    result = report(application, bundle_of(tmp_path, chain(), staging=staging), quirk)
    assert result["device"]["features"]["unified_memory"] == (quirk != "uncached")


@pytest.mark.parametrize("quirk", ["no_timestamps", "frozen_timestamps"])
def test_timing_falls_back_to_submissions(application, tmp_path, quirk):
    result = report(application, bundle_of(tmp_path, chain()), quirk)
    assert not result["by_timestamps"]
    assert min(result["dispatch_ms"]) > 0 and sum(result["dispatch_ms"]) <= result["wall_ms"] * 1.0001


@pytest.mark.parametrize(("steps", "submit", "expected"), [(3, False, 1), (3, True, 3), (2049, False, 2)])
def test_submissions_follow_the_manifest_and_are_bounded(application, tmp_path, steps, submit, expected):
    bundle = bundle_of(tmp_path, chain(steps, submit=submit))
    assert report(application, bundle, steps=steps)["submissions"] == expected


@pytest.mark.parametrize("quirk", ["", "no_timestamps"])
def test_each_piece_is_a_submission_and_a_kernel_has_one_time(application, tmp_path, quirk):
    result = report(application, bundle_of(tmp_path, chain(pieces=4)), quirk)
    assert result["submissions"] == 1 + 3 * 3
    assert len(result["dispatch_ms"]) == 3 and min(result["dispatch_ms"]) > 0


def test_only_a_device_with_cores_of_its_own_is_polled(application, device, tmp_path):
    bundle = bundle_of(tmp_path, chain())
    assert report(application, bundle, "discrete")["fence_polls"] > 0
    assert (report(application, bundle)["fence_polls"] == 0) == (device.identity.kind == "software")


def test_loops_are_probed_only_for_a_bundle_with_long_ones(application, device, tmp_path):
    def needing(trips):
        image = chain()
        manifest = msgspec.structs.replace(image.manifest, requires=Requirements(loop_trips=trips))
        return bundle_of(tmp_path, replace(image, manifest=manifest))

    assert report(application, needing(65_535))["pipelines"] == 2  # the subgroups' probe, and the model's
    if device.info.limits.loop_trips:
        assert "70000 loop trips" in refusal(application, needing(70_000), code=3)
    else:
        assert report(application, needing(70_000))["pipelines"] == 3


def test_wrong_shuffles_are_found(application, device, tmp_path):
    features = report(application, bundle_of(tmp_path, chain()), "wrong_shuffles")["device"]["features"]
    assert not features["subgroup_shuffle"] and not features["subgroup_arithmetic"]
    assert features["subgroup_size"] == device.info.features.subgroup_size


def test_a_size_that_is_only_claimed_is_dropped(application, device, tmp_path):
    result = report(application, bundle_of(tmp_path, chain()), "all_features", "wrong_size")
    features = result["device"]["features"]
    assert (features["subgroup_size"], features["subgroup_sizes"]) == (device.info.features.subgroup_size, [])


@pytest.mark.parametrize(
    ("quirk", "dropped"), [("", ()), ("wrong_matrices", ("int8",)), ("no_matrices", ("int8", "float16"))]
)
def test_matrices_that_are_wrong_or_do_not_compile_are_dropped(application, device, tmp_path, quirk, dropped):
    features = device.info.features
    if not features.matrices:
        pytest.skip("the device has no cooperative matrices")
    result = report(application, bundle_of(tmp_path, chain()), "all_features", "matrices", quirk)
    lost = [shape for shape in features.matrices if shape.operands in dropped]
    kept = [shape for shape in features.cooperative_matrix if shape not in lost]
    assert result["device"]["features"]["cooperative_matrix"] == msgspec.to_builtins(kept)


def test_a_failure_at_any_call_is_reported_and_leaves_nothing_behind(application, tmp_path):
    bundle = bundle_of(tmp_path, chain(submit=True), staging=True)
    result = report(application, bundle, "fail_in_turn", "no_timestamps")
    assert result["failed_cleanly"] == result["calls"] > 30
