"""Real processes: local ones, and a Dask cluster on loopback."""

import json
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import onnx
import psutil
import pytest
from distributed import Client, LocalCluster

import ridgefuse as rf
from ridgefuse.sweeps import local
from tests.api import tiny

BATCHES = range(100, 1700, 100)


def check(rows, output):
    """None is lost, doubled or another's."""
    assert [row["dims"]["batch"] for row in rows] == list(BATCHES)
    assert [row["flops"] for row in rows] == [rows[0]["flops"] * batch // BATCHES[0] for batch in BATCHES]
    assert sorted(output.read_text().splitlines()) == sorted(map(json.dumps, rows))


def local_workers():
    return [child for child in psutil.Process().children() if "sweeps.local" in " ".join(child.cmdline())]


def test_a_local_worker_is_killed_midway(tmp_path):
    killed = []

    def kill(what, done, total):
        if done == 4:
            killed.extend(local_workers())
            for worker in killed:
                worker.kill()

    output = tmp_path / "rows.jsonl"
    rows = rf.sweep(
        tiny.dense("batch"), "t4", dims={"batch": BATCHES}, output=output, workers=2, progress=kill
    )
    check(rows, output)
    assert len(killed) == 2 and not local_workers()


def test_a_model_that_kills_its_worker_is_an_error_row(monkeypatch):
    serve = (
        "import os; from ridgefuse.sweeps import job, local; "
        "local.evaluate = lambda each: os._exit(1) if each.dims['batch'] == 2 else job.evaluate(each); "
        "local.serve()"
    )
    monkeypatch.setattr(local, "_SERVE", serve)
    rows = rf.sweep(tiny.dense("batch"), "t4", dims={"batch": [1, 2, 3]}, workers=2)
    assert [bool(row["flops"]) for row in rows] == [True, False, True] and "died" in rows[1]["error"]


def test_an_interruption_stops_the_workers_and_keeps_the_rows(tmp_path):
    def interrupt(what, done, total):
        if done == 3:
            raise KeyboardInterrupt

    output = tmp_path / "rows.jsonl"
    with pytest.raises(KeyboardInterrupt):
        rf.sweep(tiny.dense("batch"), "t4", dims={"batch": BATCHES}, output=output, progress=interrupt)
    assert len(output.read_text().splitlines()) == 3 and not local_workers()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its address and its two workers, which are in an empty folder and cannot import vulkan."""
    folder = tmp_path_factory.mktemp("workers")
    (folder / "vulkan.py").write_text("raise SystemExit('a worker imported vulkan')")
    with ExitStack() as stack:
        scheduler = stack.enter_context(
            LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0", silence_logs=50)
        )
        address, workers = scheduler.scheduler_address, []
        command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--host", "127.0.0.1"]
        command += ["--nthreads=1", "--no-nanny", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        for _ in range(2):
            workers.append(stack.enter_context(subprocess.Popen(command, cwd=folder)))
            stack.callback(workers[-1].kill)
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, workers


def test_workers_with_another_ridgefuse_are_refused(cluster, monkeypatch):
    monkeypatch.setattr("ridgefuse.sweeps.cluster.compiler_digest", lambda: "another")
    with pytest.raises(rf.InputError, match="a worker has another Ridgefuse"):
        rf.sweep(tiny.dense(), "t4", scheduler=cluster[0])


def test_a_clusters_worker_is_killed_midway(cluster, tmp_path):
    (address, workers), path, output = cluster, tmp_path / "m.onnx", tmp_path / "rows.jsonl"
    nodes = [tiny.node("Tile", "x times", "t"), tiny.node("Neg", "t", "y")]
    ports = {"x": ("float32", ["batch", 8])}, {"y": ("float32", ["batch", 16])}
    model = tiny.model(nodes, *ports, times=np.array([1, 2]))
    onnx.save(model, path, save_as_external_data=True, location="m.data", size_threshold=0)
    expected = rf.plan(path, "t4", dims={"batch": BATCHES[-1]}).predicted_ms

    def disturb(what, done, total):
        # From here on, no worker could read the model's files.
        for file in tmp_path.glob("m.*"):
            file.unlink()
        if done == 4:
            workers[0].kill()

    rows = rf.sweep(path, "t4", dims={"batch": BATCHES}, output=output, scheduler=address, progress=disturb)
    check(rows, output)
    assert rows[-1]["predicted_ms"] == expected
    assert workers[0].wait(10) < 0 and workers[1].poll() is None


def test_a_cluster_without_workers_is_given_up_on(monkeypatch):
    monkeypatch.setattr("ridgefuse.sweeps.cluster._PATIENCE_S", 0.3)
    with (
        LocalCluster(
            n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0", silence_logs=50
        ) as empty,
        pytest.raises(rf.InputError, match=r"no worker for.*dask worker"),
    ):
        rf.sweep(tiny.dense(), "t4", scheduler=empty.scheduler_address)


def test_without_dask_the_error_says_what_to_install(cluster, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(rf.InputError, match=r"pip install 'dask\[distributed\]'"):
        rf.sweep(tiny.dense(), "t4", scheduler=cluster[0])
