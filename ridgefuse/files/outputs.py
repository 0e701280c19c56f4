"""The rule for every path that a user names as an output.

It replaces only an empty file or one of the kind that is written, and never one that is being read.
Kinds are told by contents, so that no name or link can mislead.
"""

from __future__ import annotations

import os
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from ridgefuse.errors import InputError
from ridgefuse.files.atomic import real, replacing

_OPENING_BYTES = 4096


@dataclass(frozen=True)
class Kind:
    name: str  # as in "it is not ..."
    recognises: Callable[[Path], bool]


def _opening(pattern: bytes) -> Callable[[Path], bool]:
    def recognises(path: Path) -> bool:
        with path.open("rb") as file:
            return bool(re.match(pattern, file.read(_OPENING_BYTES), re.DOTALL))

    return recognises


def _holds_arrays(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return all(name.endswith(".npy") for name in archive.namelist())
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return _opening(rb"\x93NUMPY")(path)


_TEXT = rb"(\xef\xbb\xbf)?\s*"  # what an editor may put first
DUMP_HEADING = "# Ridgefuse dump"
OPTIMIZER = "ridgefuse optimize"
VARIANT_DATA_HEADING = b"Ridgefuse weights"

BUNDLE = Kind("a bundle", _opening(rb"PK\x03\x04.{26}(contents|manifest)\.json"))  # by its first entry
ARRAYS = Kind("an .npy or .npz file", _holds_arrays)
PAGE = Kind("an HTML page", _opening(rb"(?i)" + _TEXT + rb"<(!doctype html|html)"))
PICTURE = Kind("an SVG or PNG picture", _opening(rb"\x89PNG|" + _TEXT + rb"(<[?!][^>]*>\s*)*<svg"))
KERNEL_TABLE = Kind("a table of kernels", _opening(_TEXT + rb"name\W+nodes\W+predicted_ms\W"))
TRACE = Kind("a trace", _opening(_TEXT + rb'\{\s*"displayTimeUnit":\s*"ms",\s*"traceEvents"'))
# An ONNX file opens with its IR version and its producer's name.
FUSED_GRAPH = Kind("a graph that --graph wrote", _opening(rb"\x08.\x12\x09ridgefuse"))
VARIANT = Kind("a model that optimize wrote", _opening(rb"\x08.\x12." + OPTIMIZER.encode()))
VARIANT_DATA = Kind("the weights of a model that optimize wrote", _opening(VARIANT_DATA_HEADING))
DUMP = Kind("a dump", _opening(DUMP_HEADING.encode() + rb"|#version \d+\n// k\d+[^\n]*, predicted "))

Read = str | os.PathLike[str] | None


def check_outputs(outputs: Iterable[tuple[Path | None, Kind | None]], reads: Iterable[Read] = ()) -> None:
    """Refuse outputs before the work starts. One with no Kind is a file whose writer reads it first."""
    taken = {_identity(Path(path)) for path in reads if path}
    for path, kind in outputs:
        if path is None:
            continue
        what = f"cannot write {str(path)!r}"
        if (identity := _identity(path)) in taken:
            raise InputError(f"{what}: Ridgefuse already reads or writes that file here. Name another.")
        taken.add(identity)
        try:
            if path.exists():
                _check_replaceable(path, kind, what)
            tempfile.TemporaryFile(dir=real(path).parent).close()
        except FileNotFoundError:
            raise InputError(
                f"{what}: there is no folder {str(path.parent)!r} that takes new files"
            ) from None
        except OSError as error:
            raise InputError(f"{what}: {error.strerror}") from None


@contextmanager
def writing(path: Path, kind: Kind, reads: Iterable[Read] = ()) -> Iterator[BinaryIO]:
    """As `replacing`, under the rule."""
    check_outputs([(path, kind)], reads)
    with replacing(path) as file:
        yield file


def _check_replaceable(path: Path, kind: Kind | None, what: str) -> None:
    if not path.is_file():
        raise InputError(f"{what}: it is {'a folder' if path.is_dir() else 'not a regular file'}")
    if not os.access(path, os.W_OK):
        raise InputError(f"{what}: it is read-only")
    if kind and path.stat().st_size and not kind.recognises(path):
        raise InputError(
            f"{what}: it exists and is not {kind.name}, so it would be lost. "
            "Name another file, or move that one away."
        )


def _identity(path: Path) -> object:
    """The same for every spelling of a file, and every link to it."""
    file = real(path)
    try:
        status = file.stat()
    except OSError:
        return file
    return (status.st_dev, status.st_ino) if status.st_ino else file
