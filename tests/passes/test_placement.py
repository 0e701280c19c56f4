"""Order, memory and barriers: what a software driver, which runs dispatches one by one, cannot show."""

import os
import subprocess
import sys
from functools import cache
from itertools import combinations
from pathlib import Path

import pytest

from ridgefuse.engine.assemble import assemble
from ridgefuse.passes.memory.arenas import ALIGNMENT, plan_arenas
from ridgefuse.passes.ordering import in_steps
from tests.differential.graphs import RandomGraph
from tests.harness import TARGETS, plan_of, target_named

pytestmark = pytest.mark.parametrize("seed", range(100, 108))


@cache
def planned(seed):
    graph = RandomGraph(seed)
    target = target_named(TARGETS[seed % len(TARGETS)], seed=seed)
    return plan_of(graph.model, graph.feeds, target, fusion=("none", "auto")[seed % 2])


def test_every_tensor_is_whole_before_it_is_read(seed):
    read = set()
    for kernel in planned(seed).kernels:
        read.update(kernel.group.inputs)
        assert read.isdisjoint(kernel.group.outputs)


@pytest.mark.parametrize("crowded", [False, True])
def test_live_tensors_never_overlap(seed, crowded):
    plan, steps, sizes, in_place = planned(seed), {}, {}, set()
    together = in_steps(plan.kernels) if seed % 2 else [[kernel] for kernel in plan.kernels]
    for step, kernel in ((step, kernel) for step, kernels in enumerate(together) for kernel in kernels):
        group = kernel.group
        for tensor, layout in zip(group.activations, kernel.layouts, strict=True):
            steps.setdefault(tensor, []).append(step)
            sizes[tensor] = layout.bytes(tensor)
        inputs = dict(zip(group.kernel.inputs, group.inputs, strict=True))
        in_place.update((inputs[own], group.outputs[0]) for own in kernel.choice.program.in_place)
    allocation_bytes = max(sizes.values(), default=0) + ALIGNMENT if crowded else 1 << 30
    arenas = plan_arenas(together, {*plan.graph.inputs, *plan.graph.outputs.values()}, allocation_bytes)
    for tensor, (arena, offset) in arenas.places.items():
        assert offset % ALIGNMENT == 0
        assert offset + sizes[tensor] <= arenas.sizes[arena] <= allocation_bytes
    for first, second in combinations(sorted(arenas.places, key=lambda tensor: steps[tensor][0]), 2):
        (arena, start), (other_arena, other_start) = arenas.places[first], arenas.places[second]
        if (
            arena == other_arena
            and start < other_start + sizes[second]
            and other_start < start + sizes[first]
        ):
            overwritten = (first, second) in in_place and start == other_start
            assert steps[first][-1] < steps[second][0] + overwritten


def test_dispatches_with_no_barrier_between_them_share_no_written_memory(seed):
    plan, concurrent = planned(seed), []
    for dispatch in assemble(plan, ["kernel"] * len(plan.kernels)).assembler.dispatches:
        concurrent = [] if dispatch.barrier else concurrent
        for mine in dispatch.bindings:
            for other in concurrent:
                apart = mine.offset + mine.bytes <= other.offset or other.offset + other.bytes <= mine.offset
                assert mine.buffer != other.buffer or apart or not (mine.written or other.written)
        concurrent += dispatch.bindings


def fingerprint(seed):
    plan = planned(seed)
    assembler = assemble(plan, ["kernel"] * len(plan.kernels)).assembler
    return repr((assembler.manifest(), assembler.glsl(), [fusion.reason for fusion in plan.fusions]))


@cache
def fingerprints_elsewhere():
    code = (
        "from tests.passes.test_placement import *\nfor seed in range(107, 99, -1): print(fingerprint(seed))"
    )
    environment, root = os.environ | {"PYTHONHASHSEED": "12345"}, Path(__file__).parents[2]
    lines = subprocess.check_output([sys.executable, "-c", code], env=environment, cwd=root, text=True)
    return dict(zip(range(107, 99, -1), lines.splitlines(), strict=True))


def test_another_process_makes_the_same_plan(seed):
    assert fingerprints_elsewhere()[seed] == fingerprint(seed)
