"""Sweeps over MobileNet-style variants: how they scale, and whether they rank and judge rightly.

python -m benchmarks sweep scaling [--variants 1000] [--blocks 1] [--json FILE]
python -m benchmarks sweep ranking [--variants 30] [--blocks 4] [--rounds 9] [--json FILE]

`scaling` times the command on one worker and on two, and needs no device. `ranking` measures on the current
device, with its stored calibration.
"""

import argparse
import csv
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import psutil
from scipy.stats import kendalltau

import ridgefuse as rf
from benchmarks import common
from models.builders import Block, mobilenet
from ridgefuse.engine.planned import plan_model
from ridgefuse.engine.source import Source
from ridgefuse.measure.calibration.drift import load_reference, reference_ms
from ridgefuse.passes.options import Options
from ridgefuse.runtime import open_device

CLASSES = 100
SAMPLE_S = 0.5
MARKS = (0.1, 0.25, 0.5, 0.75, 1.0)  # shares of the rows at which memory is reported
RUNS_PER_ROUND = 5
Result = dict[str, Any]


def variants(count: int, depth: int, sizes: Sequence[int]) -> Iterator[tuple[str, onnx.ModelProto]]:
    """Distinct in input size, or in a block's expansion, channels or window. Every other block strides."""
    rng, seen = random.Random(0), set()
    while len(seen) < count:
        size, stem, last = rng.choice(sizes), rng.choice((16, 24, 32)), rng.choice((128, 192, 256, 320))
        blocks: list[Block] = []
        for number in range(depth):
            channels = blocks[-1].channels if number % 2 else 8 * rng.randint(2 + number, 5 + 2 * number)
            blocks.append(Block(rng.choice((3, 4, 6)), channels, 2 - number % 2, rng.choice((3, 5))))
        name = "_".join([f"r{size}", f"s{stem}", *(f"e{e}c{c}k{k}" for e, c, _, k in blocks), f"l{last}"])
        if name not in seen:
            seen.add(name)
            yield name, mobilenet(size, stem, blocks, last, classes=CLASSES)


def timed_sweep(folder: Path, output: Path, target: str, workers: int) -> Result:
    """The whole command, start-up included, with the resident memory of all its processes over time."""
    command = [sys.executable, "-m", "ridgefuse", "sweep", folder, "--target", target, "-o", output]
    samples = []
    start = time.perf_counter()
    process = psutil.Popen([*command, "--workers", str(workers)])
    while True:
        with suppress(psutil.TimeoutExpired):
            code = process.wait(SAMPLE_S)
            break
        with suppress(psutil.NoSuchProcess, FileNotFoundError):
            children = sum(child.memory_info().rss for child in process.children(recursive=True))
            done = output.read_bytes().count(b"\n") - 1
            samples.append((done, process.memory_info().rss / 1e6, children / 1e6))
    seconds = time.perf_counter() - start
    if code:
        raise subprocess.CalledProcessError(code, command)
    return {"workers": workers, "seconds": seconds, "rows_and_megabytes": samples}


def scaling(count: int, depth: int, target: str) -> Result:
    runs, tables = [], []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for variant, model in variants(count, depth, range(96, 257, 16)):
            onnx.save(model, folder / f"{variant}.onnx")
        for workers in (1, 2):
            output = folder / f"{workers}.csv"
            runs.append(timed_sweep(folder, output, target, workers))
            with output.open(newline="", encoding="utf-8") as file:
                tables.append(sorted(csv.DictReader(file), key=lambda row: row["model"]))
    if tables[0] != tables[1] or len(tables[0]) != count or any(row["error"] for row in tables[0]):
        raise SystemExit("the two sweeps' rows differ, or some are missing or errors")
    kernels = statistics.median(int(row["kernel_count"]) for row in tables[0])
    return {"variants": count, "blocks": depth, "target": target, "median_kernels": kernels, "runs": runs}


def show_scaling(result: Result) -> None:
    count, first_s, lines = result["variants"], result["runs"][0]["seconds"], []
    for run in result["runs"]:
        samples = run["rows_and_megabytes"]
        so_far = [[sample for sample in samples if sample[0] <= mark * count] for mark in MARKS]
        peaks = [[max((sample[i] for sample in part), default=0) for i in (1, 2)] for part in so_far]
        times = f"{run['seconds']:.1f}", f"{count / run['seconds']:.2f}", f"{first_s / run['seconds']:.2f}×"
        lines.append([str(run["workers"]), *times, *(f"{own:.0f} + {rest:.0f}" for own, rest in peaks)])
    title = (
        f"{count} variants of {result['blocks']} blocks (median {result['median_kernels']:g} kernels) for "
        f"{result['target']}, on {result['host']}. Peak MB so far: the command + its workers."
    )
    marks = [f"MB at {mark:.0%}" for mark in MARKS]
    common.print_table(title, ["Workers", "Seconds", "Rows a second", "Speed-up", *marks], lines)


