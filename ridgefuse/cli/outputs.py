"""Output files: refused before the work if they cannot be written, and not left behind by a failure."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ridgefuse.errors import InputError

if TYPE_CHECKING:
    from ridgefuse.report.model import Report


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | str | None] = ()) -> None:
    taken = {os.path.realpath(path) for path in inputs if path}
    for path in filter(None, outputs):
        what = f"cannot write {str(path)!r}"
        if os.path.realpath(path) in taken:
            raise InputError(f"{what}: the command already reads or writes that file")
        taken.add(os.path.realpath(path))
        try:
            if path.exists() and not path.is_file():
                raise InputError(f"{what}: it is {'a folder' if path.is_dir() else 'not a regular file'}")
            if path.exists() and not os.access(path, os.W_OK):
                raise InputError(f"{what}: it is read-only")
            tempfile.TemporaryFile(dir=path.parent).close()
        except FileNotFoundError:
            raise InputError(
                f"{what}: there is no folder {str(path.parent)!r} that takes new files"
            ) from None
        except OSError as error:
            raise InputError(f"{what}: {error.strerror}") from None


def check_picture(option: str, path: Path | None) -> None:
    if path and path.suffix.lower() not in (".svg", ".png"):
        raise InputError(f"{option} takes a name that ends in .svg or .png, but was given {str(path)!r}")
    if path and path.suffix.lower() == ".png" and not find_spec("matplotlib"):
        raise InputError("a PNG needs matplotlib. Install it (pip install matplotlib), or name an .svg file")


def write_all(writers: Mapping[Path | None, Callable[[Path], None]]) -> None:
    """Files take their places only once all are whole. A writer whose path is None is not called."""
    with ExitStack() as stack:
        staged = {}
        for path, write in writers.items():
            if path:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=".", dir=path.parent))
                staged[path] = Path(folder) / path.name
                write(staged[path])
        for path, whole in staged.items():
            whole.replace(path)


@dataclass(frozen=True)
class ReportFiles:
    html: Path | None
    csv: Path | None
    trace: Path | None
    graph: Path | None
    roofline: Path | None

    def check(self, *inputs: Path | str | None) -> None:
        check_picture("--roofline", self.roofline)
        check_outputs(vars(self).values(), inputs)

    def write(self, report: Report) -> None:
        if any(vars(self).values()):
            from ridgefuse.report.export import files

            writers = {
                self.html: files.write_html,
                self.csv: files.write_csv,
                self.trace: files.write_trace,
                self.graph: files.write_onnx,
                self.roofline: files.write_roofline,
            }
            write_all({path: partial(write, report) for path, write in writers.items()})
