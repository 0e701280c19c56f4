"""Registers and spills of the kernels planned for a built-in target, as a driver's compiler reports them.

    scripts/radeon python -m benchmarks registers resnet18 minilm

That script has Mesa offer a Radeon that compiles for real and runs nothing, so no GPU is needed.
"""

import argparse
import statistics
import sys
from collections.abc import Sequence
from typing import Any

from scipy.stats import kendalltau

from benchmarks.common import (
    add_model_arguments,
    chosen_models,
    output_file,
    print_table,
    progress,
    write_json,
)
from models.catalog import Entry
from ridgefuse.engine.assemble import assemble
from ridgefuse.errors import DeviceError, RidgefuseError
from ridgefuse.importer import import_model, read_model
from ridgefuse.passes.options import Options
from ridgefuse.passes.pipeline import make_plan
from ridgefuse.runtime import Device, open_device
from ridgefuse.target.schema import Target
from ridgefuse.target.store import resolve_target


def compiled_kernels(entry: Entry, target: Target, device: Device, precision: str) -> list[dict[str, Any]]:
    """One record for each distinct shader of the model's plan."""
    graph = import_model(read_model(entry.path), dims=entry.dims).graph
    plan = make_plan(graph, target, Options(precision=precision))
    image = assemble(plan, [f"kernel{number}" for number in range(len(plan.kernels))]).image()
    reported = device.statistics(image)
    if not reported or not any("registers" in shader for shader in reported):
        raise DeviceError(f"{device.identity.name} reports no registers. See --help for a device that does")
    pairs = zip(image.manifest.dispatches, plan.kernels, strict=True)
    choices = {dispatch.shader: kernel.choice for dispatch, kernel in pairs}
    return [
        {
            "schedule": str(choice.schedule),
            "estimated": choice.counts.registers,
            "registers": reported[shader]["registers"],
            "spills": reported[shader].get("spills", 0),
            "reported": reported[shader],
        }
        for shader, choice in choices.items()
    ]


def summary(name: str, kernels: Sequence[dict[str, Any]]) -> list[str]:
    ours, theirs = ([kernel[key] for kernel in kernels] for key in ("estimated", "registers"))
    ratios = [estimate / count for estimate, count in zip(ours, theirs, strict=True)]
    return [
        name,
        str(len(kernels)),
        str(sum(kernel["spills"] > 0 for kernel in kernels)),
        f"{max(ours)} / {max(theirs)}",
        f"{statistics.median(ratios):.2f}",
        f"{min(ratios):.2f}–{max(ratios):.2f}",
        f"{kendalltau(ours, theirs).statistic:.2f}",
    ]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_model_arguments(parser)
    parser.add_argument("--target", default="rx7900xtx", help="default: %(default)s")
    parser.add_argument("--precision", choices=("fp32", "fp16"), default="fp32")
    parser.add_argument("--json", type=output_file, metavar="FILE", help="every kernel's figures")
    options = parser.parse_args(arguments)
    results = {}
    try:
        entries, target = chosen_models(parser, options.models), resolve_target(options.target)
        device = open_device()
        for entry in entries:
            progress(f"{entry.name}: planning and compiling")
            results[entry.name] = compiled_kernels(entry, target, device, options.precision)
    except RidgefuseError as error:
        progress(f"error: {error}")
        return error.exit_code
    print_table(
        f"Planned for {target.name}, compiled by {device.identity.name}, {device.identity.driver_version}",
        ["model", "shaders", "with spills", "most: ours / driver's", "median ours ÷ driver's", "range", "τ"],
        [summary(name, kernels) for name, kernels in results.items()],
    )
    if options.json:
        write_json(options.json, results)
    return 1 if any(kernel["spills"] for kernels in results.values() for kernel in kernels) else 0


if __name__ == "__main__":
    sys.exit(main())
