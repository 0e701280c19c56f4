"""How a scatter and a sort slow down with their size, and planning with the steps of a loop."""

import argparse
import statistics
import time
import tracemalloc
from collections.abc import Callable

import numpy as np
import onnx

import ridgefuse as rf
from benchmarks import common
from models.catalog import Arrays

RNG = np.random.default_rng(0)
ROUNDS = 9


def model_of(signature: str, body: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> m {signature} {{ {body} }}')


def scatter(count: int) -> tuple[onnx.ModelProto, Arrays]:
    rows = count // 5
    signature = f"(float[{rows}, 32] x, int64[{count}, 1] i, float[{count}, 32] u) => (float[{rows}, 32] y)"
    x, u = (RNG.standard_normal((n, 32), np.float32) for n in (rows, count))
    inputs = {"x": x, "i": RNG.integers(rows, size=(count, 1)), "u": u}
    return model_of(signature, 'y = ScatterND<reduction="add">(x, i, u)'), inputs


def sort(count: int) -> tuple[onnx.ModelProto, Arrays]:
    signature = f"(float[{count}] x) => (float[{count}] y, int64[{count}] i) <int64[1] k = {{{count}}}>"
    return model_of(signature, "y, i = TopK(x, k)"), {"x": RNG.permutation(count).astype(np.float32)}


def runs_ms(make: Callable[[int], tuple[onnx.ModelProto, Arrays]], counts: list[int]) -> list[float]:
    cases = [(rf.compile(proto), proto, inputs) for proto, inputs in map(make, counts)]
    times_ms = []
    for model, proto, inputs in cases:
        if (
            common.worst_error(model.run(inputs), common.reference_outputs(proto, inputs))
            > common.FP32_TOLERANCE
        ):
            raise SystemExit(f"{make.__name__} is wrong")
    for _ in range(ROUNDS):
        for model, _, inputs in cases:
            start = time.perf_counter()
            model.run(inputs)
            times_ms.append(1e3 * (time.perf_counter() - start))
    return [statistics.median(times_ms[place :: len(cases)]) for place in range(len(cases))]


def planning(steps: int) -> tuple[float, float]:
    """Its seconds, which tracing memory lengthens, and its peak in MB."""
    signature = (
        f"(float[{steps}, 1, 64] x, float[1, 512, 64] w, float[1, 512, 128] r) => (float[?, 1, 1, 128] y)"
    )
    tracemalloc.start()
    start = time.perf_counter()
    rf.plan(model_of(signature, "y = LSTM<hidden_size=128>(x, w, r)"), "t4")
    found = time.perf_counter() - start, tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=common.positive_integer, default=20_000, help="the smaller size")
    counts = [(count := parser.parse_args().count), 10 * count]
    planning(100)  # which imports the planner
    seconds, peaks = zip(*map(planning, counts), strict=True)
    rows = {"scatter, ms": runs_ms(scatter, counts), "sort, ms": runs_ms(sort, counts)}
    rows |= {"planning an LSTM, s": list(seconds), "planning an LSTM, MB": list(peaks)}
    common.print_table(
        f"{common.describe_device()}, on {common.describe_host()}",
        ["", *(f"{count:,}" for count in counts), "Ratio"],
        ([name, f"{few:.3g}", f"{many:.3g}", f"{many / few:.1f}"] for name, (few, many) in rows.items()),
    )


if __name__ == "__main__":
    main()
