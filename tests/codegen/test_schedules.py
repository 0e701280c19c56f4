"""Any schedule that a skeleton offers, in any layout and access form, gives what numpy does."""

import os
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from ridgefuse.codegen.refusal import Refused
from ridgefuse.codegen.skeletons.candidates import access_forms
from ridgefuse.ir.evaluate import evaluate
from ridgefuse.ir.expr import Tensor, cast, guard, lookup, op, reduce
from ridgefuse.ir.layout import Layout, plain
from ridgefuse.ir.stage import define
from ridgefuse.ir.values import Fold
from ridgefuse.passes.tiling.shortlist.tiles import candidates_of, schedule_at
from tests.codegen.kernels import Bench
from tests.harness import assert_close, target_named

pytestmark = pytest.mark.device

SEEDS = int(os.environ.get("RIDGEFUSE_TEST_SEEDS", 2 if os.environ.get("RIDGEFUSE_TEST_SAMPLE") else 6))
# Longer unrolled bodies take a driver long to compile, and run no other code of ours.
MOST_UNROLLED = 128


def product(size, second="w", dtype="float32"):
    m, n, k = size(), size(), size()
    x, w = Tensor("x", (2, m, k), "float32"), Tensor(second, (k, n), dtype)
    return define(
        "y", (2, m, n), lambda b, i, j: reduce("add", [k], lambda r: x[b, i, r] * cast(w[r, j], "float32"))
    )


def conv(size):
    channels, filters, width = size(), size(), size()
    x, w = Tensor("x", (channels, 5, width), "float32"), Tensor("w", (filters, channels, 3, 3), "float32")

    def element(f, h, v):
        def term(c, i, j):
            row, column = 2 * h + i - 1, v + j - 1
            return guard(row, 5, guard(column, width, x[c, row, column], 0), 0) * w[f, c, i, j]

        return op("max", reduce("add", [channels, 3, 3], term), 0)

    return define("y", (filters, 3, width), element)


def softmax(size):
    x = Tensor("x", (size(), 5 * size()), "float32")

    def element(i, j):
        top = reduce("max", x.shape[1:], lambda k: x[i, k])
        return op("exp", x[i, j] - top) / reduce("add", x.shape[1:], lambda k: op("exp", x[i, k] - top))

    return define("y", x.shape, element)


def column_minimum(size):
    x = Tensor("x", (9 * size(), size()), "int8")
    return define("y", x.shape[1:], lambda j: reduce("min", x.shape[:1], lambda k: x[k, j]))


def gather(size):
    x, at, w = (
        Tensor("x", (size(), 32), "float32"),
        Tensor("w", (size(),), "int32"),
        Tensor("w1", (32,), "float32"),
    )

    def element(i, j):
        return x[i, lookup(at[j], 32)] + w[lookup(cast(x[i, 0] * 9, "int32"), 32)]

    return define("y", (x.shape[0], at.shape[0]), element)


def nested(size):
    """One short product with a weight, written out inside two different longer reductions."""
    x, w = Tensor("x", (size(), 6, 3), "float32"), Tensor("w", (3, 2), "float32")

    def inner(i, k):
        return reduce("max", [2], lambda j: reduce("add", [3], lambda r: x[i, k, r] * w[r, j]))

    def element(i, j):
        def term(k):
            return inner(i, k) - reduce("max", [6], lambda m: inner(i, (k + m) % 6) * x[i, m, 0])

        return reduce("add", [6], term) * x[i, j, 1]

    return define("y", x.shape[:2], element)


def transpose(size, dtype="float32"):
    x, w = Tensor("x", (size(), 3, 8), dtype), Tensor("w", (8,), dtype)
    return define("y", (3, x.shape[0], 8), lambda i, j, k: op("max", x[j, 2 - i, k], w[k]))


STAGES = {
    "product": product,
    "product of inputs": lambda size: product(size, "x1"),
    "product with int8 weights": lambda size: product(size, dtype="int8"),
    "product with float16 weights": lambda size: product(size, dtype="float16"),
    "conv": conv,
    "softmax": softmax,
    "column minimum": column_minimum,
    "gather": gather,
    "transpose": transpose,
    "nested": nested,
}


def bench(make, random, target, packed=False):
    stage = make(lambda: int(random.choice([3, 4, 7, 8, 12, 17, 24, 37])))
    arrays, layouts = {}, {}
    for tensor in stage.inputs:
        values = random.standard_normal(tensor.shape) * (1 if "float" in tensor.dtype else 20)
        arrays[tensor] = (
            values > 0
            if tensor.dtype == "bool"
            else values.astype(int if "int" in tensor.dtype else float).astype(tensor.dtype)
        )
    for tensor in (*stage.inputs, stage.output):
        order = tuple(random.permutation(tensor.rank).tolist())
        layout = Layout(order, int(random.integers(tensor.rank)), int(random.choice([1, 4, 8])))
        layouts[tensor] = replace(plain(tensor.rank), packed=True) if packed else layout
    return Bench(stage, arrays, target, layouts)


def check(device, chosen, schedule=None):
    assert_close([chosen.run(device, schedule)], [evaluate(chosen.stage, chosen.arrays)], 1e-5)


def check_a_random_schedule(device, chosen, random, forms):
    target = chosen.tiler.target
    candidates = candidates_of(chosen.nest, target)
    folds = (np.prod([var.extent for var in node.over]) for node in chosen.nest.nodes if type(node) is Fold)
    most = MOST_UNROLLED // max(folds, default=1) ** 3 + 1
    for row in random.permutation(np.flatnonzero(candidates.sizes.prod(1) <= most)):
        schedule = schedule_at(chosen.nest, candidates, row, target, forms)
        flips = {name: bool(random.integers(2)) for name in ("groups_inside", "steps_outside", "strips")}
        try:
            return check(device, chosen, replace(schedule, **flips))
        except Refused:
            continue
    return pytest.fail("every schedule was refused")


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("name", STAGES)
def test_a_random_schedule(device, name, seed):
    place, forms = list(STAGES).index(name), access_forms(device.info.features)
    random = np.random.default_rng([place, seed])
    chosen = bench(STAGES[name], random, target_named("software", device.info))
    check_a_random_schedule(device, chosen, random, forms[(place * SEEDS + seed) % len(forms)])


@pytest.mark.parametrize("dtype", ["float16", "int8", "uint8", "int16", "bool"])
def test_packed_layouts(device, dtype):
    random = np.random.default_rng(0)
    chosen = bench(
        lambda size: transpose(size, dtype), random, target_named("software", device.info), packed=True
    )
    check_a_random_schedule(device, chosen, random, access_forms(device.info.features)[-1])


@pytest.mark.parametrize("seed", range(SEEDS))
def test_tensors_in_several_segments(device, seed):
    random = np.random.default_rng(seed)
    limits = msgspec.structs.replace(device.info.limits, binding_bytes=1024, texel_elements=64)
    target = target_named("software", msgspec.structs.replace(device.info, limits=limits))
    chosen = bench(lambda size: transpose(lambda: 23 + seed % 5), random, target)
    forms = access_forms(device.info.features)
    check_a_random_schedule(device, chosen, random, forms[random.integers(len(forms))])
