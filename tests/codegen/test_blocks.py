"""The skeletons in shared memory: any schedule, at ragged sizes and in any layout, gives what numpy does."""

import os
import re
from dataclasses import replace

import numpy as np
import pytest

from ridgefuse.codegen.glsl.statements import statement_lines
from ridgefuse.codegen.refusal import Refused
from ridgefuse.codegen.skeletons.block_candidates import block_schedules, transpose_schedules
from ridgefuse.codegen.skeletons.candidates import build
from ridgefuse.codegen.skeletons.schedule import BlockSchedule, Forms
from ridgefuse.errors import RidgefuseError
from ridgefuse.ir.evaluate import evaluate
from ridgefuse.ir.expr import Tensor, as_result, cast, guard, op, reduce
from ridgefuse.ir.layout import Layout, innermost, plain
from ridgefuse.ir.stage import define
from ridgefuse.target.builtin import builtin_target
from tests.codegen.kernels import Bench
from tests.harness import assert_close, target_named

SEEDS = int(os.environ.get("RIDGEFUSE_TEST_SEEDS", 2 if os.environ.get("RIDGEFUSE_TEST_SAMPLE") else 4))


def term(left, right):
    return op("dot", left, right) if left.dtype == "int32" else cast(left, "float32") * cast(right, "float32")


def result(value, dtype):
    return as_result(value, dtype) if dtype == "float16" else value


def product(size, dtype, second="w"):
    m, n, k = size(), size(), 3 * size()
    x, w, bias = Tensor("x", (2, m, k), dtype), Tensor(second, (k, n), dtype), Tensor("w1", (n,), dtype)

    def element(b, i, j):
        total = reduce("add", [k], lambda r: term(x[b, i, r], w[r, j]))
        return result(total + cast(bias[j], total.dtype), dtype)

    return define("y", (2, m, n), element)


def gated(size, dtype):
    """Two products of one input."""
    m, n, k = size(), size(), 2 * size()
    x, weights = Tensor("x", (m, k), dtype), [Tensor(name, (n, k), dtype) for name in ("w", "w1")]

    def element(i, j):
        gate, up = (reduce("add", [k], lambda r, w=w: term(x[i, r], w[j, r])) for w in weights)
        return result(op("max", gate, 0) - up, dtype)

    return define("y", (m, n), element)


def conv(size, dtype, batch=2):
    channels, filters, width = size(), size(), 9
    x, w = Tensor("x", (batch, channels, 6, width), dtype), Tensor("w", (filters, channels, 3, 3), dtype)

    def element(n, f, h, v):
        def tap(c, i, j):
            row, column = 2 * h + i - 1, v + j - 1
            return term(guard(row, 6, guard(column, width, x[n, c, row, column], 0), 0), w[f, c, i, j])

        return result(reduce("add", [channels, 3, 3], tap), dtype)

    return define("y", (batch, filters, 3, width), element)


STAGES = {"product": product, "of inputs": lambda *a: product(*a, "x1"), "gated": gated, "conv": conv}
# The type of the operands, and the schedules that are tried on them.
KINDS = {
    "float32": ("float32", lambda each: True),
    "float16 in float32": ("float16", lambda each: not (each.shape or each.half_sums)),
    "float16 pairs": ("float16", lambda each: each.half_sums),
    "float16 matrices": ("float16", lambda each: each.shape),
    "dots": ("int32", lambda each: not each.shape),
    "int8 matrices": ("int32", lambda each: each.shape),
}


def noise(random, tensor):
    if tensor.dtype == "int32":
        return random.integers(-(2**31), 2**31, tensor.shape).astype("int32")
    values = random.standard_normal(tensor.shape)
    return values > 0.5 if tensor.dtype == "bool" else values.astype(tensor.dtype)


def layout_of(random, tensor, written):
    """Mostly with some axis in whole vectors, as the planner has them."""
    axis, block = int(random.integers(tensor.rank)), int(random.choice([1, 4, 8, 8]))
    axis = (1 if tensor.rank == 4 else tensor.rank - 1) if random.integers(2) else axis
    order = (innermost(tensor.rank, axis) if random.integers(2) else plain(tensor.rank)).order
    fills_words = block > 1 and axis == (1 if tensor.rank == 4 else tensor.rank - 1)
    packed = tensor.dtype == "float16" and bool(random.integers(4)) and (fills_words or not written)
    return Layout(order, axis, block, packed)


