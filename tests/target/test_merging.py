from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

import ridgefuse as rf
from ridgefuse.api.keeping import keep_calibration, keep_results
from ridgefuse.api.machine import target_json
from ridgefuse.target.merging import samples_of, stale_winners, with_samples
from ridgefuse.target.schema import Sample, Winner
from ridgefuse.target.store import load_target, stored_target
from tests.api import tiny
from tests.api.fixtures import own_cache
from tests.target.test_store import calibrated, card

__all__ = ["own_cache"]
WINNER = Winner("Schedule", {})


@pytest.fixture(params=["a file", "the cache"])
def place(request, own_cache, tmp_path):
    return tmp_path / "t.json" if request.param == "a file" else None


def held(target, place):
    return load_target(place) if place else stored_target(target.device)


def gathered(target):
    """With a winner, and a learnt sample that is far slower than its costs say."""
    (kernel,) = rf.plan(tiny.dense(4096), target).kernels
    samples = (Sample("mine", kernel.counts, 3 * kernel.predicted_ms, learned=True),) * 5
    return replace(with_samples(target, samples), winners={"k": WINNER})


def test_a_new_calibration_keeps_winners_and_is_fitted_with_learnt_samples(place):
    fresh = calibrated(card())
    earlier = keep_calibration(gathered(fresh), place)
    kept = keep_calibration(replace(fresh, name="again"), place)
    assert kept == held(fresh, place) and kept.name == "again"
    assert (kept.winners, samples_of(kept), stale_winners(kept)) == (earlier.winners, samples_of(earlier), [])
    assert rf.plan(tiny.dense(4096), kept).predicted_ms > 1.2 * rf.plan(tiny.dense(4096), fresh).predicted_ms


@pytest.mark.parametrize("change", ["driver", "kernels"])
def test_what_no_longer_applies_stays_and_is_stale(place, change):
    earlier, fresh = gathered(calibrated(card("1"))), calibrated(card("2" if change == "driver" else "1"))
    if change == "kernels":
        earlier = replace(earlier, calibration=replace(earlier.calibration, kernels_version=1))
    keep_calibration(earlier, place)
    for _ in range(2):
        keep_calibration(fresh, place)
        kept = held(fresh, place)
        assert (kept.winners, kept.costs_ns) == (earlier.winners, fresh.costs_ns)
        assert (
            target_json(kept).items()
            >= {"stale_winners": 1, "learned_samples": 5, "stale_samples": 5}.items()
        )
    assert stale_winners(keep_results(fresh, {"other": WINNER}, place)) == ["k"]
    assert stale_winners(keep_results(fresh, {"k": WINNER}, place)) == []


def test_winners_found_with_an_old_calibration_are_not_stale(place):
    fresh = calibrated(card())
    old = replace(fresh, calibration=replace(fresh.calibration, kernels_version=1))
    assert not stale_winners(keep_results(old, {"k": WINNER}, place))
    kept = keep_calibration(fresh, place)
    assert kept.winners and not stale_winners(kept)


def test_writers_side_by_side_lose_nothing_and_leave_no_lock(place, tmp_path):
    target = calibrated(card())
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: keep_results(target, {str(n): WINNER}, place), range(24)))
    assert len(held(target, place).winners) == 24 and not list(tmp_path.rglob("*.lock"))
