"""The C runner beside `model.run`: whether their outputs are equal, their times, and the runner's memory.

python -m benchmarks runner [MODEL ...] [--target TARGET] [--bundles FOLDER] [--rounds N | --untimed]

It exits with 1 if an output differs in any bit. Memory is the process's resident set, which holds the
device's memory only on a software driver.
"""

import argparse
import dataclasses
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from msgspec.structs import replace

import ridgefuse as rf
from benchmarks import common
from models.catalog import Arrays, Entry
from ridgefuse.engine.bundle import read_bundle, write_image

ROOT = Path(__file__).parents[2]
RUNNER = ROOT / "build" / "runner" / "native" / "ridgefuse-run"
RUNS_PER_ROUND = 3
# A child's peak starts at its parent's size, so a small process stands between.
PEAK_OF_CHILD = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def call_runner(*arguments: str | Path) -> float:
    """Returns its peak memory in MiB."""
    command = [sys.executable, "-S", "-c", PEAK_OF_CHILD, RUNNER, *arguments]
    return int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout) / 1024


def input_options(inputs: Arrays, folder: Path) -> list[str]:
    options = []
    for number, (name, array) in enumerate(inputs.items()):
        np.save(folder / f"{number}.npy", array)
        options += ["--input", f"{name}={folder}/{number}.npy"]
    return options


def are_equal(expected: Arrays, folder: Path) -> bool:
    def contents(array: np.ndarray) -> object:
        return array.dtype, array.shape, array.tobytes()

    # The zoo's outputs have names that need no changing.
    return all(contents(np.load(folder / f"{name}.npy")) == contents(each) for name, each in expected.items())


def python_ms(model: rf.Model, inputs: Arrays) -> float:
    times_ms = []
    for _ in range(1 + RUNS_PER_ROUND):  # the runner warms up too
        start = time.perf_counter()
        model.run(inputs)
        times_ms.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times_ms[1:])


def runner_ms(run: list[str | Path], timings: Path) -> float:
    call_runner(*run, "--timings", timings, "--runs", str(RUNS_PER_ROUND))
    return statistics.median(json.loads(timings.read_text())["plain_wall_ms"])


def weight_copies(bundle: Path, folder: Path) -> tuple[float, float]:
    """The weights' MiB, and how many times that the runner's peak grows by when it loads them.

    Both bundles that are compared lack the kernels, whose compilation would take memory of its own.
    """
    compiled = read_bundle(bundle)[0]
    emptied = ("shaders", "dispatches", "steps", "dimensions", "inputs", "outputs", "faults")
    whole = replace(compiled.image.manifest, **dict.fromkeys(emptied, ()))
    weights = [buffer.bytes for buffer in whole.buffers if buffer.role == "constant"]
    peaks = []
    for manifest in (whole, replace(whole, buffers=tuple(b for b in whole.buffers if b.role != "constant"))):
        image = dataclasses.replace(compiled.image, manifest=manifest, glsl=(), spirv=())
        write_image(image, compiled.target, folder / "bare.rfz")
        peaks.append(call_runner("run", folder / "bare.rfz"))
    weights_mib = sum(weights) / (1 << 20)
    return weights_mib, (peaks[0] - peaks[1]) / weights_mib


def time_cells(turns: list[tuple[float, float]]) -> list[str]:
    ratios = [runners / pythons for pythons, runners in turns]
    return [
        *(f"{statistics.median(times_ms):.1f}" for times_ms in zip(*turns, strict=True)),
        f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
    ]


def compare(entry: Entry, bundle: Path, rounds: int, folder: Path) -> tuple[bool, list[str]]:
    inputs = entry.inputs()
    run = ["run", bundle, *input_options(inputs, folder)]
    start = time.perf_counter()
    peak_mib = call_runner(*run, "-o", folder / "outputs")
    first_s = time.perf_counter() - start
    with rf.open(bundle) as model:
        outputs = model.run(inputs)
        turns = [(python_ms(model, inputs), runner_ms(run, folder / "timings.json")) for _ in range(rounds)]
    equal = are_equal(outputs, folder / "outputs")
    weights_mib, copies = weight_copies(bundle, folder)
    return equal, [
        entry.name,
        "yes" if equal else "NO",
        f"{common.worst_error(outputs, common.reference_outputs(entry.path, inputs)):.1e}",
        *(time_cells(turns) if turns else ["", "", ""]),
        f"{first_s:.1f}",
        f"{peak_mib:.0f}",
        f"{weights_mib:.0f}",
        f"{copies:.2f}",
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help="zoo names; default: resnet18 minilm")
    parser.add_argument("--target", help="such as portable; default: the device's own")
    parser.add_argument("--bundles", type=Path, help="keep the bundles here, and use those that are here")
    parser.add_argument("--rounds", type=common.positive_integer, default=5)
    parser.add_argument("--untimed", dest="rounds", action="store_const", const=0, help="skip the turns")
    arguments = parser.parse_args()
    entries = common.chosen_models(parser, arguments.models or ["resnet18", "minilm"])
    subprocess.run([ROOT / "scripts" / "runner", "native"], check=True, stdout=subprocess.DEVNULL)

    results = []
    for entry in entries:
        common.progress(entry.name)
        with tempfile.TemporaryDirectory() as folder:
            bundle = (arguments.bundles or Path(folder)) / f"{entry.name}.rfz"
            if not bundle.exists():
                bundle.parent.mkdir(parents=True, exist_ok=True)
                with rf.compile(entry.path, arguments.target, dims=entry.dims) as model:
                    model.run(entry.inputs())  # which makes room for the sizes in its data
                    model.save(bundle)
            results.append(compare(entry, bundle, arguments.rounds, Path(folder)))
    header = ["Model", "Equal", "Error to ONNX Runtime", "Python ms", "Runner ms", "Runner / Python"]
    header += ["Load and run s", "Peak MiB", "Weights MiB", "Copies of weights"]
    title = f"{common.describe_device()}, on {common.describe_host()}"
    common.print_table(title, header, [row for _, row in results])
    return 0 if all(equal for equal, _ in results) else 1


if __name__ == "__main__":
    sys.exit(main())
