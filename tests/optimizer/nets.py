"""Small networks, their samples, and errors that are worked out apart from the optimiser."""

import numpy as np
import onnxruntime

from tests.api import tiny


def normal(*shape, seed=0, deviation=1.0):
    return (np.random.default_rng(seed).standard_normal(shape) * deviation).astype(np.float32)


def chain(*matrices, rows=512):
    """Products named fc0, fc1 and so on, each with a bias, and with Relus between them."""
    nodes, weights, value = [], {}, "x"
    for at, matrix in enumerate(matrices):
        weights |= {f"w{at}": matrix, f"b{at}": normal(matrix.shape[1], seed=at, deviation=0.1)}
        nodes.append(tiny.node("Gemm", f"{value} w{at} b{at}", f"h{at}", f"fc{at}"))
        nodes.append(tiny.node("Relu", f"h{at}", value := f"r{at}"))
    nodes[-1] = tiny.node("Identity", f"h{at}", "y")
    ports = ("float32", [rows, len(matrices[0])]), ("float32", [rows, matrices[-1].shape[1]])
    return tiny.model(nodes, {"x": ports[0]}, {"y": ports[1]}, **weights)


def matrix(inputs=256, outputs=256, seed=0):
    return normal(inputs, outputs, seed=seed, deviation=inputs**-0.5)


def samples(model, count=8, seed=100, size=4):
    """`size` is that of open dimensions."""
    (port,) = model.graph.input
    shape = [each.dim_value or size for each in port.type.tensor_type.shape.dim]
    dtype = {1: np.float32, 10: np.float16}[port.type.tensor_type.elem_type]
    return [{port.name: normal(*shape, seed=seed + number).astype(dtype)} for number in range(count)]


def outputs(model, feeds):
    """As a user would get them: by ONNX Runtime with its default settings."""
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return np.array([session.run(None, each)[0] for each in feeds], np.float64)


def error(variant, original, feeds=None):
    feeds = feeds or samples(original, seed=900)
    expected = outputs(original, feeds)
    return float(np.linalg.norm(outputs(variant, feeds) - expected) / np.linalg.norm(expected))
