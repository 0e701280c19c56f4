"""A tile's sums in strips: their values, their counts, and when they are chosen."""

import pytest
from msgspec.structs import replace

from ridgefuse.codegen.glsl.shader import to_glsl
from ridgefuse.codegen.skeletons.schedule import Schedule, in_strips, reordered
from ridgefuse.ir.evaluate import evaluate
from ridgefuse.ir.expr import Tensor, reduce
from ridgefuse.ir.stage import define
from ridgefuse.passes.tiling.search import THOROUGH
from tests.codegen.kernels import Bench
from tests.harness import assert_close, target_named
from tests.importer.harness import noise


def product(target, rows=37, depth=50, columns=45, right="w"):
    x, w = Tensor("x", (rows, depth), "float32"), Tensor(right, (depth, columns), "float32")
    stage = define("y", (rows, columns), lambda m, n: reduce("add", [depth], lambda k: x[m, k] * w[k, n]))
    return Bench(stage, {x: noise(*x.shape), w: noise(*w.shape)}, target)


def tiled(tile, steps):
    return in_strips(Schedule("contraction", tile, ((steps,),), (0,), (1,), 64))


@pytest.mark.device
@pytest.mark.parametrize("right", ["w", "other"])
@pytest.mark.parametrize(("tile", "steps"), [((2, 16), 4), ((3, 8), 8), ((1, 12), 1)])
def test_they_give_the_same_sums(device, tile, steps, right):
    bench = product(target_named("software", device.info), columns=44, right=right)
    assert_close([bench.run(device, tiled(tile, steps))], [evaluate(bench.stage, bench.arrays)], 1e-5)


def test_each_is_printed_and_counted():
    bench = product(target_named("minimum"), depth=48)
    choice = bench.tiler.price(bench.nest, tiled((2, 32), 8))
    _, *strips = to_glsl(choice.program, 65535).split("if (always")
    assert [strip.count("fma(") for strip in strips] == [64] * 8
    assert choice.counts.instructions["strip"] == 8 * 6
    assert choice.counts.unspilled == 64 * 7 * 6
    for other in reordered(choice.schedule):
        counts = bench.tiler.price(bench.nest, other).counts
        assert counts.instructions["fma"] == choice.counts.instructions["fma"]
        assert counts.instructions.get("revisit", 0) == choice.counts.unspilled * other.steps_outside


@pytest.mark.parametrize(("strip_ns", "chosen"), [(0.1, True), (1e3, False)])
def test_the_target_decides(strip_ns, chosen):
    target = target_named("minimum")
    cheap = {name: 0.1 for name in target.costs_ns if name.endswith("uniform")}
    bench = product(replace(target, costs_ns=target.costs_ns | cheap | {"strip": strip_ns}), 256, 256, 256)
    choice = bench.tiler.choose(bench.group.kernel, tuple(bench.layouts.values()), THOROUGH)
    assert choice.schedule.strips == chosen
