"""Start-up beside ncnn with cold and warm caches, peak memory, and how a batch of 10 scales.

python -m benchmarks startup [MODEL ...] [--starts N] [--rounds N] [--json FILE]

A start is a new process that imports its engine, loads the model and runs it once. Cold caches are empty
folders, for Ridgefuse and for the driver's shaders; the model's file is in the page cache either way.
Neither Ridgefuse's calibration nor ncnn's conversion is counted. Only models with an open batch are scaled.
"""

import argparse
import compileall
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

import ridgefuse as rf
from benchmarks import common
from benchmarks.speed.peers import EngineError, Job
from benchmarks.speed.peers_convert import ncnn_folder
from benchmarks.speed.peers_worker import Worker
from benchmarks.speed.race import PEER_TOLERANCE
from models.catalog import Entry
from ridgefuse.runtime import open_device

DEFAULT_MODELS = ("resnet18", "mobilenetv2", "squeezenet", "deit-tiny", "minilm")
TOLERANCES = {"ridgefuse": common.FP32_TOLERANCE, "ncnn": PEER_TOLERANCE}
# Mesa's, NVIDIA's and AMD's shader caches, and the place of any other that follows the convention.
CACHE_VARIABLES = (
    "RIDGEFUSE_CACHE",
    "MESA_SHADER_CACHE_DIR",
    "__GL_SHADER_DISK_CACHE_PATH",
    "AMD_VK_PIPELINE_CACHE_PATH",
    "XDG_CACHE_HOME",
)
BATCH = 10
Row = dict[str, Any]


def start(engine: str, job: Job, caches: Path, expected: dict[str, np.ndarray]) -> tuple[float, float]:
    """Milliseconds, and the peak of resident MB."""
    with closing(Worker(sys.executable, dict.fromkeys(CACHE_VARIABLES, str(caches)))) as worker:
        turn = worker.load(engine, job)
    if (error := common.worst_error(turn.outputs, expected)) > TOLERANCES[engine]:
        raise EngineError(f"is wrong: relative L2 error {error:.2g}")
    return turn.elapsed_ms, turn.peak_rss_mb


def starts(entry: Entry, target: Path, repeats: int) -> Row:
    inputs, device = entry.inputs(), open_device().identity.name
    expected = common.reference_outputs(entry.path, inputs)
    shapes = {name: array.shape for name, array in expected.items()}
    figures: dict[tuple[str, str], list[tuple[float, float]]] = {}
    row: Row = {engine: {} for engine in TOLERANCES}
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            for state, engine in ((state, engine) for state in ("cold", "warm") for engine in TOLERANCES):
                (caches := Path(folder, engine)).mkdir(exist_ok=True)
                try:
                    if "failure" not in row[engine]:
                        path = ncnn_folder(entry) if engine == "ncnn" else entry.path
                        job = Job(path, entry.dims, inputs, shapes, device, target)
                        figures.setdefault((engine, state), []).append(start(engine, job, caches, expected))
                except EngineError as error:
                    row[engine]["failure"] = str(error)
    for (engine, state), each in figures.items():
        if "failure" not in row[engine]:
            row[engine][f"{state}_ms"] = statistics.median(ms for ms, _ in each)
            row[engine][f"{state}_mb"] = max(mb for _, mb in each)
    weights_mb = sum(file.stat().st_size for file in entry.path.parent.glob(f"{entry.path.name}*")) / 1e6
    return {"model": entry.name, "weights_mb": weights_mb, "allowed_mb": 3 * weights_mb + 600, **row}


