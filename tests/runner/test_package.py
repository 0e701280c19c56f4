"""The installed library, as applications find and use it."""

import os
import re
import subprocess

import numpy as np
import pytest
from onnx import helper

import ridgefuse as rf
from tests.api import tiny
from tests.runner.build import ROOT
from tests.runner.calls import bundle_of, call
from tests.runtime.images import chain

pytestmark = pytest.mark.device
MANUAL = (ROOT / "docs" / "runner.md").read_text()
PROGRAM = re.search(r"```c\n(.*?)```", MANUAL, re.DOTALL)[1]  # it is the first release's, unchanged
CLASSES = ("cat", "traffic light", "kite")


def done(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module", params=["static", "shared"])
def prefix(request, runner, tmp_path_factory):
    """It has been moved since it was installed."""
    folder, built = tmp_path_factory.mktemp(request.param), runner.parent
    if request.param == "shared":
        options = "-DBUILD_SHARED_LIBS=ON", "-DCMAKE_BUILD_TYPE=None"
        done("cmake", "-S", ROOT / "runner", "-B", built := folder / "build", *options)
        done("cmake", "--build", built)
    done("cmake", "--install", built, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def check_program(folder, monkeypatch, *options):
    bundle_of(folder, chain())
    monkeypatch.chdir(folder)
    done("cc", "-Wall", "-Werror", "-xc", "-", "-xnone", *options, input=PROGRAM)
    assert call("./a.out").stdout == "y[0] = 6\n"


def test_the_manuals_program_and_link_line(runner, tmp_path, monkeypatch):
    libraries = re.search(r"`libridgefuse\.a (.*?)`", MANUAL)[1].split()
    check_program(
        tmp_path, monkeypatch, f"-I{ROOT}/runner/include", runner.with_name("libridgefuse.a"), *libraries
    )


def test_pkg_config(prefix, tmp_path, monkeypatch):
    (found,) = prefix.rglob("pkgconfig")
    options = done(
        "pkg-config", "--cflags", "--libs", "ridgefuse", env=os.environ | {"PKG_CONFIG_PATH": str(found)}
    )
    check_program(tmp_path, monkeypatch, *options.split(), f"-Wl,-rpath,{found.parent}")
    assert call(prefix / "bin" / "ridgefuse-run", "--help").returncode == 0
    for library in prefix.rglob("libridgefuse.so"):
        exported = {line.split()[0] for line in done("nm", "-DP", "--defined-only", library).splitlines()}
        header = (prefix / "include" / "ridgefuse.h").read_text()
        assert exported == set(re.findall(r"\b(rf_\w+)\(", header))


def detector():
    nodes = [tiny.node("Conv", "x w", "c"), tiny.node("Reshape", "c shape", "y")]
    weights = np.random.default_rng(0).standard_normal((7, 3, 3, 3), np.float32)
    ports = {"x": ("float32", [1, 3, 8, 8])}, {"y": ("float32", [1, 7, 36])}
    proto = tiny.model(nodes, *ports, w=weights, shape=np.int64([1, 7, 36]))
    helper.set_model_props(proto, {"names": repr(dict(enumerate(CLASSES)))})
    return proto


def likeliest(rows):
    kind, box = np.unravel_index(rows[4:].argmax(), rows[4:].shape)
    return f"{CLASSES[kind]} {rows[4 + kind, box]:.9g} at " + " ".join(f"{x:.9g}" for x in rows[:4, box])


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """A folder with a detector and frames, and the lines that Python's outputs give."""
    folder, frames = tmp_path_factory.mktemp("clip"), np.random.default_rng(0).bytes(5 * 27 * 48 * 4)
    (folder / "frames.raw").write_bytes(frames)
    with rf.compile(detector(), "portable", images={"x": rf.ImageInput("rgba", 48, 27, mean=0.5)}) as model:
        model.save(folder / "model.rfz")
        arrays = np.frombuffer(frames, np.uint8).reshape(5, 1, 27, 48, 4)
        return folder, [likeliest(model.run(frame)["y"][0]) for frame in arrays]


def test_the_example_application_gives_pythons_outputs(prefix, clip, tmp_path):
    folder, expected = clip
    options = f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_C_FLAGS=-Wall -Wextra -Werror"
    done("cmake", "-S", ROOT / "examples" / "camera", "-B", tmp_path, *options)
    done("cmake", "--build", tmp_path)
    run = (tmp_path / "camera", folder / "model.rfz", folder / "frames.raw", tmp_path / "cache")
    for way in ((), ("--record",)):
        result = call(*run, *way)
        assert result.stdout.splitlines() == expected and len(set(expected)) == 5
        assert "Running the plan for portable" in result.stderr and "warning" not in result.stderr
