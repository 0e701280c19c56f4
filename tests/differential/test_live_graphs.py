"""Random graphs with live sizes beside ONNX Runtime, on memory that is full of NaN."""

import os

import numpy as np
import pytest

from ridgefuse.importer import import_model, read_model
from ridgefuse.passes import pipeline
from ridgefuse.passes.options import Options
from ridgefuse.passes.rewrite import precision
from tests.differential import graphs
from tests.differential.live_graphs import LiveGraph, causal
from tests.differential.test_gpu_schedules import rescheduled
from tests.differential.test_random_graphs import SEEDS
from tests.harness import TARGETS, assert_close, eager, gpu_shaped, image_of, poison, target_named

FIRST = int(os.environ.get("RIDGEFUSE_TEST_FIRST_SEED", 0))
STARTS = [graphs.conv_3x3, causal, causal, graphs.two_products, graphs.conv_3x3]
# Large before small, so that what a run leaves behind lies where the next must not read.
SIZES = [1000, 65, 64, 63, 33, 32, 31, 17, 16, 15, 9, 8, 7, 5, 4, 3, 2, 1, 0]


def imported(graph):
    return import_model(read_model(graph.model), dims=graph.dims).graph


def check(device, graph, plan, tolerance=1e-4):
    live, random, compared = plan.graph.live, np.random.default_rng(0), 0
    usual = {name: dim.typical for name, dim in graph.dims.items()}
    points = [{symbol.name: min(size, symbol.high) for symbol in live.free} for size in SIZES]
    points += [{symbol.name: int(random.integers(symbol.high + 1)) for symbol in live.free} for _ in range(6)]
    with device.load(image_of(plan)) as executable:
        for sizes in [*points, usual]:
            feeds = graph.feeds_at(usual | sizes)
            given = live.sizes_in({name: array.shape for name, array in feeds.items()})
            if live.takes(given) and (want := graph.wanted(feeds)) is not None:
                poison(executable)
                assert_close(list(executable.run(feeds).values()), want, tolerance)
                compared += 1
    assert compared


@pytest.mark.device
@pytest.mark.parametrize("seed", range(FIRST, FIRST + SEEDS))
def test_a_live_plan_matches_onnx_runtime_at_every_size(device, seed):
    name = TARGETS[seed % len(TARGETS)]
    graph = LiveGraph(seed, start=graphs.conv_3x3 if name == "slow_fma" else None)
    options = Options(fusion=graph.pick("auto", "auto", "rules", "none"), fast_math=seed % 4 == 0)
    check(device, graph, pipeline.make_plan(imported(graph), target_named(name, device.info, seed), options))


@pytest.mark.device
@pytest.mark.parametrize("seed", range(FIRST, FIRST + max(SEEDS // 2, 5)))
def test_in_the_schedules_of_a_gpu(device, seed, monkeypatch):
    graph, random = LiveGraph(seed, start=STARTS[seed % len(STARTS)]), np.random.default_rng(seed)
    monkeypatch.setattr(precision, "_FEWEST_ELEMENTS", 1)
    monkeypatch.setattr(
        pipeline, "with_winners", lambda kernels, tiler: tuple(rescheduled(k, tiler, random) for k in kernels)
    )
    target = eager(device.info, matrices=True) if seed % 3 else gpu_shaped(device.info)
    plan = pipeline.make_plan(imported(graph), target, Options(precision="fp16" if seed % 2 else "fp32"))
    check(device, graph, plan, 1e-2 if seed % 2 else 1e-4)


def test_nearly_every_dimension_stays_live():
    lives = [imported(LiveGraph(seed)).live for seed in range(24)]
    assert sum(len(live.pins) for live in lives) <= 0.1 * sum(len(live.bounds) for live in lives)
