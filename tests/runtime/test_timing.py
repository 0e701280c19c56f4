import numpy as np
import pytest

from ridgefuse.runtime import timing
from ridgefuse.runtime.timing import intervals_ms, plausible, without_stamps
from tests.runtime.images import COUNT, X, chain, spins


def test_intervals_wrap_and_ignore_invalid_bits():
    assert intervals_ms([2**36 - 1, 1, 2**50 + 4], 36, 1e6) == [2, 3]


@pytest.mark.parametrize(
    ("kernel_ms", "wall_ms", "expected"),
    [
        ([4, 5], 10, True),
        ([0.004, 0.003], 0.2, True),
        ([40, 50], 10, False),
        ([0.1, 0.1], 10, False),
        ([9, 0, 0], 10, False),
        ([0], 0.2, False),
    ],
)
def test_plausible(kernel_ms, wall_ms, expected):
    assert plausible(kernel_ms, wall_ms) == expected


def test_a_stamps_own_cost_is_taken_off_but_no_kernel_is_free():
    assert without_stamps([10, 10, 4, 1, 0], [1, 3, 1, 1, 0], 2) == (8, 4, 2, 0.25, 0)


def test_a_confirmed_clock_outweighs_a_slow_host():
    assert plausible([0.1, 0.1], 10, clock_confirmed=True)


@pytest.mark.device
@pytest.mark.parametrize("submit", [False, True])
def test_stamps_cover_every_dispatch_within_the_wall_time(device, monkeypatch, submit):
    monkeypatch.setattr(timing, "plausible", lambda *arguments, **options: True)  # whatever the host's load
    with device.load(spins([1, 4, 1], submit=submit)) as executable:
        result = executable.time()
    assert result.method == ("timestamps" if device._context.physical.timestamp_bits else "submissions")
    assert len(result.kernel_ms) == 3
    assert min(result.kernel_ms) > 0
    assert sum(result.kernel_ms) <= 1.05 * result.wall_ms


@pytest.mark.device
@pytest.mark.parametrize("staging", [False, True])
@pytest.mark.parametrize(("field", "value"), [("timestamp_bits", 0), ("timestamp_period_ns", 1e9)])
def test_absent_or_wrong_stamps_fall_back_to_submissions(device, monkeypatch, staging, field, value):
    monkeypatch.setattr(device._context.physical, field, value)
    with device.load(chain(), staging=staging) as executable:
        for inputs in ({"x": X}, None):
            result = executable.time(inputs)
            assert result.method == "submissions"
            assert len(result.kernel_ms) == 3
            assert min(result.kernel_ms) > 0
            np.testing.assert_array_equal(np.frombuffer(executable.read(1, 0, 4 * COUNT), np.float32), X + 6)
