"""The cache folder, and writes that never leave half a file."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO

import platformdirs

from ridgefuse.errors import InputError

_DIGEST_BYTES = 32


def cache_folder() -> Path:
    return Path(os.environ.get("RIDGEFUSE_CACHE") or platformdirs.user_cache_dir("ridgefuse"))


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes `path`'s place only once it is whole."""
    partial = path.parent / f".{uuid.uuid4().hex}.partial"
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def read_cached(kind: str, key: str) -> bytes | None:
    """A cache entry, or None where it is missing or damaged."""
    try:
        stored = (cache_folder() / kind / key).read_bytes()
    except OSError:
        return None
    digest, data = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return data if sha256(data).digest() == digest else None


def write_cached(kind: str, key: str, data: bytes) -> None:
    """Store a cache entry. A cache that cannot be written only costs time, so that is no error."""
    with suppress(OSError, InputError):
        folder = cache_folder() / kind
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(folder / key) as file:
            file.write(sha256(data).digest() + data)
