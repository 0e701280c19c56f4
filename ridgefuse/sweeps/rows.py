"""A sweep's rows, and their two spellings: CSV and JSON Lines. Either way a row is one line."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterable
from typing import Any, Protocol

from msgspec.structs import asdict

from ridgefuse.report.text import visible
from ridgefuse.sweeps.cases import Case
from ridgefuse.sweeps.job import Outcome

FORMAT = 1
# Scripts depend on these.
COLUMNS = (
    *("format", "model", "dims", "shapes", "target", "calibrated", "fusion", "layout", "precision"),
    *("predicted_ms", "low_ms", "high_ms", "transfer_ms", "kernel_count", "flops", "bytes", "memory_bytes"),
    *("budget_ms", "verdict", "error", "id", "digest"),
)
Row = dict[str, Any]


def row_of(case: Case, outcome: Outcome, budget_ms: float | None) -> Row:
    job = case.job
    values = {
        "format": FORMAT,
        "model": case.model,
        "dims": dict(job.dims),
        "shapes": {name: list(shape) for name, shape in job.shapes.items()},
        "target": case.target,
        "calibrated": job.target.calibrated,
        **vars(job.options),
        **asdict(outcome),
        "budget_ms": budget_ms,
        "verdict": verdict(outcome, budget_ms),
        "id": case.id,
        "digest": case.digest,
    }
    return {column: values[column] for column in COLUMNS}


def verdict(outcome: Outcome, budget_ms: float | None) -> str | None:
    if budget_ms is None or outcome.low_ms is None or outcome.high_ms is None:
        return None
    if outcome.high_ms <= budget_ms:
        return "meets"
    return "misses" if outcome.low_ms > budget_ms else "too close"


class Spelling(Protocol):
    header: bytes
    opening: bytes  # what every file starts with

    def encode(self, row: Row) -> bytes: ...

    def decode(self, line: bytes) -> Row:
        """Values may come back as text. Raises ValueError where the line is no row."""

    def is_whole(self, line: bytes) -> bool:
        """Whether a last line that has no newline is known not to have been cut short."""


class JsonLines:
    header, opening = b"", b'{"format": '

    def encode(self, row: Row) -> bytes:
        return json.dumps(row).encode() + b"\n"

    def decode(self, line: bytes) -> Row:
        row = json.loads(line)
        if not isinstance(row, dict) or not row.keys() >= set(COLUMNS):
            raise ValueError("it lacks a sweep's keys")
        return row

    def is_whole(self, line: bytes) -> bool:
        try:
            json.loads(line)
        except (ValueError, RecursionError):
            return False
        return True


class Csv:
    header = opening = ",".join(COLUMNS).encode() + b"\n"

    def encode(self, row: Row) -> bytes:
        line = io.StringIO()
        csv.writer(line, lineterminator="\n").writerow(_cell(row[column]) for column in COLUMNS)
        return line.getvalue().encode()

    def decode(self, line: bytes) -> Row:
        try:
            cells = next(csv.reader([line.decode()]))
        except csv.Error as error:
            raise ValueError(error) from None
        if len(cells) != len(COLUMNS):
            raise ValueError(f"it has {len(cells)} cells, not {len(COLUMNS)}")
        return {column: cell or None for column, cell in zip(COLUMNS, cells, strict=True)}

    def is_whole(self, line: bytes) -> bool:
        return False


_LONGEST_CELL = 10_000  # a refusal may name thousands of nodes, and CSV readers have a limit


def _cell(value: Any) -> Any:
    if isinstance(value, dict):
        value = " ".join(f"{name}={_sizes(size)}".removeprefix("=") for name, size in value.items())
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    # A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
    shown = visible(value)[:_LONGEST_CELL]
    return "'" + shown if shown.lstrip().startswith(("=", "+", "-", "@")) else shown


def _sizes(size: int | Iterable[int]) -> str:
    return str(size) if isinstance(size, int) else "x".join(map(str, size))
