import json
from pathlib import Path

import msgspec
import pytest

import ridgefuse as rf
from ridgefuse.engine.bundle import read_bundle
from ridgefuse.target.builtin import builtin_target
from ridgefuse.target.classes import classes
from ridgefuse.target.store import load_target, save_target
from tests.compatibility.test_format1 import BUNDLE, MODEL, TARGET, as_json, holds


def as_first_stored(name, calibration):
    """A GPU's Target with only the keys that the first release's own file has."""
    old, now = json.loads(TARGET.read_bytes()), msgspec.to_builtins(builtin_target(name))
    now = json.loads(json.dumps({key: now[key] for key in old}))
    now["machine"] = {key: now["machine"][key] for key in old["machine"]}
    del now["costs_ns"]["fma16"], now["device"]["features"]["subgroup_sizes"]
    for level in now["roofs"]["memory"]:
        del level["latency_ns"]
    return now | {"calibration": old["calibration"] if calibration else None}


@pytest.mark.parametrize("calibration", [False, True])
def test_an_old_gpu_target_loses_nothing_and_says_what_is_assumed(tmp_path: Path, calibration):
    old, path = as_first_stored("t4", calibration), tmp_path / "old.json"
    path.write_text(json.dumps(old))
    target = load_target(path)
    assert holds(as_json(target), old)
    assert target.costs_ns["fma16"] == pytest.approx(builtin_target("t4").costs_ns["fma16"])
    assert 0 < target.roofs.memory[0].latency_ns < target.roofs.memory[-1].latency_ns
    report = rf.plan(MODEL, path, dims={"rows": 8}).to_json()
    assert "fma16 and latency" in report["target"]["stale"]
    assert any("stale" in warning for warning in report["warnings"])
    save_target(target, path)
    assert load_target(path) == target


def test_an_old_cpu_target_gains_costs_and_no_latency():
    target = load_target(TARGET)
    assert set(target.costs_ns) >= set(classes(target.device.features))
    assert not any(level.latency_ns for level in target.roofs.memory)
    assert "fma16" in target.staleness()


def test_an_old_bundles_target_is_completed_too():
    target = read_bundle(BUNDLE)[0].target
    assert all(level.latency_ns for level in target.roofs.memory) and "latency" in target.staleness()


@pytest.mark.parametrize(("name", "basis"), [("t4", "assumed"), ("arc-b580", "published")])
def test_a_report_says_what_its_target_rests_on(name, basis):
    report = rf.plan(MODEL, name, dims={"rows": 8}).to_json()
    assert (report["target"]["basis"], report["target"]["stale"]) == (basis, None)
    assert any("igpu-roofline" in warning for warning in report["warnings"]) == (basis == "published")
