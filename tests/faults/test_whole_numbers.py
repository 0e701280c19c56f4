"""What is exact in ONNX Runtime is exact here: integer totals, and what a rounding makes of a float."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from ridgefuse.ir.scalar import OPS
from tests.harness import plan_of, run_plan, target_named
from tests.importer.harness import assert_same, build, lower, noise, reference, run

LOW, HIGH = -(2**31), 2**31 - 1
REDUCTIONS = ("ReduceMean", "ReduceSum", "ReduceL1", "ReduceSumSquare", "ReduceProd")
WHOLE = np.arange(1, 600, dtype="float32")


def check_exactly(results, body, feeds, weights=None, outputs="y"):
    model = build(body, feeds, weights, outputs)
    assert_same(results(model, feeds), reference(model, feeds), rtol=0, atol=0)


@pytest.fixture
def on_device(device):
    target = target_named("software", device.info)
    return lambda model, feeds: run_plan(device, plan_of(model, feeds, target), feeds)


def rows_of(length):
    """Rows whose totals are small, at the edges of int32, far past them, and past them only on the way."""
    random = np.random.default_rng(length)
    rows = [random.integers(-size, size, length) for size in (3, 300, 50_000, HIGH)]
    rows += [np.full(length, value) for value in (60_000, -60_001, HIGH, LOW, HIGH // length, LOW // length)]
    rows += [np.repeat([HIGH, -HIGH, -7], -(-length // 2) - (length > 2))[:length]]
    return np.array([np.resize(row, length) for row in rows], "int32")


@pytest.mark.parametrize("length", [1, 2, 3, 9, 1000, 40_000, 300_000])
@pytest.mark.parametrize("name", REDUCTIONS)
def test_an_int32_reduction_does_not_wrap(name, length):
    rows = rows_of(min(length, 9) if name == "ReduceProd" else length)
    check_exactly(run, f"y = {name}(x, a)", {"x": rows}, {"a": [1]})


@pytest.mark.device
@pytest.mark.parametrize(("length", "names"), [(5, REDUCTIONS), (40_000, REDUCTIONS[:2])])
def test_nor_does_it_on_a_device(on_device, length, names):
    body = " ".join(f"y{name} = {name}(x, a)" for name in names)
    check_exactly(on_device, body, {"x": rows_of(length)}, {"a": [1]}, " ".join(f"y{name}" for name in names))


@pytest.mark.device
def test_the_mean_of_int64_needs_no_total_that_fits(on_device):
    check_exactly(on_device, "y = ReduceMean(x, a)", {"x": rows_of(5000).astype("int64")}, {"a": [1]})


@pytest.mark.parametrize(
    "row", [[3, 4], [2**24 + 1, 0], [4097, 4096, 90], [60_000] * 4000, [HIGH, LOW], [0, 0], [46_341, -1]]
)
def test_the_length_of_an_integer_vector(row):
    check_exactly(run, "y = ReduceL2(x)", {"x": np.int32(row)})


def test_the_mean_of_scattered_integers_does_not_wrap():
    feeds = {
        "x": np.int32([HIGH, LOW, 5]),
        "i": np.int64([0, 0, 1]),
        "u": np.int32([HIGH, HIGH - 4, LOW + 1]),
    }
    model = build(
        'y = ScatterElements<reduction="mean">(x, i, u)', feeds, opset=onnx.defs.onnx_opset_version()
    )
    assert run(model, feeds)[0].tolist() == [HIGH - 2, LOW, 5]


@pytest.fixture(params=[-2, 2])
def loosely(request, monkeypatch):
    """Evaluates with a reciprocal and a square root that are off by some ULP, as a device's may be."""

    def loosened(row):
        return replace(row, numpy=lambda *args: row.numpy(*args) * np.float32(1 + request.param * 2.0**-23))

    for name in ("reciprocal", "sqrt"):
        monkeypatch.setitem(OPS, name, loosened(OPS[name]))
    return run


# fmt: off
EXACT = {
    "quotient": ("t = Div(x, w)", WHOLE * 49, np.float32(49)),
    "quotient of two inputs": ("s = Mul(x, x) t = Div(s, x)", WHOLE, np.float32(0)),
    "moved and shifted": ("q = Div(x, w) r = Transpose(q) t = Add(r, w)", WHOLE[None] * 3, np.float32(3)),
    "mean": ("t = ReduceMean(x, w)", np.repeat(WHOLE, 7).reshape(-1, 7), np.int64([1])),
    "pool": (
        "t = AveragePool<kernel_shape=[3], pads=[1,1]>(x)", np.repeat(WHOLE, 5).reshape(1, -1, 5), [0]),
    "root": ("s = Mul(x, x) t = Sqrt(s)", WHOLE, np.float32(0)),
    "length": ("t = ReduceL2(x, w)", np.outer(WHOLE, np.float32([3, 4])), np.int64([1])),
}
# fmt: on
STEPS = "f = Floor(t) c = Ceil(t) y = Cast<to=6>(t) e = Equal(t, f)"


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize(
    "step", ["Floor(t)", "Ceil(t)", "Cast<to=6>(t)", "Greater(t, k)", "Mod<fmod=1>(t, k)"]
)
def test_a_step_sees_an_exact_quotient_or_root(loosely, name, step):
    body, x, w = EXACT[name]
    check_exactly(loosely, f"{body} y = {step}", {"x": x}, {"w": w, "k": np.float32(35)})


@pytest.mark.device
@pytest.mark.parametrize("name", ["quotient", "pool", "length"])
def test_and_does_so_on_a_device(on_device, name):
    body, x, w = EXACT[name]
    check_exactly(on_device, f"{body} {STEPS}", {"x": x}, {"w": w}, "f c y e")


def test_an_exact_quotient_keeps_its_special_values():
    values = np.float32([0, 1, -3, 1e-30, 3e38, -3e38, np.inf, -np.inf, np.nan])
    feeds = {"a": values[:, None], "b": values}
    check_exactly(run, "q = Div(a, b) y = Floor(q) r = Sqrt(b) z = Floor(r)", feeds, outputs="y z")


def test_a_quotient_that_no_step_sees_stays_one_division():
    feeds = {"x": noise(4)}
    graph = lower(build("q = Div(x, w) t = Tanh(q) y = Floor(t)", feeds, {"w": np.float32(3)}), feeds)
    assert str(graph.stages[0].body) == "div(x[i0], 3.0)"


# fmt: off
SCALED = {
    "a blur cast to bytes": (
        "t = Conv(x, w) s = Mul(t, k) y = Cast<to=2>(s)",
        np.random.default_rng(1).integers(0, 256, (1, 1, 24, 24)), np.ones((1, 1, 3, 3)), 1 / 9),
    "two shifts": (
        "t = MatMul(x, w) s = Add(t, k) y = Sub(s, k)", np.ones((3, 4)), np.eye(4), [2.0**25] * 4),
    "a scale that overflows a weight": (
        "t = MatMul(x, w) y = Mul(t, k)", np.full((3, 4), 2**-6), np.full((4, 2), 2), [1, -3.4e38]),
    "an infinite scale": ("t = MatMul(x, w) y = Mul(t, k)", np.ones((3, 4)), np.eye(4), [np.inf] * 4),
}
# fmt: on


@pytest.mark.device
@pytest.mark.parametrize("name", SCALED)
def test_a_scale_or_shift_is_applied_where_the_model_has_it(on_device, name):
    body, x, w, k = SCALED[name]
    check_exactly(on_device, body, {"x": np.float32(x)}, {"w": np.float32(w), "k": np.float32(k)})
