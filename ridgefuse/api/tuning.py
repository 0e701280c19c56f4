"""`tune`, and where its winners are kept."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path

from ridgefuse.api.graph import Graph, ModelLike
from ridgefuse.api.keeping import keep_calibration, keep_results
from ridgefuse.api.planning import Plan, chosen_target, options_for, source_of
from ridgefuse.api.targets import DeviceLike, TargetLike, calibrated_target, notify
from ridgefuse.engine.arrays import Inputs, named_arrays
from ridgefuse.engine.planned import plan_model
from ridgefuse.engine.source import Dims, Outputs, Shapes, Source, Values
from ridgefuse.errors import InputError
from ridgefuse.ir.types import Array
from ridgefuse.measure.results import Progress, silent
from ridgefuse.measure.tuning import tune as measured
from ridgefuse.passes.options import Options
from ridgefuse.runtime import Device, open_device
from ridgefuse.target.schema import Target, Winner
from ridgefuse.target.store import target_file


def tune(
    model: ModelLike | Graph | Plan,
    target: TargetLike | None = None,
    *,
    budget: float = 60,
    inputs: Inputs = None,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    values: Values | None = None,
    outputs: Outputs | None = None,
    device: DeviceLike = None,
    fast_math: bool | None = None,
) -> Target:
    """Measure the best few schedules of each kernel for `budget` seconds. The result holds the winners.

    They are also written, as they are found, to the file named as `target`, or with no `target` to the
    device's stored calibration. A Target given as an object is not stored. For other options, give a Plan.
    """
    check_budget(budget)
    source = source_of(model).bound(dims, shapes).cut(values, outputs)
    arrays = named_arrays(source.file.inputs, inputs, cut=source.file.cut, complete=False)
    source = source.specialised(arrays, Source.checked)
    options = options_for(model, fast_math=fast_math)
    spec = chosen_target(model, None) if target is None else target
    result = tune_source(source, arrays, options, spec, open_device(device), budget)
    for line in wrong_candidates(result):
        notify(line)
    return result.target


def check_budget(budget: object) -> None:
    if isinstance(budget, bool) or not isinstance(budget, int | float) or not 0 < budget < math.inf:
        raise InputError(f"the budget must be a positive number of seconds, but is {budget!r}")


def tune_source(
    source: Source,
    arrays: Mapping[str, Array],
    options: Options,
    spec: TargetLike | None,
    device: Device,
    budget_s: float,
    *,
    most: int = measured.CANDIDATES,
    output: Path | None = None,
    progress: Progress = silent,
) -> measured.Tuning:
    """Winners go to `output` if there is one, and else to where `spec` found the Target."""
    target = chosen_target(None, spec) or calibrated_target(device, progress)
    if not target.calibrated or target.device.identity != device.identity:
        raise InputError(
            f"the target {target.name!r} is not a calibration of {device.identity.name} on this driver, "
            "so winners measured here do not belong in it. Make one: ridgefuse calibrate"
        )
    path = output or target_file(spec)

    def keep(results: Mapping[str, Winner | None]) -> Target:
        return keep_results(target, results, path) if path or not isinstance(spec, Target) else target

    # A place that cannot be written is refused before anything is measured.
    target = keep_calibration(target, output) if output else keep({})
    progress("planning", 0, 1)
    planned = plan_model(source, target, options)
    return measured.tune(device, planned, arrays, budget_s=budget_s, most=most, keep=keep, progress=progress)


def wrong_candidates(result: measured.Tuning) -> list[str]:
    return [
        f"{kernel.name} gave other outputs as `{schedule}` than in its first choice, so that was not kept. "
        "Find out which is right: ridgefuse verify MODEL"
        for kernel in result.kernels
        for schedule in kernel.wrong
    ]
