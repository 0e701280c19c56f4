"""Tests, calibrates and benchmarks the device that Ridgefuse finds, and writes one file about it.

scripts/device-report [MODEL ...] [-o FILE] [--skip STEP]

A step that fails is recorded, and the next one runs. The file is written again after each. Nothing is sent.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import ridgefuse as rf
from benchmarks import common
from models.catalog import BENCHMARKED

FORMAT = 1
ROOT = Path(__file__).resolve().parents[2]
STEPS = ("devices", "calibration", "tests", "accuracy", "speed")
STEP_TIMEOUT_S = 3600
LOG_CHARACTERS = 20_000
FAILURE_CHARACTERS = 2000


@dataclass(frozen=True)
class Step:
    arguments: Sequence[str]  # of Python
    result: Path | None = None  # the file that it writes; None where it prints its result
    parse: Callable[[str], Any] = json.loads


def steps_in(folder: Path, models: Sequence[str]) -> dict[str, Step]:
    target, tests, accuracy, speed = (folder / name for name in STEPS[1:])
    return {
        "devices": Step(["-m", "ridgefuse", "devices", "--json"]),
        "calibration": Step(["-m", "ridgefuse", "calibrate", "-o", str(target)], target),
        "tests": Step(["-m", "pytest", "-q", "-m", "device", f"--junitxml={tests}"], tests, read_tests),
        "accuracy": Step(["-m", "benchmarks", "accuracy", *models, "--json", str(accuracy)], accuracy),
        "speed": Step(["-m", "benchmarks", "race", *models, "--json", str(speed)], speed),
    }


def read_tests(junit: str) -> dict[str, Any]:
    cases = list(ElementTree.fromstring(junit).iter("testcase"))
    failed = {
        f"{case.get('classname')}.{case.get('name')}": (problem.text or "")[-FAILURE_CHARACTERS:]
        for case in cases
        for problem in case
        if problem.tag in ("failure", "error")
    }
    skipped = sum(case.find("skipped") is not None for case in cases)
    return {"passed": len(cases) - len(failed) - skipped, "skipped": skipped, "failed": failed}


def run(step: Step, folder: Path, timeout_s: float) -> dict[str, Any]:
    """In a process of its own, since a driver may crash or hang. Its cache is not the user's."""
    begun, out, err = time.monotonic(), folder / "stdout", folder / "stderr"
    with out.open("wb") as stdout, err.open("wb") as stderr:
        try:
            status: int | None = subprocess.run(
                [sys.executable, *step.arguments],
                cwd=ROOT,
                env={**os.environ, "RIDGEFUSE_CACHE": str(folder / "cache"), "PYTHONUTF8": "1"},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                timeout=timeout_s,
            ).returncode
        except subprocess.TimeoutExpired:
            status = None
    try:
        result = step.parse(_text(step.result or out))
    except (OSError, ValueError, ElementTree.ParseError):
        result = None
    return {
        "status": "timed out" if status is None else "failed" if status or result is None else "ok",
        "exit_code": status,
        "seconds": round(time.monotonic() - begun, 1),
        "result": result,
        "log": (_text(err) + _text(out))[-LOG_CHARACTERS:],
    }


def _text(path: Path) -> str:
    """Without the names of the user's folders."""
    text = path.read_text(encoding="utf-8", errors="replace")
    for folder, stand_in in ((ROOT, "."), (Path.home(), "~")):
        if folder != folder.parent:
            text = text.replace(f"{folder}{os.sep}", f"{stand_in}{os.sep}")
    return text


def report(steps: Mapping[str, Step], folder: Path, output: Path, timeout_s: float = STEP_TIMEOUT_S) -> bool:
    """Whether every step went well."""
    done: dict[str, dict[str, Any]] = {name: {"status": "not run"} for name in steps}
    document = {
        "format": FORMAT,
        "version": rf.__version__,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "host": common.describe_host(),
        "platform": platform.platform(),
        "python": platform.python_version(),
        "steps": done,
    }
    common.write_json(output, document)
    for number, (name, step) in enumerate(steps.items(), 1):
        common.progress(f"Step {number} of {len(steps)}: {name} ...")
        done[name] = run(step, folder, timeout_s)
        common.write_json(output, document)
        common.progress(f"  {done[name]['status']}, in {done[name]['seconds']:.0f} s")
    return all(each["status"] == "ok" for each in done.values())


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/device-report", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "models", nargs="*", metavar="MODEL", help='default: the exported fp32 zoo, or without one "built"'
    )
    parser.add_argument("-o", "--output", type=common.output_file, default="ridgefuse-device-report.json")
    parser.add_argument("--skip", action="append", default=[], choices=STEPS, help="leave a step out")
    arguments = parser.parse_args()
    exported = [
        name for name, entry in BENCHMARKED.items() if entry.precision == "fp32" and entry.path.exists()
    ]
    entries = common.chosen_models(parser, arguments.models or exported or ["built"], "fp32")
    with tempfile.TemporaryDirectory() as folder:
        steps = steps_in(Path(folder), [entry.name for entry in entries])
        wanted = {name: step for name, step in steps.items() if name not in arguments.skip}
        well = report(wanted, Path(folder), arguments.output)
    print(f"Wrote {arguments.output}." + ("" if well else " Some steps failed, and it says how."))
    return int(not well)


if __name__ == "__main__":
    sys.exit(main())
