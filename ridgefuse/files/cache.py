"""The cache folder. All that can be made again shares one cap; stored Targets are not part of that."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Literal, get_args

import platformdirs

from ridgefuse.errors import InputError
from ridgefuse.files.atomic import replacing

Shelf = Literal["plans", "weights", "spirv", "pipelines", "extensions", "probes"]

LIMIT_BYTES = 2 << 30
# Trimming lists every entry. So it leaves this share of the cap free, and is not due until that is filled.
_SLACK = 1 / 64
_BLOCK_BYTES = 4096  # the least that a file takes on disk
_DIGEST_BYTES = 32
_ABANDONED_S = 3600  # no writer that is still alive takes this long
# RIDGEFUSE_CACHE may name a folder that holds other things too.
_ENTRY, _PARTIAL = re.compile(r"[0-9a-f]{16,}(\.rfz)?"), re.compile(r"\.[0-9a-f]{32}\.partial")

_room_bytes: dict[Path, float] = {}  # what this process may add to a cache before it trims again


def cache_folder() -> Path:
    chosen = os.environ.get("RIDGEFUSE_CACHE")
    return Path(os.path.expanduser(chosen) if chosen else platformdirs.user_cache_dir("ridgefuse"))  # noqa: PTH111


def read_cached(shelf: Shelf, key: str) -> bytes | None:
    """A cache entry, or None where it is missing or damaged."""
    path = cache_folder() / shelf / key
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    mark_used(path)
    digest, data = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return data if sha256(data).digest() == digest else None


def write_cached(shelf: Shelf, key: str, data: bytes) -> None:
    """`key` is a hexadecimal digest. A cache that cannot be written only costs time, so that is no error."""
    with suppress(OSError, InputError):
        cache = cache_folder()
        (cache / shelf).mkdir(parents=True, exist_ok=True)
        with replacing(path := cache / shelf / key) as file:
            file.write(sha256(data).digest() + data)
        _room_bytes[cache] = _room_bytes.get(cache, 0) - max(_DIGEST_BYTES + len(data), _BLOCK_BYTES)
        if _room_bytes[cache] < 0:
            trim(path)


def mark_used(entry: Path) -> bool:
    """Whether it is there."""
    with suppress(OSError):
        os.utime(entry)
    return os.path.isfile(entry)  # noqa: PTH113 (never raises)


def trim(newest: Path) -> None:
    """Drop the least recently used entries. Another process that has one open can still read it."""
    cache, total_bytes = cache_folder(), 0
    for _, size_bytes, path in sorted(_entries(cache), key=lambda e: (e[2] == newest, e[0]), reverse=True):
        total_bytes += max(size_bytes, _BLOCK_BYTES)
        if total_bytes > (1 - _SLACK) * LIMIT_BYTES and path != newest:
            with suppress(OSError):
                path.unlink()
    _room_bytes[cache] = _SLACK * LIMIT_BYTES


def _entries(cache: Path) -> Iterator[tuple[float, int, Path]]:
    """Each one's time of last use, size and path. What dead writers left is removed on the way."""
    for path in (path for shelf in get_args(Shelf) for path in (cache / shelf).glob("*")):
        with suppress(OSError):
            status = path.stat()
            if _ENTRY.fullmatch(path.name):
                yield status.st_mtime, status.st_size, path
            elif _PARTIAL.fullmatch(path.name) and time.time() - status.st_mtime > _ABANDONED_S:
                path.unlink()
