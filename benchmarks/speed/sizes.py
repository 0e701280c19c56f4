"""One plan for a range of sizes, beside a static plan for each size, and beside its own predictions.

Sizes run from a quarter of the capacity up. Then many random ones show what a new size costs, and whether
memory and the cache grow.
"""

import argparse
import gc
import statistics
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

import ridgefuse as rf
from benchmarks import common
from models.catalog import BERT_VOCABULARY, ZOO, Arrays
from ridgefuse.files.cache import cache_folder

TOLERANCE = 1e-3  # relative L2; a text detector's map is mostly near zero
NEW_SIZES = 30  # of the random ones, which are also run a second time
Row = dict[str, Any]


class Subject(NamedTuple):
    """All its inputs have one shape. The second of the compared shapes is the typical one."""

    compared: tuple[tuple[int, ...], ...]
    least: tuple[int, ...]
    step: tuple[int, ...]

    def ranges(self) -> list[int | rf.Dim]:
        ends = zip(self.least, self.compared[1], self.compared[-1], strict=True)
        return [
            most if least == most else rf.Dim(min=least, typical=usual, max=most)
            for least, usual, most in ends
        ]

    def drawn(self, rng: np.random.Generator) -> tuple[int, ...]:
        """Small ones are the likelier, which keeps a thousand runs short."""
        ends = zip(self.least, self.compared[-1], self.step, strict=True)
        return tuple(
            least + round((most - least) / step * rng.random() ** 3) * step for least, most, step in ends
        )


SUBJECTS = {
    "minilm": Subject(((1, 64), (1, 128), (1, 256)), (1, 1), (1, 1)),
    "squeezenet-open": Subject(
        ((1, 3, 160, 160), (1, 3, 224, 224), (2, 3, 320, 320)), (1, 3, 32, 32), (1,) * 4
    ),
    "ocr-detector": Subject(
        ((1, 3, 256, 256), (1, 3, 384, 384), (1, 3, 512, 512)), (1, 3, 32, 32), (1, 1, 32, 32)
    ),
    "ocr-reader": Subject(((1, 3, 48, 160), (1, 3, 48, 320), (1, 3, 48, 640)), (1, 3, 48, 16), (1,) * 4),
}


def inputs_at(name: str, shape: tuple[int, ...], rng: np.random.Generator) -> Arrays:
    def made(key: str, like: np.ndarray) -> np.ndarray:
        if like.dtype.kind == "f":
            return rng.standard_normal(shape, np.float32)
        return rng.integers(0, BERT_VOCABULARY, shape) if key == "input_ids" else np.full(shape, like.flat[0])

    return {key: made(key, like) for key, like in ZOO[name].inputs().items()}


def run_ms(model: rf.Model, inputs: Arrays) -> float:
    start = time.perf_counter()
    model.run(inputs)
    return 1e3 * (time.perf_counter() - start)


def compared(name: str, live: rf.Model, shape: tuple[int, ...], target: rf.Target, rounds: int) -> Row:
    path, inputs = ZOO[name].path, inputs_at(name, shape, np.random.default_rng(0))
    with rf.compile(path, target, shapes=dict.fromkeys(inputs, shape)) as static:
        models, expected = {"live": live, "static": static}, common.reference_outputs(path, inputs)
        for kind, model in models.items():
            if (error := common.worst_error(model.run(inputs), expected)) > TOLERANCE:
                raise SystemExit(f"{name}, {kind}, is wrong at {shape}: relative L2 error {error:.2g}")
        times = [[run_ms(model, inputs) for model in models.values()] for _ in range(rounds)]
        profiles = {kind: model.profile(inputs, runs=rounds) for kind, model in models.items()}
    return {
        "model": name,
        "shape": shape,
        "live_ms": statistics.median(own for own, _ in times),
        "over_static": statistics.median(own / other for own, other in times),
        **{f"{kind}_error": profile.corrected_error for kind, profile in profiles.items()},
    }


def held_bytes() -> tuple[int, int]:
    gc.collect()
    cached = sum(file.stat().st_size for file in Path(cache_folder()).rglob("*") if file.is_file())
    return psutil.Process().memory_info().rss, cached


def wandered(name: str, live: rf.Model, count: int) -> Row:
    rng, extras_ms = np.random.default_rng(1), []
    for _ in range(NEW_SIZES):
        inputs = inputs_at(name, SUBJECTS[name].drawn(rng), rng)
        extras_ms.append(run_ms(live, inputs) - run_ms(live, inputs))
    before = held_bytes()
    for _ in range(count):
        live.run(inputs_at(name, SUBJECTS[name].drawn(rng), rng))
    memory, cache = np.subtract(held_bytes(), before).tolist()
    return {"model": name, "new_size_ms": max(extras_ms), "memory_mb": memory / 1e6, "cache_mb": cache / 1e6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", action="append", choices=SUBJECTS, help="default: all")
    parser.add_argument("--rounds", type=common.positive_integer, default=9)
    parser.add_argument("--random", type=common.positive_integer, default=1000, help="how many sizes")
    parser.add_argument("--json", type=common.output_file)
    arguments = parser.parse_args()
    entries = common.chosen_models(parser, arguments.model or list(SUBJECTS))
    target, rows, walks = common.calibrated_target(), [], []
    for entry in entries:
        subject = SUBJECTS[entry.name]
        with ExitStack() as stack:
            shapes = dict.fromkeys(entry.inputs(), subject.ranges())
            live = stack.enter_context(rf.compile(entry.path, target, shapes=shapes))
            for shape in subject.compared:
                rows.append(compared(entry.name, live, shape, target, arguments.rounds))
                common.progress(str(rows[-1]))
            walks.append(wandered(entry.name, live, arguments.random))
            common.progress(str(walks[-1]))
    common.print_table(
        f"{target.name} on {common.describe_host()}. Errors are of predictions, after drift",
        ["Model", "Shape", "Live ms", "× static", "Error, live", "Error, static"],
        (
            [
                row["model"],
                "×".join(map(str, row["shape"])),
                f"{row['live_ms']:.3g}",
                f"{row['over_static']:.2f}",
            ]
            + [f"{row[key]:+.0%}" for key in ("live_error", "static_error")]
            for row in rows
        ),
    )
    common.print_table(
        f"The most that a new size cost over its repeat, and what {arguments.random:,} more sizes added",
        ["Model", "ms", "Memory, MB", "Cache, MB"],
        ([name, *(f"{figure:.1f}" for figure in figures)] for name, *figures in map(dict.values, walks)),
    )
    if arguments.json:
        common.write_json(arguments.json, {"device": target.name, "rows": rows, "random": walks})


if __name__ == "__main__":
    main()
