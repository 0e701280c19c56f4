"""What is known of GPUs besides the figures that built-in targets rest on, and the shortlist's regret."""

import math

import numpy as np
import pytest

import ridgefuse as rf
from benchmarks.planner.exhaustive import small_model
from benchmarks.planner.regret import MOST_REGRET, losses
from ridgefuse.codegen.glsl.statements import ROLLED, statement_lines
from ridgefuse.codegen.refusal import Refused
from ridgefuse.codegen.skeletons.schedule import BlockSchedule
from ridgefuse.ir.expr import Tensor, op, reduce
from ridgefuse.ir.index import Var
from ridgefuse.ir.stage import define
from ridgefuse.ir.statements import For
from ridgefuse.passes.tiling.search import Tiler
from ridgefuse.target.builtin import builtin_target
from tests.codegen.kernels import Bench
from tests.harness import target_named
from tests.importer.harness import build


def half_product(rows, depth, columns):
    feeds = {"x": np.zeros((rows, depth), "float16")}
    return rf.plan(build("y = MatMul(x, w)", feeds, {"w": np.zeros((depth, columns), "float16")}), "rtx4070")


def test_a_large_matrix_streams_near_the_pin_rate():
    assert 430 <= 2 * 4096 * 14336 / half_product(1, 4096, 14336).predicted_ms / 1e6 <= 500


@pytest.mark.parametrize("sizes", [(2048, 2048, 2048), (4096, 4096, 4096), (4096, 768, 3072)])
def test_a_large_float16_product_reaches_most_of_the_matrix_roof(sizes):
    rate = 2e3 * math.prod(sizes) / half_product(*sizes).predicted_ms
    assert 0.5 <= rate / builtin_target("rtx4070").roofs.flops_per_second["matrix"] <= 0.8


def test_each_dependent_gather_pays_a_latency():
    def chain_ms(links):
        body = " ".join(f"i{n + 1} = Gather(table, i{n})" for n in range(links))
        feeds = {"table": np.zeros(1 << 16, "int32"), "i0": np.zeros(1, "int32")}
        return rf.plan(build(body, feeds, {}, f"i{links}"), "rtx4070").predicted_ms

    nearest_ns = min(level.latency_ns for level in builtin_target("rtx4070").roofs.memory)
    assert 1e6 * (chain_ms(8) - chain_ms(2)) / 6 >= nearest_ns > 0


@pytest.mark.parametrize("name", ["t4", "software"])
def test_the_shortlist_loses_little_to_building_every_likely_schedule(name):
    inputs = "float[1,24,28,28] x, float[40,24,3,3] w, float[196,48] m"
    body = (
        "a = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w) b = Flatten<axis=2>(a) c = MatMul(b, m) y = Softmax(c)"
    )
    target = builtin_target(name) if name == "t4" else target_named(name)
    pairs = losses(rf.plan(small_model(inputs, body), target)._planned.plan, Tiler(target), 1.3, {})
    assert sum(chosen.ms for chosen, _ in pairs) <= (1 + MOST_REGRET) * sum(b.estimate.ms for _, b in pairs)


def test_a_blocks_prologue_keeps_no_more_uniform_values_than_a_radeon_can():
    x, pooled = Tensor("x", (256, 32), "float32"), Tensor("x1", (16,), "float32")
    squeeze, excite = Tensor("w", (16, 8), "float32"), Tensor("w1", (8, 32), "float32")
    w = Tensor("w2", (32, 64), "float32")

    def gated(i, k):
        def hidden(h):
            return op("max", reduce("add", [16], lambda c: pooled[c] * squeeze[c, h]), 0)

        return op("sigmoid", reduce("add", [8], lambda h: hidden(h) * excite[h, k])) * x[i, k]

    stage = define("y", (256, 64), lambda i, j: reduce("add", [32], lambda k: gated(i, k) * w[k, j]))
    schedule = BlockSchedule(32, 32, 16, 4, 4)
    roomy, radeon = (Bench(stage, {}, builtin_target(name)) for name in ("t4", "rx7900xtx"))
    assert roomy.tiler.price(roomy.nest, schedule).counts.uniform_registers >= 120
    with pytest.raises(Refused, match="uniform values"):
        radeon.tiler.price(radeon.nest, schedule)


@pytest.mark.parametrize(("trips", "rolled"), [(32, False), (33, True)])
def test_a_driver_may_unroll_only_short_loops(trips, rolled):
    (line, *_) = statement_lines([For(Var("k", trips), ())])
    assert (ROLLED in line) == rolled
