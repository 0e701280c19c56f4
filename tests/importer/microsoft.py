"""Models of one node in ONNX Runtime's domain, and their comparison with ONNX Runtime."""

import numpy as np
from onnx import helper

from tests.importer.harness import assert_same, build, reference, run


def node(op, *inputs, outputs="y", fed=(0,), domain="com.microsoft", onnx_opset=21, **attributes):
    """A model and its feeds. The inputs at the places `fed` are fed, and the others are constants."""
    names = ["" if value is None else f"x{place}" for place, value in enumerate(inputs)]
    arrays = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True) if name}
    feeds = {name: arrays.pop(name) for place, name in enumerate(names) if name and place in fed}
    model = build("", feeds, arrays, outputs, onnx_opset)
    model.graph.node.append(helper.make_node(op, names, outputs.split(","), domain=domain, **attributes))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model, feeds


def ours(op, *inputs, **settings):
    return run(*node(op, *inputs, **settings))


def theirs(op, *inputs, **settings):
    return reference(*node(op, *inputs, **settings))


def agree(op, *inputs, tolerance=1e-4, **settings):
    assert_same(ours(op, *inputs, **settings), theirs(op, *inputs, **settings), tolerance, tolerance / 5)


def whole(*shape, dtype="uint8", seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max, shape, dtype, endpoint=True)
