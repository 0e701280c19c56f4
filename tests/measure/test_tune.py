import json
import shlex
from dataclasses import replace as varied

import numpy as np
import pytest
from msgspec.structs import replace

import ridgefuse as rf
from ridgefuse.cli import main
from ridgefuse.codegen.loops.nest import nest_of
from ridgefuse.measure import profile
from ridgefuse.measure.tuning import tune as tuning
from ridgefuse.measure.tuning.contest import Contest
from ridgefuse.target.schema import Sample, Winner
from ridgefuse.target.store import load_target, save_target, store_target, stored_path, stored_target
from tests.api import tiny
from tests.api.fixtures import own_cache

__all__ = ["own_cache"]

RNG = np.random.default_rng(0)
X, FIRST, SECOND = (RNG.standard_normal(shape).astype(np.float32) for shape in ((6, 8), (8, 24), (24, 12)))


def two_layers():
    nodes = [tiny.node("MatMul", "x a", "h"), tiny.node("Relu", "h", "r"), tiny.node("MatMul", "r b", "y")]
    outputs = {"r": ("float32", [6, 24]), "y": ("float32", [6, 12])}
    return tiny.model(nodes, {"x": ("float32", [6, 8])}, outputs, a=FIRST, b=SECOND)


def times(*medians, noise=0.001):
    return np.array(medians) * (1 + noise * np.random.default_rng(1).standard_normal((18, len(medians))))


@pytest.mark.parametrize(
    ("measured", "right", "held", "chosen"),
    [
        (times(1, 0.9, 0.8), [True] * 3, 0, 2),
        (times(1, 0.99), [True] * 2, 0, 0),
        (times(1, 0.9, noise=0.3), [True] * 2, 0, 0),
        (times(1, 0.9, 0.5), [True, True, False], 0, 1),
        (times(1, 1.01), [True] * 2, 1, 1),
        (times(1, 1.2), [True] * 2, 1, 0),
        (times(1, 0.5), [True, False], 1, 0),
        (np.vstack([times(1, 0.5)[:7], times(1, 1)[7:]]), [True] * 2, 0, 0),
    ],
)
def test_only_a_right_rival_that_wins_twice_beyond_noise_is_chosen(measured, right, held, chosen):
    assert tuning.quickest(measured, right, held) == chosen


@pytest.fixture
def last_wins(monkeypatch):
    """Contests run, but their clock is replaced, since a test must not depend on speed."""
    timed = Contest.times_ms
    monkeypatch.setattr(Contest, "times_ms", lambda self, n: timed(self, 1) * 0 + times(2, 1))


@pytest.fixture
def folder(device, own_cache, last_wins, tmp_path, monkeypatch):
    """The current one, with m.onnx. The device has a stored calibration."""
    monkeypatch.chdir(tmp_path)
    tiny.saved(two_layers(), tmp_path, "m.onnx")
    store_target(tiny.calibrated(device))
    return tmp_path


def command(line, capsys, code=0):
    with pytest.raises(SystemExit) as ended:
        main(shlex.split(line))
    out, err = capsys.readouterr()
    assert ended.value.code == code, err
    return json.loads(out) if "--json" in line else out + err


def schedules(model):
    prediction = model._variants.latest().prediction
    return sorted(kernel.schedule for kernel in prediction.kernels)


@pytest.mark.device
def test_later_compiles_use_the_winners_and_are_right(folder, device, capsys):
    with rf.compile("m.onnx") as model:  # which also puts the untuned plan in the cache
        untuned = model._variants.latest().glsl
    result = command("tune m.onnx --candidates 2 --json", capsys)
    assert [kernel["winner"] for kernel in result["kernels"]] == [True, True]
    assert load_target(folder / result["stored"]) == stored_target(device.info)
    with rf.compile("m.onnx") as model:
        assert schedules(model) == sorted(kernel["schedule"] for kernel in result["kernels"])
        assert set(model._variants.latest().glsl).isdisjoint(untuned)
        np.testing.assert_allclose(model.run(X)["y"], np.maximum(X @ FIRST, 0) @ SECOND, atol=1e-4)


