"""Siblings of different widths in one kernel."""

import pytest

import ridgefuse as rf
from ridgefuse.target.device import DeviceInfo, Identity, Limits
from tests.harness import assert_close, eager, plan_of, run_plan
from tests.importer.harness import build, noise, reference

ROOMY = DeviceInfo(Identity("roomy"), Limits(storage_bindings=16))
CASES = {
    "grouped queries": (
        "a = MatMul(x, u) b = MatMul(x, v) c = MatMul(x, w)",
        {"x": noise(5, 20)},
        {"u": noise(20, 72), "v": noise(20, 24), "w": noise(20, 24, seed=1)},
        "a b c",
    ),
    "convolutions": (
        "p = Conv(x, u, s) a = Relu(p) q = Conv(x, v) b = Sigmoid(q)",
        {"x": noise(1, 12, 5, 7)},
        {"u": noise(16, 12, 1, 1), "s": noise(16), "v": noise(24, 12, 1, 1)},
        "a b",
    ),
}


@pytest.mark.device
@pytest.mark.parametrize("case", CASES)
def test_they_become_one_kernel_with_the_same_values(device, case):
    body, feeds, weights, outputs = CASES[case]
    model = build(body, feeds, weights, outputs)
    plan = plan_of(model, feeds, eager(device.info))
    assert len(plan.kernels) == 1
    assert_close(run_plan(device, plan, feeds), reference(model, feeds))


def test_widths_with_no_wide_common_part_stay_apart():
    feeds, weights = {"x": noise(5, 20)}, {"u": noise(20, 28), "v": noise(20, 24)}
    model = build("a = MatMul(x, u) b = MatMul(x, v)", feeds, weights, "a b")
    assert len(plan_of(model, feeds, eager(ROOMY)).kernels) == 2


def test_a_report_names_each_output_once():
    [kernel] = rf.plan(build(*CASES["grouped queries"]), eager(ROOMY)).kernels
    assert sorted(kernel.outputs) == ["a", "b", "c"]