def measured_rounds(paths: Sequence[Path], target: rf.Target, size: int, rounds: int) -> Result:
    """Models take turns, in a new order each round, so that a slow spell falls on all alike."""
    inputs = {"input": np.random.default_rng(0).standard_normal((1, 3, size, size), np.float32)}
    device, times, references_ms = open_device(), np.zeros((rounds, len(paths))), []
    with ExitStack() as stack:
        reference, models = stack.enter_context(closing(load_reference(device))), []
        for path in paths:
            common.progress(f"compiling {path.stem}")
            compiled = plan_model(Source.read(path), target, Options()).compile()
            models.append(stack.enter_context(closing(compiled.load(device))))
            error = common.worst_error(models[-1].run(inputs), common.reference_outputs(path, inputs))
            if error > common.FP32_TOLERANCE:
                raise SystemExit(f"{path.stem} is wrong: relative L2 error {error:.2g}")
        for turn in range(rounds):
            common.progress(f"round {turn + 1} of {rounds}")
            for number in np.random.default_rng(turn).permutation(len(models)):
                models[number].run(inputs)
                runs_ms = [sum(models[number].time(None).kernel_ms) for _ in range(RUNS_PER_ROUND)]
                times[turn, number] = statistics.median(runs_ms)
                references_ms.append(reference.time_ms())
    assert target.calibration
    drift = reference_ms(references_ms) / target.calibration.reference_ms
    return {"rounds_ms": times.tolist(), "drift": drift}


def ranking(count: int, depth: int, size: int, rounds: int) -> Result:
    target = common.calibrated_target()
    with tempfile.TemporaryDirectory() as name:
        paths, output = [], Path(name) / "rows.jsonl"
        for variant, model in variants(count, depth, [size]):
            paths.append(Path(name) / f"{variant}.onnx")
            onnx.save(model, paths[-1])
        rows = rf.sweep(paths, target, output=output)
        if errors := [row["error"] for row in rows if row["error"]]:
            raise SystemExit(errors[0])
        # Budgets come from the predictions, before anything is measured, and lie where they are hardest.
        budgets = np.quantile([row["predicted_ms"] for row in rows], (0.25, 0.5, 0.75)).tolist()
        judged = [rf.sweep(paths, target, output=output, budget_ms=budget) for budget in budgets]
        result = measured_rounds(paths, target, size, rounds)
    return result | {
        "device": target.name,
        "blocks": depth,
        "size": size,
        "rows": [row | {"model": Path(row["model"]).stem} for row in rows],
        "budgets": [
            {"budget_ms": budget, "verdicts": [row["verdict"] for row in each]}
            for budget, each in zip(budgets, judged, strict=True)
        ],
    }


def show_ranking(result: Result) -> None:
    times, drift = np.array(result["rounds_ms"]), result["drift"]
    measured = np.median(times, axis=0)
    predicted, low, high, flops = (
        np.array([row[key] for row in result["rows"]])
        for key in ("predicted_ms", "low_ms", "high_ms", "flops")
    )
    print(
        f"{len(measured)} variants of {result['blocks']} blocks at {result['size']}×{result['size']}, "
        f"{measured.min():.1f} to {measured.max():.1f} ms, on {result['device']}, {result['host']}"
    )
    print(f"tau of the prediction with the measurement: {kendalltau(predicted, measured).statistic:.3f}")
    print(f"tau of FLOPs with the measurement: {kendalltau(flops, measured).statistic:.3f}")
    if len(times) > 1:
        halves = np.median(times[::2], axis=0), np.median(times[1::2], axis=0)
        print(f"tau of the even rounds with the odd: {kendalltau(*halves).statistic:.3f}")
    lines = []
    for label, actual in (("raw", measured), (f"over a drift of {drift:.2f}", measured / drift)):
        error, inside = np.median(np.abs(predicted / actual - 1)), ((low <= actual) & (actual <= high)).sum()
        print(f"measured, {label}: median error {error:.1%}, {inside} inside their intervals")
        for budget in result["budgets"]:
            verdicts, met = budget["verdicts"], actual <= budget["budget_ms"]
            wrong = sum(v == ("misses" if m else "meets") for v, m in zip(verdicts, met, strict=True))
            counts = [Counter(verdicts)[verdict] for verdict in ("meets", "too close", "misses")]
            lines.append([label, f"{budget['budget_ms']:.2f}", *map(str, counts), str(wrong)])
    common.print_table("Verdicts", ["Measured", "Budget ms", "Meets", "Too close", "Misses", "Wrong"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parts = parser.add_subparsers(dest="part", required=True)
    scale, rank = parts.add_parser("scaling"), parts.add_parser("ranking")
    for part, count, depth in ((scale, 1000, 1), (rank, 30, 4)):
        part.add_argument("--variants", type=common.positive_integer, default=count)
        part.add_argument("--blocks", type=common.positive_integer, default=depth)
        part.add_argument("--json", type=common.output_file)
    scale.add_argument("--target", default="t4")
    rank.add_argument("--size", type=common.positive_integer, default=160)
    rank.add_argument("--rounds", type=common.positive_integer, default=9)
    arguments = parser.parse_args()
    if arguments.part == "scaling":
        result, show = scaling(arguments.variants, arguments.blocks, arguments.target), show_scaling
    else:
        result = ranking(arguments.variants, arguments.blocks, arguments.size, arguments.rounds)
        show = show_ranking
    result["host"] = common.describe_host()
    show(result)
    if arguments.json:
        common.write_json(arguments.json, result)


if __name__ == "__main__":
    main()