def scaling(entry: Entry, target: Path, rounds: int) -> Row | None:
    """Each batch size is a model of its own, so that neither is planned around the other's weights."""
    batch = next((name for name in entry.dims if "batch" in name), None)
    if batch is None:
        return None
    samples = [entry.inputs(seed) for seed in range(BATCH)]
    inputs = [samples[0], {name: np.concatenate([each[name] for each in samples]) for name in samples[0]}]
    plans = [rf.plan(entry.path, target, dims={**entry.dims, batch: size}) for size in (1, BATCH)]
    times_ms = np.zeros((rounds, 2))
    with ExitStack() as stack:
        models = [stack.enter_context(rf.compile(plan)) for plan in plans]
        for model, arrays in zip(models, inputs, strict=True):
            error = common.worst_error(model.run(arrays), common.reference_outputs(entry.path, arrays))
            if error > common.FP32_TOLERANCE:
                raise SystemExit(f"{entry.name} is wrong: relative L2 error {error:.2g}")
        for turn, side in np.ndindex(*times_ms.shape):
            begun = time.perf_counter()
            models[side].run(inputs[side])
            times_ms[turn, side] = 1e3 * (time.perf_counter() - begun)
    return {
        "ms": np.median(times_ms, axis=0).tolist(),
        "activations_mb": [(plan.memory.arena + plan.memory.ports) / 1e6 for plan in plans],
    }


def show(title: str, rows: list[Row]) -> None:
    def beside(row: Row, key: str) -> list[str]:
        ours, theirs = (row[engine].get(key) for engine in TOLERANCES)
        cells = [f"{ms:,.0f}" if ms else "failed" for ms in (ours, theirs)]
        return [*cells, f"{ours / theirs:.2f}" if ours and theirs else "–"]

    def memory(row: Row) -> list[str]:
        figures = [
            row["ridgefuse"].get("cold_mb"),
            row["ridgefuse"].get("warm_mb"),
            row["ncnn"].get("cold_mb"),
        ]
        return [f"{mb:,.0f}" if mb else "–" for mb in (row["weights_mb"], row["allowed_mb"], *figures)]

    def growth(one: float, many: float) -> list[str]:
        return [f"{one:,.1f}", f"{many:,.1f}", f"{many / one:.1f}"]

    print(title, end="\n\n")
    common.print_table(
        "Import, load and run once, ms. Goals: warm under 1× ncnn's, cold at most 4×",
        ["Model", "Warm", "ncnn", "Ratio", "Cold", "ncnn", "Ratio"],
        ([row["model"], *beside(row, "warm_ms"), *beside(row, "cold_ms")] for row in rows),
    )
    common.print_table(
        "Peak resident memory, MB. Allowed: 3× the weights and 600",
        ["Model", "Weights", "Allowed", "Cold", "Warm", "ncnn, cold"],
        ([row["model"], *memory(row)] for row in rows),
    )
    common.print_table(
        f"Batch 1 and {BATCH}. Goal: ratios of at most {BATCH + 1}",
        ["Model", "ms", "ms", "Ratio", "Activations MB", "MB", "Ratio"],
        (
            [row["model"], *growth(*row["batch"]["ms"]), *growth(*row["batch"]["activations_mb"])]
            for row in rows
            if row["batch"]
        ),
    )
    for row in rows:
        for engine in TOLERANCES:
            if "failure" in row[engine]:
                print(f"- {row['model']}, {engine}: {row[engine]['failure']}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"default: {' '.join(DEFAULT_MODELS)}")
    parser.add_argument("--starts", type=common.positive_integer, default=1, help="of each kind")
    parser.add_argument("--rounds", type=common.positive_integer, default=7, help="of each batch size")
    parser.add_argument("--json", type=common.output_file)
    arguments = parser.parse_args()
    entries, rows = common.chosen_models(parser, arguments.models or DEFAULT_MODELS, "fp32"), []
    # As pip does at installation, for ncnn too. A checkout may have no bytecode.
    compileall.compile_dir(Path(rf.__file__).parent, quiet=1)
    with common.calibration_file() as target:
        for entry in entries:
            common.progress(f"Starting {entry.name}")
            rows.append(starts(entry, target, arguments.starts))
            rows[-1]["batch"] = scaling(entry, target, arguments.rounds)
    device, host = common.describe_device(), common.describe_host()
    show(f"{device}, on {host}", rows)
    if arguments.json:
        common.write_json(arguments.json, {"device": device, "host": host, "rows": rows})
    return int(any("failure" in row["ridgefuse"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
