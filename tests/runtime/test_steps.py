"""Branches and loops."""

import pytest
from msgspec.structs import replace

from ridgefuse.ir.manifest import If, Repeat, Run, While
from ridgefuse.runtime import RunFault, steps
from ridgefuse.runtime.loader import vk
from ridgefuse.runtime.readings import Readings
from tests.harness import poison
from tests.runtime.images import (
    COUNT,
    COUNT_DOWN,
    DOUBLE,
    INCREMENT,
    LEFT,
    LENGTH,
    ODD,
    STEPPED_CASES,
    UNLUCKY,
    chain,
    stepped,
    stepped_inputs,
)

pytestmark = pytest.mark.device
both_paths = pytest.mark.parametrize("staging", [False, True])


@both_paths
@pytest.mark.parametrize("case", STEPPED_CASES)
def test_running_timing_and_stepping_follow_the_steps(device, monkeypatch, staging, case):
    def left():
        return int.from_bytes(executable.read(2, 0, 4), "little")

    monkeypatch.setattr(Readings, "plausible", lambda *arguments, **options: True)  # whatever the host's load
    body, results = STEPPED_CASES[case]
    with device.load(stepped(*body), staging=staging) as executable:
        stamps = executable._timer.trusts_stamps
        for given, expected in results.items():
            inputs = stepped_inputs(*given)
            assert executable.run(inputs)["y"] == expected
            poison(executable)
            order = list(executable.step(inputs))
            assert left() == expected
            for executable._timer.trusts_stamps in (stamps, False):
                poison(executable)
                result = executable.time(inputs)
                assert left() == expected
                assert result.executions == tuple(map(order.count, range(4)))
                assert [ms > 0 for ms in result.kernel_ms] == [count > 0 for count in result.executions]


def test_steps_are_yielded_in_their_order(device):
    with device.load(stepped(Repeat(2, (If(ODD, (INCREMENT,), (DOUBLE,)), COUNT_DOWN)))) as executable:
        assert list(executable.step(stepped_inputs(1))) == [0, 1, 3, 2, 3]


@pytest.mark.parametrize(
    ("body", "y", "submissions", "waits"),
    [
        ((Repeat(COUNT, (INCREMENT,), LENGTH),), 40, 1, 1),
        ((Repeat(250, (INCREMENT,)),), 250, 3, 1),
        ((Repeat(70, (replace(INCREMENT, share=0.5),)),), 70, 35, 2),
        ((Repeat(9, (INCREMENT,), LEFT),), 3, 2, 2),
        ((If(ODD, (If(LEFT, (INCREMENT,), ()),), ()),), 1, 2, 2),
        ((While(LEFT, (INCREMENT, COUNT_DOWN), 9, ""),), 3, 5, 5),
    ],
)
def test_submissions_are_bounded_and_waits_are_few(device, monkeypatch, body, y, submissions, waits):
    monkeypatch.setattr(steps, "MAX_DISPATCHES_PER_SUBMISSION", 100)
    fences, submit = [], vk.vkQueueSubmit
    with device.load(stepped(*body)) as executable:
        monkeypatch.setattr(vk, "vkQueueSubmit", lambda *given: (fences.append(given[3]), submit(*given)))
        monkeypatch.setattr(vk, "vkCmdBindPipeline", lambda *_: pytest.fail("it recorded a kernel"))
        assert executable.run(stepped_inputs(3, 40))["y"] == y
    assert (len(fences), sum(map(bool, fences))) == (submissions, waits)


def test_marks_and_pieces_start_submissions_on_every_trip():
    manifest = replace(chain(2, submit=True, pieces=2).manifest, steps=(Repeat(3, (Run(0, 2),)),))
    found = [[part.pieces for part in parts] for parts, _ in steps.Steps(manifest).submissions({}, int)]
    assert found == [[((dispatch, piece),)] for dispatch in (0, 1) for piece in (0, 1)] * 3


@both_paths
@pytest.mark.parametrize(
    ("loop", "n", "message", "trips"),
    [
        (While(LEFT, (INCREMENT, COUNT_DOWN), 5, "past 5 trips"), 6, "past 5 trips", 5),
        (While(LEFT, (INCREMENT, COUNT_DOWN), 5, ""), UNLUCKY + 2, "unlucky", 2),
        (Repeat(5, (INCREMENT,), LEFT), 6, "6 trips, .* at most 5", 0),
    ],
)
def test_a_loop_stops_at_its_limit_or_a_fault(device, staging, loop, n, message, trips):
    with device.load(stepped(loop), staging=staging) as executable:
        for attempt in (executable.run, executable.time, lambda inputs: list(executable.step(inputs))):
            with pytest.raises(RunFault, match=message):
                attempt(stepped_inputs(n))
            assert executable.read(2, 0, 4)[0] == trips
            assert executable.run(stepped_inputs(5))["y"] == 5
