"""Random graphs beside ONNX Runtime. RIDGEFUSE_TEST_SEEDS=500 makes a long run of it."""

import os
from itertools import pairwise

import pytest

from ridgefuse.codegen.glsl.support import compilable
from ridgefuse.errors import InputError
from ridgefuse.passes.rewrite import precision
from ridgefuse.target.device import DeviceInfo, Features, Identity, Limits
from tests.differential.graphs import RandomGraph, attention, conv_3x3, quantised, uneven_siblings
from tests.harness import (
    TARGETS,
    assert_close,
    eager,
    favouring_copies,
    favouring_dots,
    plan_of,
    run_plan,
    target_named,
)
from tests.importer.harness import reference

USUAL_SEEDS = 24
SEEDS = int(
    os.environ.get("RIDGEFUSE_TEST_SEEDS", 6 if os.environ.get("RIDGEFUSE_TEST_SAMPLE") else USUAL_SEEDS)
)


def graph_of(seed):
    wide = TARGETS[seed % len(TARGETS)] in ("gpu", "slow_fma") and seed % 12 < 6
    return RandomGraph(seed, start=conv_3x3 if wide else None)


def plans(graph, seed, info, observe=lambda name, text: None):
    """A plan by the cost model, and one in a baseline mode or with random overrides. Targets take turns."""
    target = target_named(TARGETS[seed % len(TARGETS)], info, seed)
    yield plan_of(graph.model, graph.feeds, target, observe)
    names = [node.name for node in graph.nodes]
    options = {"fusion": graph.pick("none", "rules", "auto"), "layout": graph.pick("auto", "auto", "plain")}
    options["fast_math"] = seed % 2 == 0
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
    graph = graph_of(seed)
    want = reference(graph.model, graph.feeds)
    for plan in plans(graph, seed, device.info):
        assert_close(run_plan(device, plan, graph.feeds), want)


@pytest.mark.device
@pytest.mark.parametrize("seed", range(SEEDS // 6))
@pytest.mark.parametrize(
    ("start", "target"),
    [(attention, eager), (quantised, favouring_dots), (uneven_siblings, eager), (conv_3x3, favouring_copies)],
)
def test_on_a_target_that_favours_a_rare_kernel(device, start, target, seed):
    graph = RandomGraph(seed, start=start)
    plan = plan_of(
        graph.model, graph.feeds, compilable(target(device.info)), layout=graph.pick("auto", "plain")
    )
    assert_close(run_plan(device, plan, graph.feeds), reference(graph.model, graph.feeds))


@pytest.mark.device
@pytest.mark.parametrize("seed", range(SEEDS // 4))
def test_half_precision_stays_close(device, seed, monkeypatch):
    monkeypatch.setattr(precision, "_FEWEST_ELEMENTS", 1)
    graph, target = graph_of(seed), target_named(TARGETS[seed % len(TARGETS)], device.info, seed)
    plan = plan_of(graph.model, graph.feeds, target, precision="fp16")
    assert_close(run_plan(device, plan, graph.feeds), reference(graph.model, graph.feeds), 1e-2)


def reached(seed, info):
    """The rewrites that changed something, the kinds of fusion made, and the kinds of kernel chosen."""
    texts, seen = [], set()

    def observe(name, text):
        texts.append((name, text()))

    for plan in plans(graph_of(seed), seed, info, observe):
        seen.update(fusion.kind for fusion in plan.fusions if fusion.fused)
        for kernel in plan.kernels:
            schedule, bindings = kernel.choice.schedule, kernel.choice.program.bindings
            traits = {
                schedule.skeleton: True,
                "team": getattr(schedule, "team", 1) > 1,
                "blocked": any(layout.block > 1 for layout in kernel.layouts),
                "segments": any(binding.first_word for binding in bindings),
            }
            seen.update(name for name, present in traits.items() if present)
    return seen | {name for (_, before), (name, after) in pairwise(texts) if after != before}


def test_the_seeds_reach_every_rewrite_fusion_and_skeleton():
    features = Features(subgroup_size=8, subgroup_shuffle=True, int64=True)
    info = DeviceInfo(Identity("typical"), Limits(invocations=256, storage_bindings=30), features)
    missing = {"views", "deduplicated", "folded", "concats", "winograd", "split"}
    missing |= {"chain", "epilogue", "prologue", "reduction", "outputs", "recompute", "siblings"}
    missing |= {"map", "row", "contraction", "shared", "team", "blocked", "segments"}
    for seed in range(USUAL_SEEDS):
        missing -= reached(seed, info) if missing else set()
    assert not missing
