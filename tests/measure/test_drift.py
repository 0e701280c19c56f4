import numpy as np

from ridgefuse.measure.calibration.drift import reference_ms, reference_trials
from ridgefuse.target.device import DeviceInfo, Identity
from ridgefuse.target.schema import KERNELS_VERSION


def test_spikes_in_different_kernels_on_different_runs_do_not_move_the_reference():
    times_ms = np.tile([1.0, 2.0, 4.0], (3, 1))
    assert reference_ms(times_ms + 50 * np.eye(3)) == 7


def test_the_reference_changes_only_with_the_kernels_version():
    """Stored Targets hold its time, so another workload would read as drift. Raise KERNELS_VERSION."""
    counts = [
        trial.kernel.choice.counts for trial in reference_trials(DeviceInfo(Identity("gpu", "discrete")))
    ]
    assert KERNELS_VERSION == 2
    assert [each.workgroups for each in counts] == [56, 800, 197, 66, 68, 231, 102]
    assert [each.instructions["fma"] for each in counts] == [17408, 3328, 288, 15104, 416, 6144, 17408]
