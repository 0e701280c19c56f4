"""Types that kernels carry in others, beside numpy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import ridgefuse as rf
from ridgefuse.cli.arrays import write_outputs
from tests.importer.harness import assert_same, build, lower, noise, run

FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
FLOATS = ["bfloat16", *FLOAT8, "float4_e2m1fn"]
WORDS = np.uint32([0, 1, 2, 7, 31, 32, 65537, 2**24 + 1, 2**31 - 1, 2**31, 2**31 + 129, 2**32 - 1])
LONG_WORDS = np.uint64([0, 1, 7, 63, 64, 2**32, 2**53 + 1, 2**63 - 1, 2**63, 2**63 + 2**39 + 1, 2**64 - 1])


@pytest.fixture(params=["numpy", pytest.param("device", marks=pytest.mark.device)])
def engine(request):
    if request.param == "numpy":
        return run
    request.getfixturevalue("device")
    return lambda model, feeds: rf.backend.run_model(model, list(feeds.values()))


def number(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def every(dtype):
    return np.arange(1 << ml_dtypes.finfo(dtype).bits).astype(f"u{np.dtype(dtype).itemsize}").view(dtype)


def assert_same_floats(got, want):
    with np.errstate(invalid="ignore"):
        want = want.astype("float32")
    np.testing.assert_array_equal(got, want, strict=True)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_cast_rounds_every_tie_to_even_and_saturates_if_asked(engine, dtype):
    with np.errstate(all="ignore"):
        values = np.unique(every(dtype).astype("float32"))
        values = values[np.isfinite(values)]
        values = np.append(values, [values[-1] - values[-2] + values[-1], 1e30]).astype("float32")
        ties = values[:-1] / 2 + values[1:] / 2
        x = np.concatenate([values, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
        x = np.concatenate([x, -x, np.float32([np.inf, -np.inf, np.nan, 1e-30, -1e-30])])
        x = x[(x == 0) | ~(np.abs(x) < 2e-38)]  # a driver may flush these
        most = float(ml_dtypes.finfo(dtype).max) if dtype in FLOAT8 else np.inf
        wanted = x.astype(dtype), np.clip(x, -most, most).astype(dtype)
    to = number(dtype)
    body = f"p = Cast<to={to}, saturate=0>(x) q = Cast<to={to}>(x) a = Cast<to=1>(p) b = Cast<to=1>(q)"
    for got, want in zip(
        engine(build(body, {"x": x}, outputs="a b", opset=24), {"x": x}), wanted, strict=True
    ):
        assert_same_floats(got, want)


@pytest.mark.parametrize("dtype", [*FLOATS, "float8_e8m0fnu"])
def test_weights_stay_as_their_bits_and_every_one_is_read_right(engine, dtype):
    table = every(dtype)
    feeds = {"i": np.arange(table.size)}
    model = build("g = Gather(w, i) y = Cast<to=1>(g)", feeds, {"w": table}, opset=24)
    if dtype != "bfloat16":  # Gather does not take these
        model = build("g = Cast<to=1>(w) y = Gather(g, i)", feeds, {"w": np.tile(table, 100)}, opset=24)
    assert [np.dtype(tensor.dtype).itemsize for tensor in lower(model, feeds).constants] == [table.itemsize]
    assert_same_floats(engine(model, feeds)[0], table)


@pytest.mark.parametrize(
    ("mode", "saturate", "powers"),
    [
        ("up", 1, [-127, 0, 1, 1, 127, 127]),
        ("down", 1, [-127, 0, 0, 0, 127, 127]),
        ("nearest", 0, [np.nan, 0, 0, 1, np.nan, np.nan]),
    ],
)
def test_powers_of_two(mode, saturate, powers):
    feeds = {"x": np.float32([0, 1, 1.49, 1.5, 3e38, np.inf])}
    body = f'p = Cast<to=24, round_mode="{mode}", saturate={saturate}>(x) y = Cast<to=1>(p)'
    assert_same_floats(run(build(body, feeds, opset=24), feeds)[0], np.exp2(powers))


@pytest.mark.parametrize("dtype", ["int4", "uint4", "int2", "float4_e2m1fn", "float8_e4m3fn"])
def test_a_product_by_blocks_of_small_weights(engine, dtype):
    feeds = {"x": noise(3, 64)}
    constants = {"w": (2 * noise(64, 40)).astype(dtype), "s": noise(4, 40), "z": noise(4, 40).astype(dtype)}
    body = "d = DequantizeLinear<axis=0, block_size=16>(w, s, z) y = MatMul(x, d)"
    model = build(body, feeds, constants, opset=25)
    assert {np.dtype(t.dtype).itemsize for t in lower(model, feeds).constants if t.shape == (64, 40)} == {1}
    w, scale, zero = (array.astype("float32") for array in constants.values())
    assert_same(engine(model, feeds), [feeds["x"] @ ((w - zero.repeat(16, 0)) * scale.repeat(16, 0))])


@pytest.mark.parametrize("dtype", ["int4", "uint4", "int2", "uint2", "float4_e2m1fn", *FLOAT8])
@pytest.mark.parametrize("real", ["float32", "bfloat16"])
def test_quantising_by_blocks(dtype, real):
    feeds = {"x": (40 * noise(6, 50) ** 3).astype(real)}
    constants = {"s": (0.1 + np.abs(noise(6, 5))).astype(real), "z": np.zeros((6, 5), dtype)}
    model = build("y = QuantizeLinear<block_size=10>(x, s, z)", feeds, constants, opset=25)
    assert_same(run(model, feeds), ReferenceEvaluator(model).run(None, feeds))


def test_bfloat16_is_rounded_after_each_node(engine):
    x, w = noise(5, 40, dtype="bfloat16"), noise(40, 30, dtype="bfloat16")
    model = build("a = Mul(x, x) b = Sub(a, x) y = MatMul(x, w)", {"x": x}, {"w": w}, "b y")
    difference, product = engine(model, {"x": x})
    assert_same_floats(difference.astype("float32"), x * x - x)
    assert_same([product], [(x.astype("float32") @ w.astype("float32")).astype("bfloat16")])


@pytest.mark.parametrize("words", [WORDS, LONG_WORDS], ids=["uint32", "uint64"])
def test_an_unsigned_type_over_its_whole_range(engine, words):
    a, b = np.meshgrid(words, words[1:])
    half = 2.0 ** (8 * words.itemsize - 1)
    floats = np.float32([0, 3.9, half, 2 * half * (1 - 2.0**-24)])
    wanted = {
        "Add(a, b)": a + b,
        "Sub(a, b)": a - b,
        "Mul(a, b)": a * b,
        "Div(a, b)": a // b,
        "Mod(a, b)": a % b,
        "Less(a, b)": a < b,
        "GreaterOrEqual(a, c)": a >= words[-2],
        "Max(a, b)": np.maximum(a, b),
        "Sign(a)": np.sign(a),
        'BitShift<direction="RIGHT">(a, b)': a >> b,
        'BitShift<direction="LEFT">(a, b)': a << b,
        "Cast<to=1>(a)": a.astype("float32"),
        "Cast<to=11>(a)": a.astype("float64"),
        "Cast<to=7>(a)": a.astype("int64"),
        f"Cast<to={number(words.dtype)}>(f)": floats.astype(words.dtype),
        "ReduceMax(a)": a.max(keepdims=True),
        "ReduceMin(b)": b.min(keepdims=True),
        "ArgMax<axis=1>(a)": a.argmax(1, keepdims=True),
    }
    feeds = {"a": a, "b": b, "f": floats}
    names = [f"y{place}" for place in range(len(wanted))]
    body = " ".join(f"{name} = {node}" for name, node in zip(names, wanted, strict=True))
    model = build(body, feeds, {"c": words[-2]}, " ".join(names))
    assert_same(engine(model, feeds), list(wanted.values()), 0, 0)


def test_uint32_division_by_zero():
    with pytest.raises(rf.ModelError, match="by zero"):
        run(build("y = Div(a, a)", {"a": WORDS}), {"a": WORDS})


@pytest.mark.parametrize("dtype", [*FLOATS, "float8_e8m0fnu"])
def test_every_small_float_passes_through_ports_as_its_bits(engine, dtype):
    feeds = {"x": every(dtype)[::-1]}
    model = build(
        f"f = Cast<to=1>(x) y = Cast<to={number(dtype)}, saturate=0>(f)", feeds, outputs="f y", opset=24
    )
    for result in engine(model, feeds):
        assert_same_floats(result.astype("float32"), feeds["x"])


@pytest.mark.device
def test_small_types_as_inputs_and_outputs_of_a_bundle(device, tmp_path):
    feeds = {"x": noise(4, dtype="bfloat16"), "n": np.array([-8, 7], "int4")}
    with rf.compile(build("y = Neg(x) m = Identity(n)", feeds, outputs="y m")) as compiled:
        compiled.save(tmp_path / "small.rf")
    with rf.open(tmp_path / "small.rf") as loaded:
        results = loaded.run({"x": noise(4), "n": [-8, 7]})
        with pytest.raises(rf.InputError, match="cannot hold 8"):
            loaded.run({**feeds, "n": [8, 0]})
    assert_same(results.values(), [-feeds["x"], feeds["n"]])
    write_outputs(results, tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as saved:
        assert_same(saved.values(), [-feeds["x"].astype("float32"), np.int8([-8, 7])])
