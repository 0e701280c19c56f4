"""Small valid models of the kinds that GPU back ends get wrong, unfused and fused."""

import numpy as np
import pytest

import ridgefuse as rf
from tests.harness import assert_close
from tests.importer.harness import assert_same, build, noise, reference

pytestmark = pytest.mark.device

f32, f16, INF, NAN = np.float32, np.float16, np.inf, np.nan
LOWEST = np.finfo(f32).min
EXTREMES = f32([-INF, -3e38, -1e4, -89, -20.5, -1e-3, 0, 1e-3, 17.25, 89, 1e4, 3e38])
SIGNS = {"x": np.int32([9, 9, -9, -9, 0, -(2**31)]), "d": np.int32([4, -4, 4, -4, -5, 3])}


def case(body, feeds, weights=None, *, outputs="y", opset=21, want=None):
    return build(body, feeds, weights, outputs, opset), feeds, want


def image(channels, height, width):
    return {"x": noise(2, channels, height, width)}


CASES = {
    "pool that ends in padding": case(
        "y = AveragePool<kernel_shape=[2,3], pads=[0,1,1,2], count_include_pad=1>(x)", image(3, 4, 5)
    ),
    "dilated max pool": case(
        "y = MaxPool<kernel_shape=[2,2], dilations=[2,3], strides=[2,2], ceil_mode=1>(x)", image(5, 7, 8)
    ),
    "max pool with indices": case("y, i = MaxPool<kernel_shape=[2,2]>(x)", image(3, 4, 5), outputs="y i"),
    "same lower": case(
        'y = Conv<auto_pad="SAME_LOWER", strides=[3,2]>(x, w)', image(3, 8, 7), {"w": noise(7, 3, 4, 2)}
    ),
    "conv in 3 dimensions": case(
        "y = Conv<pads=[1,0,1,0,1,1]>(x, w)", {"x": noise(1, 2, 3, 4, 5)}, {"w": noise(3, 2, 2, 2, 3)}
    ),
    "grouped transposed conv": case(
        "y = ConvTranspose<group=3, strides=[3,2], output_padding=[1,1]>(x, w)",
        image(3, 3, 4),
        {"w": noise(3, 3, 3, 2)},
    ),
    "cubic resize": case('y = Resize<mode="cubic">(x, , s)', image(2, 4, 5), {"s": f32([1, 1, 1.75, 0.6])}),
    "gather by constant indices": case(
        "t = Gather<axis=1>(x, i) y = Softmax(t)", {"x": noise(7, 32)}, {"i": [-1, 6, 3, 17, -30]}
    ),
    "gather by an arg-max": case(
        "i = ArgMax<axis=1>(x) y = GatherElements<axis=1>(z, i)",
        {"x": noise(9, 13), "z": noise(9, 13, seed=1)},
    ),
    "slice backwards past the start": case(
        "y = Slice(x, s, e, a, t)",
        {"x": noise(5, 11)},
        {"s": [-1, 99], "e": [-(2**63), -99], "a": [0, 1], "t": [-2, -4]},
    ),
    "log softmax at opset 11": case("y = LogSoftmax<axis=1>(x)", {"x": noise(2, 3, 5)}, opset=11),
    "masked softmax": case("y = Softmax(x)", {"x": f32([[LOWEST] * 3, [-INF, 0, -INF], [1e30, 1e30, 0]])}),
    "powers": case(
        "y = Pow(x, p)", {"x": f32([-2, -2, -8, 0, 0, -1, 4]), "p": f32([33, -3, 0.5, -1, 2, 1e9, 0.5])}
    ),
    "power by a constant": case("y = Pow(x, p)", {"x": f32([-3, 0, 2])}, {"p": f32(3)}),
    "saturation": case(
        "a = Tanh(x) b = Sigmoid(x) c = Softplus(x) d = Erf(x) e = Elu(x) f = HardSigmoid(x)",
        {"x": EXTREMES},
        outputs="a b c d e f",
    ),
    "instance norm with a large mean": case(
        "y = InstanceNormalization(x, s, b)",
        {"x": f32([[[50000, 50002, 50004, 50006]]])},
        {"s": f32([1]), "b": f32([0])},
        want=[f32([[[-3, -1, 1, 3]]]) / f32(5**0.5)],
    ),
    "long sum of like terms": case(
        "y = ReduceMean(x, a)",
        {"x": np.full((16, 60_000), f32(0.1))},
        {"a": [1]},
        want=[np.full((16, 1), f32(0.1))],
    ),
    "log-probability of a confident class": case(
        "t = LogSoftmax(x) y = Mul(t, s)",
        {"x": f32([[0, -20, -INF], [5, 5, 5]])},
        {"s": f32([1e9, 1, 1])},
        want=[f32([[-2.0611537, -20, -INF], [-1.0986123e9, -1.0986123, -1.0986123]])],
    ),
    "a scalar that is known when compiling": case("y = Size(x)", {"x": noise(2, 3)}),
    "integer division": case("a = Div(x, d) b = Mod(x, d) c = Mod<fmod=1>(x, d)", SIGNS, outputs="a b c"),
    "integer division by a constant": case(
        "a = Div(x, d) b = Mod(x, d)", {"x": SIGNS["x"]}, {"d": np.int32(-4)}, outputs="a b"
    ),
    "small integers wrap": case(
        "t = Add(x, x) y = Max(t, x)", {"x": np.int8([100, -100, 3])}, want=[np.int8([100, 56, 6])]
    ),
    "clip after a conv": case(
        "t = Conv(x, w) y = Clip(t, a, b)",
        image(3, 4, 4),
        {"w": noise(5, 3, 1, 1), "a": f32(-0.5), "b": f32(1)},
    ),
    "pad value before a conv": case(
        "t = Pad(x, p, v) y = Conv<pads=[1,1,1,1]>(t, w)",
        image(2, 3, 3),
        {"p": [0, 0, 1, 0, 0, 0, 0, 2], "v": f32(3), "w": noise(4, 2, 3, 3)},
    ),
    "prologue before a padded pool": case(
        "t = Exp(x) y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(t)",
        image(3, 4, 4),
    ),
    "prologue before a ragged product": case(
        "t = Reciprocal(x) y = MatMul(t, w)", {"x": noise(5, 37) + 9}, {"w": noise(37, 6)}
    ),
    "outputs that are inputs, weights and each other": case(
        "a = Identity(x) b = Relu(x) c = Relu(x) d = Identity(w) e = Flatten<axis=0>(b)",
        {"x": noise(3, 5)},
        {"w": noise(4)},
        outputs="a b c d e x",
    ),
    "empty pieces": case(
        "t = Concat<axis=0>(e, x, e) y = Relu(t) z = Relu(e) s = ReduceSum(e)",
        {"e": noise(0, 3), "x": noise(2, 3)},
        outputs="y z s",
    ),
    "scalars": case("t = Mul(x, x) y = ReduceSum(t)", {"x": np.asarray(f32(1.5))}),
    "rounding by a large constant": case(
        "t = Add(x, c) y = Sub(t, c)", {"x": f32([0.3, 1.7, -2.4])}, {"c": f32(1.5 * 2**23)}
    ),
    "infinity times zero": case("y = Mul(x, z)", {"x": f32([INF, NAN, 2])}, {"z": f32(0)}),
    "infinity less itself": case("y = Sub(x, x)", {"x": f32([INF, NAN, 2])}),
    "NaN through extremes": case(
        "a = Relu(x) b = Max(x, z) c = Min(z, x) d = Equal(x, x)",
        {"x": f32([NAN, -1, 1])},
        {"z": f32(0)},
        outputs="a b c d",
        want=[*f32([[NAN, 0, 1], [NAN, 0, 1], [NAN, -1, 0]]), np.array([False, True, True])],
    ),
    "where hides NaN": case("c = IsNaN(x) y = Where(c, z, x)", {"x": f32([NAN, INF, 1])}, {"z": f32(0)}),
    "a cast to float16 rounds": case(
        "h = Cast<to=10>(x) y = Cast<to=1>(h)",
        {"x": f32([2049, 2051, 65519, 65520, 1e-8, 3.1e-5])},
        want=[f32([2048, 2052, 65504, INF, 0, f16(3.1e-5)])],
    ),
    "quantisation ties": case(
        "y = QuantizeLinear(x, s, z)",
        {"x": (np.arange(-140, 140, dtype=f32) + f32(0.5)) * f32(0.3)},
        {"s": f32(0.3), "z": np.int8(3)},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_numbers_are_right(name):
    model, feeds, want = CASES[name]
    want = want or reference(model, feeds)
    for fusion in ("none", "auto"):
        assert_same(list(rf.compile(model, fusion=fusion).run(feeds).values()), want, atol=1e-5)


@pytest.mark.parametrize(
    ("body", "feeds", "message"),
    [
        ("y = Gather(x, i)", {"x": noise(5), "i": np.int64([0, 5])}, "out of range"),
        ("t = Gather(x, i) y = ReduceSum(t)", {"x": noise(5), "i": np.int64([0, -6])}, "out of range"),
        ("y = Div(i, j)", {"i": np.int32([1, 2]), "j": np.int32([1, 0])}, "divided by zero"),
    ],
)
def test_a_value_that_cannot_be_right_is_reported(body, feeds, message):
    with pytest.raises(rf.RidgefuseError, match=message):
        rf.compile(build(body, feeds)).run(feeds)


@pytest.mark.parametrize("channels", [8, 7])
def test_half_storage_shares_no_word_between_writers(channels):
    body = """a = Conv(x, w) b = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(a)
              c = Concat<axis=1>(a, b, a) y = Conv(c, v)"""
    feeds = {"x": noise(1, 2, 25, 25)}
    model = build(body, feeds, {"w": noise(channels, 2, 1, 1), "v": noise(3, 3 * channels, 1, 1)})
    for fusion, layout in (("none", "plain"), ("auto", "auto")):
        got = rf.compile(model, precision="fp16", fusion=fusion, layout=layout).run(feeds)
        assert_close(got.values(), reference(model, feeds), 2e-3)
