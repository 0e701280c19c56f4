"""Runs each page's `sh` and `python` blocks in order, in a scratch folder.

- Every ONNX file that an example names is one tiny network, and so are those in `candidates/`. Its input `x`
  has an open dimension `batch` where the example says "batch". `x.npy`, and `x` in Python, hold that input,
  and `samples` several. `decoder.onnx` is a tiny language model.
- A generic Target stands in for a calibration, so there is no drift to measure, and `portable` for a
  `--target` file that no earlier example wrote.
- Of a shell block, only `ridgefuse` commands run. The others install, build or benchmark: the scripts and
  modules that they name must exist.
- What needs more than this is only parsed: a block under `<!-- not run: why -->`, a command with an option in
  ELSEWHERE, and code that reads the zoo.
"""

import json
import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import typer

import ridgefuse as rf
from benchmarks.__main__ import MODULES
from ridgefuse.cli import app, main
from ridgefuse.target.store import resolve_target, save_target
from tests.api import tiny
from tests.api.fixtures import calibrations, own_cache
from tests.docs.pages import PAGES, ROOT, blocks

__all__ = ["calibrations", "own_cache"]

ELSEWHERE = {"--scheduler", "--remote", "--timings"}  # these need another machine
ZOO = re.compile(r"models[./](catalog|zoo)")
X = np.random.default_rng(0).standard_normal((1, 8, 6, 6), np.float32)


def network(batch):
    rng = np.random.default_rng(1)
    nodes = [
        tiny.node("Conv", "x depthwise", "d", "/dw/Conv", group=8, pads=[1] * 4),
        tiny.node("Conv", "d pointwise", "p", "/pw/Conv"),
        tiny.node("Relu", "p", "y", "/layer1/Relu"),
    ]
    shapes = {"depthwise": (8, 1, 3, 3), "pointwise": (8, 8, 1, 1)}
    weights = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    port = "float32", [batch, *X.shape[1:]]
    return tiny.model(nodes, {"x": port}, {"y": port}, **weights)


def decoder():
    rng = np.random.default_rng(1)
    nodes = [
        tiny.node("Gather", "table input_ids", "embedded"),
        tiny.node("Transpose", "embedded", "key", perm=[0, 2, 1, 3]),
        tiny.node("Concat", "past_key key", "present_key", axis=2),
        tiny.node("Einsum", "key present_key head", "logits", equation="bhsd,bhtd,dv->bsv"),
    ]
    inputs = {"input_ids": ("int64", [1, "sequence"]), "past_key": ("float32", [1, 2, "past", 8])}
    outputs = {"logits": ("float32", [1, "sequence", 16]), "present_key": ("float32", [1, 2, "total", 8])}
    table, head = (rng.standard_normal(shape, np.float32) for shape in ((16, 2, 8), (8, 16)))
    return tiny.model(nodes, inputs, outputs, table=table, head=head)


def write_files(example):
    for name in re.findall(r"--target (\w[\w/-]*\.json)", example):
        if not Path(name).exists():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            save_target(resolve_target("portable"), name)
    for name in ("candidates/a.onnx", *re.findall(r"(?<![\w/.])\w[\w/-]*\.onnx", example)):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if name == "decoder.onnx":
            tiny.saved(decoder(), Path(), name)
        elif name != "quick.onnx":  # which an example writes
            tiny.saved(network("batch" if "batch" in example else 1), Path(), name)


def commands(code):
    lines = code.replace("\\\n", " ").splitlines()
    return filter(None, (shlex.split(line.removeprefix("$ "), comments=True) for line in lines))


def check_command(words, capsys, *, parse_only):
    line = shlex.join(words)
    if Path(words[0]).name != "ridgefuse":
        for script in re.findall(r"(?<![\w/])(?:scripts|\.ci)/[\w-]+", line):
            assert (ROOT / script).exists(), line
        for module in re.findall(r"-m ((?:benchmarks|models)\.\w+)", line):
            assert find_spec(module), line
        for name in re.findall(r"-m benchmarks ([a-z_]+)", line):
            assert name in MODULES, line
        return
    arguments, saved = (words[1:-2], words[-1]) if ">" in words[-2:-1] else (words[1:], None)
    if parse_only or ELSEWHERE.intersection(words) or ZOO.search(line):
        typer.main.get_command(app).commands[arguments[0]].make_context(arguments[0], arguments[1:])
        return
    write_files(line)
    capsys.readouterr()
    with pytest.raises(SystemExit) as ended:
        main(arguments)
    out, err = capsys.readouterr()
    assert ended.value.code == 0, f"{line}\n{err}"
    if saved:
        Path(saved).write_text(out, encoding="utf-8")


@pytest.fixture
def check_page(tmp_path, monkeypatch, capsys, calibrations):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ridgefuse.measure.profile._why_no_drift", lambda *_: "the calibration is made up")
    np.save("x.npy", X)
    samples = [{"x": np.roll(X, number)} for number in range(8)]
    Path("samples").mkdir()
    for number, sample in enumerate(samples):
        np.savez(f"samples/{number}.npz", **sample)

    def check(text):
        names = {"x": X, "rf": rf, "samples": samples}
        for language, code, marked in blocks(text):
            if language in ("sh", "bash", "shell"):
                for words in commands(code):
                    check_command(words, capsys, parse_only=marked)
            elif language == "python":
                compiled = compile(code, "example", "exec")
                if not marked and not ZOO.search(code):
                    write_files(code)
                    exec(compiled, names)
            elif language == "json":
                json.loads(code)

    return check


@pytest.mark.device
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_work(page, check_page):
    check_page(page.read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("```sh\nridgefuse predict m.onnx \\\n --target absent\n```", "no target named"),
        ("<!-- not run: slow -->\n```sh\nridgefuse calibrate --absent\n```", "No such option"),
        ("```sh\npython -m benchmarks absent\n```", "absent"),
        ('```python\nrf.plan("m.onnx", "t4").absent\n```', "absent"),
    ],
)
def test_a_wrong_example_is_found(text, cause, check_page):
    with pytest.raises(Exception, match=cause):
        check_page(text)
