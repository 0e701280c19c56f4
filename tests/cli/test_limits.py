import json
import shutil
from pathlib import Path

import pytest

import ridgefuse as rf
from tests.api import tiny

PREDICT = "predict m.onnx --target t4"


@pytest.fixture
def baseline(command):
    """Writes b.json: what `line` prints, with some keys changed or, given None, left out."""

    def write(line=PREDICT, **changes):
        document = command(f"{line} --json").json | changes
        Path("b.json").write_text(json.dumps({k: v for k, v in document.items() if v is not None}))
        return document

    return write


def test_a_limit_is_on_the_whole_run(command, baseline):
    now = baseline()
    assert now["run_ms"] == now["predicted_ms"] + now["transfer_ms"] == rf.plan("m.onnx", "t4").run_ms
    command(f"{PREDICT} --max-ms {now['run_ms']}")
    command(f"{PREDICT} --max-ms {now['run_ms'] - now['transfer_ms'] / 2}", code=1)


def test_a_limit_is_never_met_on_a_stand_in(command):
    assert "stand-in" in command("predict m.onnx --max-ms 1e6", code=1).err
    command(f"{PREDICT} --max-ms 1e6")


@pytest.mark.device
def test_a_limit_is_met_on_the_devices_calibration(command, calibrations):
    command("calibrate")
    command("predict m.onnx --max-ms 1e6")


def test_a_baseline_judges_the_whole_run_and_the_kernels(command, baseline):
    now = baseline(run_ms=None)
    command(f"{PREDICT} --baseline b.json --tolerance 0")
    baseline(run_ms=None, transfer_ms=0)
    assert "whole run" in command(f"{PREDICT} --baseline b.json", code=1).err
    baseline(predicted_ms=now["predicted_ms"] / 2)
    assert "kernels'" in command(f"{PREDICT} --baseline b.json", code=1).err


def test_a_baseline_of_something_else_never_passes(command, baseline, tmp_path):
    baseline()
    assert "target 't4'" in command("predict m.onnx --target h100 --baseline b.json --csv r.csv", code=2).err
    shutil.copy("m.onnx", "other.onnx")
    assert "model 'm'" in command("predict other.onnx --target t4 --baseline b.json", code=2).err
    assert not Path("r.csv").exists()
    figures = {"name": "t4", "units": 20, "lanes_per_unit": 128, "clock_mhz": 1500, "memory_gb_per_s": 200}
    Path("t.json").write_text(json.dumps(figures))
    lenient = "--baseline b.json --tolerance 1e6"
    assert "other figures" in command(f"predict m.onnx --target t.json {lenient}", code=1).err
    tiny.saved(tiny.embedding(), tmp_path, "m.onnx")
    assert "no node in common" in command(f"{PREDICT} {lenient}", code=1).err


@pytest.mark.device
def test_a_profile_is_judged_by_its_measured_run(command, baseline, calibrations):
    line = "profile m.onnx --runs 3"
    now = baseline(line)
    assert now["run_ms"] == now["wall_ms"]
    baseline(line, run_ms=0, measured_ms=1e9)
    assert "whole run's measured" in command(f"{line} --baseline b.json", code=1).err
    baseline(line, device="another")
    assert "device 'another'" in command(f"{line} --baseline b.json", code=2).err
    baseline()
    assert "no measured_ms" in command(f"{line} --baseline b.json", code=2).err
