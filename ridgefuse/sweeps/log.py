"""The file that a sweep streams to and resumes from. It holds one row for each combination."""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ridgefuse.errors import InputError
from ridgefuse.files import locked, replacing
from ridgefuse.files.outputs import check_outputs
from ridgefuse.sweeps.cases import Case
from ridgefuse.sweeps.job import Outcome
from ridgefuse.sweeps.rows import FORMAT, Row, outcome_of, run_ms
from ridgefuse.sweeps.spellings import Csv, JsonLines, Spelling

_SPELLINGS: dict[str, Callable[[], Spelling]] = {".csv": Csv, ".jsonl": JsonLines, ".ndjson": JsonLines}
_DEFAULTS: Row = {"values": {}, "keep": [], "fast_math": False}  # of the columns that a file may lack
_AS_THEY_ARE = "surrogateescape"  # bytes of an editor's own encoding pass through unchanged


class _Foreign(InputError):
    """The file holds something besides a sweep's rows."""


class Log:
    """Rows are appended while the file is as the log left it. Once it is not, the two are merged."""

    def __init__(self, path: Path, spelling: Callable[[], Spelling]) -> None:
        self._path, self._new_spelling, self._spelling = path, spelling, spelling()
        self._rows: dict[str, Row] = {}  # by id, as the file spells them
        self._added: dict[str, Row] = {}  # this sweep's own
        self._stamp: object = None
        self._merge()

    def earlier(self, case: Case) -> Outcome | None:
        """What is known of a case, unless its model, its Target or Ridgefuse has changed since.

        Errors do not count, since their cause may have gone.
        """
        row = self._rows.get(case.id)
        return outcome_of(row) if row and row["digest"] == case.digest and not row["error"] else None

    def add(self, row: Row) -> None:
        id, known = row["id"], self._rows.get(row["id"], {})
        self._added[id] = self._spelling.spelled(row)
        self._rows[id] = known | self._added[id]
        if self._rows[id] != known and not self._append(self._spelling.line(self._rows[id])):
            with suppress(_Foreign):  # an editor may be half way through saving it
                self._merge()

    def close(self) -> None:
        """Leave every row in the file, once."""
        try:
            self._merge()
        except _Foreign as error:
            spare = self._path.with_stem(f"{self._path.stem}-{uuid.uuid4().hex[:8]}")
            with replacing(spare) as file:
                file.write(self._contents())
            raise InputError(
                f"{error}\nIt changed while the sweep ran, so all the rows are in {str(spare)!r}."
            ) from None

    def _append(self, line: str) -> bool:
        try:
            with self._path.open("ab") as file:
                if _stamp(os.fstat(file.fileno())) != self._stamp:
                    return False
                file.write(line.encode(errors=_AS_THEY_ARE))
                file.flush()
                self._stamp = _stamp(os.fstat(file.fileno()))
        except OSError as error:
            raise InputError(f"cannot write {str(self._path)!r}: {error.strerror}") from None
        return True

    def _merge(self) -> None:
        """Take in the file's rows, and write it anew unless it already is what the log would write."""
        try:
            with self._path.open("a+b") as file:
                stamp = _stamp(os.fstat(file.fileno()))
                file.seek(0)
                data = file.read()
        except OSError as error:
            raise InputError(f"cannot write {str(self._path)!r}: {error.strerror}") from None
        spelling = self._new_spelling()
        for id, row in self._parsed(data, spelling).items():
            self._rows[id] = row | self._added.get(id, {})
        self._spelling = spelling
        if (contents := self._contents()) != data:
            with replacing(self._path) as whole:
                whole.write(contents)
                whole.flush()
                stamp = _stamp(os.fstat(whole.fileno()))
        self._stamp = stamp

    def _contents(self) -> bytes:
        lines = [self._spelling.header(), *map(self._spelling.line, self._rows.values())]
        return "".join(lines).encode(errors=_AS_THEY_ARE)

    def _parsed(self, data: bytes, spelling: Spelling) -> dict[str, Row]:
        rows = {}
        try:
            for row in spelling.rows(data.decode(json.detect_encoding(data), _AS_THEY_ARE)):
                if row["format"] not in (FORMAT, str(FORMAT), str(float(FORMAT))):
                    raise ValueError(f"it has format {row['format']!r}, and this Ridgefuse writes {FORMAT}")
                outcome = outcome_of(row)
                later = {"run_ms": run_ms(outcome, outcome.predicted_ms), **_DEFAULTS}
                rows[str(row["id"])] = row | {
                    k: v for k, v in spelling.spelled(later).items() if k not in row
                }
        except ValueError as error:
            raise _Foreign(
                f"cannot resume from {str(self._path)!r}, at line {spelling.line_number}: {error}. "
                "The file is left as it is. Mend that line, or name another file."
            ) from None
        return rows


@contextmanager
def open_log(path: Path) -> Iterator[Log]:
    spelling = _SPELLINGS.get(path.suffix.lower())
    if spelling is None:
        raise InputError(f"cannot tell what to write to {str(path)!r}. End its name in .csv or .jsonl")
    check_outputs([(path, None)])
    with locked(path, busy=f"another sweep is writing {str(path)!r}. Wait, or name another file."):
        log = Log(path, spelling)
        try:
            yield log
        finally:
            log.close()


def _stamp(status: os.stat_result) -> object:
    return status.st_ino, status.st_size, status.st_mtime_ns