def is_short(schedule):
    """A driver takes long to compile the others, which run no other code of ours."""
    work = schedule.tile_rows * schedule.tile_columns * schedule.depth // schedule.slices
    return work <= (6 * schedule.shape.m * schedule.shape.n * schedule.shape.k if schedule.shape else 512)


@pytest.mark.device
@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", STAGES)
def test_a_random_block(device, name, kind, seed):
    random = np.random.default_rng([list(STAGES).index(name), list(KINDS).index(kind), seed])
    (dtype, wanted), target = KINDS[kind], target_named("software", device.info)
    if dtype == "int32" and not target.device.features.int8_dot:
        pytest.skip("the device or the shader compiler has no dot products")
    stage = STAGES[name](lambda: int(random.choice([3, 8, 16, 17, 24, 37, 48, 70])), dtype)
    layouts = {t: layout_of(random, t, t is stage.output) for t in (*stage.inputs, stage.output)}
    bench = Bench(stage, {tensor: noise(random, tensor) for tensor in stage.inputs}, target, layouts)
    offered = [each for each in block_schedules(bench.nest, target.device, half_sums=True) if wanted(each)]
    if not offered and kind in ("float16 pairs", "float16 matrices", "int8 matrices"):
        pytest.skip(f"the device or the shader compiler has no {kind}")
    offered = list(filter(is_short, offered))
    form = random.choice(["storage", "texel"]).item()
    schedule = replace(offered[random.integers(len(offered))], forms=Forms(form, form))
    tolerance = 4e-3 if schedule.half_sums else 1e-3 if dtype == "float16" else 1e-5
    assert_close([bench.run(device, schedule)], [evaluate(stage, bench.arrays)], tolerance)


@pytest.mark.device
@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("dtype", ["float32", "float16", "bool"])
def test_a_random_transpose(device, dtype, seed):
    random, target = np.random.default_rng(seed), target_named("software", device.info)
    rows, columns = random.choice([17, 32, 70, 104], 2).tolist()
    x, w = Tensor("x", (2, rows, columns), dtype), Tensor("w", (rows,), dtype)
    stage = define("y", (2, columns, rows), lambda b, j, i: op("max", x[b, i, j], w[i]))
    layouts = {t: Layout((0, 1, 2), 2, 8, dtype == "float16") for t in (x, stage.output) if seed % 2}
    arrays = {tensor: noise(random, tensor) for tensor in (x, w)}
    bench = Bench(stage, arrays, target, layouts)
    offered = transpose_schedules(bench.nest, target.device)
    assert_close([bench.run(device, offered[seed % len(offered)])], [evaluate(stage, arrays)], 0)


def test_a_transpose_overwrites_only_an_input_that_it_does_not_turn():
    x, other, target = (
        Tensor("x", (64, 64), "float32"),
        Tensor("z", (64, 64), "float32"),
        builtin_target("t4"),
    )
    bench = Bench(define("y", (64, 64), lambda i, j: x[j, i] + other[i, j]), {}, target)
    inputs = dict(zip(bench.group.kernel.inputs, bench.group.inputs, strict=True))
    programs = [
        bench.tiler.price(bench.nest, each).program for each in transpose_schedules(bench.nest, target.device)
    ]
    assert {tuple(inputs[own] for own in program.in_place) for program in programs} == {(other,)}


@pytest.mark.device
def test_float16_pairs_err_no_more_on_a_long_sum_and_report_an_overflow(device):
    target = target_named("software", device.info)
    if not target.device.features.float16:
        pytest.skip("the device has no float16 arithmetic")
    x, w = Tensor("x", (16, 4096), "float16"), Tensor("w", (4096, 32), "float16")
    stage = define("y", (16, 32), lambda i, j: reduce("add", [4096], lambda k: term(x[i, k], w[k, j])))
    schedule, random = BlockSchedule(16, 32, 32, 4, 4, half_sums=True), np.random.default_rng(0)
    arrays = {tensor: np.abs(noise(random, tensor)) for tensor in (x, w)}
    # Summed in float16 alone, these would stall at 2,048 or so.
    assert_close([Bench(stage, arrays, target).run(device, schedule)], [evaluate(stage, arrays)], 3e-4)
    with pytest.raises(RidgefuseError, match="too large for float16"):
        Bench(stage, {tensor: 300 * array for tensor, array in arrays.items()}, target).run(device, schedule)


