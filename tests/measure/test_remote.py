"""Calibration and profiles through the real runner. No test here depends on how long anything takes."""

import importlib
import io
import json
import shlex
import shutil
import subprocess
from contextlib import redirect_stderr, redirect_stdout
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ridgefuse as rf
from ridgefuse.cli import main
from ridgefuse.engine.bundle import read_calibration
from ridgefuse.ir.manifest import Buffer, Image, Manifest
from ridgefuse.measure.calibration.via_runner import driver as remote
from ridgefuse.measure.calibration.via_runner import image as remote_image
from ridgefuse.measure.calibration.via_runner.image import Draft
from ridgefuse.target.classes import classes
from ridgefuse.target.store import load_target, stored_targets
from tests.api import tiny
from tests.api.fixtures import own_cache
from tests.runner.build import runner

__all__ = ["own_cache", "runner"]
pytestmark = pytest.mark.device


def command(*words, code=0):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:  # noqa: SIM117
        with pytest.raises(SystemExit) as ended:
            main([str(word) for word in words])
    assert ended.value.code == code, err.getvalue()
    return SimpleNamespace(out=out.getvalue(), err=err.getvalue())


def on_the_device(runner, line, folder):
    subprocess.run([runner, *shlex.split(line)[1:]], cwd=folder, check=True, timeout=600)


def edited(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def shrink(patch):
    local = importlib.import_module("ridgefuse.measure.calibration.driver")
    patch.setattr(local, "_QUICK_BATCHES", ((2, 0.5), (1, 0)))
    patch.setattr(local, "_QUICK_ROUNDS", 3)
    patch.setattr(remote, "SUITE", 6)
    probes, reference = local.probes, remote.reference_trials
    patch.setattr("ridgefuse.measure.calibration.roofs._MOST_BYTES", 1 << 20)
    patch.setattr(local, "probes", lambda *a: islice(probes(*a), 6))
    patch.setattr(
        remote, "reference_trials", lambda info: sorted(reference(info), key=lambda t: t.kernel.ms)[:2]
    )


def forbid_devices(patch):
    patch.setattr("ridgefuse.runtime.device.Device.load", lambda *_, **__: pytest.fail("it used a device"))


@pytest.fixture(scope="module")
def finished(runner, tmp_path_factory):
    """A folder after a small calibration, of which only the files that were named travelled."""
    here, there = tmp_path_factory.mktemp("it's here"), tmp_path_factory.mktemp("there")
    on_the_device(runner, "ridgefuse-run describe -o device.json", there)
    shutil.copy(there / "device.json", here)
    words = ["calibrate", "--remote", here, "--quick"]
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch)
        forbid_devices(patch)
        for trip in (1, 2):
            errand = json.loads(command(*words, "--json").out)
            assert errand["trip"] == trip
            for name in errand["carry"]:
                shutil.copy(here / name, there)
            for line in errand["commands"]:
                on_the_device(runner, line, there)
            for name in errand["fetch"]:
                shutil.copy(there / name, here)
            words = shlex.split(errand["then"])[1:]
        command(*words)
    return here


@pytest.fixture
def folder(finished, tmp_path):
    return Path(shutil.copytree(finished, tmp_path / "phone"))


def test_two_trips_give_a_target_that_plans_models(finished, device):
    target = load_target(finished / "target.json")
    assert target.device == device.info
    assert target.calibration.quick and target.staleness(device.info) is None
    assert len(target.calibration.samples) == 9
    assert set(target.costs_ns) == set(classes(device.info.features))
    assert ("fp16" in target.roofs.flops_per_second) == device.info.features.float16
    with rf.compile(tiny.dense(), target) as model:
        np.testing.assert_allclose(model.run(tiny.rows())["y"], tiny.dense_result(tiny.rows()), atol=1e-5)


