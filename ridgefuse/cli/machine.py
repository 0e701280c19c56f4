"""The commands about the machine: devices and calibrate."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from ridgefuse.cli import options as o
from ridgefuse.cli.outputs import check_outputs, check_picture, write_all
from ridgefuse.cli.streams import console, progress_bar, say, show, show_json


def devices(json: o.Json = False) -> None:
    """List devices and targets, and say what is missing."""
    from ridgefuse.api.machine import survey
    from ridgefuse.report.terminal import print_devices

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
    json: o.Json = False,
) -> None:
    """Measure the device, and store its Target."""
    from ridgefuse.api.machine import target_json
    from ridgefuse.api.targets import keep
    from ridgefuse.measure.calibrate import calibrate as measure_target
    from ridgefuse.report.terminal import print_calibration
    from ridgefuse.runtime import open_device
    from ridgefuse.target.store import save_target

    def draw(path: Path) -> None:
        from ridgefuse.report.files import write_curves

        write_curves(target, path)

    check_picture("--plot", plot)
    check_outputs([output, plot])
    opened = open_device(device)
    say("device", opened.identity.name)
    with progress_bar() as progress:
        target = measure_target(opened, quick=quick, progress=progress)
    stored = keep(target)
    write_all({output: partial(save_target, target), plot: draw})
    if json:
        show_json({**target_json(target), "stored": stored and str(stored)})
    else:
        print_calibration(target, console())
        show(*(f"Stored in {path}" for path in (stored, output) if path))
