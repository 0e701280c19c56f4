"""Whether a Target made through the runner alone predicts as well as one made locally, on the current device.

python -m benchmarks remote [MODEL ...] [--runner FILE] [--quick] [--local FILE] [--remote FILE] [--json FILE]

It passes if the remote Target's median error exceeds the local one's by no more than a repeated measurement
differs from the first, and that is under 10%. The models are by default the small ones.
"""

import argparse
import json
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ridgefuse as rf
from benchmarks import common
from benchmarks.prediction import accuracy
from ridgefuse.measure.calibration.driver import calibrate
from ridgefuse.runtime import open_device
from ridgefuse.target.store import load_target, save_target


def through_the_runner(runner: str, quick: bool) -> rf.Target:
    """Types what `calibrate --remote` says to type."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "ridgefuse", "calibrate", "--remote", folder, "--json"]
        commands = ["ridgefuse-run describe -o device.json"]
        while commands:
            for each in commands:
                common.progress(each)
                subprocess.run([runner, *shlex.split(each)[1:]], cwd=folder, check=True, stdout=sys.stderr)
            answer = subprocess.run(command + ["--quick"] * quick, check=True, stdout=subprocess.PIPE).stdout
            commands = json.loads(answer).get("commands")
        return load_target(Path(folder) / "target.json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    common.add_model_arguments(parser)
    parser.add_argument("--runner", default="ridgefuse-run", help="the program; by default from the PATH")
    parser.add_argument("--quick", action="store_true", help="make both calibrations quick ones")
    for side in ("local", "remote"):
        parser.add_argument(
            f"--{side}",
            type=common.output_file,
            help="a Target to use, or if there is none, where to keep it",
        )
    parser.add_argument("--runs", type=common.positive_integer, default=3)
    parser.add_argument("--json", type=common.output_file)
    arguments = parser.parse_args()
    entries = common.chosen_models(parser, arguments.models or ["small"], "fp32")
    runner = shutil.which(arguments.runner)
    if not runner and not (arguments.remote and arguments.remote.exists()):
        parser.error(f"there is no program {arguments.runner!r}. Build runner/, and name it with --runner")

    device, targets = open_device(), {}
    makers = {
        "remote": lambda: through_the_runner(str(Path(runner or "").resolve()), arguments.quick),
        "local": lambda: calibrate(device, quick=True) if arguments.quick else common.calibrated_target(),
    }
    for side, make in makers.items():
        path, start = getattr(arguments, side), time.monotonic()
        targets[side] = load_target(path) if path and path.exists() else make()
        common.progress(f"the {side} Target took {time.monotonic() - start:.0f} s")
        if not targets[side].calibrated or targets[side].device.identity != device.identity:
            raise SystemExit(f"the {side} Target is no calibration of {device.identity.name}")
        if path and not path.exists():
            save_target(targets[side], path)

    rows: dict[str, list[accuracy.Row]] = {"local": [], "remote": []}
    for entry in entries:
        for side, own in rows.items():
            own.append(accuracy.measure(entry, "auto", targets[side], arguments.runs))
            common.progress(f"{entry.name}, {side}: {accuracy.errors(own[-1])['corrected']:+.0%}")

    def median_error(kind: str, *sides: str) -> float:
        return statistics.median(abs(accuracy.errors(row)[kind]) for side in sides for row in rows[side])

    def cells(row: accuracy.Row) -> list[str]:
        errors = accuracy.errors(row)
        return [
            f"{row['measured_ms']:.1f}",
            *(f"{errors[kind]:+.1%}" for kind in ("corrected", "raw", "repeat")),
        ]

    header = [f"{side}: {what}" for side in rows for what in ("measured ms", "error", "raw", "repeat")]
    lines = [
        [pair[0]["model"], *cells(pair[0]), *cells(pair[1])] for pair in zip(*rows.values(), strict=True)
    ]
    common.print_table(f"{targets['local'].name} on {common.describe_host()}", ["Model", *header], lines)
    medians = {side: median_error("corrected", side) for side in rows}
    repeatability = median_error("repeat", *rows)
    quiet = repeatability < accuracy.WITHIN
    passed = quiet and medians["remote"] <= medians["local"] + repeatability
    for side, median in medians.items():
        print(f"{side}: median error {median:.1%}; per held-out kernel {targets[side].error.median:.1%}")
    print(f"repeatability {repeatability:.1%}: {'passed' if passed else 'FAILED' if quiet else 'too noisy'}")
    if arguments.json:
        summary = {"median_error": medians, "repeatability": repeatability, "passed": passed}
        about = {"device": targets["local"].name, "host": common.describe_host()}
        common.write_json(arguments.json, {**about, "rows": rows, **summary})
    if not passed:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
