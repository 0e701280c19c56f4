"""Predicted against measured time over the fp32 zoo, fused and unfused, on the current device.

python -m benchmarks accuracy [MODEL ...] [--json FILE]
python -m benchmarks accuracy --plot FILE.svg --from RESULT.json ...
"""

import argparse
import json
import math
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import kendalltau

import ridgefuse as rf
from benchmarks import common
from models.catalog import Entry

WITHIN, COVERED = 0.10, 0.9
Row = dict[str, Any]


class Unsound(Exception):
    """A model's times would mean nothing."""


def measure(entry: Entry, fusion: str, target: rf.Target, runs: int) -> Row:
    inputs = entry.inputs()
    plan = rf.plan(entry.path, target, dims=entry.dims, fusion=fusion)
    assert target.calibration
    if any(
        kernel.counts == sample.counts for kernel in plan.kernels for sample in target.calibration.samples
    ):
        raise Unsound(f"the calibration holds a kernel of {entry.name}. Run: ridgefuse calibrate")
    with rf.compile(plan) as model:
        error = common.worst_error(model.run(inputs), common.reference_outputs(entry.path, inputs))
        if error > common.FP32_TOLERANCE:
            raise Unsound(f"it is wrong: relative L2 error {error:.2g}")
        outside_ms = []

        def run_outside(what: str, done: int, total: int) -> None:
            """Once in each of the profile's turns, so that its drift holds for these runs too."""
            if what == "Timing":
                start = time.perf_counter()
                model.run(inputs)
                outside_ms.append(1e3 * (time.perf_counter() - start))

        first = model.profile(inputs, runs=runs, progress=run_outside)
        again = model.profile(inputs, runs=runs)
    return {
        "model": entry.name,
        "fusion": fusion,
        "relative_l2": error,
        "predicted_ms": plan.predicted_ms,
        "interval_ms": plan.interval_ms,
        "transfer_ms": plan.transfer_ms,
        "roofline_ms": sum(kernel.roofline_ms for kernel in plan.kernels),
        "measured_ms": first.measured_ms,
        "repeated_ms": again.measured_ms,
        "outside_ms": statistics.median(outside_ms),
        # Each run by the drift of its own turn, since the host's speed may flip between turns.
        "outside_steadied_ms": float(np.median(np.divide(outside_ms, first._report.measurement.drifts or 1))),
        "drift": first.drift,
        "kernels": [
            [planned.predicted_ms, planned.roofline_ms, one.measured_ms, two.measured_ms]
            for planned, one, two in zip(plan.kernels, first.kernels, again.kernels, strict=True)
        ],
    }


def measure_all(entries: Sequence[Entry], runs: int) -> dict[str, Any]:
    """A model that fails is listed, and the others are still measured."""
    target, rows, failures = common.calibrated_target(), [], []
    for entry in entries:
        for fusion in ("auto", "none"):
            what = f"{entry.name}, fusion={fusion}"
            try:
                rows.append(measure(entry, fusion, target, runs))
                common.progress(f"{what}: {errors(rows[-1])['corrected']:+.0%}")
            except (Unsound, rf.RidgefuseError) as error:
                failures.append(f"{what}: {error}")
    return {
        "device": target.name,
        "host": common.describe_host(),
        "rows": rows,
        "summary": summary(rows) if rows else None,
        "failures": failures,
    }


def errors(row: Row) -> dict[str, float]:
    return {
        "corrected": row["predicted_ms"] * row["drift"] / row["measured_ms"] - 1,
        "raw": row["predicted_ms"] / row["measured_ms"] - 1,
        "whole run": (row["predicted_ms"] + row["transfer_ms"]) / row["outside_steadied_ms"] - 1,
        "whole run, raw": (row["predicted_ms"] + row["transfer_ms"]) / row["outside_ms"] - 1,
        "textbook": row["roofline_ms"] / row["measured_ms"] - 1,
        "repeat": row["repeated_ms"] / row["measured_ms"] - 1,
    }


def weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    order = np.argsort(values)
    return float(values[order][np.searchsorted(np.cumsum(weights[order]), weights.sum() / 2)])


def intervals(rows: Sequence[Row]) -> dict[str, Any]:
    """How the stated intervals hold both raw measurements of each case. Widths are shares of the prediction.

    The narrowest is the one band, chosen with hindsight and wherever it may lie, that holds nine tenths.
    """
    cases = [(row, row[key]) for row in rows for key in ("measured_ms", "repeated_ms")]
    ratios = np.sort([ms / row["predicted_ms"] for row, ms in cases])
    held = math.ceil(COVERED * len(ratios))
    narrowest = float((ratios[held - 1 :] - ratios[: len(ratios) - held + 1]).min())
    width = statistics.fmean(np.ptp(row["interval_ms"]) / row["predicted_ms"] for row in rows)
    return {
        "covered": sum(row["interval_ms"][0] <= ms <= row["interval_ms"][1] for row, ms in cases),
        "of": len(cases),
        "width": width,
        "narrowest": narrowest,
        "over_narrowest": width / max(narrowest, 1e-9),
    }


