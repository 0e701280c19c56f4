"""A folder of samples."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ridgefuse.cli.arrays import read_inputs
from ridgefuse.errors import InputError
from ridgefuse.ir.types import Array

_HOW = "Give a folder with one .npz file for each sample, as numpy.savez(path, NAME=array) writes it."


def sample_files(folder: Path) -> list[Path]:
    """Hidden files are passed over, such as the twins that macOS leaves beside others."""
    if not folder.is_dir():
        raise InputError(
            f"{str(folder)!r} {'is not a folder' if folder.exists() else 'does not exist'}. {_HOW}"
        )
    files = [
        p for p in folder.iterdir() if p.suffix.lower() in (".npz", ".npy") and not p.name.startswith(".")
    ]
    if not files:
        raise InputError(f"{str(folder)!r} holds no samples. {_HOW}")
    return sorted(files)


def read_samples(files: Sequence[Path], names: Sequence[str]) -> dict[str, dict[str, Array]]:
    """By what messages call each. `names` are those of the model's inputs."""
    if len(names) > 1 and (bare := next((path for path in files if path.suffix.lower() == ".npy"), None)):
        raise InputError(f"{str(bare)!r} holds one array, but the model has the inputs {list(names)}. {_HOW}")
    return {f"the sample {str(path)!r}": read_inputs([("", path)], names) for path in files}
