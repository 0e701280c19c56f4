"""Sorts, top-k and scatters at sizes where they merge and search: their results, and how their time grows."""

import numpy as np
import pytest
from msgspec.structs import replace

import ridgefuse as rf
from ridgefuse.errors import InputError, ModelError
from ridgefuse.importer.builder import StageBuilder
from ridgefuse.target.store import resolve_target
from tests.harness import assert_close, plan_of, run_plan, target_named
from tests.importer.harness import assert_same, build, check, lower, noise, reference, run


@pytest.fixture
def sorted_forms(monkeypatch):
    """Small tensors take the forms of large ones."""
    monkeypatch.setattr(StageBuilder, "dispatch_work", lambda _: -(10**12))


def top_k(x, k, settings="axis=0"):
    return build(f"y, i = TopK<{settings}>(x, k)", {"x": x}, {"k": np.int64([k])}, "y i"), {"x": x}


def scatter(node, x, i, u, constant=False, opset=21):
    feeds = {"x": x, "u": u} | ({} if constant else {"i": i})
    return build(f"y = {node}(x, i, u)", feeds, {"i": i} if constant else {}, opset=opset), feeds


def rows_into(count, rows, width, reduction="add"):
    i = np.random.default_rng(0).integers(-rows, rows, (count, 1))
    return scatter(f'ScatterND<reduction="{reduction}">', noise(rows, width), i, noise(count, width))


def skewed(random, shape, extent):
    """Indices of either sign, of which anything from none to all are the same."""
    spread = random.integers(-extent, extent, shape)
    return np.where(random.random(shape) < random.choice([0, 0.5, 0.9, 1]), spread.flat[0], spread)


def terms(made):
    return sum(stage.output.size * getattr(stage.body, "length", 1) for stage in lower(*made).stages)


@pytest.mark.parametrize("seed", range(24))
def test_merges_keep_the_order_of_ties(seed, sorted_forms):
    random = np.random.default_rng(seed)
    length = int(random.choice([33, 64, 65, 257, 1024, *random.integers(34, 1500, 3)]))
    k = int(random.choice([length, length - 1, random.integers(1, 33), random.integers(1, length)]))
    x = (noise(2, length, 2) * random.choice([0, 2, 40])).round()
    x = x.astype(random.choice(["float32", "float16", "int64", "int8"]))
    largest = seed % 2
    y, i = run(*top_k(x, k, f"axis=1, largest={largest}"))
    order = np.argsort(x.astype("float64") * (-1 if largest else 1), axis=1, kind="stable")[:, :k]
    assert_same([y, i], [np.take_along_axis(x, order, 1), order], 0, 0)


@pytest.mark.parametrize("largest", [0, 1])
def test_a_sort_of_special_floats(largest):
    kinds = np.float32([-np.inf, -1, -1e-45, -0.0, 0, 1e-45, np.inf, np.nan, -np.nan])
    picks = np.random.default_rng(0).integers(0, len(kinds), 3000)
    ranks = np.array([0, 1, 2, 3, 3, 4, 5, 6, 6])[picks]
    y, i = run(*top_k(kinds[picks], 3000, f"largest={largest}"))
    assert np.array_equal(i, np.argsort(-ranks if largest else ranks, kind="stable"))
    assert y.tobytes() == kinds[picks][i].tobytes()


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
@pytest.mark.parametrize("seed", range(4))
def test_sorted_scatters(seed, reduction, constant, sorted_forms):
    random = np.random.default_rng([seed, len(reduction), ord(reduction[1])])
    count, rows = int(random.choice([33, 64, 65, 513, 700])), int(random.choice([1, 7, 900]))

    def values(*shape):
        drawn = random.choice([-1, 1], shape) if reduction == "mul" else random.integers(-99, 99, shape)
        return drawn.astype(["float32", "int64"][seed % 2])

    i = skewed(random, (2, count, 2), rows)
    node = f'ScatterElements<axis=1, reduction="{reduction}">'
    check(*scatter(node, values(3, rows, 2), i, values(*i.shape), constant))
    i = np.stack([skewed(random, count, rows), skewed(random, count, 2)], -1)
    made = scatter(f'ScatterND<reduction="{reduction}">', values(rows, 2, 3), i, values(count, 3), constant)
    check(*made)
    assert all(len(stage.inputs) <= 3 for stage in lower(*made).stages)


