"""What a worker is sent, what it does with it, and what it sends back."""

from __future__ import annotations

from dataclasses import dataclass

from msgspec import Struct

from ridgefuse.engine.planned import plan_model
from ridgefuse.engine.source import Source
from ridgefuse.errors import InputError, RidgefuseError
from ridgefuse.importer import MissingWeights
from ridgefuse.ir.types import Array, Shape
from ridgefuse.passes.options import Options
from ridgefuse.report.export.document import totals_json
from ridgefuse.sweeps.parcel import Parcel
from ridgefuse.target.schema import Target


@dataclass(frozen=True)
class Job:
    parcel: Parcel
    dims: dict[str, int]
    shapes: dict[str, Shape]  # "" stands for a model's only input
    target: Target
    options: Options
    values: dict[str, Array]
    outputs: tuple[str, ...]  # none stands for the model's own


class Outcome(Struct, frozen=True):
    """Either an error, or all the figures."""

    predicted_ms: float | None = None
    low_ms: float | None = None
    high_ms: float | None = None
    transfer_ms: float | None = None
    kernel_count: int | None = None
    flops: int | None = None
    bytes: int | None = None
    memory_bytes: int | None = None
    error: str | None = None


def evaluate(job: Job) -> Outcome:
    """An unsupported node is an error, since a partial total would rank too well."""
    try:
        with job.parcel.opened() as source:
            cut = source.cut(job.values, job.outputs or None)
            bound = cut.bound(job.dims, _named(job.shapes, cut))
            prediction = plan_model(bound, job.target, job.options).prediction
    except MissingWeights:
        return Outcome(
            error="planning needs the values of a weight that is absent, or too large for a sweep to send. "
            "Try the model alone: ridgefuse predict MODEL"
        )
    except RidgefuseError as error:
        return Outcome(error=str(error))
    except Exception as error:  # one odd candidate must not end a sweep of thousands
        return Outcome(error=f"planning failed unexpectedly: {type(error).__name__}: {error}")
    totals = totals_json(prediction)
    return Outcome(
        predicted_ms=float(prediction.predicted_ms),
        low_ms=float(prediction.interval_ms[0]),
        high_ms=float(prediction.interval_ms[1]),
        transfer_ms=float(prediction.transfer_ms),
        kernel_count=len(prediction.kernels),
        flops=int(totals["flops"]),
        bytes=int(totals["bytes"]),
        memory_bytes=int(prediction.memory.peak),
    )


def _named(shapes: dict[str, Shape], source: Source) -> dict[str, Shape]:
    names = [spec.name for spec in source.file.inputs]
    if "" in shapes and len(names) != 1:
        raise InputError(f"the model has the inputs {names}, so say which is meant: --shape NAME=1x3x224x224")
    return {name or names[0]: shape for name, shape in shapes.items()}