@pytest.mark.device
def test_an_interrupted_run_keeps_its_winner_and_the_next_goes_on(folder, device, monkeypatch, capsys):
    save_target(tiny.calibrated(device), "t.json")
    candidates, calls = tuning.candidates, []

    def every_second_is_interrupted(*arguments):
        calls.append(None)
        if len(calls) % 2 == 0:
            raise KeyboardInterrupt
        return candidates(*arguments)

    monkeypatch.setattr(tuning, "candidates", every_second_is_interrupted)
    for found in (1, 2):
        command("tune m.onnx --candidates 2 --target t.json", capsys, code=130)
        assert len(load_target(folder / "t.json").winners) == found
    assert not stored_target(device.info).winners


@pytest.mark.device
def test_the_budget_goes_to_the_dearest_kernel_and_an_output_keeps_its_winners(
    folder, device, monkeypatch, capsys
):
    earlier = {"of another model": Winner("Schedule", {})}
    save_target(replace(tiny.calibrated(device), winners=earlier), "out.json")
    clock = iter(range(0, 100, 2))
    monkeypatch.setattr(tuning, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    text = command("tune m.onnx --candidates 2 --budget 3 -o out.json", capsys)
    dearest = max(rf.plan("m.onnx").kernels, key=lambda kernel: kernel.predicted_ms)
    assert dearest.name in text and "did not reach 1 kernel" in text
    assert load_target(folder / "out.json").winners.keys() > earlier.keys()


@pytest.mark.device
def test_a_quick_rival_with_other_outputs_is_reported_and_not_kept(folder, device, monkeypatch, capsys):
    def with_a_wrong_one(kernel, tiler, most):
        nest = nest_of(kernel.group.kernel, kernel.layouts)
        program = tiler.price(nest, kernel.choice.schedule).program
        return [kernel.choice, varied(kernel.choice, program=varied(program, body=()))], 0

    monkeypatch.setattr(tuning, "candidates", with_a_wrong_one)
    assert "gave other outputs" in command("tune m.onnx", capsys, code=1)
    assert not stored_target(device.info).winners


@pytest.mark.device
def test_a_target_given_as_an_object_is_returned_tuned_and_not_stored(folder, device, monkeypatch):
    candidates = tuning.candidates
    monkeypatch.setattr(tuning, "candidates", lambda kernel, tiler, most: candidates(kernel, tiler, 2))
    assert len(rf.tune(tiny.embedding(), tiny.calibrated(device)).winners) == 1
    assert not stored_target(device.info).winners


@pytest.mark.device
@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--target h100", "not a calibration"),
        ("--budget 0", "positive number"),
        ("--budget nan", "positive number"),
        ("-o m.onnx", "already reads"),
    ],
)
def test_bad_requests_are_refused(folder, capsys, line, said):
    assert said in command(f"tune m.onnx {line}", capsys, code=2)


@pytest.mark.device
def test_tuning_and_learning_side_by_side_keep_each_others_results(folder, device, monkeypatch, capsys):
    candidates, summarised, pending = (
        tuning.candidates,
        profile.summarised,
        ["profile m.onnx --runs 1 --learn"],
    )

    def meanwhile(then):
        def call(*arguments, **options):
            while pending:
                command(pending.pop(), capsys)
            return then(*arguments, **options)

        return call

    def gathered():
        target = stored_target(device.info)
        return len(target.winners), sum(sample.learned for sample in target.calibration.samples)

    monkeypatch.setattr(tuning, "candidates", meanwhile(candidates))
    monkeypatch.setattr(profile, "summarised", meanwhile(summarised))
    command("tune m.onnx --candidates 2", capsys)
    assert gathered() == (2, 2)
    save_target(tiny.calibrated(device), stored_path(stored_target(device.info)))
    pending.append("tune m.onnx --candidates 2")
    command("profile m.onnx --runs 1 --learn", capsys)
    assert gathered() == (2, 2)


@pytest.mark.device
def test_learning_keeps_the_winners(folder, device, capsys):
    winners = {"a kernel": Winner("Schedule", {})}
    target = tiny.calibrated(device)
    samples = tuple(Sample(k.name, k.counts, k.predicted_ms) for k in rf.plan("m.onnx").kernels * 3)
    save_target(
        replace(target, winners=winners, calibration=replace(target.calibration, samples=samples)), "t.json"
    )
    command("profile m.onnx --target t.json --runs 1 --learn", capsys)
    learned = load_target(folder / "t.json")
    assert learned.winners == winners and len(learned.calibration.samples) > len(samples)