def test_each_time_reaches_the_sample_or_roof_of_its_own_kernel(folder, own_cache):
    def known(timings):
        for run in timings["runs"]:
            run.update(raw=None, dispatch_ms=[1 + len(name) for name in timings["dispatches"]])

    edited(folder / "final.json", known)
    for name, ms in {"bare": 1, "upload": 3, "download": 5, "apart": 9, "paired": 7}.items():
        edited(folder / f"{name}.json", lambda timings, ms=ms: timings.update(plain_wall_ms=[ms]))
    command("calibrate", "--remote", folder, "-o", folder / "copy.json")
    target = load_target(folder / "copy.json")
    assert all(each.measured_ms == pytest.approx(1 + len(each.name)) for each in target.calibration.samples)
    assert (
        target.roofs.upload_bytes_per_second == 2 * target.roofs.download_bytes_per_second == 500 * (8 << 20)
    )
    assert target.machine.concurrency == 0.5
    assert not stored_targets()


def test_only_what_is_missing_is_asked_for(folder):
    (folder / "upload.json").unlink()
    (folder / "upload.rfz").unlink()
    out = command("calibrate", "--remote", folder).out
    assert out.count("ridgefuse-run") == 1 and "run upload.rfz" in out
    assert (folder / "upload.rfz").exists()


@pytest.mark.parametrize(("wrong", "words"), [("micro", "fp32 microbenchmark"), ("trial", "wrong result")])
def test_one_wrong_result_stops_calibration(folder, wrong, words):
    record, output = read_calibration(folder / "final.rfz", remote._Record), np.load(folder / "final.npy")
    trial = record.round.parts[1][0]
    word = (
        record.round.micros[1].first_word
        if wrong == "micro"
        else trial.items[np.argmax(np.abs(trial.expected))]
    )
    output.view(np.float32)[word] *= 1.01
    np.save(folder / "final.npy", output)
    (folder / "target.json").unlink()
    assert words in command("calibrate", "--remote", folder, code=3).err
    assert not (folder / "target.json").exists()


def test_wrong_optional_arithmetic_is_left_out_and_calibration_goes_on(folder, device, caplog):
    if not device.info.features.float16:
        pytest.skip("the device has no float16")
    record, output = read_calibration(folder / "final.rfz", remote._Record), np.load(folder / "final.npy")
    (halves,) = (placed for placed in record.round.micros if placed.micro.name == "fp16")
    output.view(np.float32)[halves.first_word] = 0
    np.save(folder / "final.npy", output)
    said = command("calibrate", "--remote", folder).err + caplog.text
    target = load_target(folder / "target.json")
    assert not target.device.features.float16 and "fp16" not in target.roofs.flops_per_second
    assert "will not use float16" in said


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def changing(change):
    return lambda path: edited(path, change)


BAD_TIMINGS = [
    (cut, "cut short"),
    (lambda path: path.write_bytes(b"\xff\xfe{\0"), "cut short"),
    (changing(lambda timings: timings.update(format=2, runs=None)), "Upgrade Ridgefuse"),
    (changing(lambda timings: timings.update(manifest_sha256="0" * 64)), "another bundle"),
    (changing(lambda timings: timings.update(runs=[])), "altered"),
    (changing(lambda timings: timings["runs"][0]["dispatch_ms"].pop()), "altered"),
    (changing(lambda timings: timings["runs"][0].update(raw=None, dispatch_ms=[])), "for each run"),
    (changing(lambda timings: timings["runs"][0]["dispatch_ms"].__setitem__(0, -1)), "altered"),
]


@pytest.mark.parametrize(
    ("name", "damage", "words"),
    [
        *[("final.json", *each) for each in BAD_TIMINGS],
        ("final.json", changing(lambda timings: timings["runs"].pop()), "too few runs"),
        ("final.json", changing(lambda t: t["device"]["identity"].update(name="other")), "timed on other"),
        ("bare.json", lambda path: shutil.copy(path.with_name("upload.json"), path), "another bundle"),
        ("final.npy", cut, "cut short"),
        ("final.npy", lambda path: shutil.copy(path.with_name("rough.npy"), path), "not the output"),
        ("final.rfz", cut, "Delete it"),
        ("bare.rfz", cut, "Delete it"),
        ("device.json", Path.unlink, "ridgefuse-run describe"),
        ("device.json", changing(lambda d: d["device"]["identity"].update(name="other")), "another device"),
    ],
)
def test_a_calibrations_bad_file_is_refused(folder, name, damage, words):
    damage(folder / name)
    error = command("calibrate", "--remote", folder, code=2).err
    assert words in error and name in error


