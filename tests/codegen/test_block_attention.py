"""Attention in shared memory, on the matrix units, and in parts of its keys."""

import os
from dataclasses import replace
from random import Random

import numpy as np
import pytest

from ridgefuse.codegen.loops.nest import nest_of
from ridgefuse.codegen.skeletons.block_candidates import attention_schedules
from ridgefuse.passes.tiling.search import Tiler
from ridgefuse.target.builtin import builtin_target
from tests.codegen.test_attention import SPELLINGS, feeds_of
from tests.harness import assert_close, eager, gpu_shaped, plan_of, run_plan
from tests.importer.harness import build, noise, run

SEEDS = int(os.environ.get("RIDGEFUSE_TEST_SEEDS", 1))
CAUSAL = "y = Attention<is_causal=1>(q, k, v)"


def masked(queries, keys, width):
    feeds = feeds_of(queries, keys, width, dtype="float16")
    return build(
        SPELLINGS["nan test"]
        .replace("value_float=0.4", "value=float16 {13926}")
        .replace("value_float=0.0", "value=float16 {0}"),
        feeds,
    ), feeds


def causal(queries, keys, width, heads=(4, 2), dtype="float16"):
    feeds = feeds_of(queries, keys, width, heads, dtype)
    del feeds["mask"]
    return build(CAUSAL, feeds, opset=23), feeds


def skeletons(plan):
    return [kernel.choice.schedule.skeleton for kernel in plan.kernels if kernel.group.kernel.reductions]


@pytest.mark.device
@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("matrices", [False, True])
@pytest.mark.parametrize(
    ("make", "sizes"),
    [(masked, (13, 70, 24)), (masked, (33, 16, 12)), (causal, (37, 37, 16)), (causal, (70, 90, 8))],
)
def test_a_random_schedule(device, make, sizes, matrices, seed):
    (model, feeds), target = make(*sizes), eager(device.info, matrices=True)
    if target.device.features.subgroup_size < 8 or (matrices and not target.device.features.matrices):
        pytest.skip("the device's subgroups are too small, or it or the shader compiler has no matrices")
    plan = plan_of(model, feeds, target)
    *before, kernel = plan.kernels
    nest = nest_of(kernel.group.kernel, kernel.layouts)
    offered = [each.schedule for each in attention_schedules(nest, target.device)]
    offered = [each for each in offered if each.keys <= 32 and bool(each.shape) == matrices]
    forced = replace(kernel, choice=Tiler(target).price(nest, Random(seed + sum(sizes)).choice(offered)))
    assert_close(run_plan(device, replace(plan, kernels=(*before, forced)), feeds), run(model, feeds), 3e-3)


def test_it_keeps_no_scores_and_skips_what_a_causal_mask_hides():
    def products(body):
        feeds = {
            name: np.zeros((1, heads, 2048, 64), "float16")
            for name, heads in zip("qkv", (16, 4, 4), strict=True)
        }
        plan = plan_of(build(body, feeds, opset=23), feeds, builtin_target("a100"))
        assert skeletons(plan) == ["matrix attention"]
        counts = plan.kernels[-1].choice.counts
        return counts.instructions["matrix"] * counts.workgroups * counts.invocations / 32 * 16**3

    whole = 2 * 16 * 2048 * 2048 * 64
    assert products("y = Attention(q, k, v)") == whole
    assert whole / 2 < products(CAUSAL) < 0.55 * whole


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_few_queries_split_their_keys_over_the_device(dtype):
    feeds = {
        "q": np.zeros((1, 8, 1, 64), dtype),
        **{name: np.zeros((1, 2, 8192, 64), dtype) for name in "kv"},
    }
    plan = plan_of(build("y = Attention(q, k, v)", feeds, opset=23), feeds, builtin_target("a100"))
    [kernel] = [kernel for kernel in plan.kernels if "attention" in kernel.choice.schedule.skeleton]
    assert kernel.group.outputs[0].name.endswith(":parts")
    assert kernel.choice.counts.workgroups >= 64


@pytest.mark.device
@pytest.mark.parametrize("spelling", ["softmax", "nan test"])
def test_parts_of_the_keys_add_up_whatever_is_hidden(device, spelling):
    feeds = feeds_of(5, 2100, 8)
    model = build(SPELLINGS[spelling], feeds)
    plan = plan_of(model, feeds, gpu_shaped(device.info, dispatch_us=1))
    assert any(tensor.name.endswith(":parts") for kernel in plan.kernels for tensor in kernel.group.outputs)
    assert_close(run_plan(device, plan, feeds), run(model, feeds))


@pytest.mark.device
@pytest.mark.parametrize("size", [1e36, 3e38, 1e-30])
def test_values_of_any_size_stay_in_range(device, size):
    feeds = feeds_of(4, 512, 8) | {
        "q": 0.01 * noise(2, 2, 4, 8),
        "v": np.full((2, 2, 512, 8), size, "float32"),
    }
    feeds["mask"][:] = 0
    plan = plan_of(build(SPELLINGS["softmax"], feeds), feeds, eager(device.info))
    assert len(skeletons(plan)) == 1
    np.testing.assert_allclose(run_plan(device, plan, feeds)[0], size, rtol=1e-4)
