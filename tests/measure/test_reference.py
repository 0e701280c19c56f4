"""The reference's integer products are exact, also where ONNX Runtime's own saturate."""

import numpy as np
import pytest

from ridgefuse.importer import read_model
from ridgefuse.measure.verify.reference import reference_values
from tests.importer.harness import assert_same, build, noise, run
from tests.importer.microsoft import node, whole

ONE, STEP, COLUMNS = np.float32(1), np.float32(1024), np.float32([1, 2, 0.5, 1])
ZERO, MIDDLE, SIGNED_ZERO = np.uint8(0), np.uint8(128), np.int8(0)
A, B = whole(3, 16) | 128, whole(16, 4, dtype="int8")
X, W = whole(1, 4, 5, 5) | 128, whole(4, 4, 2, 2, dtype="int8")
LSTM = (noise(1, 2, 16), B[None], whole(1, 1, 4, dtype="int8"), *[None] * 5)
ONNX = {"domain": ""}
PRODUCTS = [
    node("MatMulInteger", A, B, **ONNX),
    node("MatMulInteger", A, B, ZERO, np.int8([-128, 0, 5, 127]), fed=(0, 1), **ONNX),
    node("MatMulInteger", A.view("int8"), B, **ONNX),
    node("MatMulInteger", A, B.view("uint8"), **ONNX),
    node("ConvInteger", X, W, **ONNX),
    node("QLinearMatMul", A, ONE, ZERO, B, ONE, np.int8(3), STEP, MIDDLE, **ONNX),
    node("QLinearConv", X, ONE, ZERO, W, COLUMNS, np.zeros(4, "int8"), STEP, MIDDLE, **ONNX),
    node("QLinearConv", X.view("int8"), ONE, SIGNED_ZERO, W, ONE, SIGNED_ZERO, STEP, SIGNED_ZERO, **ONNX),
    node("QGemm", A, ONE, ZERO, B, COLUMNS, np.zeros(4, "int8")),
    node("MatMulIntegerToFloat", A, B, ONE, COLUMNS),
    node("DynamicQuantizeMatMul", noise(3, 16), B, COLUMNS),
    node("DynamicQuantizeLSTM", *LSTM, *[np.float32([0.002]), np.int8([0])] * 2, hidden_size=1),
]


def assert_exact(model, feeds):
    assert_same(run(model, feeds), list(reference_values(read_model(model), feeds, {}).values()))


@pytest.mark.parametrize(("model", "feeds"), PRODUCTS, ids=[m.graph.node[0].op_type for m, _ in PRODUCTS])
def test_products_of_large_bytes(model, feeds):
    assert_exact(model, feeds)


def test_a_product_in_a_branch_with_computed_weights():
    body = """b = Transpose(w) y = If<
        then_branch = t () => (int32[3,4] p) { p = MatMulInteger(a, b) },
        else_branch = e () => (int32[3,4] q) { q = MatMulInteger(a, b) }>(c)"""
    assert_exact(build(body, {"a": A}, {"w": B.T, "c": True}), {"a": A})
