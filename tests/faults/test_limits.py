"""Work that is past a limit is split. Tiny limits stand in for large tensors."""

import numpy as np
import pytest

from ridgefuse.errors import InputError, UnsupportedError
from ridgefuse.target.device import DeviceInfo, Limits
from tests.harness import TINY_LIMITS, assert_close, image_of, plan_of, run_plan, target_named
from tests.importer.harness import build, noise, reference

TINY = target_named("tiny")
ROWS = np.int64([0, 499, 250, 249, -1, 77, -376])


def many(count, *shape):
    return {f"x{place}": noise(*shape, seed=place) for place in range(count)}


def of_all(op, feeds):
    return f"y = {op}({', '.join(feeds)})", feeds, None


# fmt: off
CASES = {
    "sum of many inputs": of_all("Sum", many(23, 300)),
    "concat of many inputs": of_all("Concat<axis=1>", many(7, 3, 101)),
    "three large operands": (
        "y = Where(c, x0, x1)", {"c": noise(3, 2500, seed=9) > 0, **many(2, 3, 2500)}, None),
    "large transpose": ("y = Transpose(x)", {"x": noise(67, 71)}, None),
    "large output of a small input": ("y = Expand(x, s)", {"x": noise(1, 7)}, {"s": [3000, 7]}),
    "gather from a large weight": ("y = Gather(w, i)", {"i": ROWS}, {"w": noise(500, 24)}),
    "gather from a large input": ("y = Gather<axis=1>(x, i)", {"x": noise(20, 500), "i": ROWS}, None),
    "product with a wide weight": ("y = MatMul(x, w)", {"x": noise(2, 16)}, {"w": noise(16, 700)}),
    "product with a deep weight": ("y = MatMul(x, w)", {"x": noise(1, 9000)}, {"w": noise(9000, 1)}),
    "product of large inputs": ("y = MatMul(x0, x1)", {"x0": noise(3, 1024), "x1": noise(1024, 4)}, None),
    "sum of everything": ("y = ReduceSum(x)", {"x": noise(11, 13, 9, 10)}, None),
    "sum over short axes": ("y = ReduceMax(x)", {"x": noise(*[3] * 7)}, None),
    "long softmax": ("y = Softmax(x)", {"x": noise(1, 9001)}, None),
    "long layer norm": ("y = LayerNormalization(x, w)", {"x": noise(2, 5000)}, {"w": noise(5000)}),
    "long arg-max": ("y = ArgMax(x)", {"x": noise(9001)}, None),
    "long running sum": ("y = CumSum(x, a)", {"x": noise(3000)}, {"a": np.int64(0)}),
    "conv of a large image": (
        "y = Conv<pads=[1,1,1,1]>(x, w)", {"x": noise(1, 2, 40, 53)}, {"w": noise(1, 2, 3, 3)}),
    "conv with a large window": (
        "y = Conv<pads=[4,4,4,4]>(x, w)", {"x": noise(1, 9, 10, 10)}, {"w": noise(2, 9, 9, 9)}),
}
# fmt: on


@pytest.mark.device
@pytest.mark.parametrize("name", CASES)
def test_work_past_a_limit_is_split(device, name):
    body, feeds, weights = CASES[name]
    model = build(body, feeds, weights)
    plan = plan_of(model, feeds, TINY)
    for dispatch in image_of(plan).manifest.dispatches:
        views = [binding.view for binding in dispatch.bindings]
        assert views.count("storage") <= TINY_LIMITS.storage_bindings
        assert max(binding.bytes for binding in dispatch.bindings) <= TINY_LIMITS.binding_bytes
    assert max(kernel.choice.program.loop_trips for kernel in plan.kernels) <= TINY_LIMITS.loop_trips
    assert_close(run_plan(device, plan, feeds), reference(model, feeds))


@pytest.mark.device
def test_a_bad_index_is_still_reported_when_the_gather_is_split(device):
    feeds = {"i": np.int64([3, 500])}
    plan = plan_of(build("y = Gather(w, i)", feeds, {"w": noise(500, 24)}), feeds, TINY)
    assert len(plan.kernels) > 1
    with pytest.raises(InputError, match="out of range"):
        run_plan(device, plan, feeds)


@pytest.mark.parametrize("op", ["Sum", "Concat<axis=0>"])
def test_a_node_with_a_thousand_inputs_is_planned(op):
    body, feeds, _ = of_all(op, many(1000, 2))
    plan = plan_of(build(body, feeds), feeds, target_named("minimum"), fusion="none")
    assert {tensor.name for kernel in plan.kernels for tensor in kernel.group.inputs} >= set(feeds)


def test_a_tensor_past_one_allocation_is_refused_by_name():
    feeds = {"x": noise(1)}
    model = build("t = Expand(x, s) u = Exp(t) y = CumSum(u, a)", feeds, {"s": [4], "a": np.int64(0)})
    small = target_named("software", DeviceInfo(TINY.device.identity, Limits(allocation_bytes=128)))
    with pytest.raises(UnsupportedError, match=r"tensor '[tu]' needs 256 bytes"):
        plan_of(model, feeds, small, fusion="none")
