import pytest

from ridgefuse.costmodel.roofline import roofline, verdict
from ridgefuse.costmodel.timing import Estimate
from ridgefuse.target.schema import Level, Roofs

ROOFS = Roofs({"fp32": 1e12}, (Level("L2", 4e11, 1 << 20), Level("DRAM", 1e11)), 1e12, 1e10, 1e10, 2, 10)


def estimate(issue, memory_ms=0.0, filled=1.0):
    issue_ms = sum(issue.values())
    return Estimate(
        0.002 + max(issue_ms, memory_ms), 0.002, issue_ms, memory_ms, issue, {"DRAM": memory_ms}, 1, filled
    )


def test_the_floor_is_the_higher_of_the_two_roofs_at_the_level_that_holds_the_data():
    assert roofline(1e9, 1e6, 0, ROOFS, "fp32").floor_ms == pytest.approx(1)
    small, cold = roofline(0, 1e6, 0, ROOFS, "fp32"), roofline(0, 1e6, 9e5, ROOFS, "fp32")
    assert (small.level, small.ridge, small.floor_ms) == ("L2", 2.5, pytest.approx(0.0025))
    assert (cold.level, cold.ridge, cold.floor_ms) == ("DRAM", 10, pytest.approx(0.01))


@pytest.mark.parametrize(
    ("timing", "expected"),
    [
        (estimate({"fma": 1, "load.storage4": 0.2}), ("compute", "fma")),
        (estimate({"fma": 1}, memory_ms=3), ("memory", "DRAM bandwidth")),
        (estimate({"fma": 0.001}), ("latency", "dispatch")),
        # Far below both roofs, however high their intensity:
        (estimate({"fma": 1, "load.storage1": 20}), ("memory", "load.storage1")),
        (estimate({"fma": 20}, filled=0.05), ("latency", "too little parallel work")),
        (estimate({"fma": 4, "barrier": 3.5, "load.shared4": 3}), ("latency", "barrier")),
    ],
)
def test_the_verdict_follows_where_the_time_goes(timing, expected):
    assert verdict(timing, 1e9, ROOFS, "fp32") == expected
