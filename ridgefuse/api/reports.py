"""The Reports that commands print."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from msgspec import structs

from ridgefuse.api.targets import DeviceLike, TargetLike, notify, offline_target
from ridgefuse.api.variations import gains, unforced
from ridgefuse.engine.compiled import Planned, plan_model
from ridgefuse.engine.source import Source
from ridgefuse.measure.results import Progress
from ridgefuse.passes.options import Options
from ridgefuse.report.analysis.decisions import matching_nodes
from ridgefuse.report.model import Report
from ridgefuse.runtime import Device


def offline_plan(
    source: Source, target: TargetLike | None, device: DeviceLike, options: Options, dump: Path | None
) -> Planned:
    """Unsupported nodes are left out, and named."""
    if refusal := source.partial.refusal:
        notify(f"the total is partial, since {refusal}")
    return plan_model(source, offline_target(target, device), options, partial=True, dump=dump)


def offline_report(planned: Planned, *, with_gains: bool, with_glsl: bool) -> Report:
    """Gains plan the model several times more."""
    how = planned.source, planned.plan.target, planned.plan.options
    return Report(
        planned.prediction,
        glsl=planned.glsl() if with_glsl else (),
        baseline=unforced(*how),
        gains=gains(planned.prediction, *how) if with_gains else (),
    )


def about_node(report: Report, node: str | None) -> Report:
    """With only the decisions on nodes whose names match."""
    if node is None:
        return report
    prediction = report.prediction
    names = set(matching_nodes(prediction, node))
    decisions = tuple(decision for decision in prediction.decisions if names.intersection(decision.nodes))
    layouts = tuple(layout for layout in prediction.layouts if names.intersection(layout.nodes))
    return replace(report, prediction=structs.replace(prediction, decisions=decisions, layouts=layouts))


def with_measured_decisions(report: Report, planned: Planned, device: Device, progress: Progress) -> Report:
    from ridgefuse.measure.decisions import measure_decisions

    ids = {decision.id for decision in report.prediction.decisions}
    return replace(report, measured_decisions=measure_decisions(device, planned.plan, progress, ids))
