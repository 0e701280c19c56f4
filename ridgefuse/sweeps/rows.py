"""A sweep's rows."""

from __future__ import annotations

import math
from typing import Any

import msgspec
from msgspec.structs import asdict

from ridgefuse.report.analysis.compare import budget_verdict
from ridgefuse.sweeps.cases import Case
from ridgefuse.sweeps.job import Outcome

FORMAT = 1
# Scripts depend on these, so new ones go last. A file must have the required ones.
REQUIRED = (
    *("format", "model", "dims", "shapes", "target", "calibrated", "fusion", "layout", "precision"),
    *("predicted_ms", "low_ms", "high_ms", "transfer_ms", "kernel_count", "flops", "bytes", "memory_bytes"),
    *("budget_ms", "verdict", "error", "id", "digest"),
)
COLUMNS = (*REQUIRED, "run_ms", "values", "keep", "fast_math")
Row = dict[str, Any]


def row_of(case: Case, outcome: Outcome, budget_ms: float | None) -> Row:
    job = case.job
    values = {
        "format": FORMAT,
        "model": case.model,
        "dims": dict(job.dims),
        "shapes": {name: list(shape) for name, shape in job.shapes.items()},
        "values": case.values,
        "keep": list(job.outputs),
        "target": case.target,
        "calibrated": job.target.calibrated,
        **vars(job.options),
        **asdict(outcome),
        "run_ms": run_ms(outcome, outcome.predicted_ms),
        "budget_ms": budget_ms,
        "verdict": verdict(outcome, budget_ms),
        "id": case.id,
        "digest": case.digest,
    }
    return {column: values[column] for column in COLUMNS}


def outcome_of(row: Row) -> Outcome:
    """From values that may be text. Raises ValueError where they are no figures."""
    try:
        outcome = msgspec.convert(
            {key: None if v == "" else v for key, v in row.items()}, Outcome, strict=False
        )
    except msgspec.ValidationError as error:
        raise ValueError(error) from None
    figures = msgspec.structs.astuple(outcome)[:-1]
    if not outcome.error and None in figures:
        raise ValueError("it has neither an error nor all its figures")
    if wrong := [figure for figure in figures if figure is not None and not 0 <= figure < math.inf]:
        raise ValueError(f"it has the figure {wrong[0]}")
    return outcome


def run_ms(outcome: Outcome, kernels_ms: float | None) -> float | None:
    return None if kernels_ms is None else kernels_ms + (outcome.transfer_ms or 0)


def verdict(outcome: Outcome, budget_ms: float | None) -> str | None:
    """Of a whole run: kernels and transfers together."""
    low_ms, high_ms = run_ms(outcome, outcome.low_ms), run_ms(outcome, outcome.high_ms)
    if budget_ms is None or low_ms is None or high_ms is None:
        return None
    return budget_verdict(low_ms, high_ms, budget_ms)
