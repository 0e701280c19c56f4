"""What `optimize` gains on trained models, and its error on fresh samples. It needs python -m models.trained.

The target `device` is the current device's calibration, and there the gain is also measured.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
import onnxruntime

import ridgefuse as rf
from benchmarks import common
from models.catalog import ZOO_FOLDER, Arrays

FOLDER = ZOO_FOLDER / "trained"
ROUNDS = 15


def samples(name: str, kind: str, most: int | None = None) -> list[Arrays]:
    return [dict(np.load(path)) for path in sorted((FOLDER / name / kind).glob("*.npz"))[:most]]


def fresh_error(path: Path, result: rf.Optimized, fresh: list[Arrays]) -> float:
    sessions = [onnxruntime.InferenceSession(model) for model in (result.model.SerializeToString(), path)]
    actual, expected = (np.stack([session.run(None, each)[0] for each in fresh]) for session in sessions)
    return common.relative_l2(actual, expected)


def measured_gain(path: Path, result: rf.Optimized, target: rf.Target, inputs: Arrays) -> float:
    def seconds(model: rf.Model) -> float:
        start = time.perf_counter()
        model.run(inputs)
        return time.perf_counter() - start

    with rf.compile(path, target) as original, rf.compile(result.model, target) as variant:
        return statistics.median([seconds(original) / seconds(variant) for _ in range(1 + ROUNDS)][1:])


def row(name: str, target_name: str, budget: float, count: int) -> list[str]:
    path, given = FOLDER / f"{name}.onnx", samples(name, "given", count)
    target = common.calibrated_target() if target_name == "device" else target_name
    start = time.perf_counter()
    result = rf.optimize(path, target, inputs=given, max_error=budget)
    seconds = time.perf_counter() - start
    uniform_ms = (each.predicted_ms for each in result.trials if each.uniform and each.error <= budget)
    gains = [
        result.original_ms / ms for ms in (result.predicted_ms, min(uniform_ms, default=result.original_ms))
    ]
    measured = f"{measured_gain(path, result, target, given[0]):.2f}" if target_name == "device" else ""
    errors = result.error, fresh_error(path, result, samples(name, "fresh", count))
    return [
        name,
        target_name,
        *(f"{g:.2f}" for g in gains),
        measured,
        *(f"{e:.4f}" for e in errors),
        f"{seconds:.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--model", action="append", choices=("resnet18", "minilm", "detector"), help="default: all"
    )
    parser.add_argument("--target", action="append", help="default: adreno-740, t4 and device")
    parser.add_argument("--max-error", type=float, default=0.03)
    parser.add_argument("--samples", type=common.positive_integer, default=32)
    arguments, rows = parser.parse_args(), []
    for name in arguments.model or ("resnet18", "minilm", "detector"):
        for target in arguments.target or ("adreno-740", "t4", "device"):
            rows.append(row(name, target, arguments.max_error, arguments.samples))
            common.progress(" ".join(rows[-1]))
    header = [
        "Model",
        "Target",
        "Predicted gain",
        "Best uniform",
        "Measured gain",
        "Error",
        "Fresh",
        "Seconds",
    ]
    common.print_table(f"At an error of {arguments.max_error}, on {common.describe_host()}", header, rows)


if __name__ == "__main__":
    main()
