"""The public surface is kept for ever. The files in surface/ list it, and may only be added to."""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer

import ridgefuse as rf
from models.builders import Block, mobilenet
from ridgefuse import onnxruntime
from ridgefuse.cli import app, main
from ridgefuse.measure.calibration.via_runner.driver import Errand
from ridgefuse.target.store import resolve_target
from tests.api import tiny

CNN = mobilenet(16, 8, [Block(3, 8, 1)], 16, classes=4)
# Their keys are data, such as tensors' names or classes of instruction.
TABLES = {
    "flops_per_second",
    "bytes_per_second",
    "issue_ms",
    "memory_ms",
    "instructions",
    "covering",
    "options_ms",
    "sketched_ms",
    "dims",
    "shapes",
}


@pytest.fixture
def pinned(tmp_path):
    def check(name, lines):
        kept, found = Path(__file__).parent / "surface" / name, tmp_path / name
        found.write_text("".join(f"{line}\n" for line in lines))
        assert found.read_text() == kept.read_text(), f"If this only adds, and on purpose: cp {found} {kept}"

    return check


def public(thing):
    return [name for name in dir(thing) if not name.startswith("_")]


def signature(function):
    """Names, kinds, order and defaults, without types."""
    parameters = [
        each.replace(annotation=each.empty, default=... if callable(each.default) else each.default)
        if each.default is not each.empty
        else each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def members(label, thing):
    for name in public(thing):
        member = inspect.getattr_static(thing, name, None)
        is_function = inspect.isroutine(member) and inspect.isroutine(getattr(thing, name))
        yield f"{label}.{name}{signature(getattr(thing, name)) if is_function else ''}"


def python_surface():
    for name in public(rf):
        thing = getattr(rf, name)
        if inspect.isfunction(thing):
            yield f"{name}{signature(thing)}"
        elif inspect.isclass(thing) and issubclass(thing, Exception):
            yield f"{name}({thing.__base__.__name__}), exit code {thing.exit_code}"
        else:
            yield f"{name}{signature(thing) if thing is rf.InferenceSession else ''}"
            yield from members(name, thing)
    for name in onnxruntime.__all__:
        yield f"onnxruntime.{name}"
    plan = rf.plan(CNN, "t4")
    yield from members("plan", plan)
    yield from members("plan.memory", plan.memory)
    for name in ("kernels", "nodes", "decisions", "layouts"):
        yield from members(f"plan.{name}[]", getattr(plan, name)[0])
    yield from members("plan.unsupported[]", rf.plan(tiny.with_unknown_operator(), "t4").unsupported[0])


def test_names_and_signatures(pinned):
    assert public(rf) == sorted(rf.__all__)
    pinned("python.txt", python_surface())


def test_commands_and_options(pinned):
    def spelled(parameter):
        return " ".join(parameter.opts) + " (required)" * parameter.required + " ..." * parameter.multiple

    commands = typer.main.get_command(app).commands
    pinned("commands.txt", sorted(f"{name} {spelled(p)}" for name in commands for p in commands[name].params))


def keys(value, path=""):
    """The path of every key in a JSON document."""
    if isinstance(value, list):
        return {key for item in value for key in keys(item, f"{path}[]")}
    if not isinstance(value, dict) or path.rpartition(".")[2] in {*TABLES, "layouts"}:
        return set()
    return {key for name, item in value.items() for key in (f"{path}.{name}", *keys(item, f"{path}.{name}"))}


@pytest.fixture
def json_keys(tmp_path, monkeypatch, capsys, calibrations):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ridgefuse.measure.profile._why_no_drift", lambda *_: "the calibration is made up")
    tiny.saved(tiny.dense(), tmp_path, "m.onnx")
    tiny.saved(CNN, tmp_path, "cnn.onnx")
    tiny.saved(tiny.with_unknown_operator(), tmp_path, "odd.onnx")
    np.save("x.npy", tiny.rows())

    def run(*lines):
        found = set()
        for line in lines:
            with pytest.raises(SystemExit) as ended:
                main([*line.split(), "--json"])
            out, err = capsys.readouterr()
            assert ended.value.code == 0, err
            found |= keys(json.loads(out), f"{line.split()[0]} ")
        return sorted(found)

    return run


def test_json_keys_offline(json_keys, pinned):
    lines = "predict odd.onnx", "predict m.onnx --gains --split neg", "explain cnn.onnx", "compare m.onnx"
    pinned("json-offline.txt", json_keys(*(f"{line} --target t4" for line in (*lines, "sweep m.onnx"))))


@pytest.mark.device
def test_json_keys_on_a_device(json_keys, pinned):
    found = json_keys(
        *("calibrate", "devices", "profile m.onnx --runs 3", "explain m.onnx --measure", "verify m.onnx"),
        *("compile m.onnx -o m.rfz", "run m.rfz -i x.npy", "tune m.onnx --candidates 2"),
    )
    pinned("json-device.txt", found)


def test_json_keys_of_a_remote_calibration(json_keys, pinned, monkeypatch):
    """Between trips, and at the end. tests/measure/test_remote.py makes the real trips."""
    errand = Errand(1, ("ridgefuse-run run bare.rfz",), ("bare.rfz",), ("bare.json",))
    found = []
    for moment, reached in {"trip": errand, "end": resolve_target("t4")}.items():
        monkeypatch.setattr(
            "ridgefuse.measure.calibration.via_runner.driver.advance",
            lambda *_, reached=reached, **__: reached,
        )
        found += [f"{moment}: {key}" for key in json_keys("calibrate --remote .")]
    pinned("json-remote.txt", found)


@pytest.mark.parametrize("arguments", [None, ["--help"], ["--version"], ["sweep", "--help"]])
def test_importing_and_asking_for_help_load_nothing_heavy(arguments):
    """Without `vulkan`, no device can have been touched."""
    script = f"""
import contextlib, sys, ridgefuse
if {arguments}:
    from ridgefuse.cli import main
    with contextlib.suppress(SystemExit):
        main({arguments})
heavy = "numpy onnx scipy networkx jinja2 vulkan cffi distributed"
print([name for name in heavy.split() if name in sys.modules])
"""
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert lines[-1] == "[]" and (len(lines) > 1) == bool(arguments)
