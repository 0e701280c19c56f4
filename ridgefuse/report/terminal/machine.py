"""What `calibrate` and `devices` print."""

from __future__ import annotations

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from ridgefuse.report.terminal.cells import heading, line, show, table, text
from ridgefuse.report.text import duration, listed, percent, plural, scaled
from ridgefuse.target.device import Identity
from ridgefuse.target.merging import samples_of, stale_winners
from ridgefuse.target.schema import Target


def _state(target: Target) -> str:
    samples = samples_of(target)
    gathered = {
        "winner": (len(target.winners), len(stale_winners(target))),
        "learnt sample": (sum(sample.learned for sample in samples), sum(sample.stale for sample in samples)),
    }
    parts = (
        plural(n, noun) + f" ({stale:,} stale)" * bool(stale) for noun, (n, stale) in gathered.items() if n
    )
    return "; ".join([_calibration_state(target), *parts])


def _calibration_state(target: Target) -> str:
    if target.calibration is None:
        return "uncalibrated"
    if stale := target.staleness():
        return f"stale: {stale}"
    return f"calibrated {target.calibration.created[:10]}" + " (quick)" * target.calibration.quick


def print_calibration(target: Target, console: Console) -> None:
    roofs, identity = target.roofs, target.device.identity
    line(console, f"{target.name}, {_state(target)}", "bold")
    line(console, f"{identity.name} {identity.driver} {identity.driver_version}".strip(), "dim")
    rows = [(f"Peak {name}", scaled(rate, "FLOP/s"), "") for name, rate in roofs.flops_per_second.items()]
    for level in roofs.memory:
        holds = f"up to {scaled(level.capacity_bytes, 'B')}; " if level.capacity_bytes else ""
        ridge = roofs.flops_per_second["fp32"] / level.bytes_per_second
        rows.append(
            (
                f"Bandwidth, {level.name}",
                scaled(level.bytes_per_second, "B/s"),
                f"{holds}ridge at {ridge:.3g} FLOP/B",
            )
        )
    source = (
        f"held out, of {plural(len(target.calibration.samples), 'sample')}"
        if target.calibration
        else "assumed"
    )
    rows += [
        ("Shared memory", scaled(roofs.shared_bytes_per_second, "B/s"), ""),
        ("Upload", scaled(roofs.upload_bytes_per_second, "B/s"), ""),
        ("Download", scaled(roofs.download_bytes_per_second, "B/s"), ""),
        ("Dispatch", duration(roofs.dispatch_us / 1e3), "with its barrier"),
        ("Submission", duration(roofs.submit_us / 1e3), "once a run"),
        ("Units", str(target.machine.units), f"of {plural(target.machine.lanes, 'lane')}"),
        (
            "Median kernel error",
            percent(target.error.median),
            f"90% within {percent(target.error.p90)}; {source}",
        ),
    ]
    show(console, table((), ((name, text(value, "bold"), note) for name, value, note in rows), "lrl"))


def print_devices(
    devices: Sequence[Identity],
    default: int | None,
    targets: Sequence[Target],
    builtin: Sequence[str],
    problems: Sequence[str],
    console: Console,
) -> None:
    line(console, "Devices", "bold")
    for number, device in enumerate(devices):
        line(console, f"{number}  {device.name}" + "  (default)" * (number == default), "cyan", indent=2)
        line(console, f"{device.kind}; {device.driver} {device.driver_version}".rstrip("; "), "dim", indent=5)
    if not devices:
        line(console, "none; predict, explain and compare work without one, given --target", indent=2)
    heading(console, "Stored targets")
    for target in targets:
        line(console, Text.assemble(text(target.name, "cyan"), text(f"  {_state(target)}")), indent=2)
    if not targets:
        line(console, "none; `ridgefuse calibrate` makes one", indent=2)
    heading(console, "Built-in targets", "uncalibrated, from published measurements or data sheets")
    line(console, listed(builtin), indent=2)
    if problems:
        heading(console, "Problems")
    for problem in problems:
        for part in problem.splitlines():
            line(console, part, "yellow", indent=2)
