"""float64 and int64 in 32 bits: right, or an error."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ridgefuse as rf
from tests.importer.harness import assert_same, build, check_text, noise, reference, run

REALS = {
    "d": noise(3, 4, dtype="float64") + 1.7e9,
    "f": noise(3, 4),
    "b": np.uint8([0, 3, 200, 255]),
    "i": np.array([4, 0, 2]),
}
DOUBLES = {"w": noise(500, 4, dtype="float64"), "tenth": 0.1, "half": 0.5, "tiny": 1e-50, "lowest": -1e300}
MASKED = {"x": np.arange(-4, 4).reshape(2, 4), "m": np.array([[1, 0, 1, 0], [0, 1, 1, 0]], bool)}
SENTINELS = {"low": -(2**63), "high": 2**63 - 1, "other": -(2**40), "axis": [1], "one": 1}
WORDS = st.integers(-(2**31), 2**31 - 1)


@pytest.mark.parametrize(
    "body",
    [
        "t = Gather(w, i)",
        "g = Gather(w, i) t = Mul(g, tenth)",
        "s = Transpose(d) a = Abs(s) m = ReduceMax(a) t = Div(m, tenth)",
        "c = Cast<to=11>(b) s = Sub(c, half) t = Mul(s, tenth)",
        "c = Cast<to=11>(f) t = Exp(c)",
        "c = Cast<to=11>(f) l = Less(c, half) t = Where(l, d, lowest)",
    ],
)
def test_float64_that_stays_within_float32s_rounding(body):
    check_text(f"{body} y = Cast<to=1>(t)", REALS, DOUBLES, rtol=3e-7, atol=0)


def test_an_exact_float64_output():
    check_text("c = Cast<to=11>(f) y = Neg(c)", REALS, rtol=0, atol=0)


@pytest.mark.parametrize(
    "body",
    [
        "[it] t = Sub(d, d)",
        "[it] t = Less(d, half)",
        "[it] t = Cast<to=7>(d)",
        "[it] t = Floor(d)",
        "[it] t = Sin(d)",
        "[it] t = Mul(d, tiny)",
        "[it] t = Softmax(d)",
        "[it] t = LayerNormalization(d, d)",
        "s = Mul(d, tenth) [it] t = Mul(s, d)",
        "c = Cast<to=11>(f) [it] t = ReduceSum(c)",
        "c = Cast<to=11>(i) [it] t = Cast<to=7>(c)",
    ],
)
def test_other_float64_arithmetic_is_refused_by_name(body):
    with pytest.raises(rf.UnsupportedError, match=r"'it'.*float64"):
        run(build(f"{body} y = Cast<to=1>(t)", REALS, DOUBLES), REALS)


def test_a_float64_weight_past_float32s_range_is_refused():
    model = build("g = Gather(w, i) y = Cast<to=1>(g)", REALS, {"w": np.full(2000, 1e50)})
    with pytest.raises(rf.UnsupportedError, match=r"1e\+50"):
        run(model, REALS)


@pytest.mark.parametrize(
    "body",
    [
        "t = Where(m, x, low) y = ReduceMax(t, axis)",
        "t = Where(m, x, high) s = Transpose(t) r = ReduceMin(s) y = Add(r, one)",
        "t = Where(m, x, low) y = ArgMax<axis=1>(t)",
        "t = Where(m, x, low) y = Equal(t, low)",
        "t = Where(m, x, low) u = Where(m, t, high) y = Less(u, x)",
        "t = Where(m, x, other) y = Max(t, one)",
    ],
)
def test_sentinels(body):
    check_text(body, MASKED, SENTINELS)


@pytest.mark.parametrize(
    ("body", "x"),
    [
        ("y = Identity(t)", 0),
        ("s = Add(t, one) y = ReduceMax(s)", 0),
        ("y = Cast<to=1>(t)", 0),
        ("y = Equal(t, other)", 0),
        ("y = Equal(t, low)", -(2**31)),
    ],
)
def test_a_sentinel_that_would_show_is_an_error(body, x):
    feeds = {**MASKED, "x": np.full((2, 4), x)}
    with pytest.raises(rf.ModelError, match="32 bits"):
        run(build(f"t = Where(m, x, low) {body}", feeds, SENTINELS), feeds)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(WORDS, min_size=4, max_size=4), WORDS.filter(lambda m: abs(m) not in (0, 2**31)), WORDS)
def test_the_remainder_of_a_product_is_exact(values, divisor, offset):
    feeds = {"x": np.array(values)[:, None], "z": np.array(values)}
    constants = {"k": 2654435761, "c": offset, "m": divisor}
    body = "p = Mul(x, k) s = Add(p, c) a = Mod(s, m) q = Mul(x, z) t = Sub(q, x) b = Mod(t, m)"
    x, z = feeds.values()
    wanted = [(x * 2654435761 + offset) % divisor, (x * z - x) % divisor]
    assert_same(run(build(body, feeds, constants, "a b"), feeds), wanted)


def test_a_hash_that_wraps_needs_a_power_of_two():
    feeds = {"x": np.array([5, -30000, 2**31 - 1]), "z": np.array([7, 50256, -1])}
    body = "[wide] p = Mul(x, k) q = Mul(z, x) h = BitwiseXor(p, q) y = Mod(h, m)"
    check_text(body, feeds, {"k": 6364136223846793005, "m": 1 << 19})
    for text in (body, "[wide] p = Mul(x, k) y = Mod(p, m)", "[wide] y = Mul(x, k)"):
        with pytest.raises(rf.UnsupportedError, match=r"'wide'.*32 bits"):
            run(build(text, feeds, {"k": 6364136223846793005, "m": 1001}), feeds)


@pytest.mark.device
def test_on_the_device(device):
    random = np.random.default_rng(0)
    feeds = {name: random.integers(-(2**31) + 1, 2**31, (50, 40)) for name in "xzm"} | {"d": REALS["d"]}
    body = (
        "p = Mul(x, z) a = Mod(p, m) l = Less(x, z) t = Where(l, x, low) b = ReduceMax(t) c = Cast<to=1>(d)"
    )
    model = build(body, feeds, SENTINELS, "a b c")
    with rf.compile(model) as compiled:
        assert_same(compiled.run(feeds).values(), reference(model, feeds))
        with pytest.raises(rf.InputError, match="32 bits"):
            compiled.run({**feeds, "z": feeds["x"]})
        with pytest.raises(rf.InputError, match="32 bits"):
            compiled.run({**feeds, "d": feeds["d"] * 1e40})
