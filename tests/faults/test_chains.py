"""Planning a long chain of operators takes work and memory in proportion to its length."""

import cProfile
import math
import re
import tracemalloc
from collections import ChainMap
from weakref import WeakValueDictionary

import numpy as np
import pytest

from ridgefuse.engine.assemble import assemble
from ridgefuse.ir import node
from tests.harness import assert_close, plan_of, run_plan, target_named
from tests.importer.harness import build, noise, reference

ORDER = np.random.default_rng(0).permutation(6)
WEIGHTS = {
    **{f"c{value}".replace("-", "m"): np.int64([value]) for value in (-1, 0, 1, 3, 6, 7)},
    **{"zero": np.int64(0), "six": np.int64(6), "step": np.float32(0.25), "off_on": np.float32([0, 1])},
    **{
        "order": ORDER,
        "table": ORDER[::-1].copy(),
        "rows": ORDER[:, None],
        "v": noise(6),
        "m": noise(6, 6) / 3,
    },
    **{"square": [6, 6], "oblong": [4, 9], "image": [1, 1, 6, 6], "deep": [1, 4, 3, 3], "series": [6, 1, 6]},
    **{"pads": [0, 1, 0, -1], "twice": [1, 2], "k": noise(1, 1, 3, 3) / 3, "gates": noise(1, 6, 6) / 3},
    **{"small": [1, 1, 5, 7], "grid": noise(1, 6, 6, 2), "lengths": ORDER + 1},
}


def of_image(nodes, shape="image"):
    return f"A = Reshape(X, {shape}) {nodes} Y = Reshape(B, square)"


def of_indices(nodes):
    return f"A = Cast<to=7>(X) {nodes} Y = Cast<to=1>(B)"


# Each link makes Y of X, both float[6,6]. One capital letter names a value of the link's own.
LINKS = {
    "gather at the last result": of_indices("B = Gather(table, A)"),
    "gather from the last result": "Y = Gather(X, i)",
    "gather at constants": "Y = Gather<axis=1>(X, order)",
    "gather from and at it": of_indices("B = GatherElements(A, A)"),
    "gather by tuples": of_indices("C = Unsqueeze(A, cm1) D = Concat<axis=2>(C, C) B = GatherND(A, D)"),
    "one hot": of_indices("C = OneHot(A, six, off_on) B = ArgMax<axis=2, keepdims=0>(C)"),
    "int64 arithmetic": of_indices("C = Mul(A, A) D = Add(C, A) E = Div(D, c3) B = Mod(E, six)"),
    "scatter": "Y = ScatterND(X, rows, X)",
    "scatter at the last result": of_indices("B = ScatterElements(A, A, A)"),
    "reverse": "Y = ReverseSequence(X, lengths)",
    "shuffle": "A = Reshape(X, oblong) B = Transpose(A) Y = Reshape(B, square)",
    "roll": "A = Slice(X, c1, c6) B = Slice(X, c0, c1) Y = Concat<axis=0>(A, B)",
    "tile": "A = Tile(X, twice) Y = Slice(A, c1, c7, c1)",
    "pad": "Y = Pad(X, pads)",
    "reflect": 'Y = Pad<mode="reflect">(X, pads)',
    "wrap": 'Y = Pad<mode="wrap">(X, pads)',
    "triangle": "A = Trilu(X) Y = Transpose(A)",
    "depth to space": of_image("B = DepthToSpace<blocksize=2>(A)", "deep"),
    "diamond": "A = Tanh(X) B = Mul(A, X) Y = Sub(B, A)",
    "with its transpose": "A = Transpose(X) Y = Max(A, X)",
    "select": "A = Less(X, v) B = Neg(X) Y = Where(A, B, X)",
    "floor of a quotient": "A = Div(X, v) Y = Floor(A)",
    "halves": "A = Cast<to=10>(X) B = Mul(A, A) Y = Cast<to=1>(B)",
    "quantise": "A = QuantizeLinear(X, step) B = DequantizeLinear(A, step) Y = Add(B, v)",
    "mean": "A = ReduceMean(X, c1) Y = Sub(X, A)",
    "softmax": "Y = LogSoftmax(X)",
    "norm": "Y = LayerNormalization(X, v)",
    "running sum": "Y = CumSum(X, zero)",
    "sort": "Y, A = TopK(X, c6)",
    "product": "Y = MatMul(X, m)",
    "attention": "A = MatMul(X, X) B = Softmax(A) Y = MatMul(B, X)",
    "conv": of_image("B = Conv<pads=[1,1,1,1]>(A, k)"),
    "transposed conv": of_image("B = ConvTranspose<pads=[1,1,1,1]>(A, k)"),
    "pool": of_image("B = MaxPool<kernel_shape=[2,2], pads=[0,0,1,1]>(A)"),
    "nearest": of_image("C = Resize(A, , , small) B = Resize(C, , , image)"),
    "interpolate": of_image('C = Resize<mode="linear">(A, , , small) B = Resize(C, , , image)'),
    "sample": of_image("B = GridSample(A, grid)"),
    "recurrence": of_image("B = RNN<hidden_size=6>(A, gates, gates)", "series"),
}
MOVES = [name for name in list(LINKS)[: list(LINKS).index("diamond")] if name != "int64 arithmetic"]


