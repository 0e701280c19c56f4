"""The combinations of a sweep, made one at a time so that candidates need not fit in memory together."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from os import PathLike
from pathlib import Path

import msgspec
from msgspec.structs import replace
from onnx import ModelProto

from ridgefuse.engine.cache import compiler_digest
from ridgefuse.engine.source import Source
from ridgefuse.errors import InputError, RidgefuseError
from ridgefuse.importer.cut import spelled
from ridgefuse.ir.constants import digest
from ridgefuse.ir.types import Array, Shape
from ridgefuse.passes.options import Options
from ridgefuse.sweeps.job import Job
from ridgefuse.sweeps.parcel import Parcel, pack
from ridgefuse.target.schema import Target

Candidate = tuple[str, str | PathLike[str] | ModelProto]


@dataclass(frozen=True)
class Axes:
    """Everything that varies besides the model."""

    dims: Sequence[dict[str, int]]
    shapes: Sequence[dict[str, Shape]]
    targets: Mapping[str, Target]  # by what rows call them
    options: Sequence[Options]
    # These two hold for every combination.
    values: dict[str, Array] = field(default_factory=dict)
    outputs: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return len(self.dims) * len(self.shapes) * len(self.targets) * len(self.options)


@dataclass(frozen=True)
class Case:
    number: int
    model: str
    target: str
    job: Job
    refusal: str | None  # why the model cannot be read; the job's parcel is then empty
    digest: str  # of all that decides the figures

    @property
    def values(self) -> dict[str, str]:
        return {name: spelled(array) for name, array in sorted(self.job.values.items())}

    @property
    def id(self) -> str:
        """Of the combination, by the names of its parts."""
        job = self.job
        sizes = sorted(job.dims.items()), sorted(job.shapes.items())
        options = job.options.fusion, job.options.layout, job.options.precision
        # An option added later counts only where it is set, so that the rows in a file keep their ids.
        later = ["fast_math"] * job.options.fast_math
        later += [ascii((self.values, sorted(job.outputs)))] * bool(job.values or job.outputs)
        return _tag(digest(ascii((self.model, sizes, self.target, options)), *later))


def cases(candidates: Iterable[Candidate], axes: Axes) -> Iterator[Case]:
    targets = {label: _without_measurements(target) for label, target in axes.targets.items()}
    keys = {label: digest(msgspec.json.encode(target, order="sorted")) for label, target in targets.items()}
    seen: dict[str, str] = {}
    number = 0
    for name, model in candidates:
        try:
            parcel, refusal = pack(Source.read(model).file), None
        except RidgefuseError as error:
            parcel, refusal = Parcel(b"", b""), str(error)
        contents = digest(parcel.model, parcel.data)
        if name in seen:
            if seen[name] != contents:
                raise InputError(f"two different models are named {name!r}. Give each a name of its own.")
            continue
        seen[name] = contents
        for dims, shapes, label, options in product(axes.dims, axes.shapes, targets, axes.options):
            job = Job(parcel, dims, shapes, targets[label], options, axes.values, axes.outputs)
            yield Case(
                number, name, label, job, refusal, _tag(digest(contents, keys[label], compiler_digest()))
            )
            number += 1


def files_in(path: str | PathLike[str]) -> list[Path]:
    """A folder stands for the ONNX files in and below it."""
    if not Path(path).is_dir():
        return [Path(path)]
    files = sorted(file for file in Path(path).rglob("*") if file.suffix.lower() == ".onnx")
    if not files:
        raise InputError(f"the folder {str(path)!r} holds no .onnx file")
    return files


def _without_measurements(target: Target) -> Target:
    """They are most of a calibration's size, and planning does not read them."""
    if target.calibration is None:
        return target
    return replace(target, calibration=replace(target.calibration, samples=(), curves={}))


def _tag(hexadecimal: str) -> str:
    """A letter comes first, so that no spreadsheet or data frame takes it for a number."""
    return f"x{hexadecimal[:20]}"
