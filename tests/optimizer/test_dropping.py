import numpy as np
import onnx

import ridgefuse as rf
from tests.api import tiny
from tests.optimizer import nets


def optimized(model, max_error=1e-5):
    """Within a budget that no other change meets."""
    result = rf.optimize(model, "adreno-740", inputs=nets.samples(model, 6), max_error=max_error)
    onnx.checker.check_model(result.model, full_check=True)
    assert nets.error(result.model, model) <= max_error
    assert result.predicted_ms < 0.8 * result.original_ms
    return [layer.choice for layer in result.layers]


def test_channels_with_tiny_weights_leave_both_layers_though_they_have_biases():
    first, second = nets.matrix(), nets.matrix(seed=1)
    first[:, 1::2] *= 1e-7
    second[:64] = 0
    assert optimized(nets.chain(first, second)) == ["156 of 256 outputs dropped", "156 of 256 inputs dropped"]


def test_channels_that_a_batch_norm_switches_off_leave_padded_convolutions():
    nodes = [
        tiny.node("Conv", "x w0", "a", pads=[1] * 4),
        tiny.node("BatchNormalization", "a scale bias mean variance", "b"),
        tiny.node("Relu", "b", "c"),
        tiny.node("Conv", "c w1", "y", pads=[1] * 4),
    ]
    weights = {"w0": nets.normal(128, 16, 3, 3), "w1": nets.normal(16, 128, 3, 3)}
    weights |= {"scale": (np.arange(128) < 31).astype("f"), "variance": np.full(128, 2, "f")}
    weights |= {"bias": nets.normal(128), "mean": nets.normal(128, seed=1)}
    port = "float32", [1, 16, 48, 48]
    assert optimized(tiny.model(nodes, {"x": port}, {"y": port}, **weights))[0] == "96 of 128 outputs dropped"


def test_blocks_of_zeros_are_not_multiplied():
    matrix = nets.matrix(1024, 512) * np.kron(np.eye(4, dtype="f"), np.ones((256, 128), "f"))
    *others, last = optimized(nets.chain(matrix, rows=256))
    assert last == "75% of the weights dropped, leaving 4 blocks" and others == ["a block of fc0"] * 3


def test_outputs_with_no_weights_keep_their_places_and_biases():
    matrix = nets.matrix(1024, 512) * (np.arange(512) % 4 == 1)
    assert optimized(nets.chain(matrix, rows=256)) == ["75% of the weights dropped"]
