import numpy as np
import pytest

import ridgefuse as rf
from ridgefuse.cli.options import parse_dimensions, parse_shapes
from tests.api import tiny


@pytest.mark.parametrize(
    ("text", "pairs"),
    [
        ("n=3,m=2", [("n", 3), ("m", 2)]),
        ("n = 3, m = 2", [("n ", 3), ("m ", 2)]),
        ("n=3 x=2", [("n", 3), ("x", 2)]),
        ("n=1,2;m=3,", [("n", 1), ("n", 2), ("m", 3)]),
        ("max(a, b)=c=3", [("max(a, b)=c", 3)]),
    ],
)
def test_dimensions_as_people_type_them(text, pairs):
    assert parse_dimensions(text) == pairs


@pytest.mark.parametrize(
    ("text", "pairs"),
    [
        ("x=3 x 256", [("x", (3, 256))]),
        ("3 256", [("", (3, 256))]),
        ("a=1,3,x=(2, 4),0=[5]", [("a", (1, 3)), ("x", (2, 4)), ("0", (5,))]),
        ("scalar=", [("scalar", ())]),
    ],
)
def test_shapes_as_people_type_them(text, pairs):
    assert parse_shapes(text) == pairs


@pytest.mark.parametrize("text", ["", "n", "n=", "=3", "n=3,m", "n=3,m=", "n=-1", "n=1.5", "n=3 4"])
def test_a_dimension_that_is_not_whole_is_refused(text):
    with pytest.raises(rf.InputError, match="--dim takes"):
        parse_dimensions(text)


def test_an_option_may_be_repeated_with_the_same_value(command):
    assert command("predict m.onnx --target t4 --target t4 --json --json").json["target"]["name"] == "t4"


@pytest.mark.device
@pytest.mark.parametrize("how", ["one.npz", "x=one.npz", "'x = x.npy'"])
def test_an_only_input_takes_an_only_array(command, how):
    np.savez("one.npz", tiny.rows())
    command(f"run m.onnx -i {how} -o y.npy")
    np.testing.assert_allclose(np.load("y.npy"), tiny.dense_result(tiny.rows()), atol=1e-5)


@pytest.mark.device
def test_fast_math_reaches_the_plan_and_the_caches_key(command, own_cache):
    for flag in ("", "--fast-math"):
        for line in ("predict m.onnx", "explain m.onnx", "compile m.onnx -o m.rfz"):
            assert command(f"{line} --target portable --json {flag}").json["options"]["fast_math"] == bool(
                flag
            )
    assert len(list((own_cache / "plans").iterdir())) == 2
    rows = command("compare m.onnx --target t4 --json --fast-math").json["rows"]
    assert all(row["options"]["fast_math"] for row in rows)
    plan = rf.plan("m.onnx", "t4", fast_math=True)
    models = rf.compile(plan), rf.InferenceSession("m.onnx", fast_math=True).model
    assert all(model._variants.options.fast_math for model in models)
    assert not rf.plan(plan, fast_math=False).to_json()["options"]["fast_math"]
    with pytest.raises(rf.InputError, match="True or False"):
        rf.plan(plan, fast_math="no")
