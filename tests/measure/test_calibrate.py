"""Calibration's parts. No test here depends on how long anything takes."""

import importlib
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from msgspec.structs import replace as changed

import ridgefuse as rf
from benchmarks.planner.exhaustive import GRAPHS, small_model
from ridgefuse.codegen.glsl.support import compilable
from ridgefuse.costmodel.timing import demand_of
from ridgefuse.errors import DeviceError, InputError
from ridgefuse.ir.stage import Stage
from ridgefuse.measure.calibration.driver import calibrate, learn
from ridgefuse.measure.calibration.layers import MIX, halves
from ridgefuse.measure.calibration.plain_runs import PlainRuns
from ridgefuse.measure.calibration.probes import batch_of, probes
from ridgefuse.measure.calibration.reading import RoofReading, levels
from ridgefuse.measure.calibration.roofs import roof_benchmarks
from ridgefuse.measure.calibration.trials import layers
from ridgefuse.measure.decisions import compared, measure_decisions
from ridgefuse.measure.harness.bench import load_trials
from ridgefuse.measure.harness.micro import Micro, load_micro
from ridgefuse.measure.profile import warnings
from ridgefuse.passes.tiling.search import Tiler
from ridgefuse.target.classes import classes
from ridgefuse.target.device import DeviceInfo, Identity
from ridgefuse.target.generic import software_target
from ridgefuse.target.schema import Level, Machine
from ridgefuse.target.store import generic_target, resolve_target, save_target


def test_cache_levels_are_the_plateaus_of_the_curve():
    rates = [410, 400, 390, 205, 200, 195, 200, 52, 50, 48]
    curve = [(1 << 14 + place, rate) for place, rate in enumerate(rates)]
    assert levels(curve) == (
        Level("cache 1", 400, 1 << 16),
        Level("cache 2", 200, 1 << 20),
        Level("memory", 50),
    )
    assert levels([(1 << 14, 51), (1 << 20, 49), (1 << 26, 50)]) == (Level("memory", 50),)


def timed(name, work, per_second):
    return Micro(name, (), 0, work), np.full((5, 1), 0.004 + 1e3 * work / per_second)


def read(times, machine):
    return RoofReading(times).applied(
        changed(generic_target(None), machine=machine), PlainRuns(1e10, 1e10, 0.054, 0)
    )


@pytest.mark.parametrize(("cores", "threads"), [(1, 1), (1, 2), (2, 2), (2, 4), (8, 16)])
def test_threads_that_share_a_cores_multipliers_each_count_as_a_unit(cores, threads):
    rates = {"fp32": cores * 30e9, "one unit": 30e9, "one subgroup": 29e9, "shared": 9e9}
    rates |= {"one chain": 9e9, "many chains": 0.98 * threads * 9e9}
    rates |= {"STORAGE 1048576": 9e9, "TEXELS 1048576": 9e9}
    times = dict([timed("dispatch", 0, 1), *(timed(name, 1e8, rate) for name, rate in rates.items())])
    assert read(times, Machine(1, 8, 32)).machine.units == threads


def test_a_gpus_units_and_roofs_are_read_from_its_times():
    times = dict(
        [
            timed("dispatch", 0, 1),
            timed("fp32", 1e11, 40e12),
            timed("all units", 1e11, 40e12),
            timed("one unit", 1e9, 0.5e12),
            timed("one subgroup", 1e8, 0.0625e12),
            timed("shared", 1e10, 9e12),
            timed("STORAGE 1048576", 1e10, 3e12),
            timed("STORAGE 134217728", 1e9, 0.8e12),
            timed("TEXELS 1048576", 1e10, 9e12),
        ]
    )
    target = read(times, Machine(1, 32, 255, 4, 48))
    roofs, machine = target.roofs, target.machine
    assert (machine.units, machine.saturating_subgroups) == (80, 8)
    assert roofs.flops_per_second == {"fp32": pytest.approx(40e12)}
    assert [level.bytes_per_second for level in roofs.memory] == pytest.approx([3e12, 0.8e12])
    assert (roofs.dispatch_us, roofs.submit_us) == pytest.approx((4, 50))


@pytest.mark.parametrize("name", ["h100", "portable"])
def test_trials_cover_every_class_of_work_and_every_skeleton(name):
    tiler = Tiler(target := resolve_target(name))
    trials = [*probes(tiler, quick=False), *islice(layers(tiler, 0, explore=0.5), 2 * len(MIX))]
    trials += batch_of(tiler, 1, 10, 0, quick=False)
    seen = {kind for trial in trials for kind in demand_of(trial.kernel.choice.counts, target, warm=True)[0]}
    seen |= {"start.units" for trial in trials if trial.kernel.choice.counts.workgroups > 1}
    assert set(classes(target.device.features)) - seen <= {"shuffle"} - {
        target.device.features.subgroup_size and "shuffle"
    }
    assert {trial.kernel.choice.schedule.skeleton for trial in trials} == {
        "map",
        "row",
        "contraction",
        "shared",
        "attention",
        "transpose",
        *["matrix"] * bool(target.device.features.matrices),
    }


def test_trials_grow_with_the_device():
    def elements(target):
        trials = [*probes(Tiler(target), quick=True), *islice(layers(Tiler(target), 0, explore=0), 4)]
        return {trial.name: trial.stage.output.size for trial in trials}

    large, small = elements(resolve_target("h100")), elements(software_target(DeviceInfo(Identity("cpu"))))
    # By the median, since the largest layers reach the cap on a tensor's size on any device.
    assert np.median([large[name] / small[name] for name in large.keys() & small.keys()]) > 4


