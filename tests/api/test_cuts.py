"""Fixed inputs and chosen outputs, from Python and from the shell."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from onnx import parser

import ridgefuse as rf
from tests.api import tiny
from tests.cli.conftest import command

__all__ = ["command"]

X = np.arange(-4, 4, dtype=np.float32).reshape(2, 4)
# Like a merged decoder: one branch reads a past of open length. After it comes what nobody can run.
SWITCH = """<ir_version: 8, opset_import: ["": 17, "my": 1]>
    g (float[2, 4] x, float[past, 4] old, bool[1] cached, int64[2] to, float[k] knob) => (float y, float z) {
        [act] r = Relu(x)
        b = If(cached) <
            then_branch = a () => (float[?, 4] j) { j = Concat<axis=0>(old, r) },
            else_branch = b () => (float[?, 4] n) { n = Neg(r) }
        >
        y = Reshape(b, to)
        [odd] z = my.Thing(y, knob)
    }"""
FIXED = "--value cached=false --value to=[4,-1] --keep y"
EXPECTED = -np.maximum(X, 0).reshape(4, 2)


@pytest.fixture
def switch(command, tmp_path):
    np.save("x.npy", X)
    return tiny.saved(parser.parse_model(SWITCH), tmp_path, "s.onnx")


def test_what_is_not_needed_is_dropped(switch):
    graph = rf.load(switch, values={"cached": False, "to": [4, -1]}, outputs="y")
    assert (graph.inputs, graph.outputs) == ({"x": (2, 4)}, {"y": (4, 2)})
    other = rf.load(switch, dims={"past": 3, "k": 1}, values={"cached": 1}, outputs=["b", "r"])
    assert (list(other.inputs), other.outputs) == (["x", "old"], {"b": (5, 4), "r": (2, 4)})
    plan = rf.plan(graph, "t4", outputs=["r"])
    assert [node.name for node in plan.nodes] == ["act"] and not plan.unsupported
    assert rf.plan(plan, outputs="y").to_json()["values"] == {"cached": "false", "to": "[4,-1]"}


@pytest.mark.device
def test_a_run_may_repeat_a_fixed_value_but_not_change_it(switch):
    model = rf.compile(switch, values={"cached": False, "to": [4, -1]}, outputs=["y"])
    model.save("s.rfz")
    whole = {"x": X, "old": X, "cached": np.array([False]), "to": np.int32([4, -1]), "knob": [1.0]}
    for each in (model, rf.open("s.rfz")):
        for inputs in (X, whole):
            np.testing.assert_array_equal(each.run(inputs)["y"], EXPECTED)
        with pytest.raises(rf.InputError, match=r"'cached' was fixed at false.*given true"):
            each.run(whole | {"cached": [True]})


@pytest.mark.device
def test_the_cache_tells_values_and_outputs_apart(switch):
    for cached, outputs in ((False, "b"), (True, "b"), (True, "r")):
        model = rf.compile(switch, dims={"past": 2}, values={"cached": cached}, outputs=outputs)
        r = np.maximum(X, 0)
        expected = r if outputs == "r" else np.concatenate([X, r]) if cached else -r
        np.testing.assert_array_equal(model.run({"x": X, "old": X})[outputs], expected)


@pytest.mark.device
def test_a_session_describes_what_is_left(switch):
    session = rf.InferenceSession(switch, outputs=["r"])
    described = [(a.name, a.type, a.shape) for a in (*session.get_inputs(), *session.get_outputs())]
    assert described == [("x", "tensor(float)", [2, 4]), ("r", "tensor(float)", [2, 4])]


@pytest.mark.device
def test_every_command_takes_both_options(command, switch, calibrations):
    for line in ("predict", "explain", "compare", "compile -o s.rfz"):
        document = command(f"{line} s.onnx {FIXED} --target portable --json").json
        assert document.get("rows", [document])[0]["keep"] == ["y"]
    for line in ("verify", "profile --runs 2", "tune --candidates 2"):
        command(f"{line} s.onnx {FIXED}")
    assert command("verify s.onnx --keep r --json").json["outputs"][0]["name"] == "r"
    for line in ("s.rfz", f"s.onnx {FIXED}"):
        command(f"run {line} -i x.npy -o y.npy")
        np.testing.assert_array_equal(np.load("y.npy"), EXPECTED)
    assert "--keep does not apply" in command("run s.rfz -i x.npy --keep y", code=2).err


def test_a_sweep_keeps_a_row_for_each_cut(command, switch):
    for options in (FIXED, "--keep r", FIXED):
        command(f"sweep s.onnx {options} --target t4 --workers 1 -o rows.csv")
    _, first, second = Path("rows.csv").read_text().splitlines()
    assert first.endswith('"cached=false to=[4,-1]",y,false') and second.endswith(",,r,false")


@pytest.mark.parametrize(
    "options",
    [
        "--value cached=0,to=4,-1",
        "--value 'cached = False' --value 'to=(4, -1)'",
        "--value cached=FALSE --value to=to.npy",
        "--value both.npz",
    ],
)
def test_values_as_people_type_them(command, switch, options):
    np.save("to.npy", np.int32([4, -1]))
    np.savez("both.npz", to=[4, -1], cached=False)
    document = command(f"predict s.onnx {options} --keep 'y, r' --target t4 --json").json
    assert (document["values"], document["keep"]) == ({"cached": "false", "to": "[4,-1]"}, ["y", "r"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--value cache=1", "no input named 'cache'"),
        ("--value cached=maybe", "flag=true"),
        ("--value cached", "flag=true"),
        ("--value cached=2", "must be bool"),
        ("--value cached=1 --value cached=0", "two different values"),
        ("--value to=4", "must have the shape [2]"),
        ("--value knob=1e60", "cannot hold"),
        ("--value to=absent.npy", "cannot read"),
        ("--keep act", "a node, which gives 'r'"),
        ("--keep j", "no tensor named 'j'"),
    ],
)
def test_wrong_values_and_names(command, switch, options, cause):
    assert cause in command(f"predict s.onnx {options} --target t4", code=2).err


def test_a_baseline_of_another_cut_is_refused(command, switch):
    Path("b.json").write_text(command(f"predict s.onnx {FIXED} --target t4 --json").out)
    command(f"predict s.onnx {FIXED} --target t4 --baseline b.json")
    for other in (FIXED.replace("keep y", "keep b"), FIXED.replace("[4,", "[2,")):
        assert "was made with" in command(f"predict s.onnx {other} --target t4 --baseline b.json", code=2).err


def test_a_refusal_says_where_to_cut_and_predict_totals_what_is_before(command, tmp_path):
    nodes = [tiny.node("MatMul", "x w", "it's"), tiny.node("Exp", "x", "skip")]
    nodes += [tiny.node("Mystery", "it's", f"m{n}", domain="custom") for n in range(9)]
    nodes += [tiny.node("Add", "m0 skip", "y"), tiny.node("Neg", "x", "other")]
    outputs = dict.fromkeys(("y", "other"), ("float32", None))
    tiny.saved(tiny.model(nodes, {"x": ("float32", [2, 8])}, outputs, w=tiny.WEIGHTS), tmp_path, "r.onnx")
    refusal = command("compile r.onnx --target t4 -o r.rfz", code=2).err
    assert refusal.count("Mystery") == 1 and "and 4 more" in refusal and "'Y'" not in refusal
    advice = refusal[refusal.index("--keep") :]
    assert shlex.split(advice)[1::2] == ["other", "it's", "skip"]
    partial, cut = (command(f"predict r.onnx --target t4 --json {each}").json for each in ("", advice))
    assert partial["partial"] and not cut["partial"] and partial["flops"] == cut["flops"] > 0
