"""Random graphs beside ONNX Runtime, with each kernel in a random schedule of those that GPUs choose."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from ridgefuse.codegen.loops.nest import nest_of
from ridgefuse.codegen.refusal import Refused
from ridgefuse.codegen.skeletons.schedule import BlockSchedule, Schedule
from ridgefuse.passes import pipeline
from ridgefuse.passes.rewrite import precision
from ridgefuse.target.builtin import builtin_target
from tests.codegen.test_blocks import is_short
from tests.differential import graphs
from tests.differential.test_random_graphs import SEEDS, USUAL_SEEDS
from tests.harness import assert_close, eager, gpu_shaped, plan_of, run_plan
from tests.importer.harness import reference

STARTS = [graphs.conv_3x3, graphs.heads, graphs.turned, graphs.two_products, graphs.quantised]
STARTS += [graphs.conv_3x3, graphs.heads, graphs.attention, graphs.two_products, graphs.quantised]


def traits(schedule):
    if isinstance(schedule, BlockSchedule):
        kinds = {"slices": schedule.slices > 1, "pairs": schedule.half_sums, f"ahead {schedule.ahead}": True}
        return {schedule.skeleton, *(name for name, present in kinds.items() if present)}
    return {schedule.skeleton}


def rescheduled(kernel, tiler, random):
    """A random kind of schedule first, so that rare kinds are not lost among common ones."""
    nest, kinds = nest_of(kernel.group.kernel, kernel.layouts), {}
    for _, schedule in tiler.ranked(nest):
        if not isinstance(schedule, Schedule) and (type(schedule) is not BlockSchedule or is_short(schedule)):
            kinds.setdefault((schedule.skeleton, getattr(schedule, "half_sums", False)), []).append(schedule)
    for _ in range(4 * bool(kinds)):
        offered = list(kinds.values())[random.integers(len(kinds))]
        with suppress(Refused):
            return replace(kernel, choice=tiler.price(nest, offered[random.integers(len(offered))]))
    return kernel


def random_plan(seed, info, monkeypatch):
    """The graph, its plan, and the error that its precision allows."""
    graph, random = graphs.RandomGraph(seed, start=STARTS[seed % len(STARTS)]), np.random.default_rng(seed)
    monkeypatch.setattr(precision, "_FEWEST_ELEMENTS", 1)
    monkeypatch.setattr(
        pipeline, "with_winners", lambda kernels, tiler: tuple(rescheduled(k, tiler, random) for k in kernels)
    )
    target = eager(info, matrices=True) if seed % 3 else gpu_shaped(info)
    # In float16, a value near a tie would be quantised to another step than the reference's.
    halves = seed % 2 and STARTS[seed % len(STARTS)] is not graphs.quantised
    plan = plan_of(graph.model, graph.feeds, target, precision="fp16" if halves else "fp32")
    return graph, plan, 1e-2 if halves else 1e-4


@pytest.mark.device
@pytest.mark.parametrize("seed", range(max(SEEDS, 10)))
def test_a_random_graph_matches_onnx_runtime(device, seed, monkeypatch):
    graph, plan, tolerance = random_plan(seed, device.info, monkeypatch)
    assert_close(run_plan(device, plan, graph.feeds), reference(graph.model, graph.feeds), tolerance)


def test_the_seeds_reach_every_kind_of_schedule(monkeypatch):
    missing = {"shared", "matrix", "shared attention", "matrix attention", "transpose", "sequence"}
    missing |= {"slices", "pairs", "ahead 0", "ahead 1", "ahead 2"}
    monkeypatch.setattr("tests.harness.compilable", lambda target: target)
    for seed in range(USUAL_SEEDS):
        if missing:
            plan = random_plan(seed, builtin_target("t4").device, monkeypatch)[1]
            missing.difference_update(*(traits(kernel.choice.schedule) for kernel in plan.kernels))
    assert not missing
