"""The `optimize` command."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Option

from ridgefuse.cli import options as o
from ridgefuse.cli.streams import console, progress_bar, show, show_json
from ridgefuse.files.outputs import PAGE, VARIANT, check_outputs


def optimize(
    model: o.Model,
    inputs: Annotated[Path, Option("--inputs", metavar="DIR", help="One .npz file for each sample.")],
    output: Annotated[Path, Option("--output", "-o", metavar="OUT.onnx", help="The model to write.")],
    max_error: Annotated[
        float | None,
        Option("--max-error", metavar="ERROR", help="The outputs' relative L2 error, such as 0.02."),
    ] = None,
    max_ms: Annotated[
        float | None,
        Option("--max-ms", metavar="MS", help="Find the least error with a whole run within this."),
    ] = None,
    target: o.Target = None,
    shape: o.Shapes = None,
    dim: o.Dims = None,
    json: o.Json = False,
    html: o.Html = None,
) -> None:
    """Write a quicker ONNX model within an error budget, choosing each layer's types and rank."""
    from ridgefuse.api.optimizing import optimize_source
    from ridgefuse.cli.samples import read_samples, sample_files
    from ridgefuse.optimizer.goal import Goal
    from ridgefuse.report.optimization.terminal import print_optimization

    goal, source = Goal(max_error, max_ms), o.read_source(model, shape, dim, None, None)
    files = sample_files(inputs)
    check_outputs([(output, VARIANT), (html, PAGE)], [*o.files_read([source], target), *files])
    samples = read_samples(files, [spec.name for spec in source.file.inputs])
    with progress_bar() as progress:
        result = optimize_source(source, target, samples, goal, progress)
    result.save(output)
    if html:
        result.save_html(html)
    if json:
        show_json({**result.to_json(), "file": str(output)})
    else:
        print_optimization(result._found, console())
        show(f"Wrote {' and '.join(map(str, filter(None, (output, html))))}")
