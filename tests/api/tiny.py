"""Small models and Targets for the tests of the public surface."""

import numpy as np
import onnx
from msgspec.structs import replace
from onnx import helper, numpy_helper

from ridgefuse.target.schema import KERNELS_VERSION, Calibration
from ridgefuse.target.store import generic_target

WEIGHTS = np.random.default_rng(0).standard_normal((8, 8)).astype(np.float32)


def node(op, inputs, output, name=None, **attributes):
    return helper.make_node(op, inputs.split(), output.split(), name or output.upper(), **attributes)


def model(nodes, inputs, outputs, **weights):
    """`inputs` and `outputs` give each one's type and shape."""

    def declared(values):
        return [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
            for name, (dtype, shape) in values.items()
        ]

    arrays = [numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "tiny", declared(inputs), declared(outputs), arrays)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("custom", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def dense(batch=2, relu_name="relu"):
    nodes = [
        node("MatMul", "x w", "h", "product"),
        node("Relu", "h", "r", relu_name),
        node("Neg", "r", "y", "neg"),
    ]
    return model(nodes, {"x": ("float32", [batch, 8])}, {"y": ("float32", [batch, 8])}, w=WEIGHTS)


def dense_result(x):
    return -np.maximum(x @ WEIGHTS, 0)


def rows(batch=2):
    return np.random.default_rng(batch).standard_normal((batch, 8)).astype(np.float32)


def embedding():
    nodes = [node("Gather", "table ids", "y")]
    return model(nodes, {"ids": ("int64", [40])}, {"y": ("float32", [40, 8])}, table=WEIGHTS)


def with_unknown_operator():
    nodes = [node("Relu", "x", "r"), node("Mystery", "r", "y", "odd", domain="custom")]
    return model(nodes, {"x": ("float32", [4])}, {"y": ("float32", [4])})


def saved(proto, folder, name="model.onnx"):
    onnx.save(proto, folder / name)
    return folder / name


def calibrated(device):
    """The generic Target, passed off as the device's calibration."""
    calibration = Calibration("2025-01-01T00:00:00", KERNELS_VERSION, quick=True, reference_ms=1.0)
    return replace(generic_target(device.info), name="measured", device=device.info, calibration=calibration)
