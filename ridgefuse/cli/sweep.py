"""The sweep command."""

from __future__ import annotations

import sys
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ridgefuse.cli import options as o
from ridgefuse.cli.streams import progress_bar, say, show_json
from ridgefuse.errors import InputError
from ridgefuse.files.outputs import check_outputs


def sweep(
    models: Annotated[
        list[Path], Argument(metavar="MODEL...", help="ONNX files, or folders of them.", readable=False)
    ],
    output: Annotated[
        o.File, Option("--output", "-o", metavar="FILE", help="A .csv or .jsonl file, resumed if it exists.")
    ] = None,
    shape: o.SeveralShapes = None,
    dim: o.SeveralDims = None,
    value: o.Values = None,
    keep: o.Keep = None,
    target: o.Targets = None,
    fusion: o.Fusions = None,
    layout: o.Layouts = None,
    precision: o.Precisions = None,
    fast_math: o.FastMath = False,
    device: o.Device = None,
    budget_ms: o.Budget = None,
    workers: Annotated[
        int | None, Option("--workers", metavar="N", help="Processes. By default one for each core.")
    ] = None,
    scheduler: Annotated[
        str | None, Option("--scheduler", metavar="ADDRESS", help="Plan on a Dask cluster instead.")
    ] = None,
    json: o.Json = False,
) -> None:
    """Predict every combination of models, shapes, targets and options."""
    from ridgefuse.api.sweep import axes_for, candidates, checked_budget, cut_axes, workers_for
    from ridgefuse.cli.values import kept_names, read_values
    from ridgefuse.sweeps.cases import cases
    from ridgefuse.sweeps.rows import FORMAT, Row
    from ridgefuse.sweeps.run import run_sweep
    from ridgefuse.sweeps.spellings import Csv

    chosen, budget_ms = workers_for(workers, scheduler), checked_budget(budget_ms)
    specs, named = o.choices(target), dict(candidates(models))
    check_outputs([(output, None)], [*named, *o.files_read((), *specs)])
    shapes, dims = o.by_name(shape, o.parse_shapes), o.by_name(dim, o.parse_dimensions)
    fusions, layouts, precisions = o.choices(fusion), o.choices(layout), o.choices(precision)
    axes = axes_for(specs, shapes, dims, fusions, layouts, precisions, fast_math, device)
    axes = cut_axes(axes, read_values(value, ()), kept_names(keep, ()))
    printing, total = not output and not json, len(named) * axes.size
    tally: Counter[str] = Counter()
    kept: dict[int, Row] = {}
    first_error, printed = "", Csv()

    # A bar would draw over rows that go to the same terminal.
    with nullcontext() if printing and sys.stdout.isatty() else progress_bar() as progress:

        def receive(number: int, row: Row) -> None:
            nonlocal first_error
            if printing:
                print(
                    ("" if tally else printed.header()) + printed.line(printed.spelled(row)),
                    end="",
                    flush=True,
                )
            if json:
                kept[number] = row
            if row["error"] and not first_error:
                first_error = f"{row['model']}: {row['error']}"
            tally["error" if row["error"] else row["verdict"] or "predicted"] += 1
            if progress:
                progress("planning", tally.total(), total)

        resumed = run_sweep(cases(named.items(), axes), chosen, output, budget_ms, receive)
    if json:
        show_json({"format": FORMAT, "rows": [kept[number] for number in sorted(kept)]})
    counts = ", ".join(f"{kind} {count:,}" for kind, count in sorted(tally.items()))
    say("rows", f"{tally.total():,} ({counts})" + (f"; {resumed:,} were in the file already" * bool(resumed)))
    if tally["error"] == tally.total():
        raise InputError(f"no combination could be predicted. The first error was for {first_error}")
    if first_error:
        say("note", f"the first error was for {first_error}")
