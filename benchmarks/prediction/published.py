"""Predictions for the built-in GPU targets beside published times of batched matrix products.

    python -m benchmarks published FOLDER

FOLDER holds matmul.csv, with the columns device, batch, m, n, k and latency_ms. Nothing is run or timed.
"""

import argparse
import csv
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import kendalltau

from benchmarks.common import output_file, positive_integer, print_table, progress, write_json
from ridgefuse.ir.expr import Tensor, reduce
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.stage import define
from ridgefuse.passes.options import Options
from ridgefuse.passes.pipeline import make_plan
from ridgefuse.target.builtin import builtin_target, datasheets

MOST_BYTES = 2 << 30  # of a row's three tensors together
RATIO_RANGE = (0.7, 1.5)
LEAST_TAU = 0.85


class Row(NamedTuple):
    batch: int
    m: int
    n: int
    k: int
    published_ms: float

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    @property
    def moved_bytes(self) -> int:
        return 4 * self.batch * (self.m * self.k + self.k * self.n + self.m * self.n)


def read_rows(path: Path) -> dict[str, list[Row]]:
    rows: dict[str, list[Row]] = {}
    with path.open(encoding="utf-8-sig", newline="") as file:
        for line in csv.DictReader(file):
            batch, m, n, k = (int(line[name]) for name in ("batch", "m", "n", "k"))
            rows.setdefault(line["device"], []).append(Row(batch, m, n, k, float(line["latency_ms"])))
    return rows


def product_graph(row: Row) -> StageGraph:
    """Built without the importer, whose limit on a tensor's size some rows exceed."""
    left = Tensor("left", (row.batch, row.m, row.k), "float32")
    right = Tensor("right", (row.batch, row.k, row.n), "float32")
    stage = define(
        "product",
        (row.batch, row.m, row.n),
        lambda b, i, j: reduce("add", [row.k], lambda k: left[b, i, k] * right[b, k, j]),
        ["product"],
    )
    return StageGraph((left, right), {"product": stage.output}, (stage,))


def evaluate(name: str, rows: Sequence[Row]) -> dict[str, Any]:
    target, sheet = builtin_target(name), datasheets()[name]
    plans = (make_plan(product_graph(row), target, Options()).kernels for row in rows)
    outcomes = [
        (sum(k.ms for k in plan), max(plan, key=lambda k: k.ms).choice.schedule.skeleton) for plan in plans
    ]
    predicted = np.array([ms for ms, _ in outcomes])
    published = np.array([row.published_ms for row in rows])
    floor = np.array([sheet.floor_ms(row.flops, row.moved_bytes) for row in rows])
    low, median, high = np.quantile(predicted / published, [0.1, 0.5, 0.9]).tolist()
    tau, under_floor = float(kendalltau(predicted, published).statistic), int((predicted < floor).sum())
    return {
        "rows": len(rows),
        "median_ratio": median,
        "p10_ratio": low,
        "p90_ratio": high,
        "tau": tau,
        "under_floor": under_floor,
        "shared_share": statistics.fmean(skeleton == "shared" for _, skeleton in outcomes),
        "roofline_ratio": float(np.median(floor / published)),
        "roofline_tau": float(kendalltau(floor, published).statistic),
        "passed": RATIO_RANGE[0] <= median <= RATIO_RANGE[1] and tau >= LEAST_TAU and not under_floor,
    }


def _cells(name: str, result: dict[str, Any]) -> list[str]:
    layout = (
        "{rows} ({left_out})|{median_ratio:.2f}|{p10_ratio:.2f}–{p90_ratio:.2f}|{tau:.3f}|{under_floor}"
        "|{shared_share:.0%}|{roofline_ratio:.2f}|{roofline_tau:.3f}"
    )
    return [name, *layout.format(**result).split("|"), "yes" if result["passed"] else "NO"]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--every", type=positive_integer, default=1, metavar="N", help="use every Nth row")
    parser.add_argument("--json", type=output_file, metavar="FILE")
    options = parser.parse_args(arguments)
    path = options.folder / "matmul.csv"
    try:
        by_device = read_rows(path)
    except (OSError, KeyError, TypeError, ValueError) as error:
        parser.error(f"cannot read {path}: {error!r}")
    if unknown := sorted(set(by_device) - set(datasheets())):
        parser.error(f"{path} names devices that are not built in: {', '.join(unknown)}")

    results = {}
    for name, listed in by_device.items():
        sampled = listed[:: options.every]
        rows = [row for row in sampled if row.moved_bytes <= MOST_BYTES]
        if len(rows) < 2:
            parser.error(f"{path} has too few usable rows for {name}")
        progress(f"{name}: planning {len(rows)} products")
        results[name] = evaluate(name, rows) | {"left_out": len(sampled) - len(rows)}
    if not results:
        parser.error(f"{path} has no rows")
    header = ["target", "rows (left out)", "median", "p10–p90", "τ", "under floor", "shared memory"]
    print_table(
        "Predicted over published time",
        [*header, "roofline median", "roofline τ", "passed"],
        [_cells(name, result) for name, result in results.items()],
    )
    if options.json:
        write_json(options.json, results)
    return 0 if all(result["passed"] for result in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
