"""Random graphs beside ONNX Runtime. RIDGEFUSE_TEST_SEEDS=500 makes a long run of it."""

import os
from collections import Counter

import pytest

from ridgefuse.errors import InputError
from ridgefuse.target.device import DeviceInfo, Features, Identity, Limits
from tests.differential.graphs import RandomGraph
from tests.harness import TARGETS, assert_close, plan_of, run_plan, target_named
from tests.importer.harness import reference

USUAL_SEEDS = 30
SEEDS = int(
    os.environ.get("RIDGEFUSE_TEST_SEEDS", 10 if os.environ.get("RIDGEFUSE_TEST_SAMPLE") else USUAL_SEEDS)
)


def plans(graph, seed, info, observe=lambda name, text: None):
    """A plan by the cost model, and one in a baseline mode or with random overrides. Targets take turns."""
    target = target_named(TARGETS[seed % len(TARGETS)], info, seed)
    yield plan_of(graph.model, graph.feeds, target, observe)
    names = [node.name for node in graph.nodes]
    options = {"fusion": ("none", "rules", "auto")[seed % 3], "layout": graph.pick("auto", "auto", "plain")}
    forced = {"fuse": (graph.pick(*names),), "split": (graph.pick(*names),)}
    target = target_named(graph.pick(*TARGETS), info, seed + 1)
    try:
        plan = plan_of(graph.model, graph.feeds, target, observe, **options, **forced)
    except InputError:  # not every node can be fused or split
        plan = plan_of(graph.model, graph.feeds, target, observe, **options)
    yield plan


@pytest.mark.device
@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_graph_matches_onnx_runtime(device, seed):
    graph = RandomGraph(seed)
    want = reference(graph.model, graph.feeds)
    for plan in plans(graph, seed, device.info):
        assert_close(run_plan(device, plan, graph.feeds), want)


def coverage(seeds, info):
    seen = Counter()
    for seed in seeds:
        texts = []
        for plan in plans(
            RandomGraph(seed), seed, info, lambda name, text, to=texts: to.append((name, text()))
        ):
            seen.update(fusion.kind for fusion in plan.fusions if fusion.fused)
            seen.update(kernel.choice.schedule.skeleton for kernel in plan.kernels)
            seen["team"] += any(getattr(kernel.choice.schedule, "team", 1) > 1 for kernel in plan.kernels)
            layouts = [layout for kernel in plan.kernels for layout in kernel.layouts]
            seen["blocked"] += any(layout.block > 1 for layout in layouts)
            bindings = [binding for kernel in plan.kernels for binding in kernel.choice.program.bindings]
            seen["segments"] += any(binding.first_word for binding in bindings)
        pairs = zip(texts, texts[1:], strict=False)
        seen.update({name for (_, before), (name, after) in pairs if after != before})
    return +seen


def test_the_seeds_reach_every_rewrite_fusion_and_skeleton():
    features = Features(subgroup_size=8, subgroup_shuffle=True, int64=True)
    info = DeviceInfo(Identity("typical"), Limits(invocations=256, storage_bindings=30), features)
    rewrites = {"views", "deduplicated", "folded", "concats", "split"}
    fusions = {"chain", "epilogue", "prologue", "reduction", "outputs", "recompute", "siblings"}
    kernels = {"map", "row", "contraction", "shared", "team", "blocked", "segments"}
    assert rewrites | fusions | kernels <= set(coverage(range(USUAL_SEEDS), info))
