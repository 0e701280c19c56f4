"""The commands that compile a model: profile, compile, run and verify."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Option

from ridgefuse.cli import options as o
from ridgefuse.cli.outputs import ReportFiles
from ridgefuse.cli.streams import console, fail_on, progress_bar, say, show, show_json
from ridgefuse.errors import InputError
from ridgefuse.files.outputs import ARRAYS, BUNDLE, check_outputs


def profile(
    model: o.Runnable,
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
    runs: Annotated[int | None, Option("--runs", metavar="N", min=1, help="How many runs to time.")] = None,
    learn: Annotated[
        bool, Option("--learn", help="Add these times to the device's Target, and refit.")
    ] = False,
    timings: Annotated[
        o.File,
        Option("--timings", metavar="FILE.json", help="Show the runner's times of a bundle; use no device."),
    ] = None,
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
    """Show each kernel's predicted time beside its measured time."""
    from ridgefuse.api.limits import TimeLimits
    from ridgefuse.api.profile import check_learnable, full_report, learn_from, timed_elsewhere
    from ridgefuse.api.targets import named_target
    from ridgefuse.cli.request import Request
    from ridgefuse.report.terminal.reports import print_prediction

    request = Request.of(locals())
    files = ReportFiles(html, csv, trace, graph, roofline)
    if timings and not o.is_bundle(model):
        raise InputError(
            f"--timings are of a bundle, and {str(model)!r} is none. Give the one that was timed."
        )
    files.check(*request.files(), baseline, timings)
    limits = TimeLimits.read("measured_ms", max_ms, baseline, tolerance)
    if timings:
        others = {**vars(request), "model": None, "target": None, "inputs": None}
        others |= {"input": inputs, "runs": runs, "learn": learn, "gains": gains}
        if given := [name for name, value in others.items() if value]:
            raise InputError(f"the bundle has been timed already, so {o.flag(given[0])} does not apply")
        report = timed_elsewhere(model, timings, None if target is None else named_target(target))
    else:
        with progress_bar() as progress:
            opened, arrays = request.open(progress, calibrating=True)
            with opened:
                if learn and target is not None:
                    check_learnable(opened.target, opened._device)
                result = opened.profile(arrays, runs=runs, progress=progress)
                where = o.target_words(target, device)
                report = full_report(result, opened._variants, where, with_gains=gains or bool(html))
    document = report.to_json()
    failures = limits.failures(document)
    files.write(report)
    if learn:
        say("learned", learn_from(result, opened._device, target))
    if json:
        show_json(document)
    else:
        print_prediction(report, console(), all_kernels=all_kernels)
    fail_on(failures)


def compile_model(
    model: o.Model,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.rfz", help="The bundle to write.")],
    shape: o.Shapes = None,
    dim: o.Dims = None,
    value: o.Values = None,
    keep: o.Keep = None,
    image: Annotated[
        o.Texts,
        Option(
            "--image", metavar="NAME=rgba:1920x1080[:KEY=VALUE]", help="Take frames of bytes. Repeatable."
        ),
    ] = None,
    target: o.Targets = None,
    fusion: o.Fusion = None,
    layout: o.Layout = None,
    precision: o.Precision = None,
    fast_math: o.FastMath = False,
    fuse: o.Fuse = None,
    split: o.Split = None,
    max_memory: o.MaxMemory = None,
    device: o.Device = None,
    dump: o.Dump = None,
    json: o.Json = False,
) -> None:
    """Write a bundle: the plan, GLSL, SPIR-V and packed weights. With --target it needs no device."""
    from ridgefuse.cli.request import Request
    from ridgefuse.engine.bundle import write_bundle
    from ridgefuse.report.model import Report
    from ridgefuse.report.text import duration, interval, plural

    request, targets = Request.of(locals() | {"target": None}), o.choices(target)
    check_outputs([(output, BUNDLE)], [*request.files(), *o.files_read((), *targets)])
    plans = request.compiled(targets)
    write_bundle(plans, output)
    size_bytes = output.stat().st_size
    if json:
        listed = [{"target": each.target.name, "run_ms": each.prediction.run_ms} for each in plans]
        extras = {"bundle": str(output), "bundle_bytes": size_bytes, "plans": listed}
        show_json({**Report(plans[0].prediction).to_json(), **extras})
        return
    kernels = sum(len(plan.prediction.kernels) for plan in plans)
    show(f"Wrote {output}: {plural(kernels, 'kernel')}, {size_bytes:,} bytes")
    for plan in plans:
        prediction, rough = plan.prediction, "" if plan.target.calibrated else ", uncalibrated"
        show(
            f"Target: {plan.target.name}{rough} ({plan.target.device.identity.name})",
            f"Predicted: {duration(prediction.predicted_ms)}, likely {interval(prediction.interval_ms)}",
        )


