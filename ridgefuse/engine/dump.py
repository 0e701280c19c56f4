"""A folder with the text of every pass and the GLSL of every kernel."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

from ridgefuse.errors import InputError
from ridgefuse.files import replacing

_NAME_CHARACTERS = 100  # well inside every file system's limit


class Dump:
    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise InputError(f"cannot make the folder {str(folder)!r}: {cause}") from None
        self._folder = folder
        self._passes = 0

    def observe(self, name: str, text: Callable[[], str]) -> None:
        self.write(f"{self._passes:02}_{name}", ".txt", text())
        self._passes += 1

    def write(self, name: str, suffix: str, text: str) -> None:
        """Kernels are named after a model's operators, so a name is never trusted as a path."""
        safe = re.sub(r"[^A-Za-z0-9_]", "_", name)[:_NAME_CHARACTERS]
        with replacing(self._folder / f"{safe}{suffix}") as file:
            file.write(text.encode(errors="replace"))
