"""`verify --reference`."""

from pathlib import Path

import numpy as np
import pytest

from tests.api import tiny
from tests.optimizer import nets

MATRICES = [nets.matrix(16, 16, seed) for seed in range(3)]
ORIGINAL = nets.chain(*MATRICES, rows=4)
VARIANT = nets.chain(MATRICES[0], np.round(MATRICES[1] * 4) / 4, MATRICES[2], rows=4)
SAMPLES = nets.samples(ORIGINAL, 5)
AGAINST = "--reference original.onnx --inputs samples"


@pytest.fixture(autouse=True)
def files(command):
    tiny.saved(ORIGINAL, Path(), "original.onnx")
    tiny.saved(VARIANT, Path(), "variant.onnx")
    Path("samples").mkdir()
    for number, sample in enumerate(SAMPLES):
        np.savez(f"samples/{number}.npz", **sample)


def check(found):
    assert found["error"] == pytest.approx(nets.error(VARIANT, ORIGINAL, SAMPLES), rel=1e-3)
    answers = [nets.outputs(model, SAMPLES).argmax(-1) for model in (ORIGINAL, VARIANT)]
    assert found["top1_agreement"] == pytest.approx(np.mean(answers[0] == answers[1]))
    assert found["layers"][0]["error"] < 1e-5
    assert max(found["layers"], key=lambda layer: layer["added"])["name"] in ("fc1", "R1")


def test_a_variants_error_and_the_layer_that_adds_it(command):
    check(command(f"verify variant.onnx {AGAINST} --json").json)
    assert "fc1" in command(f"verify variant.onnx {AGAINST}").out


@pytest.mark.device
def test_a_bundles_error_and_the_layer_that_adds_it(command):
    command("compile variant.onnx --target portable --split fc1 --split fc2 -o variant.rfz")
    check(command(f"verify variant.rfz {AGAINST} --json").json)


@pytest.mark.device
def test_planning_options_put_the_model_on_the_device(command):
    found = command(f"verify original.onnx {AGAINST} --precision fp16 --json").json
    assert 1e-5 < found["error"] < 1e-2 and found["engine"] != "ONNX Runtime"


def test_only_a_tolerance_makes_it_fail(command):
    assert "over the tolerance" in command(f"verify variant.onnx {AGAINST} --tolerance 0.01", code=1).err
    assert command(f"verify original.onnx {AGAINST} --tolerance 0 --json").json["ok"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("variant.onnx --inputs samples", "goes with --reference"),
        ("variant.onnx --reference original.onnx", "needs real samples"),
        ("variant.onnx --reference m.onnx --inputs samples", "0.npz' does not fit"),
        (f"m.onnx {AGAINST}", "does not fit"),
    ],
)
def test_bad_requests(command, line, cause):
    assert cause in command(f"verify {line}", code=2).err


@pytest.mark.device
def test_a_quantised_file_is_not_said_to_match_its_original(command):
    nodes = [tiny.node("QuantizeLinear", "x step", "q"), tiny.node("DequantizeLinear", "q step", "y")]
    port = "float32", [8]
    tiny.saved(tiny.model(nodes, {"x": port}, {"y": port}, step=np.float32(3)), Path(), "coarse.onnx")
    out = command("verify coarse.onnx").out
    assert "NOT its original" in out and "verify coarse.onnx --reference" in out
