"""Converts zoo models for ncnn with pnnx, and remembers each result, failures included.

python -m benchmarks.speed.peers_convert [MODEL ...]
"""

import argparse
import importlib.metadata
import importlib.util
import shutil
import subprocess
import tempfile
from pathlib import Path

from benchmarks.common import add_model_arguments, chosen_models
from benchmarks.speed.peers import NCNN_PARAM, NCNN_WEIGHTS, EngineError, describe_exit
from models.catalog import Entry

PNNX_TIMEOUT_S = 600


def _pnnx_program() -> Path:
    """The program inside the pnnx wheel. Importing the wheel's Python wrapper would need torch."""
    spec = importlib.util.find_spec("pnnx")
    if spec is None or spec.origin is None:
        raise EngineError("pnnx is not installed: pip install --no-deps pnnx")
    return Path(spec.origin).with_name("pnnx")


def _convert(program: Path, entry: Entry, destination: Path) -> str:
    """Writes ncnn's two files into `destination`. Returns why not, or "" if it did."""
    shapes = ",".join(
        f"[{','.join(map(str, array.shape))}]{array.dtype.kind}{8 * array.itemsize}"
        for array in entry.inputs().values()
    )
    command = [str(program), entry.path.name, f"inputshape={shapes}", "fp16=0"]
    command += [f"ncnnparam={NCNN_PARAM}", f"ncnnbin={NCNN_WEIGHTS}"]
    # pnnx leaves several copies of the weights beside its input, so it works on a copy.
    with tempfile.TemporaryDirectory(dir=destination) as scratch:
        for file in entry.path.parent.glob(f"{entry.path.name}*"):
            shutil.copy(file, scratch)
        try:
            done = subprocess.run(
                command, cwd=scratch, capture_output=True, text=True, errors="replace", timeout=PNNX_TIMEOUT_S
            )
        except subprocess.TimeoutExpired:
            return f"pnnx did not finish in {PNNX_TIMEOUT_S} s"
        (destination / "pnnx.log").write_text(done.stdout + done.stderr)
        results = [Path(scratch, name) for name in (NCNN_PARAM, NCNN_WEIGHTS)]
        if done.returncode != 0 or not all(file.exists() for file in results):
            return f"pnnx {describe_exit(done.returncode, done.stderr)}"
        for file in results:
            file.replace(destination / file.name)
    return ""


def ncnn_folder(entry: Entry) -> Path:
    """The folder that holds `entry` in ncnn's format, converted now unless it already was."""
    program = _pnnx_program()
    folder = entry.path.parent / "ncnn" / entry.name
    source = f"pnnx {importlib.metadata.version('pnnx')}, model written at {entry.path.stat().st_mtime_ns}"
    source_file, failure_file = folder / "source.txt", folder / "failure.txt"
    if not source_file.exists() or source_file.read_text() != source:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        failure_file.write_text(_convert(program, entry, folder))
        source_file.write_text(source)  # last, so that an interrupted conversion is done again
    if failure := failure_file.read_text():
        raise EngineError(f"did not convert: {failure}")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.speed.peers_convert", description="Convert for ncnn."
    )
    add_model_arguments(parser)
    for entry in chosen_models(parser, parser.parse_args().models, precision="fp32"):
        try:
            print(f"{entry.name}: {ncnn_folder(entry)}", flush=True)
        except EngineError as error:
            print(f"{entry.name}: {error}", flush=True)


if __name__ == "__main__":
    main()
