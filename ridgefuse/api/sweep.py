"""`sweep`, and its arguments turned into cases and workers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from onnx import ModelProto

from ridgefuse.api.graph import ModelLike
from ridgefuse.api.planning import options_for
from ridgefuse.api.targets import DeviceLike, TargetLike, named_target, offline_target
from ridgefuse.engine.source import Outputs, Values
from ridgefuse.errors import InputError
from ridgefuse.importer.ranges import Dim
from ridgefuse.ir.types import Shape
from ridgefuse.measure.results import Progress, silent
from ridgefuse.sweeps.cases import Axes, Candidate, cases, files_in
from ridgefuse.sweeps.cluster import run_on_cluster
from ridgefuse.sweeps.local import run_locally
from ridgefuse.sweeps.rows import Row
from ridgefuse.sweeps.run import Workers, run_sweep
from ridgefuse.target.schema import Target

Models = ModelLike | Mapping[str, ModelLike] | Iterable[ModelLike | tuple[str, ModelLike]]
TargetChoices = TargetLike | Iterable[TargetLike | None] | None
DimChoices = Mapping[str, int | Iterable[object]]
ShapeChoices = Mapping[str, Sequence[int] | Iterable[Sequence[int]]]
Choices = str | Iterable[str | None] | None
Flags = bool | Iterable[bool] | None
T = TypeVar("T")


def sweep(
    models: Models,
    target: TargetChoices = None,
    *,
    shapes: ShapeChoices | None = None,
    dims: DimChoices | None = None,
    values: Values | None = None,
    outputs: Outputs | None = None,
    fusion: Choices = None,
    layout: Choices = None,
    precision: Choices = None,
    fast_math: Flags = None,
    budget_ms: float | None = None,
    output: str | PathLike[str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> list[dict[str, Any]]:
    """Predict every combination, and return a row for each, in order. A bad model gives an error row.

    `models` holds paths, folders, ModelProtos or (name, model) pairs, and may be a generator. The options
    are those of `plan`, each with one value or several, but for `values` and `outputs`, which hold for all.
    Rows stream to `output`, a .csv or .jsonl file, and those that it has already are not planned again.
    `workers` processes do the planning, by default one for each core, or else the Dask cluster whose
    `scheduler` has the address given.
    """
    if output is not None and not isinstance(output, str | PathLike):
        raise InputError(f"output must be a path, but is {output!r}")
    chosen, budget_ms = workers_for(workers, scheduler), checked_budget(budget_ms)
    axes = cut_axes(axes_for(target, shapes, dims, fusion, layout, precision, fast_math), values, outputs)
    named = candidates(models)
    if not isinstance(models, Iterator):
        named = list(named)
    total = len(named) * axes.size if isinstance(named, list) else 0
    rows: dict[int, Row] = {}

    def receive(number: int, row: Row) -> None:
        rows[number] = row
        progress("planning", len(rows), total)

    run_sweep(cases(named, axes), chosen, None if output is None else Path(output), budget_ms, receive)
    return [rows[number] for number in sorted(rows)]


def candidates(models: Models) -> Iterable[Candidate]:
    """A file is named by its path, and a bare ModelProto by its graph and its place."""
    entries: Iterable[Any] = models.items() if isinstance(models, Mapping) else _several(models)
    for place, entry in enumerate(entries):
        if isinstance(entry, str | PathLike):
            yield from ((str(file), file) for file in files_in(entry))
        elif isinstance(entry, ModelProto):
            yield f"{entry.graph.name or 'model'}#{place}", entry
        elif isinstance(entry, tuple) and len(entry) == 2:
            yield str(entry[0]), entry[1]
        else:
            raise InputError(
                f"a model is a path, an onnx.ModelProto or a (name, model) pair, not {type(entry).__name__}"
            )


def axes_for(
    target: TargetChoices,
    shapes: ShapeChoices | None,
    dims: DimChoices | None,
    fusion: Choices,
    layout: Choices,
    precision: Choices,
    fast_math: Flags,
    device: DeviceLike = None,
) -> Axes:
    given = {"fusion": fusion, "layout": layout, "precision": precision, "fast_math": fast_math}
    choices = product(*(_listed(name, values) for name, values in given.items()))
    options = [options_for(None, **dict(zip(given, values, strict=True))) for values in choices]
    return Axes(
        dims=_grid("dims", dims, lambda sizes: [_size(size) for size in _several(sizes)]),
        shapes=_grid("shapes", shapes, _shapes),
        targets=_targets(target, device),
        options=list(dict.fromkeys(options)),
    )


def cut_axes(axes: Axes, values: Values | None, outputs: Outputs | None) -> Axes:
    if values is not None and not isinstance(values, Mapping):
        raise InputError(f'values must be a dictionary, such as {{"sr": 16000}}, but is {values!r}')
    try:
        arrays = {str(name): np.array(value) for name, value in (values or {}).items()}
    except (ValueError, TypeError) as error:
        raise InputError(f"values must be numbers or arrays of them: {error}") from None
    names = () if outputs is None else tuple(map(str, _listed("outputs", outputs)))
    return replace(axes, values=arrays, outputs=names)


def workers_for(workers: int | None, scheduler: str | None) -> Workers:
    if scheduler is None:
        if workers is not None and (not isinstance(workers, Integral) or workers < 1):
            raise InputError(f"workers must be a whole number from 1 up, but is {workers!r}")
        return partial(run_locally, workers=workers)
    if workers is not None:
        raise InputError("a scheduler has its own workers, so give either it or a number of workers")
    if not isinstance(scheduler, str) or not scheduler:
        raise InputError(f"a scheduler is an address, such as tcp://HOST:8786, but is {scheduler!r}")
    return partial(run_on_cluster, address=scheduler)


def checked_budget(budget_ms: object) -> float | None:
    if budget_ms is None:
        return None
    if not isinstance(budget_ms, Real) or not 0 < float(budget_ms) < math.inf:
        raise InputError(f"the budget must be a positive number of milliseconds, but is {budget_ms!r}")
    return float(budget_ms)


def _several(value: Any) -> Iterable[Any]:
    return value if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]


def _listed(what: str, value: object) -> list[Any]:
    if values := list(_several(value)):
        return values
    raise InputError(f"{what} has no value to sweep over")


def _targets(specs: TargetChoices, device: DeviceLike) -> dict[str, Target]:
    """A file is named by its path, since two calibrations of one device have the same name."""
    targets: dict[str, Target] = {}
    for spec in _listed("target", specs):
        target = offline_target(None, device) if spec is None else named_target(spec)
        by_name = spec is None or isinstance(spec, Target) or str(spec).lower() == target.name.lower()
        if targets.setdefault(target.name if by_name else str(spec), target) != target:
            raise InputError(f"two different targets are named {target.name!r}. Give them as files.")
    return targets


def _grid(what: str, given: Mapping[str, Any] | None, read: Callable[[Any], list[T]]) -> list[dict[str, T]]:
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"{what} must be a dictionary of names and their values, but is {given!r}")
    axes = {name: dict.fromkeys(_listed(repr(name), read(values))) for name, values in (given or {}).items()}
    return [dict(zip(map(str, axes), values, strict=True)) for values in product(*axes.values())]


def _shapes(given: object) -> list[Shape]:
    entries = list(_several(given))
    several = entries and all(isinstance(entry, Iterable) for entry in entries)
    return [tuple(map(_size, shape)) for shape in (entries if several else [entries])]


def _size(size: object) -> int:
    if isinstance(size, Dim):
        raise InputError(
            f"a sweep takes sizes, such as 1,8,64, and not the range {size}. `predict` takes that."
        )
    if not isinstance(size, Integral) or isinstance(size, bool) or int(size) < 0:
        raise InputError(f"a size must be a whole number that is not negative, but is {size!r}")
    return int(size)
