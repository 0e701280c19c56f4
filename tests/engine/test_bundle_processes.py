"""Bundles and the cache among several processes, one of which may die at any moment."""

import os
import subprocess
import sys

import numpy as np
import pytest

import ridgefuse as rf
from ridgefuse.engine.bundle import read_bundle
from tests.api import tiny

pytestmark = pytest.mark.device

# It stops with most entries written, and waits to be killed.
STALLED_WRITER = """
import dataclasses, pathlib, sys, time
from ridgefuse.engine.bundle import read_bundle, write_bundle

def stall(_):
    print("writing", flush=True)
    time.sleep(600)

(compiled,) = read_bundle(pathlib.Path(sys.argv[1]))
image = dataclasses.replace(compiled.image, constant=stall)
write_bundle([dataclasses.replace(compiled, image=image)], pathlib.Path(sys.argv[1]))
"""
# Each waits until all have started, so that they meet in the empty cache.
RACER = """
import sys
from ridgefuse.api.model import compile
print("ready", flush=True)
sys.stdin.read()
compile(sys.argv[1], "portable").save(sys.argv[2])
"""


def ridgefuse(*words, **environment):
    command = [sys.executable, "-m", "ridgefuse", *map(str, words)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)


def test_a_killed_write_leaves_the_old_file_whole(tmp_path):
    rf.compile(tiny.dense(), "portable").save(path := tmp_path / "m.rfz")
    whole = path.read_bytes()
    with subprocess.Popen([sys.executable, "-c", STALLED_WRITER, path], stdout=subprocess.PIPE) as writer:
        try:
            assert writer.stdout.readline().strip() == b"writing"
        finally:
            writer.kill()
    assert path.read_bytes() == whole


def test_two_processes_share_an_empty_cache(tmp_path):
    model, bundles = tiny.saved(tiny.dense(), tmp_path), [tmp_path / "a.rfz", tmp_path / "b.rfz"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = os.environ | {"RIDGEFUSE_CACHE": str(tmp_path / "cache")}
    racers = [
        subprocess.Popen([sys.executable, "-c", RACER, model, b], env=environment, **pipes) for b in bundles
    ]
    with racers[0], racers[1]:
        assert [racer.stdout.readline().strip() for racer in racers] == [b"ready"] * 2
        for racer in racers:
            racer.stdin.close()
    assert [racer.returncode for racer in racers] == [0, 0]
    assert [len(list((tmp_path / "cache" / shelf).iterdir())) for shelf in ("plans", "weights")] == [1, 1]
    assert read_bundle(bundles[0])[0].image.spirv
    assert bundles[0].read_bytes() == bundles[1].read_bytes()


def test_a_fresh_machine_without_glslc_runs_a_bundle_even_once_its_cache_is_damaged(tmp_path):
    rf.compile(tiny.dense(), "portable").save(tmp_path / "m.rfz")
    np.save(tmp_path / "x.npy", tiny.rows())
    words = "run", tmp_path / "m.rfz", "--input", f"x={tmp_path / 'x.npy'}", "-o", tmp_path / "y.npy"
    for _ in range(2):
        ran = ridgefuse(*words, PATH="", RIDGEFUSE_CACHE=str(tmp_path / "cache"))
        assert ran.returncode == 0, ran.stderr
        np.testing.assert_allclose(np.load(tmp_path / "y.npy"), tiny.dense_result(tiny.rows()), atol=1e-5)
        (tmp_path / "y.npy").unlink()
        entries = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
        assert entries
        for path in entries:
            path.write_bytes(path.read_bytes()[:-3] + b"bad")
