"""A sweep's rows as CSV and as JSON Lines. Either way a row is written as one line."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

from ridgefuse.sweeps.rows import COLUMNS, FORMAT, REQUIRED, Row
from ridgefuse.text import visible

_LONGEST_CELL = 10_000  # a refusal may name thousands of nodes, and CSV readers have a limit


class Spelling(Protocol):
    line_number: int  # of the row that `rows` came to last

    def header(self) -> str: ...

    def spelled(self, row: Row) -> Row:
        """Its values as `rows` would give them back."""

    def line(self, row: Row) -> str:
        """Of a row that is spelled already."""

    def rows(self, text: str) -> Iterator[Row]:
        """All but a last one that an interruption cut short. Raises ValueError at a line that is no row."""


class JsonLines:
    line_number = 0

    def header(self) -> str:
        return ""

    def spelled(self, row: Row) -> Row:
        return row

    def line(self, row: Row) -> str:
        return json.dumps(row) + "\n"

    def rows(self, text: str) -> Iterator[Row]:
        for self.line_number, line in enumerate(io.StringIO(text, newline=None), start=1):
            if not line.strip():
                continue
            try:
                row = json.loads(line)
            except (ValueError, RecursionError) as error:
                if _is_cut(line, f'{{"format": {FORMAT}, "model": '):
                    return
                raise ValueError(f"it is not JSON ({getattr(error, 'msg', error)})") from None
            if not isinstance(row, dict) or not row.keys() >= set(REQUIRED):
                raise ValueError("it lacks a sweep's keys")
            yield row


class Csv:
    """It reads what spreadsheets save, and keeps the order of a file's columns and any that a user added."""

    line_number = 1

    def __init__(self) -> None:
        self._columns: Sequence[str] = COLUMNS

    def header(self) -> str:
        return _joined(self._columns)

    def spelled(self, row: Row) -> Row:
        return {column: _cell(value) for column, value in row.items()}

    def line(self, row: Row) -> str:
        return _joined(row.get(column, "") for column in self._columns)

    def rows(self, text: str) -> Iterator[Row]:
        if not text.strip() or _joined(COLUMNS).startswith(text):
            return
        lines = io.StringIO(text, newline="").readlines()
        # Where commas mark decimals, spreadsheets part cells with semicolons.
        delimiter = max(",;\t|", key=next((line for line in lines if "digest" in line.lower()), "").count)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        columns: list[str] = []
        try:
            for cells in reader:
                self.line_number = reader.line_num
                if not "".join(cells).strip() or cells[0].startswith("sep="):
                    continue
                if not columns:
                    columns = _columns(cells)
                    self._columns = [*columns, *(column for column in COLUMNS if column not in columns)]
                    continue
                row = dict(zip(columns, cells, strict=False))
                if _is_cut(lines[reader.line_num - 1], f"{FORMAT},") and not _is_whole(row, columns):
                    return
                if any(cells[len(columns) :]) or not row.keys() >= set(REQUIRED):
                    raise ValueError(f"it has {len(cells)} cells, not {len(columns)}")
                yield row | {c: _bare(row[c]) for c in row.keys() & _BARE}
        except csv.Error as error:
            self.line_number = reader.line_num
            raise ValueError(error) from None


# Numbers and digests, where spaces mean nothing.
_BARE = {"format", "id", "digest", *(column for column in COLUMNS if column.endswith("_ms"))}


def _bare(cell: str) -> str:
    """With a point for a decimal comma. 1,234 could be either number, so it stays, and is refused."""
    cell = cell.strip()
    return cell if re.fullmatch("[1-9][0-9]{0,2},[0-9]{3}", cell) else cell.replace(",", ".")


def _is_cut(line: str, opening: str) -> bool:
    """Whether it could be the start of a line that a sweep was writing."""
    return not line.endswith(("\n", "\r")) and opening.startswith(line[: len(opening)])


def _is_whole(row: Row, columns: Sequence[str]) -> bool:
    if not row.keys() >= set(columns).intersection(COLUMNS):
        return False
    return len(row["digest"]) >= len(row["id"]) and row.get("fast_math", "true").lower() in ("true", "false")


def _columns(cells: Sequence[str]) -> list[str]:
    columns: list[str] = []
    for place, cell in enumerate(cells, start=1):
        name = known if (known := cell.strip().lower()) in COLUMNS else cell
        columns.append(f"{name} {place}".strip() if name in columns else name)
    if missing := [column for column in REQUIRED if column not in columns]:
        raise ValueError(f"it is not a sweep's header, since it lacks the column {missing[-1]!r}")
    return columns


def _joined(cells: Iterable[str]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="\r\n").writerow(cells)  # so that a cell with either is quoted
    return line.getvalue().removesuffix("\r\n") + "\n"


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        value = " ".join(f"{name}={_sizes(size)}".removeprefix("=") for name, size in value.items())
    if isinstance(value, list):
        value = " ".join(value)
    if not isinstance(value, str):
        return "" if value is None else str(value).lower()
    # A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
    shown = visible(value)[:_LONGEST_CELL]
    return "'" + shown if shown.lstrip().startswith(("=", "+", "-", "@")) else shown


def _sizes(size: int | str | Iterable[int]) -> str:
    return str(size) if isinstance(size, int | str) else "x".join(map(str, size))
