import numpy as np
import pytest

from tests.importer.harness import assert_same, build, check_text, noise, run

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def operands(name, directions, steps=4):
    rows = GATES[name] * 3
    shapes = {
        "x": (steps, 3, 2),
        "w": (directions, rows, 2),
        "r": (directions, rows, 3),
        "b": (directions, 2 * rows),
    }
    feeds = {key: noise(*shape) / 2 for key, shape in shapes.items()}
    feeds |= {"n": np.int32([steps, 2, 0]), "h": noise(directions, 3, 3, seed=1)}
    if name == "LSTM":
        feeds |= {"c": noise(directions, 3, 3, seed=2), "p": noise(directions, 9)}
    return feeds, "y, yh, yc" if name == "LSTM" else "y, yh"


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("name", "attribute"),
    [
        ("RNN", "clip=0.7"),
        ("GRU", "clip=0.7"),
        ("GRU", "linear_before_reset=1"),
        ("LSTM", "clip=0.7"),
        ("LSTM", "input_forget=1"),
    ],
)
@pytest.mark.parametrize("steps", [4, 11], ids=["unrolled", "looped"])
def test_uneven_sequences_match_onnx_runtime(name, attribute, direction, steps):
    feeds, outputs = operands(name, 2 if direction == "bidirectional" else 1, steps)
    node = f'{outputs} = {name}<hidden_size=3, direction="{direction}", {attribute}>({", ".join(feeds)})'
    check_text(node, feeds, outputs=outputs)


def test_alphas_go_to_the_activations_that_take_them():
    feeds, outputs = operands("LSTM", 1)
    attributes = (
        'hidden_size=3, activations=["HardSigmoid", "Softsign", "LeakyRelu"], '
        "activation_alpha=[0.3, 0.1], activation_beta=[0.4]"
    )
    check_text(f"{outputs} = LSTM<{attributes}>({', '.join(feeds)})", feeds, outputs=outputs)


def test_the_batch_may_come_first():
    feeds, outputs = operands("GRU", 2, 11)
    node = '{} = GRU<hidden_size=3, direction="bidirectional", layout={}>(x, w, r, b, n, h)'
    y, last = run(build(node.format(outputs, 0), feeds, outputs=outputs), feeds)
    feeds |= {key: feeds[key].swapaxes(0, 1) for key in "xh"}
    got = run(build(node.format(outputs, 1), feeds, outputs=outputs), feeds)
    assert_same(got, [y.transpose(2, 0, 1, 3), last.swapaxes(0, 1)])