def run(
    model: o.Runnable,
    inputs: o.Inputs = None,
    output: Annotated[o.File, Option("--output", "-o", metavar="OUT.npz", help="Write the outputs.")] = None,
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
    device: o.Device = None,
    dump: o.Dump = None,
    json: o.Json = False,
) -> None:
    """Run a model or a bundle once. Open dimensions are taken from the inputs."""
    from ridgefuse.cli.arrays import write_outputs
    from ridgefuse.cli.request import Request
    from ridgefuse.report.export.document import FORMAT

    request = Request.of(locals())
    check_outputs([(output, ARRAYS)], request.files())
    with progress_bar() as progress:
        opened, arrays = request.open(progress, calibrating=False)
    with opened:
        if output and output.suffix == ".npy" and len(opened._variants.fitting(arrays).manifest.outputs) != 1:
            raise InputError("the model has several outputs, and an .npy file holds one. Use -o OUT.npz")
        results = opened.run(arrays)
    if output:
        write_outputs(results, output)
    described = [{"name": name, "dtype": a.dtype.name, "shape": list(a.shape)} for name, a in results.items()]
    if json:
        used = {"name": opened.target.name, "calibrated": opened.target.calibrated}
        document = {"format": FORMAT, "device": opened.device, "target": used, "outputs": described}
        show_json({**document, "file": output and str(output)})
        return
    chosen = f", as planned for {opened.target.name}" if o.is_bundle(model) else ""
    show(
        f"Ran on {opened.device}{chosen}", *("  {name}: {dtype} {shape}".format(**each) for each in described)
    )
    show(f"Wrote {output}" if output else "To keep the outputs, add -o OUT.npz")


def verify(
    model: o.Runnable,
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
    reference: Annotated[
        o.File,
        Option("--reference", metavar="ORIGINAL.onnx", help="Give the error against this model instead."),
    ] = None,
    samples: Annotated[
        o.File, Option("--inputs", metavar="DIR", help="For --reference: one .npz file for each sample.")
    ] = None,
    all_layers: Annotated[bool, Option("--all", help="For --reference: list every layer.")] = False,
    tolerance: Annotated[
        float | None,
        Option(
            "--tolerance",
            metavar="ERROR",
            min=0,
            help="Relative L2. By default 1e-4, or 2e-2 in fp16, and none with --reference.",
        ),
    ] = None,
    seed: Annotated[int, Option("--seed", metavar="N", min=0, help="For the inputs that are made up.")] = 0,
    dump: o.Dump = None,
    json: o.Json = False,
) -> None:
    """Name the first kernel that differs from ONNX Runtime, or give the error against an original."""
    from ridgefuse.cli import verdict
    from ridgefuse.cli.reference import verify_against
    from ridgefuse.cli.request import Request
    from ridgefuse.measure.verify.kernels import verify as compare_with_reference
    from ridgefuse.measure.verify.reference import require_runtime
    from ridgefuse.runtime import open_device

    request = Request.of(locals())
    require_runtime()
    if reference or samples:
        verify_against(request, reference, samples, tolerance, all_layers=all_layers, json=json)
        return
    planned, arrays = request.planned()
    with progress_bar() as progress:
        result = compare_with_reference(
            open_device(device), planned, arrays, tolerance=tolerance, seed=seed, progress=progress
        )
    if json:
        show_json(verdict.to_json(result))
    else:
        show(*verdict.lines(result, model))
    fail_on(verdict.failures(result))
