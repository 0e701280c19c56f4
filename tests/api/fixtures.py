import pytest

from ridgefuse.api.targets import notify
from tests.api import tiny


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """An empty cache, so that a stored Target or plan reaches no other test."""
    monkeypatch.setenv("RIDGEFUSE_CACHE", str(tmp_path / "cache"))
    notify.cache_clear()
    return tmp_path / "cache"


@pytest.fixture
def calibrations(own_cache, monkeypatch):
    """Stands in for calibration, which takes a minute, and lists the `quick` of each call."""
    calls = []

    def calibrate(device, *, quick, progress):
        calls.append(quick)
        progress("measuring", 0, 1)
        return tiny.calibrated(device)

    monkeypatch.setattr("ridgefuse.measure.calibration.driver.calibrate", calibrate)
    return calls
