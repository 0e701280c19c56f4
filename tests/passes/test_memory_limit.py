import numpy as np
import pytest

import ridgefuse as rf
from ridgefuse.api.amounts import byte_count
from tests.report.samples import two_convolutions


def planned(**options):
    return rf.plan(two_convolutions(), "t4", **options)


def test_speed_is_traded_for_size_a_layer_at_a_time():
    free = planned()
    one, none = (planned(max_memory=free.memory.peak - less) for less in (1, free.memory.peak // 2))
    assert free.memory.peak > one.memory.peak > none.memory.peak
    assert free.predicted_ms < one.predicted_ms < none.predicted_ms
    layers = [[d for d in plan.algorithms if d.kind == "convolution"] for plan in (free, one, none)]
    assert [sum("Winograd" in d.chosen for d in each) for each in layers] == [2, 1, 0]
    assert [sum(d.forced for d in each) for each in layers] == [0, 1, 2]


def test_a_limit_that_is_met_changes_nothing():
    assert (
        planned(max_memory=planned().memory.peak).kernels
        == planned(max_memory="1 GiB").kernels
        == planned().kernels
    )


def test_a_limit_that_cannot_be_met_says_what_can():
    with pytest.raises(rf.InputError, match="no plan fits in 1,000 bytes") as refusal:
        planned(max_memory="1kB")
    least = int(str(refusal.value).split("needs ")[1].split(", ")[0].replace(",", ""))
    assert planned(max_memory=least).memory.peak == least


@pytest.mark.parametrize("size", [0, -1, "much", "12 ms", "1,5GB", "", True, float("nan"), float("inf")])
def test_what_is_no_size_is_refused(size):
    with pytest.raises(rf.InputError, match="such as 200MB"):
        planned(max_memory=size)


def test_a_decision_states_the_weights_that_its_kernels_hold():
    plan = planned()
    stated = sum(d.options[d.chosen].weight_bytes for d in plan.algorithms if d.kind == "convolution")
    assert stated == pytest.approx(plan.memory.weights, rel=0.02)
    direct, winograd = plan.algorithms[0].options.values()
    assert winograd.weight_bytes / direct.weight_bytes == pytest.approx(16 / 9) and winograd.ms < direct.ms


def test_types_are_a_decision_with_both_prices():
    plan = rf.plan(two_convolutions(), "t4", precision="fp16")
    (types,) = (decision for decision in plan.algorithms if decision.kind == "types")
    half, single = types.options["float16 products"], types.options["float32 products"]
    assert half.weight_bytes < single.weight_bytes and half.ms < single.ms
    assert (half.bytes, half.ms) == (
        plan.memory.peak,
        pytest.approx(sum(k.predicted_ms for k in plan.kernels)),
    )


@pytest.mark.device
def test_a_plan_within_a_limit_computes_the_same():
    x = np.random.default_rng(0).standard_normal((1, 128, 16, 16), np.float32)
    free = rf.plan(two_convolutions(), "portable")
    limited = rf.plan(free, max_memory=free.memory.peak - 1)
    with rf.compile(free) as quick, rf.compile(limited) as small:
        np.testing.assert_allclose(small.run(x)["y"], quick.run(x)["y"], atol=1e-3)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("200MB", 2 * 10**8),
        (" 1.5 GiB", 3 << 29),
        ("64m", 64 * 10**6),
        ("12,345,678 bytes", 12345678),
        (2e8, 2 * 10**8),
    ],
)
def test_sizes_are_read_as_people_write_them(text, count):
    assert byte_count(text) == count
