"""Measuring a Model, and the Profile that results."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from msgspec.structs import replace as changed

from ridgefuse.api.keeping import fitted_anew
from ridgefuse.api.targets import calibrated_target, notify
from ridgefuse.api.variations import with_variations
from ridgefuse.codegen.glsl.support import compilable
from ridgefuse.costmodel.timing import Unpriced
from ridgefuse.engine.arrays import Inputs, named_arrays
from ridgefuse.engine.bundle import read_bundle
from ridgefuse.engine.curves import interpolated, priced_on
from ridgefuse.engine.generation import Pricer
from ridgefuse.engine.planned import plan_model
from ridgefuse.engine.specialise import Variants
from ridgefuse.engine.times import as_executed, repriced
from ridgefuse.engine.variant import Variant
from ridgefuse.errors import InputError
from ridgefuse.measure.calibration.via_runner.files import read_timings
from ridgefuse.measure.results import Progress
from ridgefuse.passes.options import Options
from ridgefuse.report.model import Report
from ridgefuse.report.text import plural
from ridgefuse.runtime import Device
from ridgefuse.target.schema import Target
from ridgefuse.target.store import stored_path, target_file, update_target


class Profile:
    """Predicted beside measured times. Its attributes are the keys that `ridgefuse profile --json` prints."""

    predicted_ms: float
    measured_ms: float
    transfer_ms: float
    run_ms: float
    wall_ms: float
    drift: float
    target: SimpleNamespace
    kernels: list[SimpleNamespace]
    nodes: list[SimpleNamespace]
    unsupported: list[SimpleNamespace]
    warnings: list[str]

    def __init__(self, report: Report, target: Target) -> None:
        self._report, self._target = report, target
        for key, value in report.to_json().items():
            if key in ("kernels", "nodes", "unsupported"):
                value = [SimpleNamespace(**entry) for entry in value]
            setattr(self, key, SimpleNamespace(**value) if key == "target" else value)

    def to_json(self) -> dict[str, Any]:
        return self._report.to_json()

    def __str__(self) -> str:
        from rich.console import Console

        from ridgefuse.report.terminal.reports import print_prediction

        console = Console(color_system=None, force_jupyter=False)
        with console.capture() as captured:
            print_prediction(self._report, console)
        return captured.get()

    def __repr__(self) -> str:
        return (
            f"<Profile of {len(self.kernels)} kernels: "
            f"predicted {self.predicted_ms:.4g} ms, measured {self.measured_ms:.4g} ms>"
        )


def profile(
    variants: Variants,
    device: Device,
    inputs: Inputs,
    runs: int | None,
    progress: Progress,
    *,
    own_target: bool,
) -> Profile:
    """With `own_target`, the prediction is made with a calibration of the device itself."""
    from ridgefuse.measure.sizes import Profiler  # it needs scipy, which is slow to import

    if runs is not None and (not isinstance(runs, int) or runs < 1):
        raise InputError(f"runs must be a whole number from 1 up, but is {runs!r}")
    given = named_arrays(variants.specs, inputs, cut=variants.cut, complete=False)
    variant = variants.fitting(given)
    whole, target = variant.prediction, variant.target
    if own_target and not (target.calibrated and target.device.identity == device.identity):
        own = compilable(calibrated_target(device, progress))
        if variant.source is None:
            try:
                whole, target = priced_on(variant.compiled, own), own
            except Unpriced as error:
                notify(f"the bundle's own prediction is shown, since {error}")
        elif own != target:
            variants.retarget(own)
            variant = variants.fitting(given)
            whole, target = variant.prediction, own
    if whole.computed and variant.source and len(given) == len(variants.specs):
        variants.run(device, given, (), ())  # which finds room for the sizes that it computes
        variant = variants.latest()
        whole = variant.prediction
    shapes = {name: array.shape for name, array in given.items()} or variants.last_shapes
    sizes, profiler = (
        whole.sizes | variant.sizes_in(shapes),
        Profiler(device, variant, target, given, progress),
    )
    price = _pricer(variant, target, variants.options)
    prediction = whole if sizes == whole.sizes else price(sizes)
    plan, measurement = profiler.at(sizes | prediction.sizes, runs)
    if measurement.computed and variant.source:
        prediction = price(sizes | measurement.computed)
        prediction = changed(
            prediction, computed=tuple(changed(c, basis="observed") for c in prediction.computed)
        )
    prediction = changed(prediction, curves=whole.curves, splits=whole.splits, generation=whole.generation)
    measurement = changed(
        measurement, points=profiler.along(whole), turns=profiler.generating(whole.generation)
    )
    prediction = as_executed(prediction, measurement.executions, target)
    return Profile(Report(prediction, measurement, glsl=plan.glsl), target)


def _pricer(variant: Variant, target: Target, options: Options) -> Pricer:
    """Only Programs give exact counts, so the model is planned again, unless it is a bundle."""
    if (source := variant.source) is None:
        return lambda sizes: interpolated(variant.plan_at(sizes).prediction, sizes, target)
    planned = cache(lambda: plan_model(source, target, options, resident=variant.compiled.resident))
    following = {span.name for span in variant.prediction.dims if span.formula}
    return lambda sizes: planned().running({n: size for n, size in sizes.items() if n not in following})[1]


def timed_elsewhere(bundle: Path, timings: Path, target: Target | None) -> Report:
    """A bundle's prediction beside the runner's timings of it. With a `target`, it is priced on that."""
    from ridgefuse.measure.profile import summarised

    plans = read_bundle(bundle)
    command = shlex.join(["ridgefuse-run", "run", bundle.name, "--zeros", "--timings", timings.name])
    timed = read_timings(timings, bundle, [len(plan.image.manifest.dispatches) for plan in plans], command)
    compiled = plans[timed.plan]
    manifest, prediction = compiled.image.manifest, compiled.prediction
    if target:
        try:
            prediction = repriced(prediction, manifest, target)
        except Unpriced as error:
            raise InputError(f"the bundle cannot be priced on {target.name!r}, since {error}") from None
    if (sizes := prediction.sizes | timed.dimensions) != prediction.sizes:
        prediction = interpolated(prediction, sizes, target or compiled.target)
    used, device, remarks = target or compiled.target, timed.device.identity.name, []
    if used.device.identity.name != device:
        remarks.append(
            f"The prediction is for {used.device.identity.name}, and the times are of {device}. "
            "Give that device's calibration with --target."
        )
    elif used.calibrated:
        remarks.append("Drift was not measured, since the runner times only the model.")
        if (why := used.staleness(timed.device)) and not prediction.target.stale:
            prediction = changed(prediction, target=changed(prediction.target, stale=why))
    measurement = summarised(device, timed.dispatch_ms, timed.plain_wall_ms, timed.clock, remarks=remarks)
    return Report(prediction, measurement, glsl=compiled.image.glsl)


def full_report(result: Profile, variants: Variants, where: Sequence[str], *, with_gains: bool) -> Report:
    """With what only planning again can tell, unless the model is a bundle."""
    report, source = result._report, variants.latest().source
    if source is None:
        return report
    return with_variations(report, source, result._target, variants.options, where, gains=with_gains)


def check_learnable(target: Target, device: Device) -> None:
    if not target.calibrated or target.device.identity != device.identity:
        raise InputError(
            f"--learn refines a calibration of {device.identity.name} on this driver, "
            f"and the target {target.name!r} is not one. Make one: ridgefuse calibrate"
        )


def learn_from(result: Profile, device: Device, spec: str | None) -> str:
    """Refit the profile's Target, and put it back where `spec` found it. Says what was done."""
    from ridgefuse.measure.calibration.driver import learn

    prediction, measurement, path = result._report.prediction, result._report.measurement, target_file(spec)

    def change(now: Target | None) -> Target:
        assert measurement
        # The profile's own copy is older than the file, if that was tuned meanwhile or the model is a bundle.
        known = now or result._target
        check_learnable(known, device)
        return fitted_anew(known, lambda current: learn(current, prediction, measurement))

    check_learnable(result._target, device)
    update_target(result._target, path, change)
    path = path or stored_path(result._target)
    return f"the times of {plural(len(result.kernels), 'kernel')} were added to {path}"
