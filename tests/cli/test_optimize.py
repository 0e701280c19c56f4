from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.api import tiny
from tests.optimizer import nets

MODEL = nets.chain(nets.matrix())
MODEL.graph.node[0].name = "<b>fc\x1b[2J"
LINE = "optimize net.onnx --target adreno-740 --inputs samples --max-error 0.03"


@pytest.fixture(autouse=True)
def files(command):
    tiny.saved(MODEL, Path(), "net.onnx")
    Path("samples").mkdir()
    for number, sample in enumerate(nets.samples(MODEL)):
        np.savez(f"samples/{number}.npz", **sample)
    Path("samples/._0.npz").write_text("what macOS leaves")
    Path("samples/README.txt").write_text("where they came from")


def test_it_writes_a_model_and_a_page_and_may_replace_both(command):
    ran = command(f"{LINE} -o out.onnx --html out.html")
    assert "held-out" in ran.out and "of its time" in ran.out and "\x1b" not in ran.out
    assert "calibrating ..." in ran.err
    page = Path("out.html").read_text(encoding="utf-8")
    assert "<svg" in page and "&lt;b&gt;fc" in page and "<b>fc" not in page
    found = command(f"{LINE} -o out.onnx --html out.html --json").json
    assert found["speedup"] > 1 and found["samples"] == {"fitting": 4, "judging": 2, "held_out": 2}
    predicted = command("predict out.onnx --target adreno-740 --json").json
    assert predicted["predicted_ms"] == pytest.approx(found["predicted_ms"])
    assert nets.error(onnx.load("out.onnx"), MODEL) == pytest.approx(found["error"], rel=0.2)


@pytest.mark.parametrize("output", ["net.onnx", "m.onnx", "samples/0.npz"])
def test_no_other_file_is_replaced_and_no_work_is_done_first(command, output):
    before = Path(output).read_bytes()
    assert "..." not in command(f"{LINE} -o {output}", code=2).err
    assert Path(output).read_bytes() == before


def test_a_sample_that_does_not_fit_is_named(command):
    np.savez("samples/odd.npz", x=np.ones((512, 5), "f"))
    assert "odd.npz' does not fit" in command(f"{LINE} -o out.onnx", code=2).err
    assert not Path("out.onnx").exists()


@pytest.mark.parametrize(
    ("folder", "cause"), [("absent", "does not exist"), ("x.npy", "is not a folder"), ("empty", "no samples")]
)
def test_a_folder_that_gives_no_samples(command, folder, cause):
    Path("empty").mkdir()
    assert cause in command(f"{LINE.replace('samples', folder)} -o out.onnx", code=2).err