def summary(rows: Sequence[Row]) -> dict[str, Any]:
    predicted, textbook, measured, repeated = np.vstack([row["kernels"] for row in rows]).T
    drift = np.concatenate([[row["drift"]] * len(row["kernels"]) for row in rows])
    # Each model counts alike, and within it each kernel by its share of the time.
    weights = np.concatenate([np.array(row["kernels"])[:, 2] / row["measured_ms"] for row in rows])
    sides = {"corrected": predicted * drift, "raw": predicted, "textbook": textbook, "repeat": repeated}
    whole = {name: np.abs([errors(row)[name] for row in rows]) for name in errors(rows[0])}
    return {
        "intervals": intervals(rows),
        "models": {
            name: {
                "within": int((values <= WITHIN).sum()),
                "of": len(rows),
                "median": float(np.median(values)),
            }
            for name, values in whole.items()
        },
        "kernels": {
            name: {
                "weighted_median": weighted_median(np.abs(values / measured - 1), weights),
                "tau": float(kendalltau(values, measured).statistic),
            }
            for name, values in sides.items()
        },
    }


def show(result: dict[str, Any]) -> None:
    rows, totals = result["rows"], result["summary"]
    header = ["Model", "Fusion", "Predicted ms", "Measured ms", "Drift", *errors(rows[0])]
    lines = [
        [
            row["model"],
            row["fusion"],
            f"{row['predicted_ms']:.1f}",
            f"{row['measured_ms']:.1f}",
            f"{row['drift']:.2f}",
        ]
        + [f"{error:+.0%}" for error in errors(row).values()]
        for row in rows
    ]
    common.print_table(f"{result['device']} on {result['host']}", header, lines)
    for name, each in totals["models"].items():
        print(
            f"{name}: {each['within']} of {each['of']} within {WITHIN:.0%}, median error {each['median']:.1%}"
        )
    print(
        "intervals: {covered} of {of} raw measurements inside; {width:.0%} wide, "
        "{over_narrowest:.2f}× the narrowest that holds nine tenths".format(**totals["intervals"])
    )
    for name, each in totals["kernels"].items():
        print(f"kernels, {name}: weighted median error {each['weighted_median']:.1%}, tau {each['tau']:.3f}")


def plot(results: Sequence[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3.8 * len(results), 4), layout="constrained")
    for axes, result in zip(figure.subplots(1, len(results), squeeze=False)[0], results, strict=True):
        rows = result["rows"]
        kernels = np.vstack([np.array(row["kernels"]) * (row["drift"], 1, 1, 1) for row in rows])
        axes.plot(kernels[:, 2], kernels[:, 1], ".", color="#c8c8c8", markersize=2, label="textbook roofline")
        axes.plot(kernels[:, 2], kernels[:, 0], ".", color="#2a6fb0", markersize=2, label="kernels")
        totals = np.array([(row["measured_ms"], row["predicted_ms"] * row["drift"]) for row in rows])
        axes.plot(*totals.T, "o", color="#d1601a", markersize=4, label="models")
        span = kernels[:, 2].min() / 2, totals.max() * 2
        axes.plot(span, span, color="black", linewidth=0.5)
        axes.set(
            xscale="log", yscale="log", xlim=span, ylim=span, xlabel="measured, ms", ylabel="predicted, ms"
        )
        axes.set_title(result["device"].replace("), ", ")\n"), fontsize=8)
        axes.legend(fontsize=8, markerscale=2, frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    common.add_model_arguments(parser)
    parser.add_argument("--runs", type=common.positive_integer, default=15)
    parser.add_argument("--json", type=common.output_file)
    parser.add_argument("--plot", type=common.output_file)
    parser.add_argument(
        "--from", dest="earlier", type=Path, nargs="+", help="plot these results; measure nothing"
    )
    arguments = parser.parse_args()
    if arguments.earlier:
        results = [json.loads(path.read_text(encoding="utf-8")) for path in arguments.earlier]
    else:
        results = [measure_all(common.chosen_models(parser, arguments.models, "fp32"), arguments.runs)]
        if results[0]["rows"]:
            show(results[0])
        if arguments.json:
            common.write_json(arguments.json, results[0])
        if failures := results[0]["failures"]:
            raise SystemExit("\n".join(f"failed: {failure}" for failure in failures))
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
