"""Attention as one kernel: that each spelling is recognised, and that its schedules give right answers."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest

from ridgefuse.codegen.loops.nest import nest_of
from ridgefuse.ir.softmax import LOWEST
from ridgefuse.passes.tiling.search import Tiler
from ridgefuse.target.builtin import builtin_target
from tests.harness import assert_close, eager, plan_of, run_plan
from tests.importer.harness import build, noise, reference, run

SCORES = "t = Transpose<perm=[0,1,3,2]>(k) d = MatMul(q, t) c = Constant<value_float=0.4>() "
MASKED = SCORES + "e = Mul(d, c) s = Add(e, mask) "
SPELLINGS = {
    "softmax": MASKED + "p = Softmax(s) y = MatMul(p, v)",
    "nan test": MASKED + "p = Softmax(s) n = IsNaN(p) z = Constant<value_float=0.0>() "
    "w = Where(n, z, p) y = MatMul(w, v)",
    "primitives": MASKED + "a = Constant<value_ints=[3]>() m = ReduceMax(s, a) u = Sub(s, m) x = Exp(u) "
    "l = ReduceSum(x, a) p = Div(x, l) y = MatMul(p, v)",
    "head mask": MASKED + "p = Softmax(s) h = Constant<value=float[2,1,1] {0.5, 2}>() "
    "w = Mul(p, h) y = MatMul(w, v)",
    "einsum": 'd = Einsum<equation="bhqd,bhkd->bhqk">(q, k) s = Add(d, mask) p = Softmax(s) '
    'y = Einsum<equation="bhkd,bhqk->bqhd">(v, p)',
}


def feeds_of(queries=13, keys=70, width=24, heads=(2, 2), dtype="float32"):
    """The mask hides nothing in the first row, the first keys in the second, and everything in the next."""
    mask = np.zeros((queries, keys), dtype)
    mask[1:2, : keys - 3], mask[2:3], mask[3:4] = -np.inf, -np.inf, LOWEST if dtype == "float32" else 0
    return {
        "q": 3 * noise(2, heads[0], queries, width, dtype=dtype),
        "k": noise(2, heads[1], keys, width, dtype=dtype, seed=1),
        "v": noise(2, heads[1], keys, width, dtype=dtype, seed=2),
        "mask": mask,
    }


def attentions(plan):
    return [kernel for kernel in plan.kernels if "attention" in kernel.choice.schedule.skeleton]


@pytest.mark.device
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_becomes_one_kernel(device, spelling):
    feeds = feeds_of()
    feeds["q"][0, 0, 5, 0], feeds["q"][0, 1, 6, 0] = np.nan, np.inf
    model = build(SPELLINGS[spelling], feeds)
    plan = plan_of(model, feeds, eager(device.info))
    assert len(plan.kernels) == len(attentions(plan)) == 1
    unfused = plan_of(model, feeds, eager(device.info), fusion="none")
    assert_close(run_plan(device, plan, feeds), run_plan(device, unfused, feeds))
    feeds = feeds_of() | {"mask": np.maximum(feeds["mask"], -50)}
    assert_close(run_plan(device, plan, feeds), reference(model, feeds))


@pytest.mark.device
@pytest.mark.parametrize(("queries", "dtype"), [(1, "float32"), (6, "float32"), (6, "float16")])
def test_the_operator_with_grouped_queries_a_cache_and_a_causal_mask(device, queries, dtype):
    feeds = feeds_of(queries, 60, 64, (6, 2), dtype)
    feeds |= {"old_k": feeds["k"][:, :, queries:], "old_v": feeds["v"][:, :, queries:]}
    feeds |= {name: feeds[name][:, :, :queries] for name in "kv"}
    feeds["mask"] = np.maximum(feeds["mask"], -9)
    body = "y, new_k, new_v = Attention<is_causal=1>(q, k, v, mask, old_k, old_v)"
    model = build(body, feeds, outputs="y new_k new_v", opset=23)
    plan = plan_of(model, feeds, eager(device.info))
    assert len(attentions(plan)) == 1
    assert_close(run_plan(device, plan, feeds), run(model, feeds), 1e-4 if dtype == "float32" else 2e-3)


@pytest.mark.device
def test_schedules_agree(device):
    feeds = feeds_of(7, 37, 20)
    model, target = build(SPELLINGS["nan test"], feeds), eager(device.info)
    plan, tiler, expected = plan_of(model, feeds, target), Tiler(target), run(model, feeds)
    [kernel] = plan.kernels
    nest, random = nest_of(kernel.group.kernel, kernel.layouts), Random(0)
    kinds = {}
    for forms in random.sample(tiler.forms, 2):
        for _, schedule in tiler.ranked(nest, forms):
            if schedule.skeleton == "attention" and np.prod(schedule.tile) * np.prod(schedule.unroll) <= 160:
                kinds.setdefault((schedule.team, bool(schedule.groups)), []).append(schedule)
    assert len(kinds) >= 3
    for schedules in kinds.values():
        for schedule in random.sample(schedules, 2):
            forced = replace(plan, kernels=(replace(kernel, choice=tiler.price(nest, schedule)),))
            assert_close(run_plan(device, forced, feeds), expected)


def test_long_sequences_keep_no_scores_on_a_gpu():
    feeds = feeds_of(2048, 2048, 32, (8, 8))
    plan = plan_of(build(SPELLINGS["softmax"], feeds), feeds, builtin_target("l4"))
    assert attentions(plan)
    assert all(tensor.size < 2048 * 2048 for kernel in plan.kernels for tensor in kernel.group.outputs)


@pytest.mark.parametrize(
    "weights",
    [
        "p = Softmax<axis=2>(s)",
        "x = Softmax(s) p = Mul(x, x)",
        "a = Constant<value_ints=[3]>() m = ReduceMax(s, a) u = Sub(s, m) x = Exp(u) l = ReduceSum(x, a) "
        "f = Max(l, c) p = Div(x, f)",
        "a = Constant<value_ints=[3]>() m = ReduceMax(d, a) u = Sub(s, m) x = Exp(u) l = ReduceSum(x, a) "
        "p = Div(x, l)",
        "a = Constant<value_ints=[3]>() m = ReduceMax(s, a) u = Sub(s, m) x = Exp(u) l = ReduceSum(u, a) "
        "p = Div(x, l)",
    ],
)
def test_what_only_resembles_a_softmax_is_left_alone(weights):
    feeds = feeds_of(70, 70)
    assert not attentions(plan_of(build(f"{MASKED}{weights} y = MatMul(p, v)", feeds), feeds, eager()))
