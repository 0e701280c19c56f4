"""The planner beside fixed rules and no fusion, and its decisions beside measurement, on the current device.

python -m benchmarks fusion [MODEL ...] [--rounds N] [--decisions N] [--json FILE]
"""

import argparse
import random
import time
from contextlib import ExitStack
from typing import Any

import numpy as np

from benchmarks import common
from models.catalog import Entry
from ridgefuse.engine.planned import Planned, plan_model
from ridgefuse.engine.source import Source
from ridgefuse.measure.decisions import compared, measure_decisions
from ridgefuse.passes.options import Options
from ridgefuse.runtime import open_device
from ridgefuse.target.schema import Target

MODES = {"auto": Options(), "rules": Options(fusion="rules"), "none": Options(fusion="none", layout="plain")}
Row = dict[str, Any]


def race(entry: Entry, plans: dict[str, Planned], rounds: int) -> Row:
    inputs = entry.inputs()
    expected = common.reference_outputs(entry.path, inputs)
    times_ms: dict[str, list[float]] = {mode: [] for mode in plans}
    with ExitStack() as stack:
        loaded = {
            mode: stack.enter_context(plan.compile().load(open_device())) for mode, plan in plans.items()
        }
        for mode, executable in loaded.items():
            if (error := common.worst_error(executable.run(inputs), expected)) > common.FP32_TOLERANCE:
                raise SystemExit(f"{entry.name} under {mode} is wrong: relative L2 error {error:.2g}")
        for turn in range(rounds):
            for mode in np.roll(list(loaded), turn):
                start = time.perf_counter()
                loaded[mode].run(inputs)
                times_ms[mode].append(1e3 * (time.perf_counter() - start))
    row: Row = {"model": entry.name}
    for mode, plan in plans.items():
        kernels = plan.prediction.kernels
        moved = sum(kernel.bytes for kernel in kernels)
        row[mode] = {
            "ms": float(np.median(times_ms[mode])),
            # A host's slow spells outlast a round, so they cancel in each round's own ratio.
            "over_auto": float(np.median(np.divide(times_ms[mode], times_ms["auto"]))),
            "kernels": len(kernels),
            "bytes": moved,
            "intensity": sum(kernel.flops for kernel in kernels) / moved,
        }
        against = compared(np.array(times_ms[mode]), np.array(times_ms["auto"]))
        row[mode]["beats_auto"] = against.distinct and against.fused_ms > against.apart_ms
    return row


def judge(planned: Planned, most: int) -> list[Row]:
    """A seeded sample of the distinct legal decisions, taken and refused alike, with both sides timed."""
    legal = [d for d in planned.prediction.decisions if d.fused_ms is not None and not d.forced]
    patterns = list({decision.pattern: decision for decision in legal}.values())
    sample = random.Random(0).sample(patterns, min(most, len(patterns)))
    measured = measure_decisions(open_device(), planned.plan, ids=[decision.id for decision in sample])
    rows = []
    for decision in sample:
        sides, repeats = measured[decision.id], sum(other.pattern == decision.pattern for other in legal)
        chosen_ms = sides.fused_ms if decision.fused else sides.apart_ms
        lost_ms = (chosen_ms - min(sides.fused_ms, sides.apart_ms)) * sides.distinct
        rows.append(
            {
                "kind": decision.kind,
                "nodes": decision.nodes,
                "fused": decision.fused,
                "distinct": sides.distinct,
                "fusing_loses": sides.distinct and sides.fused_ms > sides.apart_ms,
                "apart_ms": sides.apart_ms,
                "fused_ms": sides.fused_ms,
                # Scaled from the sample to all of the model's decisions.
                "lost_ms": lost_ms * repeats * len(patterns) / len(sample),
            }
        )
    return rows


def measure(entry: Entry, target: Target, rounds: int, decisions: int) -> Row:
    source = Source.read(entry.path).bound(entry.dims, None)
    plans = {mode: plan_model(source, target, options) for mode, options in MODES.items()}
    return race(entry, plans, rounds) | {"decisions": judge(plans["auto"], decisions)}


def show(title: str, rows: list[Row]) -> None:
    def each(row: Row, key: str, scale: float, digits: int) -> str:
        return " / ".join(f"{row[mode][key] / scale:.{digits}f}" for mode in MODES)

    lines = []
    for row in rows:
        told = [decision for decision in row["decisions"] if decision["distinct"]]
        lines.append(
            [
                row["model"],
                each(row, "ms", 1, 1),
                *(
                    f"{row[mode]['over_auto']:.2f}" + " (loses)" * row[mode]["beats_auto"]
                    for mode in ("rules", "none")
                ),
                each(row, "kernels", 1, 0),
                each(row, "bytes", 1e6, 0),
                each(row, "intensity", 1, 1),
                f"{sum(not decision['lost_ms'] for decision in told)} of {len(told)}",
                f"{sum(decision['lost_ms'] for decision in told) / row['auto']['ms']:.1%}",
            ]
        )
    header = ["Model", "ms", "× rules", "× none", "Kernels", "MB moved", "FLOP/byte", "Right choices", "Lost"]
    common.print_table(f"{title}; triples are auto / rules / none and plain", header, lines)
    for mode in ("rules", "none"):
        ratio = common.geometric_mean(row[mode]["over_auto"] for row in rows)
        print(f"auto over {mode}: {ratio:.2f}×")
    told = [decision for row in rows for decision in row["decisions"] if decision["distinct"]]
    print(
        f"right in {sum(not decision['lost_ms'] for decision in told)} of the {len(told)} decisions "
        f"that measuring told apart, of {sum(len(row['decisions']) for row in rows)}; "
        f"fusing lost in {sum(decision['fusing_loses'] for decision in told)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    common.add_model_arguments(parser)
    parser.add_argument("--rounds", type=common.positive_integer, default=15)
    parser.add_argument(
        "--decisions", type=common.positive_integer, default=10, help="how many of each model's"
    )
    parser.add_argument("--json", type=common.output_file)
    arguments = parser.parse_args()
    entries, target, rows = (
        common.chosen_models(parser, arguments.models, "fp32"),
        common.calibrated_target(),
        [],
    )
    for entry in entries:
        rows.append(measure(entry, target, arguments.rounds, arguments.decisions))
        common.progress(
            f"{entry.name}: " + ", ".join(f"{mode} {rows[-1][mode]['ms']:.1f} ms" for mode in MODES)
        )
    show(f"{target.name} on {common.describe_host()}", rows)
    if arguments.json:
        common.write_json(
            arguments.json, {"device": target.name, "host": common.describe_host(), "rows": rows}
        )


if __name__ == "__main__":
    main()
