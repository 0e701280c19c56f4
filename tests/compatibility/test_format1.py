import csv
import json
import shutil
import zipfile
from pathlib import Path

import msgspec
import numpy as np
import onnx
import pytest

import ridgefuse as rf
from models import builders
from ridgefuse.api.targets import notify
from ridgefuse.cli import main
from ridgefuse.engine.bundle import read_bundle
from ridgefuse.target.merging import stale_winners
from ridgefuse.target.store import load_target

FOLDER = Path(__file__).parent / "format1"
MODEL, TARGET, PROFILE, BUNDLE = (
    FOLDER / name for name in ("model.onnx", "target.json", "profile.json", "portable.rfz")
)


def holds(now, then):
    """Whether all that was stored is there, though more may have been added."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def as_json(value):
    return json.loads(msgspec.json.encode(value))


def test_the_target_opens_whole():
    assert holds(as_json(load_target(TARGET)), json.loads(TARGET.read_bytes()))


def test_the_targets_winner_stays_and_is_reported_as_stale(caplog):
    notify.cache_clear()
    target = rf.plan(MODEL, TARGET, dims={"rows": 1024}).target
    assert len(stale_winners(target)) == len(target.winners) == 1
    assert "ridgefuse tune" in caplog.text


@pytest.mark.parametrize("name", ["resnet18", "encoder"])
def test_the_target_prices_other_kinds_of_kernel(name):
    model = builders.resnet18(32, 4, classes=5) if name == "resnet18" else builders.encoder(16, 16, layers=1)
    assert 0 < rf.plan(model, TARGET).predicted_ms < np.inf


def test_the_bundle_opens_whole():
    (compiled,) = read_bundle(BUNDLE)
    parts = {
        "manifest": compiled.image.manifest,
        "prediction": compiled.prediction,
        "target": compiled.target,
    }
    with zipfile.ZipFile(BUNDLE) as archive:
        for name, part in parts.items():
            assert holds(as_json(part), json.loads(archive.read(f"{name}.json"))), name


@pytest.mark.device
def test_the_bundle_runs():
    weights = onnx.numpy_helper.to_array(onnx.load(MODEL).graph.initializer[0])
    x = np.random.default_rng(0).standard_normal((3, 64), np.float32)
    with rf.open(BUNDLE) as model:
        np.testing.assert_allclose(model.run(x)["y"], np.maximum(x @ weights, 0), atol=1e-4)


@pytest.mark.parametrize(("rows", "code"), [(8, 0), (1 << 17, 1)])
def test_the_report_serves_as_a_baseline(rows, code):
    with pytest.raises(SystemExit) as ended:
        main(["predict", str(MODEL), f"--dim=rows={rows}", f"--target={TARGET}", f"--baseline={PROFILE}"])
    assert ended.value.code == code


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_a_sweeps_file_is_resumed(name, tmp_path, monkeypatch):
    def rows():
        with path.open(newline="") as file:
            return list(csv.DictReader(file) if name.endswith("csv") else map(json.loads, file))

    monkeypatch.chdir(FOLDER)
    path = Path(shutil.copy(name, tmp_path))
    then = rows()
    rf.sweep("model.onnx", "t4", dims={"rows": [2, 3]}, output=path, workers=1)
    now = rows()
    assert [row["id"] for row in now[:2]] == [row["id"] for row in then] and len(now) == 3
    assert holds(now[0], then[0]) and now[1]["digest"] != then[1]["digest"]
    assert all(float(row["run_ms"]) > float(row["predicted_ms"]) for row in now)


@pytest.mark.device
def test_a_profile_still_has_the_reports_keys(device):
    with rf.compile(MODEL, "portable", dims={"rows": 3}) as model:
        now, then = model.profile(runs=1).to_json(), json.loads(PROFILE.read_bytes())
    assert now.keys() >= then.keys()
    for part in ("kernels", "nodes"):
        assert now[part][0].keys() >= then[part][0].keys()
