"""Inputs from .npy and .npz files, and outputs to an .npz file."""

from __future__ import annotations

import os
import tokenize
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ridgefuse.cli.names import only_input, spelled_as
from ridgefuse.errors import InputError
from ridgefuse.files.outputs import ARRAYS, writing
from ridgefuse.ir.types import CARRIERS, Array, working

# What numpy raises on a file that is damaged, or is of another kind.
_DAMAGE = (ValueError, EOFError, TypeError, SyntaxError, RuntimeError, OverflowError, MemoryError)
_ARCHIVE_DAMAGE = (zipfile.BadZipFile, zlib.error, tokenize.TokenError)


def input_files(texts: Sequence[str] | None) -> list[tuple[str, Path]]:
    """Each input's name, which may be empty, and its file. Either may hold an equals sign."""
    files = []
    for text in texts or ():
        cuts = [place for place, character in enumerate(text) if character == "="]
        readings = [
            (text[: max(cut, 0)], os.path.expanduser(file))  # noqa: PTH111 (never raises)
            for cut in (*cuts, -1)
            for file in (text[cut + 1 :], text[cut + 1 :].strip())
        ]
        name, file = next((reading for reading in readings if os.path.lexists(reading[1])), readings[1])
        files.append((name, Path(file)))
    return files


def read_inputs(files: Sequence[tuple[str, Path]], names: Sequence[str]) -> dict[str, Array]:
    """`names` are those of the model's inputs."""
    arrays: dict[str, Array] = {}
    for typed, path in files:
        name, found = spelled_as(names, typed), _read(path)
        if isinstance(found, dict) and len(found) == len(names) == 1:
            (found,) = found.values()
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
    # A .npy file cannot name the types that numpy does not have itself, such as bfloat16.
    arrays = {
        name: a.astype(working(a.dtype.name)) if a.dtype.name in CARRIERS else a for name, a in arrays.items()
    }
    with writing(path, ARRAYS) as file:
        if path.suffix == ".npy":
            np.save(file, next(iter(arrays.values())))
            return
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, array)
