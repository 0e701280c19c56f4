"""What the benchmarks share: choosing models, the reference, statistics and output."""

import argparse
import json
import math
import os
import platform
import statistics
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from benchmarks.built import BUILT, built
from models.catalog import BENCHMARKED, ZOO, Arrays, Entry
from ridgefuse.files import replacing

if TYPE_CHECKING:
    from onnx import ModelProto

    from ridgefuse.target.schema import Target

FP32_TOLERANCE = 1e-4  # relative L2
TABLE_WIDTH = 200  # so that a table sent to a file or a narrow terminal is not cut


def relative_l2(actual: ArrayLike, expected: ArrayLike) -> float:
    """‖actual − expected‖ / ‖expected‖. Infinite if the shapes differ or a value is not finite."""
    got, wanted = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    if got.shape != wanted.shape or not (np.isfinite(got).all() and np.isfinite(wanted).all()):
        return math.inf
    # Not np.linalg.norm: BLAS threads go on spinning afterwards, into whatever is timed next.
    difference, size = np.square(got - wanted).sum(), np.square(wanted).sum()
    if size == 0:
        return math.inf if difference else 0.0
    return math.sqrt(difference / size)


def worst_error(outputs: Mapping[str, ArrayLike], expected: Mapping[str, ArrayLike]) -> float:
    """The largest relative L2 error of any output. Infinite if one is missing."""
    return max(
        relative_l2(outputs[name], wanted) if name in outputs else math.inf
        for name, wanted in expected.items()
    )


def geometric_mean(values: Iterable[float]) -> float | None:
    """None when there are no values."""
    listed = list(values)
    return statistics.geometric_mean(listed) if listed else None


def reference_outputs(source: "Path | ModelProto", inputs: Arrays) -> Arrays:
    """What ONNX Runtime computes on the CPU, operator by operator as the file says."""
    import onnx
    import onnxruntime

    from ridgefuse.measure.verify.unsigned import with_unsigned_weights

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1  # those of ScatterND lose each other's updates
    model = with_unsigned_weights(
        onnx.load(source) if isinstance(source, Path) else source
    ).SerializeToString()
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds `MODEL ...`, for `chosen_models`."""
    parser.add_argument(
        "models",
        nargs="*",
        metavar="MODEL",
        help='zoo names; "small"; or "built", which needs no export. Default: the zoo',
    )


def chosen_models(
    parser: argparse.ArgumentParser, names: Sequence[str], precision: str | None = None
) -> list[Entry]:
    """The named models, or the usual ones of that precision. An unknown or absent one is a usage error."""
    offered = {name: entry for name, entry in ZOO.items() if precision in (None, entry.precision)}
    chosen: dict[str, Entry] = {}
    for name in names or [name for name in offered if name in BENCHMARKED]:
        if name == "small":
            chosen |= {entry.name: entry for entry in offered.values() if entry.small}
        elif name == "built" or name in BUILT:
            chosen |= {each: built(each) for each in BUILT if name in ("built", each)}
        elif name in offered:
            chosen[name] = offered[name]
        else:
            parser.error(f"cannot use the model {name!r}. Choose from: small, built, {', '.join(offered)}")
    if absent := [name for name, entry in chosen.items() if not entry.path.exists()]:
        parser.error(f"the zoo lacks some models. Write them: python -m models.export {' '.join(absent)}")
    return list(chosen.values())


def positive_integer(text: str) -> int:
    """An argparse type."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def output_file(text: str) -> Path:
    """An argparse type, so that a file that cannot be written is refused before minutes of measuring."""
    path = Path(text)
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"cannot write a file at {text!r}")
    return path


def describe_host() -> str:
    """The processor, which is the hardware behind a software driver's figures."""
    processor = platform.processor() or platform.machine()
    if (cpuinfo := Path("/proc/cpuinfo")).exists():
        names = (line for line in cpuinfo.read_text().splitlines() if line.startswith("model name"))
        processor = next(names, processor).split(": ")[-1]
    return f"{processor}, {os.cpu_count()} cores, {platform.system()}"


def describe_device() -> str:
    """The device that Ridgefuse chooses, with its driver."""
    from ridgefuse.runtime import open_device

    identity = open_device().identity
    return f"{identity.name}, driver {identity.driver} {identity.driver_version}".strip()


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints a Markdown table, ready for the docs. Every column but the first is aligned right."""
    table = Table(box=box.MARKDOWN)
    for column, name in enumerate(header):
        table.add_column(Text(name), justify="right" if column else "left")
    for row in rows:
        table.add_row(*map(Text, row))
    print(title)
    Console(width=TABLE_WIDTH).print(table)


def write_json(path: Path, result: Mapping[str, Any]) -> None:
    """Writes strict JSON: a number that is not finite becomes null."""
    finite = json.loads(json.dumps(result), parse_constant=lambda _: None)
    with replacing(path) as file:
        file.write((json.dumps(finite, indent=2, ensure_ascii=False) + "\n").encode(errors="replace"))


def calibrated_target() -> "Target":
    """The current device's stored calibration, which is made first if it is missing, stale or quick.

    It comes without tuning winners, since the benchmarks judge the cost model's own choices.
    """
    from msgspec.structs import replace

    from ridgefuse.measure.calibration.driver import calibrate
    from ridgefuse.runtime import open_device
    from ridgefuse.target.store import store_target, stored_target

    device = open_device()
    target = stored_target(device.info)
    if not target or not target.calibration or target.calibration.quick or target.staleness(device.info):
        progress(f"calibrating {device.info.identity.name}")
        store_target(target := calibrate(device))
    return replace(target, winners={})


@contextmanager
def calibration_file() -> Iterator[Path]:
    """`calibrated_target`, for other processes."""
    from ridgefuse.target.store import save_target

    with tempfile.TemporaryDirectory() as folder:
        save_target(calibrated_target(), path := Path(folder, "target.json"))
        yield path
