"""The cost model's first choices beside what `tune` finds, on the current device.

python -m benchmarks tuning [MODEL ...] [--budget SECONDS] [--rounds N] [--json FILE]

Both plans are then timed afresh, in turns, so that luck during tuning does not count. Nothing is stored.
"""

import argparse
from contextlib import ExitStack
from typing import Any

import numpy as np

from benchmarks import common
from models.catalog import Entry
from ridgefuse.engine.planned import plan_model
from ridgefuse.engine.source import Source
from ridgefuse.measure.tuning.tune import tune
from ridgefuse.passes.options import Options
from ridgefuse.runtime import open_device
from ridgefuse.target.schema import Target

WITHIN = 0.10
Row = dict[str, Any]


def measure(entry: Entry, target: Target, budget_s: float, rounds: int) -> Row:
    device, source, inputs = open_device(), Source.read(entry.path).bound(entry.dims, None), entry.inputs()
    first = plan_model(source, target, Options())
    found = tune(device, first, inputs, budget_s=budget_s)
    if wrong := [kernel.name for kernel in found.kernels if kernel.wrong]:
        raise SystemExit(f"candidates of {entry.name} disagree in {', '.join(wrong)}")
    expected = common.reference_outputs(entry.path, inputs)
    with ExitStack() as stack:
        plans = first, plan_model(source, found.target, Options())
        loaded = [stack.enter_context(plan.compile().load(device)) for plan in plans]
        for executable in loaded:
            if (error := common.worst_error(executable.run(inputs), expected)) > common.FP32_TOLERANCE:
                raise SystemExit(f"{entry.name} is wrong: relative L2 error {error:.2g}")
        times_ms = np.zeros((2, rounds, len(first.plan.kernels)))
        for turn in range(rounds):
            for side in (turn % 2, 1 - turn % 2):
                times_ms[side, turn] = loaded[side].time().kernel_ms
    first_ms, tuned_ms = map(float, np.median(times_ms, axis=1).sum(axis=1))
    predicted_ms = {kernel.name: kernel.predicted_ms for kernel in first.prediction.kernels}
    return {
        "model": entry.name,
        "first_ms": first_ms,
        "tuned_ms": tuned_ms,
        "behind": first_ms / tuned_ms - 1,
        "winners": sum(kernel.winner for kernel in found.kernels),
        "measured": len(found.kernels),
        "unmeasured": found.unmeasured,
        "covered": sum(k.uses * predicted_ms[k.name] for k in found.kernels) / first.prediction.predicted_ms,
    }


def show(title: str, rows: list[Row]) -> None:
    header = ["Model", "First choice ms", "Tuned ms", "Behind", "Winners", "Kernels tried", "Time covered"]
    lines = [
        [
            row["model"],
            f"{row['first_ms']:.1f}",
            f"{row['tuned_ms']:.1f}",
            f"{row['behind']:+.1%}",
            str(row["winners"]),
            f"{row['measured']} of {row['measured'] + row['unmeasured']}",
            f"{row['covered']:.0%}",
        ]
        for row in rows
    ]
    common.print_table(title, header, lines)
    print(f"within {WITHIN:.0%}: {sum(row['behind'] <= WITHIN for row in rows)} of {len(rows)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    common.add_model_arguments(parser)
    parser.add_argument("--budget", type=common.positive_integer, default=40, help="seconds for each model")
    parser.add_argument("--rounds", type=common.positive_integer, default=15)
    parser.add_argument("--json", type=common.output_file)
    arguments = parser.parse_args()
    entries = common.chosen_models(parser, arguments.models, "fp32")
    target, host, rows = common.calibrated_target(), common.describe_host(), []
    for entry in entries:
        rows.append(measure(entry, target, arguments.budget, arguments.rounds))
        common.progress(f"{entry.name}: {rows[-1]['behind']:+.1%}")
    show(f"{target.name} on {host}, tuned for {arguments.budget} s each", rows)
    if arguments.json:
        result = {"device": target.name, "host": host, "budget_s": arguments.budget, "rows": rows}
        common.write_json(arguments.json, result)


if __name__ == "__main__":
    main()
