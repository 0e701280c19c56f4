import numpy as np
import pytest

from ridgefuse.runtime.readings import Readings
from tests.runtime.cases import CLOCK_CASES, TIME_CASES
from tests.runtime.images import COUNT, X, chain, spins


@pytest.mark.parametrize(("readings", "before", "believed", "after"), CLOCK_CASES)
def test_which_stamps_are_believed(readings, before, believed, after):
    assert readings.plausible(clock_confirmed=before) == believed
    assert (before or (believed and readings.confirms_clock())) == after


@pytest.mark.parametrize(("readings", "expected"), TIME_CASES)
def test_times_from_readings(readings, expected):
    assert readings.dispatch_ms(len(expected)) == pytest.approx(expected)


@pytest.mark.device
@pytest.mark.parametrize("submit", [False, True])
def test_stamps_cover_every_dispatch_within_the_wall_time(device, monkeypatch, submit):
    monkeypatch.setattr(Readings, "plausible", lambda *arguments, **options: True)  # whatever the host's load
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
