import argparse
import json
import math
import sys
from contextlib import closing

import numpy as np
import onnx
import pytest

from benchmarks import common
from benchmarks.speed import race
from benchmarks.speed.peers import EngineError, Job
from benchmarks.speed.peers_worker import Turn, Worker
from models import builders, catalog


@pytest.fixture
def tiny(monkeypatch, tmp_path):
    monkeypatch.setattr(catalog, "ZOO_FOLDER", tmp_path)
    entry = catalog.Entry("tiny", lambda rng: catalog.image(rng, 32), {"batch": 1})
    onnx.save(builders.resnet18(32, 4, classes=5, batch="batch"), entry.path)
    return entry


def result_of(rounds_ms, answer=1.0):
    result = race.Result(common.FP32_TOLERANCE)
    for elapsed_ms in (1000, *rounds_ms):
        result.record(Turn(elapsed_ms, {"y": np.array([answer])}, 50, "1.0", ""), {"y": np.array([1.0])})
    return result


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([3, 5], [3, 4], 0.2),
        ([0, 0], [0, 0], 0),
        ([0, 1], [0, 0], math.inf),
        ([np.nan, 4], [3, 4], math.inf),
        ([[3, 4]], [3, 4], math.inf),
    ],
)
def test_relative_l2(actual, expected, error):
    assert common.relative_l2(actual, expected) == pytest.approx(error)


def test_the_speed_up_is_over_the_faster_vulkan_peer_that_is_right():
    results = {
        "ridgefuse": result_of([9, 10, 30]),
        "ncnn": result_of([5], answer=np.nan),
        "webgpu": result_of([80]),
        "webgpu-nchw": result_of([20]),
        "ort-cpu": result_of([1]),
    }
    assert results["ncnn"].status == "wrong"
    assert race.speed_up(results) == 2
    other = {"ridgefuse": result_of([10]), "ncnn": result_of([80])}
    alone = {"ridgefuse": result_of([10])}
    assert race.mean_speed_up({"a": results, "b": other, "c": alone}) == pytest.approx(4)


def test_a_wrong_answer_of_ours_earns_no_speed_up():
    assert race.speed_up({"ridgefuse": result_of([1], answer=1.001), "ncnn": result_of([80])}) is None


def test_a_race_reports_engines_that_run_fail_and_are_absent(tiny, capsys):
    # This environment's ONNX Runtime has no WebGPU, which must not turn into a CPU time.
    results = race.race(tiny, {"ort-cpu": sys.executable, "webgpu": sys.executable, "ncnn": None}, 2)
    assert [result.status for result in results.values()] == ["ok", "failed", "absent"]
    assert len(results["ort-cpu"].rounds_ms) == 2
    race.print_report({"[bold]tiny": results}, "a device", 2)
    report = capsys.readouterr().out
    assert "| [bold]tiny" in report
    assert "webgpu: this ONNX Runtime has no WebGpuExecutionProvider" in report


def test_a_worker_that_dies_is_an_engine_error(tiny):
    with closing(Worker("false")) as worker, pytest.raises(EngineError, match="exited with status 1"):
        worker.load("ort-cpu", Job(tiny.path, tiny.dims, tiny.inputs(), {}))


@pytest.mark.parametrize(
    ("name", "advice"), [("resnet19", "Choose from"), ("resnet18", "python -m models.export resnet18")]
)
def test_an_unknown_or_unexported_model_is_a_usage_error(tiny, capsys, name, advice):
    with pytest.raises(SystemExit, match="2"):
        common.chosen_models(argparse.ArgumentParser(), [name])
    assert advice in capsys.readouterr().err


def test_json_holds_no_infinity(tmp_path):
    common.write_json(tmp_path / "out.json", {"errors": [math.inf, 0.5]})
    assert json.loads((tmp_path / "out.json").read_text()) == {"errors": [None, 0.5]}
