"""Predictions, profiles, tuning and bundles of models with branches and loops."""

import json

import numpy as np
import onnx
import pytest

import ridgefuse as rf
from ridgefuse.cli import main
from ridgefuse.target.store import store_target
from tests.api import tiny
from tests.harness import assert_close
from tests.importer.control import CASES
from tests.importer.harness import build, noise, reference

BRANCH, OPEN = CASES["branch"], CASES["until a condition fails"]


def printed(capsys, *words):
    with pytest.raises(SystemExit, match="0"):
        main([*map(str, words), "--json"])
    return json.loads(capsys.readouterr().out)


def lstm(steps):
    weights = {"w": noise(1, 1024, 4), "r": noise(1, 1024, 256)}
    return rf.plan(build("y = LSTM<hidden_size=256>(x, w, r)", {"x": noise(steps, 1, 4)}, weights), "t4")


def test_more_steps_take_longer_and_store_no_more_weights():
    short, long = lstm(10_000), lstm(100_000)
    assert len(long.kernels) == len(short.kernels)
    assert long.memory.weights == short.memory.weights < 1.1 * 4 * 1024 * (4 + 256)
    assert long.predicted_ms == pytest.approx(10 * short.predicted_ms, rel=0.02)
    assert [(each.kind, each.taken, each.basis) for each in long.control] == [("repeat", 100_000, "fixed")]


def test_a_prediction_states_its_trips_and_takes_others():
    usual = rf.plan(OPEN.model(), "t4")
    given = rf.plan(usual, assume={"Loop_1": 30})
    assert [(c.node, c.taken, c.basis) for c in (*usual.control, *given.control)] == [
        ("Loop_1", 10, "assumed"),
        ("Loop_1", 30, "given"),
    ]
    assert {kernel.runs for kernel in given.kernels} == {1, 30}
    assert given.predicted_ms > 2 * usual.predicted_ms
    assert given.transfer_ms - usual.transfer_ms == pytest.approx(20 * usual.target.roofs.submit_us / 1e3)


def test_the_slower_branch_is_predicted_unless_the_user_says(tmp_path, capsys):
    usual = rf.plan(BRANCH.model(), "t4")
    onnx.save(BRANCH.model(), path := tmp_path / "m.onnx")
    document = printed(capsys, "predict", path, "--target", "t4", "--assume", "If_1=else")
    assert usual.control[0].taken == 1
    assert document["predicted_ms"] < usual.predicted_ms
    assert [node["predicted_ms"] for node in document["nodes"] if node["op"] == "MatMul"] == [0]


@pytest.mark.parametrize(
    ("case", "assume", "words"),
    [
        (OPEN, {"Loop": 3}, "'Loop_1'"),
        (OPEN, {"Loop_1": "then"}, "0 to 100000 trips"),
        (OPEN, {"Loop_1": -1}, "0 to 100000 trips"),
        (BRANCH, {"If_1": 3}, "then or else"),
        (BRANCH, ["If_1=then"], "dictionary"),
    ],
)
def test_a_wrong_assumption_is_refused(case, assume, words):
    with pytest.raises(rf.InputError, match=words):
        rf.plan(case.model(), "t4", assume=assume)


@pytest.mark.device
@pytest.mark.parametrize("case", [BRANCH, OPEN], ids=["branch", "loop"])
def test_a_profile_predicts_the_path_that_its_run_took(device, case):
    feeds = case.feeds[-1]
    with rf.compile(case.model(), tiny.calibrated(device)) as model:
        profile = model.profile(feeds, runs=3)
    (control,) = profile._report.prediction.control
    taken = int(reference(case.model(), feeds)[1]) if case is OPEN else 0
    assert (control.taken, control.basis) == (taken, "observed")
    assert all(bool(row.ms) == bool(row.kernel.predicted_ms) for row in profile._report.rows)
    assert str(profile)


@pytest.mark.device
def test_bundles_cached_plans_and_dumps(own_cache, tmp_path):
    onnx.save(OPEN.model(), path := tmp_path / "m.onnx")
    with rf.compile(path, dump=tmp_path / "dump") as model:
        model.save(tmp_path / "m.rfz")
    assert " while " in next((tmp_path / "dump").glob("*_flow.txt")).read_text()
    rf.compile(path).close()
    for model in (rf.compile(path), rf.open(tmp_path / "m.rfz")):
        with model:
            for feeds in OPEN.feeds:
                assert_close(list(model.run(feeds).values()), reference(OPEN.model(), feeds))


@pytest.mark.device
def test_tuning_leaves_out_the_branch_that_is_not_taken(own_cache, device, tmp_path, capsys):
    onnx.save(BRANCH.model(), path := tmp_path / "m.onnx")
    np.savez(inputs := tmp_path / "x.npz", **BRANCH.feeds[1])
    store_target(tiny.calibrated(device))
    document = printed(capsys, "tune", path, "-i", inputs, "--candidates", 2)
    nodes = {node for kernel in document["kernels"] for node in kernel["nodes"]}
    assert "Neg_1" in nodes and "MatMul_1" not in nodes
    assert all(kernel["uses"] == 1 for kernel in document["kernels"])
