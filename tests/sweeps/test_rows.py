import csv
import json

import numpy as np
import onnx
import pytest

import ridgefuse as rf
from models.builders import Block, mobilenet
from ridgefuse.cli import main
from ridgefuse.engine.source import Source
from ridgefuse.sweeps.parcel import pack
from tests.api import tiny

pytestmark = pytest.mark.usefixtures("planned")


def test_each_combination_is_priced_as_plan_prices_it():
    model, axes = tiny.dense("batch"), {"dims": {"batch": [1, 4096]}, "fusion": ["none", "auto"]}
    rows = rf.sweep({"dense": model}, ["t4", "h100"], **axes)
    assert len({row["predicted_ms"] for row in rows}) == len(rows) == 8
    for row in rows:
        plan = rf.plan(model, row["target"], dims=row["dims"], fusion=row["fusion"])
        assert (row["predicted_ms"], (row["low_ms"], row["high_ms"])) == (plan.predicted_ms, plan.interval_ms)
        assert (row["kernel_count"], row["memory_bytes"]) == (len(plan.kernels), plan.memory.peak)


@pytest.mark.parametrize(("shapes", "count"), [((2, 8), 1), ([(2, 8), [3, 8], (2, 8)], 2)])
def test_an_input_takes_one_shape_or_several(shapes, count):
    rows = rf.sweep(tiny.dense("batch"), "t4", shapes={"x": shapes})
    assert [(row["shapes"], row["error"]) for row in rows] == [
        ({"x": [2 + n, 8]}, None) for n in range(count)
    ]


def test_fast_math_is_an_axis():
    rows = rf.sweep(tiny.dense(), "t4", fast_math=[False, True])
    assert [row["fast_math"] for row in rows] == [False, True] and rows[0]["id"] != rows[1]["id"]


def test_verdicts_follow_a_whole_runs_interval():
    plan = rf.plan(tiny.dense(), "t4")
    low, high = (ms + plan.transfer_ms for ms in plan.interval_ms)
    budgets = {0.99 * low: "misses", low: "too close", 0.99 * high: "too close", high: "meets", None: None}
    assert {ms: rf.sweep(tiny.dense(), "t4", budget_ms=ms)[0]["verdict"] for ms in budgets} == budgets


def test_bad_models_are_error_rows(tmp_path):
    (tmp_path / "cut.onnx").write_bytes(tiny.dense().SerializeToString()[:50])
    bad = [tmp_path / "cut.onnx", tmp_path / "absent.onnx", tiny.with_unknown_operator(), tiny.dense("batch")]
    *failed, good = rf.sweep([*bad, tiny.dense()], "t4", budget_ms=5)
    for row, cause in zip(failed, ("cut short", "does not exist", "'odd'", "--dim batch=1"), strict=True):
        assert cause in row["error"] and row["predicted_ms"] is None and row["verdict"] is None
    assert (good["verdict"], good["error"]) == ("meets", None)


def test_a_fault_in_the_planner_is_an_error_row(monkeypatch):
    monkeypatch.setattr("ridgefuse.sweeps.job.plan_model", lambda *_: 1 / 0)
    assert "ZeroDivisionError" in rf.sweep(tiny.dense(), "t4")[0]["error"]


def test_large_weights_are_neither_needed_nor_sent(tmp_path):
    model = mobilenet(16, 8, [Block(3, 8, 1)], 256)
    expected = rf.plan(model, "t4")
    assert len(pack(Source.read(model).file).model) < model.ByteSize() / 20
    onnx.save(model, tmp_path / "whole.onnx")
    onnx.save(model, tmp_path / "bare.onnx", save_as_external_data=True, location="bare.data")
    (tmp_path / "bare.data").unlink()
    figures = [(row["predicted_ms"], row["memory_bytes"]) for row in rf.sweep(tmp_path, "t4")]
    assert figures == [(expected.predicted_ms, expected.memory.peak)] * 2


def test_external_data_that_decides_a_shape_is_sent(tmp_path):
    nodes = [tiny.node("Tile", "x times", "t"), tiny.node("Mul", "t scale", "y")]
    constants = {"scale": np.float32(3), "times": np.array([500, 2])}
    model = tiny.model(nodes, {"x": ("float32", [2, 8])}, {"y": ("float32", [1000, 16])}, **constants)
    path = tmp_path / "m.onnx"
    onnx.save(model, path, save_as_external_data=True, location="m.data", size_threshold=0)
    assert rf.sweep(path, "t4")[0]["predicted_ms"] == rf.plan(path, "t4").predicted_ms
    (tmp_path / "m.data").unlink()
    assert "a weight that is absent" in rf.sweep(path, "t4")[0]["error"]


def test_a_model_given_twice_has_one_row_but_two_may_not_share_a_name():
    assert len(rf.sweep([("a", tiny.dense())] * 2, "t4")) == 1
    with pytest.raises(rf.InputError, match="two different models are named 'a'"):
        rf.sweep([("a", tiny.dense(1)), ("a", tiny.dense(2))], "t4")


@pytest.mark.parametrize(
    "options",
    [
        *({"models": 3}, {"target": []}, {"target": "absent"}, {"fusion": ["auto", "all"]}),
        *({"dims": 3}, {"dims": {"batch": []}}, {"dims": {"batch": "1"}}, {"shapes": {"x": [(1, -8)]}}),
        *({"budget_ms": 0}, {"budget_ms": float("nan")}, {"budget_ms": "3"}, {"workers": 0}),
        *(
            {"scheduler": ""},
            {"scheduler": "odd://"},
            {"output": 3},
            {"output": "rows.txt"},
            {"output": "absent/rows.csv"},
        ),
    ],
)
def test_bad_arguments_are_input_errors(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(rf.InputError):
        rf.sweep(**{"models": tiny.dense(), "target": "t4", **options})
    assert not list(tmp_path.iterdir())


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tiny.saved(tiny.dense("batch"), tmp_path, "m.onnx")

    def run(line, code=0):
        with pytest.raises(SystemExit) as ended:
            main(["sweep", *line.split()])
        streams = capsys.readouterr()
        assert ended.value.code == code, streams.err
        return streams

    return run


def test_the_command_prints_csv(command):
    streams = command("m.onnx absent.onnx --dim batch=1,2 --dim batch=3 --target t4,h100 --budget-ms 5")
    rows = list(csv.DictReader(streams.out.splitlines()))
    assert [(row["dims"], row["target"]) for row in rows if row["verdict"] == "meets"] == [
        (f"batch={batch}", target) for batch in (1, 2, 3) for target in ("t4", "h100")
    ]
    assert "12 (error 6, meets 6)" in streams.err


def test_the_command_prints_json(command):
    rows = json.loads(command(". --shape 1x8 --shape 2x8 --target t4 --json").out)["rows"]
    assert [row["flops"] for row in rows] == [rows[0]["flops"], 2 * rows[0]["flops"]]


def test_the_command_fails_if_nothing_can_be_predicted(command):
    assert "--dim batch=1" in command("m.onnx --target t4", code=2).err
