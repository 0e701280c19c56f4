"""No submission is predicted to outlast a driver's watchdog."""

import numpy as np
import pytest
from msgspec.structs import replace
from onnx.parser import parse_model

import ridgefuse as rf
from ridgefuse.engine.assemble import submission_ms
from ridgefuse.target.builtin import builtin_target, generic_target
from ridgefuse.target.device import DeviceInfo, Identity, Limits
from ridgefuse.target.schema import Calibration, Spread

TEXT = """<ir_version: 8, opset_import: ["": 17]>
g (float[N, N] a, float[N, N] b) => (float[N, N] y) { c = MatMul(a, b)  y = MatMul(c, b) }"""


def products(size):
    return parse_model(TEXT.replace("N", str(size)))


def test_the_bound_follows_the_targets_error():
    guessed = builtin_target("iris-xe")
    measured = replace(guessed, calibration=Calibration("", 0, False, 1), error=Spread(0.1, 0.25))
    assert 10 * submission_ms(guessed) < 640
    assert 200 < submission_ms(measured) < 640 / 1.25
    assert 4 * submission_ms(replace(measured, error=Spread(1, 3))) < 640


def test_a_long_kernel_is_spread_over_submissions():
    target = builtin_target("iris-xe")
    plan = rf.plan(products(8192), target)
    dispatches = plan._planned.assembly.assembler.dispatches
    for kernel, dispatch in zip(plan.kernels, dispatches, strict=True):
        assert kernel.predicted_ms / dispatch.pieces <= submission_ms(target)
    assert max(dispatch.pieces for dispatch in dispatches) > 10 and dispatches[-1].submit


@pytest.mark.device
def test_a_model_in_pieces_gives_the_same_and_is_profiled_by_kernel():
    target = generic_target(DeviceInfo(Identity("slow", "software"), Limits(workgroups_per_axis=7)))
    target = replace(target, costs_ns={name: 1e4 * ns for name, ns in target.costs_ns.items()})
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 96, 96)).astype(np.float32)
    with rf.compile(products(96), target) as model:
        np.testing.assert_array_equal(model.run([a, b])["y"], a @ b @ b)
        dispatches = model._variants.latest().manifest.dispatches
        assert max(dispatch.pieces for dispatch in dispatches) > 1
        assert len(model.profile(runs=1).kernels) == len(dispatches)
