import numpy as np
import pytest
from msgspec.structs import replace

import ridgefuse as rf
from ridgefuse.measure.calibration.drift import (
    drift_range,
    drifts_beside,
    overall_drift,
    reference_ms,
    reference_trials,
)
from ridgefuse.target.builtin import builtin_target
from ridgefuse.target.device import DeviceInfo, Identity
from ridgefuse.target.schema import KERNELS_VERSION, Calibration, Spread
from tests.api import tiny


def test_spikes_in_different_kernels_on_different_runs_do_not_move_the_reference():
    times_ms = np.tile([1.0, 2.0, 4.0], (3, 1))
    assert reference_ms(times_ms + 50 * np.eye(3)) == 7


def test_each_run_is_corrected_by_the_references_beside_it():
    """The device is slow in five of the model's nine runs, but only in half of the reference's."""
    slowness = np.repeat([2.0, 1.0], 9)
    references_ms, kernels_ms = slowness[:, None] * [3.0, 7.0], slowness[::2, None] * [1.0, 4.0]
    assert reference_ms(kernels_ms) / (reference_ms(references_ms) / 10) > 6.5
    drift = overall_drift(kernels_ms, drifts_beside(references_ms, 10))
    assert reference_ms(kernels_ms) / drift == pytest.approx(5)


def test_the_range_of_drift_holds_the_slow_spells_and_not_one_spike():
    def rounds(slow):
        return [np.full((3, 2), 5.0 * (2 if number < slow else 1)) for number in range(30)]

    assert drift_range(rounds(1), 10) == (1, 1)
    assert drift_range(rounds(8), 10) == (1, 2)
    assert drift_range(rounds(22), 20) == (0.5, 1)


def test_an_interval_allows_for_the_drift_that_calibration_saw():
    def interval(drift):
        calibration = Calibration("", KERNELS_VERSION, False, 1, drift=drift)
        target = replace(builtin_target("t4"), calibration=calibration, error=Spread(0.05, 0.2))
        plan = rf.plan(tiny.dense(), target)
        return np.array(plan.interval_ms) / plan.predicted_ms

    steady, flipping = interval((1, 1)), interval((1, 2))
    assert 1 / 1.21 < steady[0] < 1 < steady[1] < 1.21
    assert flipping[0] == pytest.approx(steady[0]) and 2 < flipping[1] < 2.1


def test_the_reference_changes_only_with_the_kernels_version():
    """Stored Targets hold its time, so another workload would read as drift. Raise KERNELS_VERSION."""
    counts = [
        trial.kernel.choice.counts for trial in reference_trials(DeviceInfo(Identity("gpu", "discrete")))
    ]
    assert KERNELS_VERSION == 3
    assert [each.workgroups for each in counts] == [203, 640, 268, 66, 68, 231, 391]
    assert [each.instructions["fma"] for each in counts] == [9216, 2080, 216, 15360, 416, 5632, 8704]
