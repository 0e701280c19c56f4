import json
import shutil
from pathlib import Path

import onnx
import pytest


def test_a_bundle_is_predicted_as_stored_or_on_another_target(command):
    command("compile m.onnx --target portable -o m.rfz")
    planned, stored = (
        command(f"predict {what} --json").json for what in ("m.onnx --target portable", "m.rfz")
    )
    assert stored == planned
    other = command("predict m.rfz --target t4 --json --html p.html --graph g.onnx").json
    assert other["target"]["name"] == "t4" and other["predicted_ms"] != stored["predicted_ms"]
    assert [k["schedule"] for k in other["kernels"]] == [k["schedule"] for k in stored["kernels"]]
    assert "already planned, so --precision" in command("predict m.rfz --precision fp16", 2).err


def test_a_bundle_is_not_predicted_where_it_cannot_run(command):
    command("compile m.onnx --target t4 -o m.rfz")
    assert "cannot run on" in command("predict m.rfz --target portable", 2).err


def test_compare_takes_several_sizes_and_a_budget(command):
    line = "compare open.onnx --target t4,h100 --dim batch=1,1000000 --budget-ms 0.5 --json"
    rows = command(line).json["rows"]
    assert [(row["label"], row["verdict"]) for row in rows] == [
        ("batch=1 t4", "meets"),
        ("batch=1 h100", "meets"),
        ("batch=1000000 t4", "misses"),
        ("batch=1000000 h100", "misses"),
    ]
    alone = command("predict open.onnx --target t4 --dim batch=1000000 --json").json
    assert rows[2]["run_ms"] == alone["run_ms"]
    assert "positive number" in command("compare m.onnx --target t4 --budget-ms 0", 2).err


def test_compare_tells_models_of_one_name_apart(command):
    Path("new").mkdir()
    Path("new/m.onnx").write_bytes(Path("m.onnx").read_bytes())
    rows = command("compare m.onnx new/m.onnx --target t4 --json").json["rows"]
    assert [row["label"] for row in rows] == ["m.onnx", str(Path("new/m.onnx"))]


def test_a_failed_baseline_names_the_layers_that_grew(command):
    line = "predict m.onnx --target t4 --fusion none"
    baseline = command(f"{line} --json").json
    first, *others = baseline["kernels"]
    first["predicted_ms"] /= 10
    baseline["predicted_ms"] = sum(kernel["predicted_ms"] for kernel in baseline["kernels"])
    Path("b.json").write_text(json.dumps(baseline))
    grown = command(f"{line} --baseline b.json", 1).err.partition("The layers that grew: ")[2]
    assert grown.startswith(f"{first['nodes'][0]} (") and grown.count("→") == 1 and others


@pytest.mark.device
def test_a_profiles_gains_keep_its_target_and_the_shapes_of_its_inputs(command, calibrations):
    gains = command("profile open.onnx -i x.npy --target portable --runs 1 --gains --json").json["gains"]
    (larger,) = (gain for gain in gains if "batch" in gain["name"])
    again = command(f"{larger['command'].removeprefix('ridgefuse ')} --json").json
    assert again["run_ms"] == pytest.approx(4 * larger["run_ms"])


def test_a_bundle_of_format_1_gives_every_report(command):
    shutil.copy(Path(__file__).parents[1] / "compatibility/format1/portable.rfz", "old.rfz")
    files = "--html r.html --csv r.csv --trace r.json --graph r.onnx --roofline r.svg"
    for target in ("", "--target t4"):
        assert "of the time goes on" in command(f"predict old.rfz {target} {files}").out
        onnx.checker.check_model("r.onnx", full_check=True)