def test_only_sums_of_float16_matrices_may_be_inexact():
    micros = {micro.name: micro for micro in roof_benchmarks(resolve_target("t4"), lambda micro: micro)}
    micros["matrix"].check(np.array([micros["matrix"].expected * 1.001]))
    for name, factor in (("matrix", 1.1), ("matrix", np.nan), ("matrix8", 1.001), ("fp32", 1.001)):
        with pytest.raises(DeviceError, match=name):
            micros[name].check(np.array([micros[name].expected * factor]))


def test_doubtful_measurements_are_warned_about():
    steady, sliding = np.ones(12), np.linspace(1, 1.5, 12)
    assert not list(warnings(steady, 1.1, 1.05, "timestamps", False))
    for arguments, word in [
        ((steady, 1.1, 1, "timestamps", True), "Validation"),
        ((sliding, 1.3, 1, "timestamps", False), "throttling"),
        ((steady, 1.1, 1.4, "timestamps", False), "calibrate"),
        ((steady, 1.1, 1, "submissions", False), "submitted alone"),
        ((steady, 0.5, 1, "timestamps", False), "overlap"),
    ]:
        (message,) = warnings(*arguments)
        assert word in message


def test_sides_are_distinct_only_beyond_their_noise():
    noise = np.random.default_rng(0).normal(1, 0.1, (2, 21))
    assert not compared(noise[0], 1.02 * noise[1]).distinct
    assert compared(noise[0], 1.3 * noise[1]).distinct


@pytest.mark.device
class TestOnADevice:
    def test_a_microbenchmark_with_a_wrong_result_stops_calibration(self, device):
        micro = next(roof_benchmarks(generic_target(device.info), lambda micro: micro))
        load_micro(device, micro).close()
        with pytest.raises(DeviceError, match="dispatch microbenchmark"):
            load_micro(device, replace(micro, expected=2))

    def test_the_microbenchmarks_that_only_gpus_get_give_right_results(self, device):
        info = changed(device.info, identity=Identity("gpu", "discrete"))
        info = changed(info, limits=changed(info.limits, binding_bytes=1 << 16))
        micros = [
            m
            for m in roof_benchmarks(generic_target(info), lambda m: m)
            if m.sweep or "BARRIERS" in m.defines
        ]
        micros = {micro.defines: micro for micro in micros}.values()
        assert len(micros) == 4
        for micro in micros:
            with load_micro(device, micro) as executable:
                assert len(executable.time(None).kernel_ms) == 1 + bool(micro.sweep)

    def test_layers_in_float16_give_right_results(self, device):
        target = compilable(generic_target(device.info))
        trials = list(islice(layers(Tiler(target), 0, explore=0, mix=[halves]), 2))
        assert all(trial.output_layout.packed for trial in trials)
        load_trials(device, target, trials).close()

    def test_a_kernel_with_a_wrong_result_stops_calibration(self, device):
        target = generic_target(device.info)
        trial = next(probes(Tiler(target), quick=True))
        wrong = replace(trial, stage=Stage(trial.stage.output, trial.stage.body * 1.01))
        with pytest.raises(DeviceError, match="wrong result"):
            load_trials(device, target, [wrong])

    def test_a_short_calibration_gives_a_target_that_predicts_and_learns(self, device, monkeypatch, tmp_path):
        module = importlib.import_module("ridgefuse.measure.calibration.driver")
        monkeypatch.setattr(module, "_QUICK_BATCHES", ((3, 0.5), (3, 0)))
        monkeypatch.setattr(module, "_QUICK_ROUNDS", 2)
        monkeypatch.setattr(module, "INTERIM_ROUNDS", 1)
        save_target(calibrate(device, quick=True), tmp_path / "device.json")
        target = resolve_target(tmp_path / "device.json")
        assert target.calibrated
        assert target.staleness(device.info) is None
        assert set(target.costs_ns) == set(classes(device.info.features))
        assert ("fp16" in target.roofs.flops_per_second) == device.info.features.float16

        with rf.compile(small_model(*GRAPHS["diamond"]), target) as model:
            report = model.profile(runs=3)._report
        assert len(report.measurement.kernels) == len(report.prediction.kernels)
        once = learn(target, report.prediction, report.measurement)
        twice = learn(once, report.prediction, report.measurement)
        added = len(once.calibration.samples) - len(target.calibration.samples)
        assert added == len(report.prediction.kernels)
        assert len(twice.calibration.samples) == len(once.calibration.samples)
        with pytest.raises(InputError, match="calibrate"):
            learn(changed(target, calibration=None), report.prediction, report.measurement)

    @pytest.mark.parametrize(
        "graph", [GRAPHS["gate and up"], ("float[9,8] w, int64[4] i", "a = Gather(w, i) y = Relu(a)")]
    )
    def test_both_sides_of_each_legal_decision_are_measured(self, device, graph):
        plan = rf.plan(small_model(*graph))
        measured = measure_decisions(device, plan._planned.plan)
        assert set(measured) == {decision.id for decision in plan.decisions if decision.fused_ms is not None}
        assert measured
        assert all(sides.apart_ms > 0 and sides.fused_ms > 0 for sides in measured.values())
