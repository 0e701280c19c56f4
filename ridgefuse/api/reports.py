"""The Reports that commands print."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from ridgefuse.api.targets import DeviceLike, TargetLike, notify, offline_target
from ridgefuse.api.variations import with_variations
from ridgefuse.costmodel.timing import Unpriced
from ridgefuse.engine.bundle import read_bundle
from ridgefuse.engine.choice import by_target, chosen_for
from ridgefuse.engine.curves import priced_on
from ridgefuse.engine.planned import Planned, plan_model
from ridgefuse.engine.source import Source
from ridgefuse.errors import DeviceError, InputError
from ridgefuse.measure.results import Progress
from ridgefuse.passes.options import Options
from ridgefuse.report.analysis.decisions import matching_nodes
from ridgefuse.report.model import Report
from ridgefuse.runtime import Device
from ridgefuse.target.schema import Target


def offline_plan(
    source: Source, target: TargetLike | None, device: DeviceLike, options: Options, dump: Path | None
) -> Planned:
    """Unsupported nodes are left out, and named."""
    if refusal := source.partial.refusal:
        notify(f"the total is partial, since {refusal}")
    return plan_model(source, offline_target(target, device), options, partial=True, dump=dump)


def offline_report(planned: Planned, where: Sequence[str], *, with_gains: bool, with_glsl: bool) -> Report:
    """Gains plan the model several times more."""
    report = Report(planned.with_curves, glsl=planned.glsl() if with_glsl else ())
    plan = planned.plan
    return with_variations(report, planned.source, plan.target, plan.options, where, gains=with_gains)


def bundle_report(path: Path, target: Target | None) -> Report:
    """Of the plan that the target's device would run, priced there. With none, as the bundle stores it."""
    plans = read_bundle(path)
    try:
        compiled = chosen_for(plans, target.device) if target else by_target(plans)[0]
        prediction = compiled.prediction
        if target and target != compiled.target:
            prediction = priced_on(compiled, target)
    except DeviceError as error:
        raise InputError(str(error)) from None
    except Unpriced as error:
        raise InputError(f"the bundle cannot be priced on that target, since {error}") from None
    return Report(prediction, glsl=compiled.image.glsl)


def about_node(report: Report, node: str | None) -> Report:
    """With only the decisions on nodes whose names match."""
    if node is None:
        return report
    prediction = report.prediction
    names = set(matching_nodes(prediction, node))
    decisions = tuple(decision for decision in prediction.decisions if names.intersection(decision.nodes))
    layouts = tuple(layout for layout in prediction.layouts if names.intersection(layout.nodes))
    algorithms = tuple(
        each for each in prediction.algorithms if not each.nodes or names.intersection(each.nodes)
    )
    kept = structs.replace(prediction, decisions=decisions, layouts=layouts, algorithms=algorithms)
    return replace(report, prediction=kept)


def with_measured_decisions(report: Report, planned: Planned, device: Device, progress: Progress) -> Report:
    from ridgefuse.measure.decisions import measure_decisions

    ids = {decision.id for decision in report.prediction.decisions}
    return replace(report, measured_decisions=measure_decisions(device, planned.plan, progress, ids))
