import onnx
import pytest

import ridgefuse as rf
from models import builders


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')


def test_a_kernel_states_its_layer():
    model = parsed(
        "g (float[1,3,16,16] x, float[8,3,5,5] w) => (float[1,8,12,12] y) { c = Conv(x, w) y = Relu(c) }"
    )
    (kernel,) = rf.plan(model, "t4").kernels
    assert (kernel.algorithm, kernel.filter) == ("direct convolution", (8, 3, 5, 5))
    assert kernel.layer == "1×3×16×16, filter 8×3×5×5 → 1×8×12×12"
    assert (kernel.shapes["x"], kernel.shapes["y"], kernel.dtypes["y"]) == (
        (1, 3, 16, 16),
        (1, 8, 12, 12),
        "float32",
    )


@pytest.mark.parametrize("fusion", ["auto", "rules"])
def test_a_decision_names_the_kernels_that_hold_its_nodes(fusion):
    plan = rf.plan(builders.encoder(8, 16, layers=1, heads=2, batch=1), "t4", fusion=fusion)
    assert plan.decisions
    for decision in plan.decisions:
        assert decision.kernels
        assert all(set(plan.kernels[number].nodes) & set(decision.nodes) for number in decision.kernels)
        assert decision.first != decision.second or decision.parts[0] != decision.parts[1]
