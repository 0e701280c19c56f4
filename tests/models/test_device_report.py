import argparse
import json

from benchmarks import common
from benchmarks.gpu import device_report
from benchmarks.gpu.device_report import Step
from benchmarks.prediction import accuracy
from models import catalog
from ridgefuse.target.store import resolve_target


def test_every_step_is_recorded_whatever_became_of_the_one_before(tmp_path):
    steps = {
        "crashes": Step(["-c", "import os; print(os.getcwd() + '/here', flush=True); os._exit(9)"]),
        "hangs": Step(["-c", "import time; time.sleep(60)"]),
        "writes nothing": Step(["-c", "pass"], tmp_path / "absent"),
        "finds a fault": Step(["-c", "print('[1]'); raise SystemExit(1)"]),
        "works": Step(["-c", "print('[2]')"]),
    }
    assert not device_report.report(steps, tmp_path, tmp_path / "report.json", timeout_s=3)
    document = json.loads((tmp_path / "report.json").read_text())
    assert document["format"] == 1
    assert [(step["status"], step["result"]) for step in document["steps"].values()] == [
        ("failed", None),
        ("timed out", None),
        ("failed", None),
        ("failed", [1]),
        ("ok", [2]),
    ]
    assert document["steps"]["crashes"]["log"] == "./here\n"


def test_failed_tests_are_named(tmp_path):
    tests = tmp_path / "test_two.py"
    tests.write_text("def test_good(): assert 1\ndef test_bad(): assert 1 == 2\n")
    step = Step(
        ["-m", "pytest", str(tests), f"--junitxml={tmp_path / 'xml'}"],
        tmp_path / "xml",
        device_report.read_tests,
    )
    result = device_report.run(step, tmp_path, 120)["result"]
    ((name, text),) = result["failed"].items()
    assert result["passed"] == 1 and name.endswith("test_bad") and "1 == 2" in text


def test_a_built_model_needs_no_zoo(tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "ZOO_FOLDER", tmp_path / "zoo")
    (entry,) = common.chosen_models(argparse.ArgumentParser(), ["built-encoder"], "fp32")
    assert common.reference_outputs(entry.path, entry.inputs())["output"].shape == (1, 128, 256)


def test_accuracy_lists_a_model_that_fails_and_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "ZOO_FOLDER", tmp_path)
    monkeypatch.setattr(common, "calibrated_target", lambda: resolve_target("t4"))
    entries = [catalog.Entry(name, catalog.image) for name in ("absent", "missing")]
    result = accuracy.measure_all(entries, 1)
    assert len(result["failures"]) == 4 and "does not exist" in result["failures"][-1]


def test_accuracy_sets_the_intervals_beside_the_narrowest_that_would_do():
    rows = [
        {"predicted_ms": 10, "interval_ms": (8, 12), "measured_ms": first, "repeated_ms": again}
        for first, again in ((9, 9.5), (10, 10), (10, 10.5), (11, 11), (10, 30))
    ]
    found = accuracy.intervals(rows)
    assert (found["covered"], found["of"], round(found["over_narrowest"], 6)) == (9, 10, 2)
