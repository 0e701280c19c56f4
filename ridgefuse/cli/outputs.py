"""Output files: refused before the work if they cannot be written, and not left behind by a failure."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ridgefuse.errors import InputError
from ridgefuse.files.atomic import real, take_place
from ridgefuse.files.outputs import FUSED_GRAPH, KERNEL_TABLE, PAGE, PICTURE, TRACE, Kind, Read, check_outputs

if TYPE_CHECKING:
    from ridgefuse.report.model import Report


def check_picture(option: str, path: Path | None) -> None:
    if path and path.suffix.lower() not in (".svg", ".png"):
        raise InputError(f"{option} takes a name that ends in .svg or .png, but was given {str(path)!r}")


def write_all(outputs: Mapping[Path, tuple[Kind, Callable[[Path], None]]]) -> None:
    """Files take their places only once all are whole."""
    with ExitStack() as stack:
        staged = {}
        for path, (_, write) in outputs.items():
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=".", dir=real(path).parent))
            staged[path] = Path(folder) / path.name
            write(staged[path])
        for path, (kind, _) in outputs.items():
            check_outputs([(path, kind)])  # again, since the work may have taken minutes
            take_place(staged[path], path)


@dataclass(frozen=True)
class ReportFiles:
    html: Path | None
    csv: Path | None
    trace: Path | None
    graph: Path | None
    roofline: Path | None

    def check(self, *reads: Read) -> None:
        check_picture("--roofline", self.roofline)
        check_outputs(self._outputs(), reads)

    def _outputs(self) -> list[tuple[Path | None, Kind]]:
        return list(zip(vars(self).values(), (PAGE, KERNEL_TABLE, TRACE, FUSED_GRAPH, PICTURE), strict=True))

    def write(self, report: Report) -> None:
        if any(vars(self).values()):
            from ridgefuse.report.export import files

            writers = {
                PAGE: files.write_html,
                KERNEL_TABLE: files.write_csv,
                TRACE: files.write_trace,
                FUSED_GRAPH: files.write_onnx,
                PICTURE: files.write_roofline,
            }
            write_all(
                {path: (kind, partial(writers[kind], report)) for path, kind in self._outputs() if path}
            )