@pytest.mark.parametrize("channels", [3, 24, 64, 130])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_convolutions_loop_fetches_ahead_and_never_divides(channels, dtype):
    sizes, target = iter((channels, 128)), builtin_target("a100")
    stage = conv(lambda: next(sizes), dtype, batch=512)
    layout = Layout((0, 2, 3, 1), 1, 8, dtype == "float16")
    bench = Bench(
        stage,
        {t: np.zeros(t.shape, dtype) for t in stage.inputs},
        target,
        dict.fromkeys((stage.inputs[0], stage.output), layout),
    )
    shape = target.device.features.matrices[0] if dtype == "float16" else None
    tile = (64, 64) if shape else (8, 8)
    choice = bench.tiler.price(bench.nest, BlockSchedule(128, 128, 16, *tile, 1, 1, 32 * bool(shape), shape))
    text = "\n".join(statement_lines(choice.program.body))
    loop = re.search(r"for \(int k = .*?\n    }", text, re.S)[0]
    assert not re.search("[/%]", loop)
    loads = [found.start() for found in re.finditer(r"= (x0|w1\w*|params)_[fi]\d\[", loop)]
    assert loads
    assert max(loads) < re.search(r"fma\(|coopMatMulAdd", loop).start()
    assert channels == 3 or not re.search(r"(x0|w1\w*)_[fi]1\[", loop)


@pytest.mark.device
@pytest.mark.parametrize("channels", [10, 11])
def test_float16_channels_are_masked_by_halves_only_where_they_end_inside_a_word(device, channels):
    sizes, random = iter((channels, 16)), np.random.default_rng(0)
    stage, target = conv(lambda: next(sizes), "float16"), target_named("software", device.info)
    arrays = {tensor: noise(random, tensor) for tensor in stage.inputs}
    bench = Bench(stage, arrays, target, {stage.inputs[0]: Layout((0, 2, 3, 1), 1, 8, True)})
    shape = builtin_target("a100").device.features.matrices[0]
    on_matrices = BlockSchedule(32, 32, 32, 32, 32, 1, 1, 32, shape)
    assert ("65535" in str(build(bench.nest, on_matrices, builtin_target("a100").device))) == channels % 2
    schedule = BlockSchedule(16, 32, 16, 4, 4, half_sums=target.device.features.float16)
    assert_close([bench.run(device, schedule)], [evaluate(stage, arrays)], 4e-3)


@pytest.mark.parametrize("columns", [32, 64, 128, 256])
def test_float16_weights_are_fetched_in_whole_vectors_however_many_rounds_that_takes(columns):
    target, stage = builtin_target("a100"), product(lambda: 256, "float16")
    layouts = dict.fromkeys((stage.inputs[0], stage.output), replace(plain(3), packed=True))
    bench = Bench(stage, {t: np.zeros(t.shape, "float16") for t in stage.inputs}, target, layouts)
    schedule = BlockSchedule(64, columns, 32, 32, columns // 2, 1, 1, 32, target.device.features.matrices[0])
    assert "load.storage1" not in bench.tiler.price(bench.nest, schedule).counts.instructions


def test_only_blocks_within_the_limits_are_offered_or_built():
    target, stage = builtin_target("portable"), product(lambda: 256, "float32")
    bench = Bench(stage, {tensor: np.zeros(tensor.shape, "float32") for tensor in stage.inputs}, target)
    offered = [
        bench.tiler.price(bench.nest, each).counts
        for each in block_schedules(bench.nest, target.device)[::17]
    ]
    assert offered
    assert all(counts.invocations <= 128 and counts.shared_bytes <= 16 << 10 for counts in offered)
    with pytest.raises(Refused, match="larger than the target allows"):
        bench.tiler.price(bench.nest, BlockSchedule(128, 128, 16, 8, 8))
