import numpy as np
import pytest

from ridgefuse.errors import UnsupportedError
from tests.importer.harness import build, check_text, lower, noise, run

EXTREMES = np.array([-1000, -13.24, -1, -1e-4, 0, 0.5, 3, 20.6, 1000], "float32")


@pytest.mark.parametrize(
    "node",
    [
        *("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign", "Mish", "HardSwish", "Gelu", "Selu", "Erf"),
        *('Gelu<approximate="tanh">', "Elu<alpha=0.3>", "Celu<alpha=2.0>", "LeakyRelu<alpha=-2.0>"),
        *("HardSigmoid<alpha=0.1, beta=0.7>", "ThresholdedRelu<alpha=0.5>", "Shrink<bias=1.0, lambd=1.0>"),
    ],
)
def test_an_activation_is_one_stage_and_saturates(node):
    check_text(f"y = {node}(x)", {"x": EXTREMES})
    assert len(lower(build(f"y = {node}(x)", {"x": EXTREMES}), {}).stages) == 1


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, -1, -2, 0.5, -0.5])
def test_small_powers_need_no_pow(exponent):
    constants = {"p": np.full((1, 1), exponent, "float32")}
    check_text("y = Pow(x, p)", {"x": EXTREMES}, constants)
    assert "pow(" not in str(lower(build("y = Pow(x, p)", {"x": EXTREMES}, constants), {}))


def test_integer_powers_with_real_exponents_are_exact():
    feeds = {"x": np.array([3, 81, -7, 10], "int32"), "p": np.array([19, 0.5, 3, 0.5], "float32")}
    assert run(build("y = Pow(x, p)", feeds), feeds)[0].tolist() == [3**19, 9, -343, 3]


def test_integer_division_signs():
    feeds = {"x": np.array([7, 7, -7, -7]), "d": np.array([3, -3, 3, -3])}
    check_text("a = Div(x, d) b = Mod(x, d) c = Mod<fmod=1>(x, d)", feeds, outputs="a b c")


@pytest.mark.parametrize("count", range(1, 8))
@pytest.mark.parametrize("name", ["Sum", "Mean", "Max", "Min"])
def test_variadic_operators_read_at_most_three_tensors(name, count):
    feeds = {f"x{n}": noise(*[(3, 1), (4,), (2, 1, 1)][n % 3], seed=n) for n in range(count)}
    body = f"y = {name}({', '.join(feeds)})"
    check_text(body, feeds)
    assert all(len(stage.inputs) <= 3 for stage in lower(build(body, feeds), {}).stages)


def test_clip_at_each_opset():
    feeds, low, high = {"x": np.append(EXTREMES, np.float32("nan"))}, np.float32(2), np.float32(1)
    check_text("y = Clip<min=0.0, max=6.0>(x)", feeds, opset=7)
    check_text("y = Clip(x, , high) z = Clip(x, low, high)", feeds, {"low": low, "high": high}, "y z")


def test_dropout_is_refused_only_when_it_is_random():
    feeds, training = {"x": noise(3)}, np.array(True)
    check_text("y, m = Dropout(x, r, t)", feeds, {"r": np.float32(0), "t": training}, "y m")
    with pytest.raises(UnsupportedError, match="training mode"):
        lower(build("y = Dropout(x, , t)", feeds, {"t": training}), {})


def test_scalars_and_empty_tensors():
    check_text("y = Sub(s, s) z = Add(e, s)", {"s": noise(), "e": noise(2, 0)}, outputs="y z")
