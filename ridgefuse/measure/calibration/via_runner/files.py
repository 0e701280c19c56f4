"""The files that the runner writes: its device's description, and a bundle's timings."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct

from ridgefuse.engine.bundle import manifest_checksums
from ridgefuse.errors import InputError
from ridgefuse.ir.types import Array
from ridgefuse.runtime.readings import Ms, Readings
from ridgefuse.target.device import DeviceInfo

FORMAT = 1
DESCRIBE = "ridgefuse-run describe -o device.json"
T = TypeVar("T")


class _Header(Struct):
    format: int


class _Description(_Header):
    device: DeviceInfo


class TimedRun(Struct):
    dispatch_ms: list[Ms]
    raw: Readings | None = None  # the release's runner wrote none

    def __post_init__(self) -> None:
        if self.raw:
            if max(self.raw.pieces, default=-1) >= len(self.dispatch_ms):
                raise ValueError("it has readings of kernels that there are not")
            self.dispatch_ms = list(self.raw.dispatch_ms(len(self.dispatch_ms)))


class Timings(_Description):
    manifest_sha256: str
    clock: Literal["timestamps", "submissions"]
    runs: Annotated[list[TimedRun], Meta(min_length=1)]
    plain_wall_ms: Annotated[list[Annotated[float, Meta(gt=0, le=1e8)]], Meta(min_length=1)]
    plan: Annotated[int, Meta(ge=0)] = 0  # the one of the bundle's that ran
    dimensions: dict[str, Annotated[int, Meta(ge=0)]] = {}  # the sizes that it ran at

    @property
    def dispatch_ms(self) -> Array:
        """By run and dispatch."""
        return np.array([run.dispatch_ms for run in self.runs], np.float64)


def read_device(path: Path) -> DeviceInfo:
    return _read(path, _Description, f"Write it on the device: {DESCRIBE}").device


def read_timings(path: Path, bundle: Path, counts: Sequence[int], command: str) -> Timings:
    """Only those of `bundle`, whose plans have that many dispatches. `command` would write them anew."""
    advice = f"Write it on the device: {command}"
    timings = _read(path, Timings, advice)
    if [timings.manifest_sha256] != manifest_checksums(bundle)[timings.plan : timings.plan + 1]:
        raise InputError(f"{str(path)!r} holds the timings of another bundle than {str(bundle)!r}.\n{advice}")
    dispatches = counts[timings.plan]
    if any(len(run.dispatch_ms) != dispatches for run in timings.runs):
        raise InputError(f"{str(path)!r} does not hold {dispatches} kernels' times for each run.\n{advice}")
    if dispatches and not np.median(timings.dispatch_ms, axis=0).any():
        raise InputError(f"{str(path)!r} says that no kernel took any time.\n{advice}")
    return timings


def _read(path: Path, kind: type[T], advice: str) -> T:
    what = repr(str(path))
    if not path.is_file():
        raise InputError(
            f"{what} {'is not a regular file' if path.exists() else 'does not exist'}.\n{advice}"
        )
    try:
        data = (raw := path.read_bytes()).decode(json.detect_encoding(raw))  # as any shell saves it
        version = msgspec.json.decode(data, type=_Header).format
        if version != FORMAT:
            older = "Ridgefuse" if version > FORMAT else "the runner"
            raise InputError(
                f"{what} has format {version}, and this Ridgefuse reads {FORMAT}. Upgrade {older}."
            )
        return msgspec.json.decode(data, type=kind)
    except OSError as error:
        raise InputError(f"{what} cannot be read: {error.strerror}") from None
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise InputError(
            f"{what} is not what the runner writes, or is cut short or altered ({error}).\n{advice}"
        ) from None
