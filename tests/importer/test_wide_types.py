"""int64 and float64 with all their bits, and int64 in one word where that is sure to hold it."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import ridgefuse as rf
from ridgefuse.ir.expr import Expr
from ridgefuse.ir.node import walk
from tests.harness import plan_of, run_plan, target_named
from tests.importer.harness import assert_same, build, check_text, lower, noise, reference, run

REALS = {"d": noise(3, 4, dtype="float64") + 1.7e9, "f": noise(3, 4), "i": np.array([4, 0, 2])}
DOUBLES = {"w": noise(500, 4, dtype="float64") * 1e50, "start": 1.7e9, "day": 86400.0, "axis": [1]}
MASKED = {"x": np.arange(-4, 4).reshape(2, 4) << 40, "m": np.array([[1, 0, 1, 0], [0, 0, 0, 0]], bool)}
SENTINELS = {"low": -(2**63), "high": 2**63 - 1, "axis": [1], "k": 6364136223846793005, "prime": 2**61 - 1}
FUNCTIONS = {
    **{
        name: getattr(np, name.lower())
        for name in ["Exp", "Log", "Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh"]
    },
    **{name: getattr(np, f"arc{name[1:]}") for name in ["Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh"]},
    **{"Erf": special.erf, "Sigmoid": special.expit, "Expm1": np.expm1, "Log1p": np.log1p},
}
_SIZES = np.concatenate([np.logspace(-300, 308, 60), np.linspace(0, 7, 141), [5e-324, 1 + 1e-9, 700, 1.7e9]])
ARGUMENTS = np.float64([*_SIZES, *-_SIZES, np.inf, -np.inf, np.nan])


@pytest.fixture(params=["minimum", "gpu"])
def on_device(request, device):
    target = target_named(request.param, device.info)
    return lambda model, feeds: run_plan(device, plan_of(model, feeds, target), feeds)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_of_float64(name):
    x = ARGUMENTS[~(abs(ARGUMENTS) > 6e9) | np.isinf(ARGUMENTS) | (name not in ("Sin", "Cos", "Tan"))]
    with np.errstate(all="ignore"):
        want = FUNCTIONS[name](x)
    model = build(f"y = {name}(x)", {"x": x}, opset=onnx.defs.onnx_opset_version())
    assert_same(run(model, {"x": x}), [want], rtol=4e-15, atol=1e-307)


def test_powers_of_float64():
    values = np.float64([0, 0.3, 0.5, 1, 2, 3, 10, 17.25, np.inf])
    a, b = np.meshgrid([*values, *-values, np.nan], [*values, *-values, np.nan])
    with np.errstate(all="ignore"):
        assert_same(
            run(build("y = Pow(a, b)", {"a": a, "b": b}), {"a": a, "b": b}), [a**b], rtol=3e-14, atol=0
        )
    check_text(
        "y = Pow(a, b)", {"a": np.float64([2, 3, -7, 10]), "b": np.float64([10, 2, 5, 9])}, rtol=0, atol=0
    )


@pytest.mark.parametrize("node", ["Sin(x)", "Mod<fmod=1>(x, day)"])
def test_what_is_too_large_to_reduce_is_an_error(node):
    feeds = {"x": np.float64([1, 1e30])}
    with pytest.raises(rf.ModelError, match="float64 angle"):
        run(build(f"y = {node}", feeds, DOUBLES), feeds)


def test_a_formula_that_would_lose_float64s_digits_is_refused_by_name():
    model = build("[it] y = Cast<to=17>(d)", REALS)
    with pytest.raises(rf.UnsupportedError, match=r"'it'.*float32's digits"):
        run(model, REALS)


@pytest.mark.device
def test_float64_on_the_device(on_device):
    body = """a = Sub(d, start) t = Mod<fmod=1>(d, day) b = Cast<to=1>(t) c = Cast<to=7>(d) e = Gather(w, i)
        s = Transpose(a) g = MatMul(d, s) h = Softmax(a) j = CumSum(d, one) k = ReduceSum(z)"""
    feeds = REALS | {"z": noise(3000, dtype="float64")}
    model = build(body, feeds, DOUBLES | {"one": 1}, "a b c e g h j k")
    assert_same(on_device(model, feeds), reference(model, feeds), rtol=1e-13, atol=0)


@pytest.mark.device
def test_float64_arithmetic_reaches_outputs_that_share_words(on_device):
    feeds = {"z": noise(5, 21, dtype="float64") * 3}
    model = build("a = Mul(z, z) b = Cast<to=2>(a) c = Greater(a, z)", feeds, outputs="b c")
    assert_same(on_device(model, feeds), reference(model, feeds), 0, 0)


@pytest.mark.device
def test_int64_on_the_device(on_device):
    feeds = MASKED | {"z": np.random.default_rng(0).integers(-(2**52), 2**52, (40, 2000))}
    body = """a = Where(m, x, low) b = ReduceMax(a, axis) p = Mul(z, k) h = BitwiseXor(p, z) c = Mod(h, prime)
        d = ReduceSum(z, axis) e = ArgMin<axis=1>(z) f, g = TopK(x, axis) j = Transpose(z)
        n = Cast<to=1>(x)"""
    model = build(body, feeds, SENTINELS, "a b c d e f g j n")
    wanted = reference(model, feeds)
    wanted[3] = feeds["z"].sum(1, keepdims=True)
    assert_same(on_device(model, feeds), wanted, 0, 0)


@pytest.mark.device
def test_an_index_is_not_wrapped_into_range(on_device):
    feeds = {"i": np.array([0, 2**32 + 1])}
    with pytest.raises(rf.InputError, match="out of range"):
        on_device(build("y = Gather(w, i)", feeds, {"w": noise(5)}), feeds)


def test_the_mean_of_timestamps_is_exact():
    x = np.int64([[2**63 - 1, 2**63 - 3, 2**63 - 8], [-(2**63), -(2**63), 5 - 2**63]])
    (got,) = run(build("y = ReduceMean(x, axis)", {"x": x}, SENTINELS), {"x": x})
    assert got.ravel().tolist() == [2**63 - 4, 2 - 2**63]


def test_positions_and_counts_take_one_word():
    body = """a = ArgMax<axis=1>(f) q = Div(a, two) r = Mod(a, two) s = Add(q, r) c = Cast<to=7>(m)
        n = CumSum(c, one) t = Mul(n, table) p = Add(t, s) y = Gather(w, p)"""
    feeds = {"f": noise(2, 9), "m": MASKED["m"]}
    constants = {"two": 2, "one": 1, "table": np.arange(4), "w": noise(40)}
    check_text(body, feeds, constants)
    nodes = walk(stage.body for stage in lower(build(body, feeds, constants), feeds).stages)
    assert "int64" not in {node.dtype for node in nodes if isinstance(node, Expr)}


OPERATORS = st.sampled_from(["Add", "Sub", "Mul", "Div", "Mod", "Max", "Min", "BitwiseAnd", "BitwiseXor"])
NUMBERS = st.sampled_from([1, 3, -2, 255, 65536, 2**24, 2**31 - 1, -(2**31), 2**31, 2**40])


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from(["int8", "uint16", "int32"]), st.lists(st.tuples(OPERATORS, NUMBERS), max_size=4))
def test_narrowing_changes_no_value(dtype, steps):
    feeds = {"x": np.array([np.iinfo(dtype).min, 0, 1, np.iinfo(dtype).max], dtype)}
    chain = " ".join(f"t{n + 1} = {name}(t{n}, c{n})" for n, (name, _) in enumerate(steps))
    body = f"t0 = Cast<to=7>(x) {chain} y = Neg(t{len(steps)})"
    check_text(body, feeds, {f"c{n}": number for n, (_, number) in enumerate(steps)})
