"""Only a conversion that the model asks for has to round to float16."""

import numpy as np
import pytest

from ridgefuse.ir.expr import Op, is_unrounded
from ridgefuse.ir.node import walk
from tests.importer.harness import build, check_text, lower, noise


def roundings(body, feeds):
    nodes = walk(stage.body for stage in lower(build(body, feeds), feeds).stages)
    casts = [
        node for node in nodes if isinstance(node, Op) and (node.name, node.dtype) == ("cast", "float16")
    ]
    return [node for node in casts if not is_unrounded(node.args[0])]


@pytest.mark.parametrize(
    "node",
    [
        *(f"{name}(x)" for name in ("ReduceSum", "ReduceMean", "ReduceL2", "ReduceLogSumExp", "LogSoftmax")),
        *(f"{name}(x)" for name in ("Softmax", "GlobalAveragePool", "LpNormalization", "Shrink")),
        *("MatMul(x, x)", "Conv(x, x, v)", "Gemm(m, m, v)", "Sum(x, x, x, x)", "Mean(x, x, x, x)"),
        *("LayerNormalization(x, v, v)", "InstanceNormalization(x, v, v)", "LRN<size=3>(x)"),
        *("BatchNormalization(x, v, v, v, v)", "AveragePool<kernel_shape=[2,2]>(x)"),
        *("LpPool<kernel_shape=[2,2]>(x)", 'Einsum<equation="ij,jk->ik">(m, m)'),
    ],
)
def test_an_operator_does_not_ask_to_round_its_result(node):
    shapes = {"x": (4, 4, 4, 4), "m": (4, 4), "v": (4,)}
    assert not roundings(
        f"y = {node}", {name: noise(*shape, dtype="float16") for name, shape in shapes.items()}
    )


def test_a_cast_asks_to_round():
    assert roundings("y = Cast<to=10>(x)", {"x": noise(4)})


@pytest.mark.parametrize("size", [1, 8, 3000])
def test_arithmetic_on_constants_has_the_range_that_it_has_in_a_run(size):
    weight = (300 + noise(size)).astype("float16")
    body = "s = Mul(w, w) r = ReduceSum(s) q = Sqrt(r) n = Div(w, q) y = Mul(x, n)"
    check_text(body, {"x": np.ones(size, "float16")}, {"w": weight}, rtol=2e-3)
