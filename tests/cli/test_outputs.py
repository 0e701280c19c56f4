"""No output destroys a file of another kind, or one that is being read."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import ridgefuse as rf
from ridgefuse.target.store import resolve_target, save_target
from tests.api import tiny

FIGURES = {"units": 20, "lanes_per_unit": 128, "clock_mhz": 1500, "memory_gb_per_s": 200}
WRITERS = [
    *(f"predict m.onnx --target t4 --{option}" for option in ("html", "csv", "trace", "graph", "roofline")),
    *("explain m.onnx --html", "profile m.onnx --csv", "compare m.onnx --html", "compile m.onnx -o"),
    *(
        "run m.onnx -i x.npy -o",
        "tune m.onnx -o",
        "calibrate -o",
        "calibrate --plot",
        "sweep m.onnx --target t4 -o",
    ),
]


def contents():
    return {
        path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and "cache" not in path.parts
    }


@pytest.fixture
def external(command):
    onnx.save(tiny.dense(), "e.onnx", save_as_external_data=True, location="e.data", size_threshold=0)


@pytest.mark.parametrize("line", WRITERS)
def test_a_file_of_another_kind_is_kept_whatever_its_name(command, line):
    name = "mine.csv" if "sweep" in line else "mine.svg"
    for data in (Path("open.onnx").read_bytes(), json.dumps(FIGURES).encode(), b"name,age\nAda,36\n"):
        Path(name).write_bytes(data)
        before = contents()
        assert name in command(f"{line} {name}", code=2).err
        assert contents() == before


def test_each_output_replaces_its_own_kind_only(command):
    files = {"html": "r.html", "csv": "r.csv", "trace": "r.json", "graph": "r.onnx", "roofline": "r.svg"}
    Path("r.html").touch(0o600)
    for _ in range(2):
        command("predict m.onnx --target t4 --dump d " + " ".join(f"--{o} {f}" for o, f in files.items()))
    assert Path("r.html").stat().st_mode & 0o777 == 0o600
    Path("base.json").write_text(command("predict m.onnx --target t4 --json").out)
    for line in ("predict m.onnx --html r.csv", "predict m.onnx --trace base.json", "calibrate -o base.json"):
        assert "would be lost" in command(line, code=2).err


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_file_that_is_read_is_known_by_any_name(command, link):
    link("x.npy", "alias.npy")
    Path("folder").mkdir()
    for name in ("alias.npy", "folder/../x.npy", Path("x.npy").absolute()):
        assert "already reads" in command(f"run m.onnx -i x.npy -o {name}", code=2).err


def test_two_outputs_cannot_share_a_path(command):
    Path("link").symlink_to("r")
    for options in ("--html r --csv ./r", "--html r --csv link", "--html r --dump r"):
        assert "already reads or writes" in command(f"predict m.onnx {options}", code=2).err


def test_an_output_goes_through_a_link(command):
    Path("link").symlink_to("r.csv")
    command("predict m.onnx --target t4 --csv link")
    assert Path("link").is_symlink() and Path("r.csv").read_text().startswith("name,")


@pytest.mark.parametrize(
    "line", ["compile e.onnx -o", "predict e.onnx --html", "compare m.onnx e.onnx --html"]
)
def test_the_place_of_external_data_is_never_taken(command, external, line):
    Path("e.data").unlink()
    assert "already reads" in command(f"{line} e.data", code=2).err


@pytest.mark.device
def test_python_keeps_to_the_same_rule(command, external):
    Path("card.json").write_text(json.dumps(FIGURES))
    model, before = rf.compile("e.onnx", "portable"), contents()
    for name in ("e.onnx", "e.data", "m.onnx", "card.json", "."):
        with pytest.raises(rf.InputError, match="cannot write"):
            model.save(name)
    with pytest.raises(rf.InputError, match="would be lost"):
        save_target(resolve_target("t4"), "card.json")
    assert contents() == before


@pytest.mark.device
def test_arrays_and_bundles_are_written_again(command):
    np.savez_compressed("out.npz", old=[1])
    for line in (
        "compile m.onnx -o m.rfz",
        "run m.rfz -i x.npy -o out.npz",
        "run m.rfz -i x.npy -o y.npy",
    ) * 2:
        command(line)
    np.testing.assert_array_equal(np.load("out.npz")["y"], np.load("y.npy"))


@pytest.mark.parametrize(
    "place", [shutil.copy, lambda file, name: Path(name).symlink_to(Path(file).absolute())]
)
def test_a_dump_replaces_only_a_dump(command, place):
    Path("d").mkdir()
    Path("notes").write_text("my notes")
    place("notes", "d/00_imported.txt")
    assert "would be lost" in command("predict m.onnx --target t4 --dump d", code=2).err
    assert Path("d/00_imported.txt").read_text() == "my notes"


def test_a_dump_spells_out_control_characters(tmp_path):
    name = "\x1b[2J\r\nforged\u202e"
    proto = tiny.dense(relu_name=name)
    proto.graph.node[1].output[0] = proto.graph.node[2].input[0] = name
    rf.plan(proto, "t4", fusion="none", dump=tmp_path)
    lines = [line for path in tmp_path.iterdir() for line in path.read_bytes().decode().split("\n")]
    assert all(line.isprintable() and not line.startswith("forged") for line in lines)
    assert any(r"\x1b[2J\r\nforged\u202e" in line for line in lines)