@pytest.mark.parametrize("dtype", ["float32", "int32", "int8"])
def test_a_sorted_mean(dtype, sorted_forms):
    i = skewed(np.random.default_rng(1), 300, 20)
    x, u = (np.random.default_rng(n).integers(0, 2**31, n).astype(dtype) for n in (20, 300))
    sums, counts = x.astype("float64"), 1 + np.bincount(i % 20, minlength=20)
    np.add.at(sums, i, u)
    want = sums / counts if dtype == "float32" else sums // counts
    assert_same(run(*scatter('ScatterElements<reduction="mean">', x, i, u, opset=29)), [want.astype(dtype)])


@pytest.mark.parametrize("reduction", ["add", "mul", "max"])
def test_a_nan_or_an_infinity_stays_in_its_own_row(reduction, sorted_forms):
    i, u = np.arange(200) % 10, np.ones(200, "float32")
    u[[3, 15]] = np.nan, np.inf
    (y,) = run(*scatter(f'ScatterElements<reduction="{reduction}">', np.ones(12, "float32"), i, u))
    assert np.flatnonzero(np.isnan(y)).tolist() == [3]
    assert np.flatnonzero(np.isinf(y)).tolist() == [5]


def test_an_expanded_index_is_sorted_once():
    model, feeds = rows_into(3000, 500, 16)
    body = 's = Shape(u) e = Expand(i, s) y = ScatterElements<reduction="add">(x, e, u)'
    expanded = build(body, feeds), feeds
    check(*expanded)
    assert terms(expanded) <= 1.2 * terms((model, feeds))


def test_constant_indices_that_are_skewed_cost_no_more():
    i = np.zeros((20_000, 1), "int64")
    made = scatter('ScatterND<reduction="add">', noise(4000, 2), i, noise(20_000, 2), constant=True)
    assert terms(made) < 10 * 20_000 * 2
    check(*made, atol=1e-3)


def test_small_tensors_keep_their_few_stages():
    assert len(lower(*rows_into(30, 20, 8)).stages) <= 3
    assert len(lower(*top_k(noise(100), 100)).stages) <= 5


@pytest.mark.parametrize("target", ["t4", target_named("minimum")], ids=["t4", "software"])
@pytest.mark.parametrize(
    "sized", [lambda n: rows_into(n, n // 5, 16), lambda n: top_k(noise(n), n)], ids=["scatter", "sort"]
)
def test_ten_times_the_elements_are_predicted_at_most_fifteen_times_as_long(sized, target):
    small, large = (rf.plan(sized(count)[0], target).predicted_ms for count in (2000, 20_000))
    assert small < large <= 15 * small


def test_a_device_whose_dispatches_are_dear_scatters_directly_for_longer():
    model, _ = rows_into(3000, 600, 1, "none")
    prompt = replace(usual := resolve_target("t4"), roofs=replace(usual.roofs, dispatch_us=0.01))
    assert len(rf.plan(model, usual).kernels) <= 3 < len(rf.plan(model, prompt).kernels)


@pytest.mark.device
def test_on_the_device(device, sorted_forms):
    model, feeds = rows_into(150, 40, 3)
    plan = plan_of(model, feeds, target_named("software", device.info))
    assert_close(run_plan(device, plan, feeds), reference(model, feeds))
    feeds["i"][77] = 40
    with pytest.raises(InputError, match="out of range"):
        run_plan(device, plan, feeds)
    with pytest.raises(ModelError, match="out of range"):
        run(model, feeds)
    model, feeds = top_k((noise(2, 300) * 9).round(), 70, "axis=1")
    plan = plan_of(model, feeds, target_named("gpu", device.info))
    assert_same(run_plan(device, plan, feeds), reference(model, feeds), 0, 0)
