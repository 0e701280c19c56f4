"""Ridgefuse beside other Vulkan engines on the fp32 zoo, from input array to output array.

    python -m benchmarks race [MODEL ...] [--rounds N] [--json FILE] [--webgpu-python PYTHON]

The engines take turns round by round, because a machine's speed drifts by more than the differences
of interest. Every turn's output is checked. Exits with 1 if Ridgefuse fails or is wrong on a model.
Ridgefuse plans with the device's calibration, which is made first if need be, and without tuning.
"""

import argparse
import shutil
import statistics
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from benchmarks import common
from benchmarks.speed.peers import ENGINES, VULKAN_PEERS, WEBGPU_ENGINES, EngineError, Job
from benchmarks.speed.peers_convert import ncnn_folder
from benchmarks.speed.peers_worker import Turn, Worker
from models.catalog import Arrays, Entry
from ridgefuse.errors import DeviceError
from ridgefuse.runtime import list_devices, open_device

# The share of a core that a waiting engine may use before the report says that it disturbed the others.
IDLE_SHARE = 0.1
# Looser than our own, or a peer's approximation (ncnn is 2e-4 off on DeiT) would take it out of the race.
PEER_TOLERANCE = 1e-3


@dataclass
class Result:
    """One engine on one model."""

    tolerance: float
    status: Literal["ok", "wrong", "failed", "absent"] = "ok"
    remark: str = ""
    version: str = ""
    error: float = 0.0  # relative L2; the worst of all outputs and turns
    first_run_ms: float | None = None
    peak_rss_mb: float | None = None
    rounds_ms: list[float] = field(default_factory=list)
    waited_s: float = 0.0
    cpu_while_waiting_s: float = 0.0

    @property
    def median_ms(self) -> float | None:
        """None unless every turn gave the right answer."""
        return statistics.median(self.rounds_ms) if self.status == "ok" else None

    def record(self, turn: Turn, expected: Arrays) -> None:
        if self.first_run_ms is None:
            self.first_run_ms = turn.elapsed_ms
        else:
            self.rounds_ms.append(turn.elapsed_ms)
        self.version, self.remark, self.peak_rss_mb = turn.version, turn.remark, turn.peak_rss_mb
        self.waited_s += turn.waited_s
        self.cpu_while_waiting_s += turn.cpu_while_waiting_s
        self.error = max(self.error, common.worst_error(turn.outputs, expected))
        if self.error > self.tolerance:
            self.status, self.remark = "wrong", f"relative L2 error {self.error:.2g}"

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        try:
            yield
        except EngineError as error:
            self.status, self.remark = "failed", str(error)


Race = dict[str, Result]  # by engine


def race(
    entry: Entry,
    pythons: Mapping[str, str | None],
    rounds: int,
    device: str | None = None,
    target: Path | None = None,
) -> Race:
    """Times one model. `pythons` gives the interpreter of each engine that takes part."""
    inputs = entry.inputs()
    expected = common.reference_outputs(entry.path, inputs)
    shapes = {name: array.shape for name, array in expected.items()}
    results = {
        engine: Result(
            common.FP32_TOLERANCE if engine == "ridgefuse" else PEER_TOLERANCE, "ok" if python else "absent"
        )
        for engine, python in pythons.items()
    }
    workers: dict[str, Worker] = {}
    with ExitStack() as stack:
        for engine, python in pythons.items():
            if python:
                with results[engine].noting_failure():
                    path = ncnn_folder(entry) if engine == "ncnn" else entry.path
                    workers[engine] = stack.enter_context(closing(Worker(python)))
                    turn = workers[engine].load(engine, Job(path, entry.dims, inputs, shapes, device, target))
                    results[engine].record(turn, expected)
        order = list(workers)
        for _ in range(rounds):
            for engine in order:
                if results[engine].status == "ok":
                    with results[engine].noting_failure():
                        results[engine].record(workers[engine].take_turn(), expected)
            order.reverse()  # so that a steady drift favours no engine
    return results


def speed_up(results: Race) -> float | None:
    """The faster Vulkan peer's time over Ridgefuse's, among those that gave the right answer."""
    peers_ms = [ms for peer in VULKAN_PEERS if peer in results and (ms := results[peer].median_ms)]
    ours_ms = results["ridgefuse"].median_ms if "ridgefuse" in results else None
    return min(peers_ms) / ours_ms if peers_ms and ours_ms else None


def mean_speed_up(races: Mapping[str, Race]) -> float | None:
    return common.geometric_mean(ratio for results in races.values() if (ratio := speed_up(results)))


def _cells(results: Race, figure: Callable[[Result], float | None], digits: int) -> list[str]:
    return [
        f"{figure(each):,.{digits}f}" if each.status == "ok" else each.status for each in results.values()
    ]


def _ratio(value: float | None) -> str:
    return f"{value:.2f}×" if value else "–"


