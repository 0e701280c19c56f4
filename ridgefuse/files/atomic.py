"""Writes that never leave half a file, and a lock for those that change what a file holds."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO

from ridgefuse.errors import InputError


def real(path: str | os.PathLike[str]) -> Path:
    """The one spelling of a path, with its links followed."""
    try:
        return Path(os.path.realpath(path))
    except ValueError as error:
        raise InputError(f"{str(path)!r} is not a path: {error}") from None


def take_place(whole: Path, path: Path) -> None:
    """Move a file to `path`. A link there stays a link, and a private file stays private."""
    with suppress(OSError):
        shutil.copymode(path, whole)
    whole.replace(real(path))


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes `path`'s place only once it is whole. For a user's path, see `writing`."""
    partial = real(path).parent / f".{uuid.uuid4().hex}.partial"
    try:
        with partial.open("wb") as file:
            yield file
        take_place(partial, path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def locked(path: Path, *, busy: str | None = None) -> Iterator[None]:
    """Keep out others that lock the same file. It waits for them, or given `busy` raises that."""
    from filelock import FileLock, Timeout  # it is slow to import

    # Not the file itself, which a write replaces, and not in the cache, which processes need not share.
    file = real(path)
    lock = FileLock(file.parent / f".{sha256(os.fsencode(file.name)).hexdigest()[:16]}.lock")
    try:
        lock.acquire(blocking=busy is None)
    except Timeout:
        raise InputError(busy) from None
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
    try:
        yield
    finally:
        with suppress(OSError):  # whoever waits on this one sees that it is gone, and makes another
            Path(lock.lock_file).unlink()
        lock.release()
