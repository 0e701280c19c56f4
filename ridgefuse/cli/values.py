"""The text of --value and --keep, turned into arrays and names."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ridgefuse.cli.arrays import input_files, read_inputs
from ridgefuse.cli.names import Texts, spelled_as
from ridgefuse.errors import InputError
from ridgefuse.ir.types import Array

_BEFORE_A_NAME = re.compile(r",(?=[^,=\[\]()]+=)")


def read_values(texts: Texts, names: Sequence[str]) -> dict[str, Array]:
    """From `sr=16000`, `flag=true`, `to=[4,4]`, `a=1,b=2` or `mask=FILE.npy`."""
    values: dict[str, Array] = {}
    for text in texts or ():
        for typed, array in _literals(text) or _from_file(text, names):
            name = spelled_as(names, typed)
            if values.setdefault(name, array) is not array and not np.array_equal(values[name], array):
                raise InputError(f"--value gives {name!r} two different values")
    return values


def value_files(texts: Texts) -> list[Path]:
    return [path for _, path in input_files([text for text in texts or () if not _literals(text)])]


def kept_names(texts: Texts, known: Collection[str]) -> list[str] | None:
    """Commas part several names, unless the model has a name with them."""
    parts = [part for text in texts or () for part in ([text] if text in known else text.split(","))]
    return [part if part in known else part.strip() for part in parts] or None


def _literals(text: str) -> list[tuple[str, Array]]:
    for parts in (_BEFORE_A_NAME.split(text), [text]):
        with suppress(ValueError, SyntaxError, TypeError, OverflowError, RecursionError, MemoryError):
            return [_literal(part) for part in parts]
    return []


def _literal(text: str) -> tuple[str, Array]:
    name, _, value = text.rpartition("=")
    try:
        array = np.asarray(ast.literal_eval(value.strip().title()))  # true is True, and 1E3 still a number
    except (ValueError, SyntaxError):
        array = np.asarray(float(value))  # such as inf, or 007
    if not name.strip() or array.dtype.kind not in "bif":
        raise ValueError(text)
    return name, array


def _from_file(text: str, names: Sequence[str]) -> list[tuple[str, Array]]:
    ((name, path),) = input_files([text])
    is_archive = path.suffix.lower() == ".npz"
    if not (name or is_archive) or not (is_archive or path.suffix.lower() == ".npy" or path.is_file()):
        raise InputError(
            "--value takes a name and a value, such as sr=16000, flag=true, to=[4,4] or mask=FILE.npy, "
            f"but was given {text!r}"
        )
    return list(read_inputs([(name, path)], names).items())