def print_report(races: Mapping[str, Race], label: str, rounds: int) -> None:
    engines = list(next(iter(races.values())))
    rows = [
        [model, *_cells(each, lambda r: r.median_ms, 1), _ratio(speed_up(each))]
        for model, each in races.items()
    ]
    compared = sum(speed_up(results) is not None for results in races.values())
    rows.append([f"geometric mean of {compared}", *[""] * len(engines), _ratio(mean_speed_up(races))])
    versions = {engine: r.version for results in races.values() for engine, r in results.items() if r.version}
    print(label, ", ".join(f"{engine} {version}" for engine, version in versions.items()), "", sep="\n")
    common.print_table(
        f"One fp32 run, ms (median of {rounds} rounds), and the speed-up over the faster Vulkan peer",
        ["model", *engines, "speed-up"],
        rows,
    )
    common.print_table(
        "Import, load and first run, ms (caches as found; ncnn's conversion not counted)",
        ["model", *engines],
        ([model, *_cells(results, lambda r: r.first_run_ms, 0)] for model, results in races.items()),
    )
    common.print_table(
        "Peak resident memory, MB",
        ["model", *engines],
        ([model, *_cells(results, lambda r: r.peak_rss_mb, 0)] for model, results in races.items()),
    )
    for model, results in races.items():
        for engine, result in results.items():
            if result.remark:
                print(f"- {model}, {engine}: {result.remark}")
            if result.status == "ok" and result.error > common.FP32_TOLERANCE:
                print(f"- {model}, {engine}: counted, though its relative L2 error is {result.error:.2g}")
            if result.cpu_while_waiting_s > IDLE_SHARE * max(result.waited_s, 1.0):
                print(f"- {model}, {engine}: used {result.cpu_while_waiting_s:.1f} s of CPU in others' turns")


def _as_json(results: Race) -> dict[str, object]:
    engines = {
        engine: {"median_ms": result.median_ms, **asdict(result)} for engine, result in results.items()
    }
    return {"speed_up": speed_up(results), "engines": engines}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks race", description="Race the Vulkan engines.")
    common.add_model_arguments(parser)
    parser.add_argument("--rounds", type=common.positive_integer, default=7, metavar="N", help="default: 7")
    parser.add_argument(
        "--json", type=common.output_file, metavar="FILE", help="also write every figure here"
    )
    parser.add_argument(
        "--webgpu-python", metavar="PYTHON", help="the interpreter of an environment with onnxruntime-webgpu"
    )
    parser.add_argument("--without", action="append", default=[], choices=ENGINES, help="leave an engine out")
    return parser


def _device_name(parser: argparse.ArgumentParser, *, with_webgpu: bool) -> str:
    """Ridgefuse's choice, which ncnn is given too. WebGPU cannot be told, so it must see no other."""
    try:
        names, chosen = [identity.name for identity in list_devices()], open_device().identity.name
    except DeviceError as error:
        parser.exit(3, f"error: {error}\n")
    if with_webgpu and len(names) != 1:
        parser.error(
            f"with WebGPU the engines must see exactly one Vulkan device, not {'; '.join(names)}. "
            "Choose a driver with VK_ICD_FILENAMES or scripts/on."
        )
    return chosen


def main() -> int:
    parser = _parser()
    arguments = parser.parse_args()
    entries = common.chosen_models(parser, arguments.models, precision="fp32")
    if arguments.webgpu_python and not shutil.which(arguments.webgpu_python):
        parser.error(f"--webgpu-python: {arguments.webgpu_python!r} is not a program")
    pythons = {
        engine: arguments.webgpu_python if engine in WEBGPU_ENGINES else sys.executable
        for engine in ENGINES
        if engine not in arguments.without
    }
    name = _device_name(parser, with_webgpu=any(pythons.get(engine) for engine in WEBGPU_ENGINES))
    device, host = common.describe_device(), common.describe_host()

    races = {}
    with common.calibration_file() if "ridgefuse" in pythons else nullcontext() as target:
        for entry in entries:
            common.progress(f"Timing {entry.name}")
            races[entry.name] = race(entry, pythons, arguments.rounds, name, target)

    print_report(races, f"{device}, on {host}", arguments.rounds)
    if None in pythons.values():
        print("- webgpu did not take part: name its environment's interpreter with --webgpu-python")
    if arguments.json:
        common.write_json(
            arguments.json,
            {
                "device": device,
                "host": host,
                "rounds": arguments.rounds,
                "geometric_mean_speed_up": mean_speed_up(races),
                "models": {model: _as_json(results) for model, results in races.items()},
            },
        )
    ours = [results["ridgefuse"] for results in races.values() if "ridgefuse" in results]
    return int(any(result.status != "ok" for result in ours))


if __name__ == "__main__":
    sys.exit(main())
