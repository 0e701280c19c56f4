"""The commands about the machine: devices and calibrate."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ridgefuse.cli import options as o
from ridgefuse.cli.outputs import check_picture
from ridgefuse.cli.streams import console, progress_bar, say, show, show_json
from ridgefuse.errors import InputError
from ridgefuse.files.atomic import real
from ridgefuse.files.outputs import PICTURE, check_outputs

if TYPE_CHECKING:
    from ridgefuse.measure.calibration.via_runner.driver import Errand


def devices(json: o.Json = False) -> None:
    """List devices and targets, and say what is missing."""
    from ridgefuse.api.machine import survey
    from ridgefuse.report.terminal.machine import print_devices

    found = survey()
    if json:
        show_json(found.to_json())
    else:
        print_devices(found.devices, found.default, found.targets, found.builtin, found.problems, console())


def calibrate(
    output: Annotated[
        o.File, Option("--output", "-o", metavar="FILE", help="Also write the Target here.")
    ] = None,
    quick: Annotated[bool, Option("--quick", help="Take about a third of the time.")] = False,
    plot: Annotated[
        o.File, Option("--plot", metavar="FILE", help="Draw the curves, as .svg or .png.")
    ] = None,
    device: o.Device = None,
    remote: Annotated[
        o.File,
        Option("--remote", metavar="DIR", help="Measure through the runner. DIR holds its device.json."),
    ] = None,
    json: o.Json = False,
) -> None:
    """Measure the device, and store its Target."""
    from ridgefuse.api.keeping import keep_calibration
    from ridgefuse.api.machine import target_json
    from ridgefuse.api.targets import keep
    from ridgefuse.measure.calibration.driver import calibrate as measure_target
    from ridgefuse.measure.calibration.via_runner.driver import Errand, advance, files_of
    from ridgefuse.report.terminal.machine import print_calibration
    from ridgefuse.runtime import open_device
    from ridgefuse.target.store import TARGET

    check_picture("--plot", plot)
    # Not in the cache, where it would replace the calibration of a local device of the same name.
    beside = remote / "target.json" if remote and remote.is_dir() else None
    files = {real(path): path for path in (beside, output) if path}.values()
    check_outputs([*((path, TARGET) for path in files), (plot, PICTURE)], files_of(remote) if remote else ())
    if remote is None:
        opened = open_device(device)
        say("device", opened.identity.name)
        with progress_bar() as progress:
            target = measure_target(opened, quick=quick, progress=progress)
        target, stored = keep(target)
    else:
        if device is not None:
            raise InputError("with --remote the runner chooses the device, so --device does not apply")
        with progress_bar() as progress:
            reached = advance(remote, quick=quick, progress=progress)
        if isinstance(reached, Errand):
            _send(reached, remote, {"--output": output, "--plot": plot}, json)
            return
        target, stored = reached, beside
    for path in files:
        target = keep_calibration(target, path)
    if plot:
        from ridgefuse.report.export.files import write_curves

        write_curves(target, plot)
    if json:
        show_json({**target_json(target), "stored": stored and str(stored)})
    else:
        print_calibration(target, console())
        show(*(f"Stored in {path}" for path in (stored, output) if path))


def _send(errand: Errand, folder: Path, files: dict[str, Path | None], json: bool) -> None:
    from ridgefuse.report.export.document import FORMAT

    given = {"--remote": folder, **files}
    words = [word for option, path in given.items() if path for word in (option, str(path))]
    then = shlex.join(["ridgefuse", "calibrate", *words])
    if json:
        show_json({"format": FORMAT, "calibrated": False, **vars(errand), "then": then})
        return
    show(
        f"Trip {errand.trip} of 2. Copy these from {folder} to the device: {' '.join(errand.carry)}",
        "Run there:",
        *(f"  {command}" for command in errand.commands),
        f"Copy these back into {folder}: {' '.join(errand.fetch)}",
        "Then run here:",
        f"  {then}",
    )
