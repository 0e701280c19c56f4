"""Every form of every kind of layer, run by ONNX Runtime."""

import numpy as np
import onnx
import pytest

import ridgefuse as rf
from ridgefuse.engine.source import Source
from ridgefuse.optimizer.editing import edited, upgraded
from ridgefuse.optimizer.forms import FLOAT16, INT8, WEIGHTS4, WEIGHTS8, Form, Writer
from ridgefuse.optimizer.layers import find_layers, observe
from ridgefuse.optimizer.rounding import rounded, steps_by_output
from ridgefuse.optimizer.store import WeightStore
from tests.api import tiny
from tests.optimizer import nets

# Each one's operator, the shapes of its input, weight and bias, and its attributes.
LAYERS = {
    "padded": ("Conv", [1, 40, 6, 6], [24, 40, 3, 3], [24], {"pads": [1, 1, 1, 1], "strides": [2, 2]}),
    "same": ("Conv", [1, 32, 6, 6], [24, 32, 3, 3], None, {"auto_pad": "SAME_UPPER"}),
    "dilated": ("Conv", [2, 32, 20], [24, 32, 3], None, {"dilations": [2]}),
    "grouped": ("Conv", [1, 64, 6, 6], [8, 32, 1, 1], [8], {"group": 2}),
    "depthwise": ("Conv", [1, 8, 24, 24], [8, 1, 3, 3], [8], {"group": 8}),
    "transposed": ("ConvTranspose", [1, 32, 4, 4], [32, 6, 2, 2], [6], {"strides": [2, 2]}),
    "gemm": ("Gemm", [30, 48], [24, 48], [1, 24], {"transB": 1, "alpha": 0.5, "beta": 2.0}),
    "matmul": ("MatMul", [2, 20, 48], [48, 64], None, {}),
}
MOST_ERROR = {FLOAT16: 0.002, WEIGHTS8: 0.012, INT8: 0.025, WEIGHTS4: 0.15}


def single(kind, dtype="float32", rank=None):
    op, shape, weight_shape, bias_shape, attributes = LAYERS[kind]
    weights = {"w": nets.normal(*weight_shape)} | ({"b": nets.normal(*bias_shape)} if bias_shape else {})
    if rank:
        rows = weights["w"].reshape(weight_shape[0], -1)
        weights["w"] = (nets.matrix(len(rows), rank) @ rows[:rank]).reshape(weight_shape)
    node = tiny.node(op, " ".join(["x", *weights]), "y", **attributes)
    ports = {"x": (dtype, shape)}, {"y": (dtype, [None] * len(shape))}
    return tiny.model([node], *ports, **{name: array.astype(dtype) for name, array in weights.items()})


def written(model, forms, folder, feeds=None):
    """The model with its layer in each form that it can take."""
    store, feeds = WeightStore(folder), feeds or nets.samples(model, 12)
    light = store.adopt(Source.read(model).file)
    (layer,) = find_layers(light, store, feeds[0])
    writer = Writer(store, ":rf", *observe(light, store, [layer], (feeds[:8], feeds[8:]), lambda *_: None))
    for form in forms:
        if not (form.numbers and writer.obstacle(layer, form.numbers)):
            base = upgraded(light, max(form.opset, 17), {})
            yield form, store.whole(edited(base, [writer.fragment(layer, form)]))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("kind", LAYERS)
def test_each_kind_of_numbers_is_standard_near_and_imported(kind, dtype, tmp_path):
    model = single(kind, dtype)
    variants = dict(written(model, map(Form, MOST_ERROR), tmp_path))
    assert len(variants) == 4 - (dtype == "float16") - (kind == "depthwise")
    for form, variant in variants.items():
        onnx.checker.check_model(variant, full_check=True)
        assert nets.error(variant, model) < MOST_ERROR[form.numbers], form
        rf.load(variant)


@pytest.mark.parametrize("kind", ["padded", "dilated", "gemm", "matmul"])
def test_factors_give_a_matrix_of_their_rank_back(kind, tmp_path):
    model = single(kind, rank=8)
    found = dict(written(model, [Form(rank=4), Form(rank=8), Form(INT8, 8)], tmp_path))
    short, whole, in_bytes = (nets.error(variant, model) for variant in found.values())
    assert whole < 1e-5 and in_bytes < 0.04 and short > 0.2


def test_a_channel_of_huge_values_does_not_cost_the_others_their_levels(tmp_path):
    scales = np.r_[300, np.ones(47)].astype("f")
    model = nets.chain(nets.matrix(48, 24) / scales[:, None], rows=64)
    feeds = [{"x": each["x"] * scales} for each in nets.samples(model, 16)]
    ((_, variant),) = written(model, [Form(INT8)], tmp_path, feeds[:12])
    assert nets.error(variant, model, feeds[12:]) < 0.025


def test_float16_is_not_offered_for_values_near_its_limit(tmp_path):
    model = single("matmul")
    feeds = [{"x": each["x"] * 2000} for each in nets.samples(model, 12)]
    assert not list(written(model, [Form(FLOAT16)], tmp_path, feeds))


def test_rounding_errors_cancel_on_inputs_that_move_together():
    weight = nets.normal(1, 64, 1, 32)
    rows = nets.normal(3000, 6, seed=1) @ nets.normal(6, 64, seed=2) + 0.1 * nets.normal(3000, 64, seed=3)
    steps = steps_by_output(weight)
    nearest, cancelling = (
        np.linalg.norm(rows[2000:] @ (rounded(weight, steps, (-127, 127), seen) * steps - weight)[0, :, 0])
        for seen in (None, rows[:2000, :, None])
    )
    assert cancelling < 0.6 * nearest
