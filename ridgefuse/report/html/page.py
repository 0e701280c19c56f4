"""The HTML pages. Each is one file that loads nothing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ridgefuse.report import text
from ridgefuse.report.analysis import advice, breakdown, decisions, summary, verdicts
from ridgefuse.report.analysis.compare import Comparison
from ridgefuse.report.analysis.facts import facts, taken
from ridgefuse.report.analysis.rows import error
from ridgefuse.report.analysis.sizes import size_tables
from ridgefuse.report.charts import plots, rooflines
from ridgefuse.report.charts.chart import Chart
from ridgefuse.report.charts.svg import inline_svg
from ridgefuse.report.html.lanes import stations
from ridgefuse.report.model import Report
from ridgefuse.target.classes import DOTS, HALVES, MATRICES, STARTS, WAITS, WORK

_SHARES = 10
_LAYERS = 6


@cache
def environment() -> Environment:
    made = Environment(
        loader=PackageLoader("ridgefuse.report.html"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    wording = (text.change, text.duration, text.figure, text.interval, text.listed, text.percent)
    helpers = (text.plural, text.scaled, text.share, verdicts.verdict, verdicts.level_name, error)
    readings = (advice.next_step, advice.beyond_roof, decisions.outcome, decisions.sides, taken)
    made.globals |= {function.__name__: function for function in (*wording, *helpers, *readings)}
    made.globals["svg"] = lambda chart: Markup(inline_svg(chart))
    return made


def _printable(value: Any) -> Any:
    return text.visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def report_page(report: Report) -> str:
    prediction, rails = report.prediction, stations(report.prediction.kernels)
    own_decisions = decisions.by_kernel(prediction)
    kernel_names = defaultdict(list)
    for kernel, own in zip(prediction.kernels, own_decisions, strict=True):
        for decision in own:
            kernel_names[decision.id].append(kernel.name)
    homes = {node.name: node.kernels for node in prediction.nodes}
    return (
        environment()
        .get_template("report.html")
        .render(
            title=f"{prediction.model} on {text.target_label(prediction.target)}",
            options=text.options_label(prediction),
            report=report,
            total_ms=report.total_ms,
            lead=summary.lead(report),
            facts=facts(report),
            verdicts=summary.by_verdict(report),
            operators=breakdown.leading(breakdown.by_operator(report), _SHARES),
            modules=breakdown.leading(breakdown.by_module(report, _SHARES), _SHARES),
            layers=breakdown.hottest(report, _LAYERS),
            layer_of={row.number: layer for layer in breakdown.layers(report) for row in layer.rows},
            plotted={layer.first.number for layer in rooflines.plottable(report)},
            steps=list(advice.steps(report)),
            no_gain=advice.no_gain(report),
            roofline=rooflines.roofline_chart(report),
            limits={
                n: words
                for n, words in verdicts.LIMITS.items()
                if any(r.limit.name == n for r in report.rows)
            },
            accuracy=plots.accuracy_chart(report),
            sizes=list(zip(size_tables(report), plots.size_charts(report), strict=True)),
            stations=rails,
            lanes=1 + max((n for s in rails for n in (s.lane, *s.passing, *s.leaving)), default=0),
            ops={node.name: node.op for node in prediction.nodes},
            patterns=[
                (pattern, list(dict.fromkeys(name for d in pattern.decisions for name in kernel_names[d.id])))
                for pattern in decisions.patterns(report)
            ],
            algorithms=[
                (pattern, [name for node in pattern.nodes for name in homes[node]])
                for pattern in decisions.algorithm_patterns(report)
            ],
            layouts=decisions.layout_patterns(report),
            kernel_decisions=own_decisions,
            meanings=WORK | DOTS | HALVES | MATRICES | WAITS | STARTS,
        )
    )


def comparison_page(comparison: Comparison) -> str:
    models = dict.fromkeys(variant.prediction.model for variant in comparison.variants)
    return (
        environment()
        .get_template("comparison.html")
        .render(
            title=f"{text.listed(list(models), 3)}: a comparison",
            comparison=comparison,
            charts=[rooflines.comparison_chart(comparison, variants) for _, variants in comparison.groups],
        )
    )


def charts_page(charts: Sequence[Chart]) -> str:
    return environment().get_template("charts.html").render(title="Ridgefuse charts", charts=charts)
