"""The HTML pages. Each is one file that loads nothing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ridgefuse.engine.prediction import Decision
from ridgefuse.report import text
from ridgefuse.report.analysis import advice, breakdown, compare, decisions
from ridgefuse.report.analysis.facts import facts
from ridgefuse.report.analysis.rows import error
from ridgefuse.report.charts import plots
from ridgefuse.report.charts.chart import Chart
from ridgefuse.report.charts.svg import inline_svg
from ridgefuse.report.html.lanes import stations
from ridgefuse.report.model import Report
from ridgefuse.target.classes import DOTS, MATRICES, WORK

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
    helpers = (text.plural, text.scaled, text.share, advice.verdict, advice.next_step, error)
    made.globals |= {function.__name__: function for function in (*wording, *helpers)}
    made.globals["svg"] = lambda chart: Markup(inline_svg(chart))
    return made


def _printable(value: Any) -> Any:
    return text.visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def report_page(report: Report) -> str:
    prediction, rails = report.prediction, stations(report.prediction.kernels)
    return (
        environment()
        .get_template("report.html")
        .render(
            title=f"{prediction.model} on {text.target_label(prediction.target)}",
            options=text.options_label(prediction),
            report=report,
            total_ms=report.total_ms,
            facts=facts(report),
            operators=breakdown.leading(breakdown.by_operator(report), _SHARES),
            modules=breakdown.leading(breakdown.by_module(report, _SHARES), _SHARES),
            layers=breakdown.hottest(report, _LAYERS),
            roofline=plots.roofline_chart(report),
            accuracy=plots.accuracy_chart(report),
            stations=rails,
            lanes=1 + max((n for s in rails for n in (s.lane, *s.passing, *s.leaving)), default=0),
            ops={node.name: node.op for node in prediction.nodes},
            patterns=decisions.patterns(report),
            layouts=decisions.layout_patterns(report),
            kernel_decisions=_decisions_by_kernel(report),
            meanings=WORK | DOTS | MATRICES,
        )
    )


def _decisions_by_kernel(report: Report) -> list[list[Decision]]:
    """Those that made a kernel, and those that kept it from growing."""
    touching: defaultdict[str, dict[int, Decision]] = defaultdict(dict)
    for decision in report.prediction.decisions:
        for node in decision.nodes:
            touching[node][decision.id] = decision
    found = []
    for kernel in report.prediction.kernels:
        own = {number: d for node in kernel.nodes for number, d in touching[node].items()}
        found.append([own[number] for number in sorted(own)])
    return found


def comparison_page(rows: compare.Rows) -> str:
    models = dict.fromkeys(prediction.model for _, prediction in rows)
    return (
        environment()
        .get_template("comparison.html")
        .render(
            title=f"{text.listed(list(models), 3)}: a comparison",
            columns=compare.COLUMNS,
            cells=compare.comparison_cells(rows),
            notes=compare.comparison_notes(rows),
            chart=plots.comparison_chart(rows),
        )
    )


def charts_page(charts: Sequence[Chart]) -> str:
    return environment().get_template("charts.html").render(title="Ridgefuse charts", charts=charts)
