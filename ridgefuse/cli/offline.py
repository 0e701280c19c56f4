"""The commands that need no device: predict, explain and compare."""

from __future__ import annotations

from itertools import product
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ridgefuse.cli import options as o
from ridgefuse.cli.outputs import ReportFiles
from ridgefuse.cli.streams import console, fail_on, progress_bar, say, show_json
from ridgefuse.files.outputs import PAGE, check_outputs


def predict(
    model: o.Runnable,
    shape: o.Shapes = None,
    dim: o.Dims = None,
    value: o.Values = None,
    keep: o.Keep = None,
    target: o.Target = None,
    fusion: o.Fusion = None,
    layout: o.Layout = None,
    precision: o.Precision = None,
    fast_math: o.FastMath = False,
    fuse: o.Fuse = None,
    split: o.Split = None,
    max_memory: o.MaxMemory = None,
    assume: o.Assume = None,
    device: o.Device = None,
    all_kernels: o.AllKernels = False,
    gains: o.Gains = False,
    json: o.Json = False,
    html: o.Html = None,
    csv: o.Csv = None,
    trace: o.Trace = None,
    graph: o.Graph = None,
    roofline: o.Roofline = None,
    dump: o.Dump = None,
    max_ms: o.MaxMs = None,
    baseline: o.Baseline = None,
    tolerance: o.Tolerance = None,
) -> None:
    """Predict the time of each kernel and each node, of a model or of a bundle."""
    from ridgefuse.api.limits import TimeLimits
    from ridgefuse.api.reports import bundle_report, offline_plan, offline_report
    from ridgefuse.api.targets import offline_target
    from ridgefuse.report.terminal.reports import print_prediction

    files = ReportFiles(html, csv, trace, graph, roofline)
    sources = [] if o.is_bundle(model) else [o.read_source(model, shape, dim, value, keep)]
    files.check(model, *o.files_read(sources, target), dump, baseline)
    limits = TimeLimits.read("predicted_ms", max_ms, baseline, tolerance)
    if sources:
        options = o.planning_options(fusion, layout, precision, fast_math, fuse, split, assume, max_memory)
        planned, where = (
            offline_plan(sources[0], target, device, options, dump),
            o.target_words(target, device),
        )
        report = offline_report(planned, where, with_gains=gains or bool(html), with_glsl=bool(html))
    else:
        o.refuse_planning(shape=shape, dim=dim, value=value, keep=keep, fuse=fuse, split=split, assume=assume)
        o.refuse_planning(fusion=fusion, layout=layout, precision=precision, fast_math=fast_math)
        o.refuse_planning(max_memory=max_memory, gains=gains, dump=dump)
        report = bundle_report(model, offline_target(target, device) if target or device else None)
    document = report.to_json()
    failures = limits.failures(document, chosen_target=target is not None)
    files.write(report)
    if json:
        show_json(document)
    else:
        print_prediction(report, console(), all_kernels=all_kernels)
    fail_on(failures)


def explain(
    model: o.Model,
    shape: o.Shapes = None,
    dim: o.Dims = None,
    value: o.Values = None,
    keep: o.Keep = None,
    target: o.Target = None,
    fusion: o.Fusion = None,
    layout: o.Layout = None,
    precision: o.Precision = None,
    fast_math: o.FastMath = False,
    fuse: o.Fuse = None,
    split: o.Split = None,
    max_memory: o.MaxMemory = None,
    assume: o.Assume = None,
    device: o.Device = None,
    node: Annotated[
        str | None, Option("--node", metavar="NAME", help="Only decisions on such nodes.")
    ] = None,
    everything: Annotated[bool, Option("--all", help="List every decision.")] = False,
    measure: Annotated[bool, Option("--measure", help="Time both sides of each on the device.")] = False,
    json: o.Json = False,
    html: o.Html = None,
    csv: o.Csv = None,
    trace: o.Trace = None,
    graph: o.Graph = None,
    roofline: o.Roofline = None,
    dump: o.Dump = None,
) -> None:
    """Show why nodes were fused or kept apart, and how algorithms, types and layouts were chosen."""
    from ridgefuse.api.reports import about_node, offline_plan, offline_report, with_measured_decisions
    from ridgefuse.report.terminal.explanation import print_explanation
    from ridgefuse.runtime import open_device

    files, source = (
        ReportFiles(html, csv, trace, graph, roofline),
        o.read_source(model, shape, dim, value, keep),
    )
    files.check(*o.files_read([source], target), dump)
    options = o.planning_options(fusion, layout, precision, fast_math, fuse, split, assume, max_memory)
    planned = offline_plan(source, target, device, options, dump)
    report = about_node(
        offline_report(planned, o.target_words(target, device), with_gains=bool(html), with_glsl=bool(html)),
        node,
    )
    measured_on = {}
    if measure:
        opened = open_device(device)
        measured_on["device"] = opened.identity.name
        say("device", opened.identity.name)
        with progress_bar() as progress:
            report = with_measured_decisions(report, planned, opened, progress)
    files.write(report)
    if json:
        show_json(report.to_json(decisions=True) | measured_on)
    else:
        print_explanation(report, console(), node=node, everything=everything)


def compare(
    models: Annotated[list[Path], Argument(metavar="MODEL...", help="ONNX files.", readable=False)],
    shape: o.SeveralShapes = None,
    dim: o.SeveralDims = None,
    value: o.Values = None,
    keep: o.Keep = None,
    target: o.Targets = None,
    fusion: o.Fusions = None,
    layout: o.Layouts = None,
    precision: o.Precisions = None,
    fast_math: o.FastMath = False,
    assume: o.Assume = None,
    device: o.Device = None,
    budget_ms: o.Budget = None,
    everything: Annotated[
        bool, Option("--all", help="List every layer that differs, for every row.")
    ] = False,
    json: o.Json = False,
    html: o.Html = None,
) -> None:
    """Set models, sizes, targets and options side by side. With nothing to vary, it varies --fusion."""
    from ridgefuse.api.sweep import checked_budget
    from ridgefuse.api.targets import offline_target
    from ridgefuse.api.variations import comparison
    from ridgefuse.report.analysis.compare import Comparison
    from ridgefuse.report.terminal.comparison import print_comparison

    specs, fusions, layouts, precisions = map(o.choices, (target, fusion, layout, precision))
    budget_ms, distinct = checked_budget(budget_ms), len({model.name for model in models}) == len(models)
    sources = {
        ((model.name if distinct else str(model)) * (len(models) > 1), size): o.read_source(
            model, shapes, dims, value, keep
        )
        for model in models
        for size, shapes, dims in o.sizes_to_try(shape, dim)
    }
    check_outputs([(html, PAGE)], o.files_read(sources.values(), *specs))
    if not fusion and all(len(values) == 1 for values in (sources, specs, layouts, precisions)):
        fusions = ["none", "rules", "auto"]
    options = [
        o.planning_options(f, lay, p, fast_math, assume=assume)
        for f, lay, p in product(fusions, layouts, precisions)
    ]
    targets = [offline_target(spec, device) for spec in specs]
    with progress_bar() as progress:
        compared = Comparison(list(comparison(sources, targets, options, progress)), budget_ms)
    if html:
        from ridgefuse.report.export.files import write_comparison_html

        write_comparison_html(compared, html)
    if json:
        show_json(compared.to_json())
    else:
        print_comparison(compared, console(), everything=everything)