def test_another_versions_kernels_are_refused(folder, monkeypatch):
    monkeypatch.setattr(remote, "KERNELS_VERSION", remote.KERNELS_VERSION + 1)
    assert "another version" in command("calibrate", "--remote", folder, code=2).err


def test_the_target_may_not_replace_a_file_that_it_is_made_from(folder):
    assert (
        "already reads" in command("calibrate", "--remote", folder, "-o", folder / "final.json", code=2).err
    )


def test_a_calibration_bundle_is_no_model(finished):
    assert "no model" in command("run", finished / "final.rfz", code=2).err


def test_the_device_expands_what_was_packed(device, monkeypatch):
    monkeypatch.setattr(remote_image, "_PIECE_BYTES", 80 << 10)

    @settings(max_examples=8)
    @given(st.integers(1, 60_000), st.integers(1, 2000))
    def expands(words, period):
        values = (np.arange(words) % period).astype(np.int32)
        manifest = Manifest((Buffer("constant", values.nbytes),), (), ())
        draft = Draft(Image(manifest, (), (), lambda _: values))
        dispatches = tuple(draft.fill(0, values))
        with device.load(draft.image(Manifest((), (), dispatches))) as executable:
            for _ in range(2):
                executable.run({})
                assert executable.read(0, 0, values.nbytes) == values.tobytes()

    expands()


@pytest.fixture(scope="module")
def timed_once(runner, tmp_path_factory):
    there = tmp_path_factory.mktemp("timed")
    rf.compile(tiny.dense(), "portable", fusion="none").save(there / "m.rfz")
    on_the_device(runner, "ridgefuse-run run m.rfz --zeros --runs 5 --timings t.json", there)
    return there


@pytest.fixture
def timed(timed_once, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(timed_once, tmp_path / "timed"))
    forbid_devices(monkeypatch)
    return lambda more="", code=0: command(
        "profile", "m.rfz", "--timings", "t.json", *more.split(), code=code
    )


def test_a_profile_shows_the_runners_times_in_every_report(timed):
    files = "--html r.html --csv r.csv --trace r.json --graph r.onnx --roofline r.svg"
    report, timings = json.loads(timed(f"--json {files}").out), json.loads(Path("t.json").read_text())
    medians = np.median([run["dispatch_ms"] for run in timings["runs"]], axis=0)
    assert [kernel["measured_ms"] for kernel in report["kernels"]] == pytest.approx(medians)
    assert report["wall_ms"] == pytest.approx(np.median(timings["plain_wall_ms"]))
    assert all(Path(name).stat().st_size for name in files.split()[1::2])
    assert any("The prediction is for" in warning for warning in report["warnings"])
    assert report["kernels"][0]["name"] in timed("--max-ms 1e-9", code=1).out


def test_a_profile_can_be_priced_on_the_devices_calibration(timed, finished):
    shutil.copy(finished / "target.json", "phone.json")
    own, priced = (json.loads(timed(f"--json {more}").out) for more in ("", "--target phone.json"))
    assert priced["target"]["calibrated"] and priced["predicted_ms"] != own["predicted_ms"]
    assert priced["measured_ms"] == own["measured_ms"]
    assert any("Drift was not measured" in warning for warning in priced["warnings"])


@pytest.mark.parametrize(("damage", "words"), [*BAD_TIMINGS, (Path.unlink, "does not exist")])
def test_a_profiles_bad_timings_are_refused(timed, damage, words):
    damage(Path("t.json"))
    assert words in timed(code=2).err


@pytest.mark.parametrize("option", ["--learn", "--runs 3", "--device 0", "--input x=x.npy", "--fusion none"])
def test_options_that_need_a_device_or_a_plan_are_refused_with_timings(timed, option):
    assert f"{option.split()[0]} does not apply" in timed(option, code=2).err
