"""`optimize`, and the variant that it returns."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from onnx import ModelProto

from ridgefuse.api.graph import ModelLike
from ridgefuse.api.planning import as_path
from ridgefuse.api.targets import TargetLike, offline_target
from ridgefuse.engine.arrays import Inputs
from ridgefuse.engine.source import Dims, Shapes, Source
from ridgefuse.errors import InputError
from ridgefuse.files.outputs import PAGE, writing
from ridgefuse.measure.results import Progress, silent
from ridgefuse.measure.verify.reference import require_runtime
from ridgefuse.measure.verify.samples import checked_samples
from ridgefuse.optimizer.goal import Goal, Measure, Split
from ridgefuse.optimizer.result import LayerChoice, Optimization, TriedModel
from ridgefuse.optimizer.saving import save_variant, sign
from ridgefuse.optimizer.search import search


class Optimized:
    """A variant of a model, with its predicted time and its error. Made by `optimize`."""

    def __init__(self, found: Optimization, model: ModelProto, reads: Sequence[Path]) -> None:
        self._found, self._reads = found, reads
        self.model: ModelProto = model
        self.predicted_ms: float = found.predicted_ms
        self.run_ms: float = found.run_ms
        self.original_ms: float = found.original_ms
        self.error: float = found.error
        self.top1_agreement: float | None = found.top1_agreement
        self.layers: tuple[LayerChoice, ...] = found.layers
        self.trials: tuple[TriedModel, ...] = found.trials

    def save(self, path: str | PathLike[str]) -> None:
        """Write the ONNX file. Of the files that exist, only one that `optimize` wrote is replaced."""
        save_variant(self.model, as_path(path), self._reads)

    def save_html(self, path: str | PathLike[str]) -> None:
        """Write a page that draws time against error, and lists each layer's choice."""
        from ridgefuse.report.optimization.page import optimization_page

        with writing(as_path(path), PAGE, self._reads) as file:
            file.write(optimization_page(self._found).encode())

    def to_json(self) -> dict[str, Any]:
        """What `ridgefuse optimize --json` prints."""
        from ridgefuse.report.optimization.summary import to_json

        return to_json(self._found)

    def __repr__(self) -> str:
        return (
            f"<Optimized {self._found.model!r} for {self._found.target.name!r}: {self.predicted_ms:.4g} ms "
            f"from {self.original_ms:.4g}, error {self.error:.2g}>"
        )


def optimize(
    model: ModelLike,
    target: TargetLike | None = None,
    *,
    inputs: Iterable[Inputs],
    max_error: float | None = None,
    max_ms: float | None = None,
    measure: Measure | None = None,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    progress: Progress = silent,
) -> Optimized:
    """Find the quickest variant within `max_error`, or the most exact whose whole run is within `max_ms`.

    `inputs` are samples, each as `Model.run` takes it. The error is the outputs' relative L2 error on those
    that the search did not use, or the mean of `measure(expected, actual)`, which gets one sample's outputs
    by name. Times are for the sample of middle size, unless `dims` or `shapes` say otherwise.
    """
    goal = Goal(max_error, max_ms, measure)
    if isinstance(inputs, Mapping | str | os.PathLike) or not isinstance(inputs, Iterable):
        raise InputError('inputs must be a list of samples, such as [{"x": array}, ...]')
    samples = {f"sample {number}": sample for number, sample in enumerate(inputs)}
    return optimize_source(Source.read(model).bound(dims, shapes), target, samples, goal, progress)


def optimize_source(
    source: Source, target: TargetLike | None, samples: Mapping[str, Inputs], goal: Goal, progress: Progress
) -> Optimized:
    require_runtime()
    split = Split.of(checked_samples(source.file, samples))
    found, model = search(source, offline_target(target), split, goal, progress)
    return Optimized(found, sign(model), source.file.paths)