def chain(names, constant=False):
    """A model and its inputs. A `constant` chain starts from a weight."""
    start = np.float32(np.random.default_rng(1).integers(0, 6, (6, 6)))
    feeds, nodes = {"x": start, "i": ORDER}, []
    for place, name in enumerate(names):
        known = {"X": f"t{place}", "Y": f"t{place + 1}"}
        nodes.append(
            re.sub(r"\b[A-EXY]\b", lambda m, k=known, p=place: k.get(m[0], f"{m[0]}{p}"), LINKS[name])
        )
    body = f"t0 = Identity({'w' if constant else 'x'}) {' '.join(nodes)} y = Add(t{len(names)}, x)"
    return build(body, feeds, {**WEIGHTS, "w": start}), feeds


def compile_and_dump(model, feeds):
    plan = plan_of(model, feeds, target_named("minimum"), observe=lambda name, text: text(), layout="plain")
    assemble(plan, ["kernel"] * len(plan.kernels)).assembler.glsl()


def calls(model, feeds):
    with cProfile.Profile() as profile:
        compile_and_dump(model, feeds)
    return sum(entry.callcount for entry in profile.getstats())


def peak_bytes(model, feeds):
    # New nodes get a table of their own: that of all earlier tests takes megabytes whenever it is resized.
    earlier, own = node._nodes, WeakValueDictionary()
    node._nodes = ChainMap(own, earlier)
    tracemalloc.start()
    try:
        compile_and_dump(model, feeds)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        earlier.update(own)
        node._nodes = earlier


def assert_near_linear(cost, names, lengths, constant=False):
    """Each length is twice the last, so that a chain which explodes fails while it is still small."""
    # Choosing the tile of one more kind of kernel takes this much, however long the chain is.
    allowed, one_kernel = math.inf, {calls: 200_000, peak_bytes: 1_000_000}[cost]
    for length in lengths:
        spent = cost(*chain(names[:length], constant))
        assert spent < allowed, f"{length} links"
        allowed = 3.5 * spent + one_kernel


def mixture(seed, length):
    return np.random.default_rng(seed).choice(MOVES, length).tolist()


@pytest.mark.parametrize("name", LINKS)
def test_the_work_for_a_chain_of_one_kind(name):
    assert_near_linear(calls, [name] * 16, (8, 16) if name in MOVES else (4, 8))


@pytest.mark.parametrize("name", ["gather at the last result", "gather from and at it", "shuffle"])
def test_the_memory_for_a_chain_of_indices(name):
    assert_near_linear(peak_bytes, [name] * 16, (4, 8, 16))


def test_a_mixture_of_every_way_to_move_elements():
    assert_near_linear(calls, mixture(0, 32), (8, 16, 32))


@pytest.mark.parametrize("cost", [calls, peak_bytes])
def test_a_chain_of_constants(cost):
    folded = [name for name in mixture(2, 150) if name != "gather from the last result"]
    assert_near_linear(cost, folded, (30, 60, 120), constant=True)


@pytest.mark.device
@pytest.mark.parametrize("names", [["gather at the last result"] * 30, ["shuffle"] * 30, mixture(3, 30)])
def test_a_long_chain_is_right(device, names):
    model, feeds = chain(names)
    plan = plan_of(model, feeds, target_named("software", device.info))
    assert_close(run_plan(device, plan, feeds), reference(model, feeds))
