"""`tune`, and where its winners are kept."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path

from ridgefuse.api.graph import Graph, ModelLike
from ridgefuse.api.planning import Plan, chosen_target, options_for, source_of
from ridgefuse.api.targets import DeviceLike, TargetLike, calibrated_target, notify
from ridgefuse.engine.arrays import Inputs, named_arrays
from ridgefuse.engine.compiled import plan_model
from ridgefuse.engine.source import Dims, Shapes, Source
from ridgefuse.errors import InputError
from ridgefuse.ir.types import Array
from ridgefuse.measure.results import Progress, silent
from ridgefuse.measure.tuning import tune as measured
from ridgefuse.passes.options import Options
from ridgefuse.runtime import Device, open_device
from ridgefuse.target.schema import Target
from ridgefuse.target.store import inheriting, save_target, saved_target, store_target, target_file


def tune(
    model: ModelLike | Graph | Plan,
    target: TargetLike | None = None,
    *,
    budget: float = 60,
    inputs: Inputs = None,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    device: DeviceLike = None,
) -> Target:
    """Measure the best few schedules of each kernel for `budget` seconds. The result holds the winners.

    They are also written, as they are found, to the file named as `target`, or with no `target` to the
    device's stored calibration. A Target given as an object is not stored. For other options, give a Plan.
    """
    check_budget(budget)
    source = source_of(model).bound(dims, shapes)
    arrays = named_arrays(source.file.inputs, inputs, complete=False)
    source = source.specialised(arrays, Source.checked)
    options = options_for(model, None, None, None, None, None)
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
    target = inheriting(target, saved_target(output))
    progress("planning", 0, 1)
    planned = plan_model(source, target, options)

    def keep(tuned: Target) -> None:
        if path := output or target_file(spec):
            save_target(tuned, path)
        elif not isinstance(spec, Target):
            store_target(tuned, inherit=False)

    keep(target)  # a place that cannot be written is refused before anything is measured
    return measured.tune(device, planned, arrays, budget_s=budget_s, most=most, keep=keep, progress=progress)


def wrong_candidates(result: measured.Tuning) -> list[str]:
    return [
        f"{kernel.name} gave other outputs as `{schedule}` than in its first choice, so that was not kept. "
        "Find out which is right: ridgefuse verify MODEL"
        for kernel in result.kernels
        for schedule in kernel.wrong
    ]
