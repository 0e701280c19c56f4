"""The file that a sweep streams to and resumes from. It holds one row for each combination."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from ridgefuse.errors import InputError
from ridgefuse.files import replacing
from ridgefuse.sweeps.cases import Case
from ridgefuse.sweeps.job import Outcome
from ridgefuse.sweeps.rows import FORMAT, Csv, JsonLines, Row, Spelling

_SPELLINGS: dict[str, Spelling] = {".csv": Csv(), ".jsonl": JsonLines(), ".ndjson": JsonLines()}


class Log:
    """Rows are only appended. One that a later row replaces is dropped when the log is closed."""

    def __init__(self, path: Path, file: BinaryIO, spelling: Spelling) -> None:
        self._path, self._file, self._spelling = path, file, spelling
        self._lines: dict[str, bytes] = {}  # by id
        self._has_replaced = False
        self._read()

    def earlier(self, case: Case) -> Outcome | None:
        """What is known of a case, unless its model, its Target or Ridgefuse has changed since.

        Errors do not count, since their cause may have gone.
        """
        if line := self._lines.get(case.id):
            row = self._spelling.decode(line)
            if row["digest"] == case.digest and not row["error"]:
                return _outcome(row)
        return None

    def add(self, row: Row) -> None:
        line = self._spelling.encode(row)
        if self._lines.get(row["id"]) != line:
            self._keep(row["id"], line)
            self._append(line)

    def drop_replaced(self) -> None:
        if self._has_replaced:
            if sys.platform == "win32":  # which cannot replace a file that is open
                self._file.close()
            with replacing(self._path.resolve()) as file:
                file.writelines([self._spelling.header, *self._lines.values()])

    def _keep(self, id: str, line: bytes) -> None:
        self._has_replaced |= id in self._lines
        self._lines[id] = line

    def _append(self, data: bytes) -> None:
        try:
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise InputError(f"cannot write {str(self._path)!r}: {error.strerror}") from None

    def _read(self) -> None:
        spelling, file = self._spelling, self._file
        file.seek(0)
        if not spelling.opening.startswith(file.read(len(spelling.opening))):
            raise self._refusal(1, "it does not start as a sweep's file does")
        file.seek(0)
        whole_bytes = 0
        for number, line in enumerate(file, start=1):
            if not line.endswith(b"\n"):
                if spelling.is_whole(line):
                    self._id(number, line)  # refuses another program's JSON, which must not be truncated
                break  # an interruption cut it short
            whole_bytes += len(line)
            if line != spelling.header and line.strip():
                self._keep(self._id(number, line), line)
        if whole_bytes < file.tell():
            file.truncate(whole_bytes)
        if not whole_bytes:
            self._append(spelling.header)

    def _id(self, number: int, line: bytes) -> str:
        try:
            row = self._spelling.decode(line)
            if str(row["format"]) != str(FORMAT):
                raise ValueError(f"it has format {row['format']}, and this Ridgefuse writes {FORMAT}")
            _outcome(row)
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            raise self._refusal(number, str(error)) from None
        return str(row["id"])

    def _refusal(self, number: int, why: str) -> InputError:
        return InputError(
            f"cannot resume from {str(self._path)!r}, at line {number}: {why}. "
            "Remove it, or name another file."
        )


@contextmanager
def open_log(path: Path) -> Iterator[Log]:
    spelling = _SPELLINGS.get(path.suffix.lower())
    if spelling is None:
        raise InputError(f"cannot tell what to write to {str(path)!r}. End its name in .csv or .jsonl")
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"cannot write {str(path)!r}: it is not a regular file")
        file = path.open("a+b")
    except OSError as error:
        raise InputError(f"cannot write {str(path)!r}: {error.strerror}") from None
    try:
        _lock(file, path)
        log = Log(path, file, spelling)
        try:
            yield log
        finally:
            log.drop_replaced()
    finally:
        with suppress(OSError):  # a write that failed has been reported
            file.close()


def _outcome(row: Row) -> Outcome:
    outcome = msgspec.convert(row, Outcome, strict=False)
    if not outcome.error and None in msgspec.structs.astuple(outcome)[:-1]:
        raise ValueError("it has neither an error nor all its figures")
    return outcome


def _lock(file: BinaryIO, path: Path) -> None:
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another sweep is writing {str(path)!r}. Wait, or name another file.") from None
        except OSError:
            pass  # some network file systems have no locks
