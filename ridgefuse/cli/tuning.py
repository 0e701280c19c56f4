"""The command that measures rival schedules: tune."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Option

from ridgefuse.cli import options as o
from ridgefuse.cli.streams import console, fail_on, progress_bar, show, show_json
from ridgefuse.files.outputs import check_outputs

if TYPE_CHECKING:
    from ridgefuse.measure.tuning.tune import Tuning


def tune(
    model: o.Model,
    budget: Annotated[
        float, Option("--budget", metavar="SECONDS", help="No kernel is begun after this long.")
    ] = 60,
    candidates: Annotated[
        int, Option("--candidates", metavar="N", min=2, max=64, help="Schedules to measure for each kernel.")
    ] = 6,
    output: Annotated[
        o.File, Option("--output", "-o", metavar="FILE", help="Write the tuned Target here instead.")
    ] = None,
    shape: o.Shapes = None,
    dim: o.Dims = None,
    value: o.Values = None,
    keep: o.Keep = None,
    inputs: o.Inputs = None,
    target: o.Target = None,
    fusion: o.Fusion = None,
    layout: o.Layout = None,
    precision: o.Precision = None,
    fast_math: o.FastMath = False,
    fuse: o.Fuse = None,
    split: o.Split = None,
    max_memory: o.MaxMemory = None,
    device: o.Device = None,
    json: o.Json = False,
) -> None:
    """Measure each kernel's best few schedules, and keep the winners in the Target."""
    from msgspec import to_builtins

    from ridgefuse.api.tuning import check_budget, tune_source, wrong_candidates
    from ridgefuse.cli.request import Request
    from ridgefuse.report.export.document import FORMAT
    from ridgefuse.runtime import open_device
    from ridgefuse.target.store import TARGET, stored_path, target_file

    check_budget(budget)
    request = Request.of(locals())
    check_outputs([(output, TARGET)], request.files(with_target=False))
    options, (source, arrays) = request.options, request._source(complete=False)
    opened = open_device(device)
    with progress_bar() as progress:
        result = tune_source(
            source, arrays, options, target, opened, budget, most=candidates, output=output, progress=progress
        )
    path = output or target_file(target) or stored_path(result.target)
    first_ms = sum(kernel.uses * kernel.first_ms for kernel in result.kernels)
    tuned_ms = sum(kernel.uses * kernel.tuned_ms for kernel in result.kernels)
    if json:
        show_json(
            {
                "format": FORMAT,
                "target": {"name": result.target.name, "calibrated": result.target.calibrated},
                "stored": str(path),
                "first_ms": first_ms,
                "tuned_ms": tuned_ms,
                "kernels": to_builtins(result.kernels),
                "unmeasured": result.unmeasured,
            }
        )
    else:
        _print(result, first_ms, tuned_ms)
        show(f"Stored in {path}")
    fail_on(wrong_candidates(result))


def _print(result: Tuning, first_ms: float, tuned_ms: float) -> None:
    from ridgefuse.report.terminal import cells
    from ridgefuse.report.text import duration, plural

    rows = [
        (kernel.name, str(kernel.uses), duration(kernel.first_ms), duration(kernel.tuned_ms), kernel.schedule)
        for kernel in result.kernels
        if kernel.winner
    ]
    if rows:
        cells.show(
            console(), cells.table(("Kernel", "Uses", "First choice", "Tuned", "Winner"), rows, "lrrrl")
        )
    show(
        f"Measured {plural(len(result.kernels), 'distinct kernel')}, {len(rows)} with a winner: "
        f"{duration(first_ms)} as first chosen, {duration(tuned_ms)} tuned"
    )
    if result.unmeasured:
        show(f"The budget did not reach {plural(result.unmeasured, 'kernel')}. Raise --budget for those.")
