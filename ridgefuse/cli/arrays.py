"""Inputs from .npy and .npz files, and outputs to an .npz file."""

from __future__ import annotations

import os
import tokenize
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ridgefuse.cli.options import only_input
from ridgefuse.errors import InputError
from ridgefuse.files import replacing
from ridgefuse.ir.types import Array

# What numpy raises on a file that is damaged, or is of another kind.
_DAMAGE = (ValueError, EOFError, TypeError, SyntaxError, RuntimeError, OverflowError, MemoryError)
_ARCHIVE_DAMAGE = (zipfile.BadZipFile, zlib.error, tokenize.TokenError)


def input_files(texts: Sequence[str] | None) -> list[tuple[str, Path]]:
    """Each input's name, which may be empty, and its file. Either may hold an equals sign."""
    files = []
    for text in texts or ():
        cuts = [place for place, character in enumerate(text) if character == "="]
        existing = (cut for cut in (*cuts, -1) if os.path.lexists(text[cut + 1 :]))
        cut = next(existing, cuts[0] if cuts else -1)
        files.append((text[: max(cut, 0)], Path(os.path.expanduser(text[cut + 1 :]))))  # noqa: PTH111 (never raises)
    return files


def read_inputs(files: Sequence[tuple[str, Path]], names: Sequence[str]) -> dict[str, Array]:
    """`names` are those of the model's inputs."""
    arrays: dict[str, Array] = {}
    for name, path in files:
        found = _read(path)
        if not isinstance(found, dict):
            found = {name or only_input(names, f"--input NAME={path}"): found}
        elif name:
            if name not in found and len(found) != 1:
                raise InputError(f"{str(path)!r} has no array named {name!r}. It has {list(found)}.")
            found = {name: found.get(name, next(iter(found.values())))}
        if twice := arrays.keys() & found.keys():
            raise InputError(f"input {min(twice)!r} is given twice")
        arrays |= found
    return arrays


def _read(path: Path) -> Array | dict[str, Array]:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise InputError(f"cannot read the input {str(path)!r}: {error.strerror or error}") from None
    except (*_DAMAGE, *_ARCHIVE_DAMAGE):
        raise InputError(
            f"the input {str(path)!r} is not a whole .npy or .npz file of numbers. Write it with numpy.save."
        ) from None


def write_outputs(arrays: Mapping[str, Array], path: Path) -> None:
    """Not by numpy.savez, which takes names as keywords and so cannot store an output named "file"."""
    with replacing(path) as file:
        if path.suffix == ".npy":
            np.save(file, next(iter(arrays.values())))
            return
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, array)
