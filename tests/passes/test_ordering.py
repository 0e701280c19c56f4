import pytest
from msgspec.structs import replace

import ridgefuse as rf
from ridgefuse.engine.assemble import assemble
from ridgefuse.target.builtin import builtin_target
from tests.harness import plan_of
from tests.importer.harness import build, noise


def test_branches_take_turns_on_a_gpu_so_that_they_share_their_barriers():
    feeds, weights = {"a": noise(64, 96), "b": noise(96, 64)}, {"u": noise(96, 96), "v": noise(64, 64)}
    first = "p = MatMul(a, u) q = MatMul(p, u) y = MatMul(q, u) "
    second = "r = MatMul(b, v) s = MatMul(r, v) z = MatMul(s, v)"
    model = build(first + second, feeds, weights, "y z")
    plan = plan_of(model, feeds, builtin_target("t4"), layout="plain", fusion="none")
    dispatches = assemble(plan, ["kernel"] * len(plan.kernels)).assembler.dispatches
    assert [dispatch.barrier for dispatch in dispatches] == [False, False, True, False, True, False]


@pytest.mark.parametrize("concurrency", [0, 1])
def test_kernels_that_share_a_barrier_overlap_as_far_as_the_target_says(concurrency):
    feeds, weights = {"a": noise(64, 96), "b": noise(96, 64)}, {"u": noise(96, 96), "v": noise(64, 64)}
    target = builtin_target("t4")
    target = replace(target, machine=replace(target.machine, concurrency=concurrency))
    plan = rf.plan(build("y = MatMul(a, u) z = MatMul(b, v)", feeds, weights, "y z"), target, fusion="none")
    times = [kernel.predicted_ms for kernel in plan.kernels]
    if concurrency:
        assert max(times) <= plan.predicted_ms < 0.75 * sum(times)
    else:
        assert plan.predicted_ms == pytest.approx(sum(times))
