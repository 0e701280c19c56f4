"""The library on an application's device, whose driver is made to behave as hardware may."""

import json
import re
import subprocess
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from ridgefuse.ir.manifest import Requirements
from tests.runner.build import ROOT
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


def test_a_failure_at_any_call_is_reported_and_leaves_nothing_behind(application, tmp_path):
    bundle = bundle_of(tmp_path, chain(submit=True), staging=True)
    result = report(application, bundle, "fail_in_turn", "no_timestamps")
    assert result["failed_cleanly"] == result["calls"] > 30


def test_the_manuals_example_works(runner, tmp_path, monkeypatch):
    example = re.search(r"```c\n(.*?)```", (ROOT / "docs" / "runner.md").read_text(), re.DOTALL)[1]
    bundle_of(tmp_path, chain())
    monkeypatch.chdir(tmp_path)
    libraries = [runner.with_name("libridgefuse.a"), "-lcjson", "-lm", "-ldl"]
    command = ["cc", "-Wall", "-Werror", f"-I{ROOT}/runner/include", "-xc", "-", "-xnone", *libraries]
    subprocess.run(command, input=example, text=True, check=True)
    assert call("./a.out").stdout == "y[0] = 6\n"
