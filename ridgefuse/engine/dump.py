"""A folder with the text of every pass and the GLSL of every kernel."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

from ridgefuse.errors import InputError
from ridgefuse.files.outputs import DUMP, DUMP_HEADING, writing
from ridgefuse.importer import ModelFile
from ridgefuse.text import visible

_NAME_CHARACTERS = 100  # well inside every file system's limit


class Dump:
    def __init__(self, folder: Path, model: ModelFile) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise InputError(f"cannot make the folder {str(folder)!r}: {cause}") from None
        self._folder, self._reads = folder, model.paths
        names = {name for own, node in model.nodes.items() for name in (own, *node.input, *node.output)}
        names |= {spec.name for spec in model.inputs}
        # Once such a name is in a text, its line breaks cannot be told from the text's own.
        self._broken = sorted((name for name in names if "\n" in name), key=len, reverse=True)
        self._passes = 0

    def observe(self, name: str, text: Callable[[], str]) -> None:
        shown = text()
        for broken in self._broken:
            shown = shown.replace(broken, visible(broken))
        self.write(f"{self._passes:02}_{name}", ".txt", f"{DUMP_HEADING}: {name}\n{shown}")
        self._passes += 1

    def write(self, name: str, suffix: str, text: str) -> None:
        """Kernels are named after a model's operators, so a name is never trusted as a path."""
        safe = re.sub(r"[^A-Za-z0-9_]", "_", name)[:_NAME_CHARACTERS]
        with writing(self._folder / f"{safe}{suffix}", DUMP, self._reads) as file:
            file.write("\n".join(map(visible, text.split("\n"))).encode())
