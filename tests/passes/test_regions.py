"""Plans with branches and loops, on a device."""

import numpy as np
import pytest
from msgspec.structs import replace

from ridgefuse.errors import InputError
from ridgefuse.ir.flow import Loop, parts, spans
from ridgefuse.ir.manifest import While
from tests.harness import assert_close, eager, image_of, plan_of, poison, target_named
from tests.importer.control import CASES, SIGNS, Case, W, loop
from tests.importer.harness import build, noise, reference


def check_runs(device, case, target, **options):
    model = case.model()
    plan = plan_of(model, case.feeds[0], target, **options)
    with device.load(image_of(plan)) as executable:
        for feeds in case.feeds:
            poison(executable)
            assert_close(list(executable.run(feeds).values()), reference(model, feeds))


@pytest.mark.parametrize("name", CASES)
def test_regions_run_right(device, name):
    check_runs(device, CASES[name], target_named("software", device.info))


@pytest.mark.parametrize("name", ["scan outputs", "a value that is read after its next one is made"])
def test_regions_run_right_however_they_are_fused(device, name):
    check_runs(device, CASES[name], eager(device.info))
    check_runs(device, CASES[name], target_named("gpu", device.info), fusion="none")


def lstm_plan(steps, target):
    feeds = {"x": noise(steps, 1, 8)}
    weights = {"w": noise(1, 128, 8), "r": noise(1, 128, 32), "b": noise(1, 256)}
    return plan_of(build("y = LSTM<hidden_size=32>(x, w, r, b)", feeds, weights), feeds, target)


def test_a_step_of_an_lstm_is_two_dispatches():
    plan = lstm_plan(3000, target_named("gpu"))
    (found,) = (part for part in parts(plan.flow) if isinstance(part, Loop))
    assert found.trips == 3000
    assert sum(map(len, spans(found.body))) == 2


def test_a_loop_that_never_stops_is_an_error(device):
    body = loop("s", "o", "o = Abs(s) t = ReduceMax<keepdims=0>(o) more = Greater(t, zero)")
    case = Case(f'y = Loop("", yes, x) {body}', SIGNS, W)
    image = image_of(plan_of(case.model(), SIGNS[0], target_named("software", device.info)))
    steps = tuple(replace(s, most_trips=20) if isinstance(s, While) else s for s in image.manifest.steps)
    assert [s.most_trips for s in image.manifest.steps if isinstance(s, While)] == [100_000]
    shorter = type(image)(replace(image.manifest, steps=steps), image.glsl, image.spirv, image.constant)
    with device.load(shorter) as executable:
        with pytest.raises(InputError, match="'Loop_1' loops more than 100,000 times"):
            executable.run(SIGNS[0])
        assert not executable.run({"x": np.zeros((3, 6), "float32")})["y"].any()
