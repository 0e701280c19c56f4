"""What `predict` and `profile` print."""

from __future__ import annotations

from collections.abc import Sequence

from rich.console import Console

from ridgefuse.report.analysis.advice import beyond_roof, next_step, no_gain, steps
from ridgefuse.report.analysis.breakdown import NO_MODULE, Layer, by_module, by_operator, hottest, leading
from ridgefuse.report.analysis.facts import facts
from ridgefuse.report.analysis.rows import error
from ridgefuse.report.analysis.sizes import size_tables
from ridgefuse.report.analysis.summary import by_verdict, lead
from ridgefuse.report.analysis.verdicts import verdict
from ridgefuse.report.model import Report
from ridgefuse.report.terminal.cells import fitting, heading, line, shortened, show, shown_of, table, text
from ridgefuse.report.text import (
    change,
    duration,
    listed,
    options_label,
    percent,
    plural,
    share,
    target_label,
)

# What fits on one screen.
_SMALL_MODEL_KERNELS = 10
_SHARES = 5
_LAYERS = 4
_UNSUPPORTED = 5


def print_prediction(report: Report, console: Console, *, all_kernels: bool = False) -> None:
    """With measured times beside the predicted ones, if the report has a measurement."""
    everything = all_kernels or len(report.rows) <= _SMALL_MODEL_KERNELS
    print_head(report, console)
    for each in size_tables(report):
        heading(console, each.title, each.note)
        show(console, table(each.headers, each.rows, "r" * len(each.headers)))
    if report.prediction.curves or report.prediction.generation:
        console.print()
    if report.rows:
        _print_verdicts(report, console)
        _print_shares(report, console)
        _print_kernels(report, console, everything)
    _print_steps(report, console)
    print_warnings(report, console, all_kernels)


def print_head(report: Report, console: Console, labels: Sequence[str] | None = None) -> None:
    prediction, measurement = report.prediction, report.measurement
    label = target_label(prediction.target)
    device = measurement.device if measurement and measurement.device != prediction.target.name else None
    line(console, f"{prediction.model} on {device or label}", "bold")
    hint = "; --gains prices others" * bool(report.arguments and not (report.gains or labels))
    line(console, (f"target {label}, " if device else "") + options_label(prediction) + hint, "dim")
    if not labels and (sentence := lead(report)):
        line(console, sentence, "bold")
    rows = (
        (name, text(value, "bold"), note)
        for name, value, note in facts(report)
        if not labels or name in labels
    )
    show(console, table((), rows, "lrl"))


def _print_verdicts(report: Report, console: Console) -> None:
    rows = (
        (
            f"{bound.capitalize()} bound",
            duration(ms),
            percent(share(ms, report.total_ms)),
            text(limits, "dim"),
        )
        for bound, ms, limits in by_verdict(report)
    )
    show(console, table((), rows, "lrrl"))


def _print_steps(report: Report, console: Console) -> None:
    found, rest = list(steps(report)), no_gain(report)
    if report.gains:
        heading(console, "Next steps", "predicted")
    elif found:
        console.print()
    for finding, command in found:
        line(console, finding)
        if command:
            console.print(text(f"  {command}", "cyan"), soft_wrap=True)  # on one line, to be copied
    if rest:
        line(console, rest, "dim")


def _print_shares(report: Report, console: Console) -> None:
    sides = {"Operator": by_operator(report), "Module": by_module(report, _SHARES)}
    if [name for name, _ in sides["Module"]] == [NO_MODULE]:
        del sides["Module"]
    # The module's name gets what the operator's and the four columns of figures leave.
    longest = min(max((len(name) for name, _ in leading(sides["Operator"], _SHARES)), default=0), 18)
    widths = {"Operator": 18, "Module": max(console.width - 35 - max(longest, len("Operator")), 12)}
    columns = [
        [
            (shortened(name, widths[title]), duration(ms), percent(share(ms, report.total_ms)))
            for name, ms in leading(shares, _SHARES)
        ]
        for title, shares in sides.items()
    ]
    rows = (
        [cell for column in columns for cell in (column[n] if n < len(column) else ("", "", ""))]
        for n in range(max(map(len, columns)))
    )
    headers = [header for title in sides for header in (title, "time", "")]
    console.print()
    show(console, table(headers, rows, "lrr" * len(sides)))


def _print_kernels(report: Report, console: Console, everything: bool) -> None:
    shown = [Layer((row,)) for row in report.rows] if everything else hottest(report, _LAYERS)
    measurement, total_ms = report.measurement, report.total_ms
    headers = ["predicted", *(["measured", "error"] if measurement else []), "share"]
    room = max(min(console.width, 100) - 11 * len(headers), 12)

    def row(name: str, figures: Sequence[str]) -> str:
        return f"{shortened(name, room):<{room}}" + "".join(f"{cell:>11}" for cell in figures)

    console.print()
    line(console, row("Kernels" if everything else "Slowest kernels", headers), "bold")
    for layer in shown:
        kernel, figures = layer.first.kernel, [duration(layer.predicted_ms)]
        if measurement:
            figures += [duration(layer.ms, layer.first.spread), change(error(layer.predicted_ms, layer.ms))]
        line(console, row(layer.title, [*figures, percent(share(layer.ms, total_ms))]), "cyan")
        if layer.nodes:
            nodes = listed(layer.nodes) if everything else fitting(layer.nodes, console.width - 2)
            line(console, nodes, "dim", indent=2)
        if kernel.algorithm:
            line(console, f"{kernel.layer}  {kernel.algorithm}".lstrip(), "dim", indent=2)
        line(console, verdict(kernel, layer.first.limit, layer.roof_percent), indent=2)
        if round(layer.roof_percent or 0) > 100 and (why := beyond_roof(report, layer.first)):
            line(console, why, "dim", indent=2)
        line(console, next_step(report, layer), indent=2)
    if others := len(report.rows) - sum(len(layer.rows) for layer in shown):
        rest = percent(max(1 - share(sum(layer.ms for layer in shown), total_ms), 0))
        line(console, f"The other {rest} is in {plural(others, 'kernel')}; --all lists them.", "dim")


def print_warnings(report: Report, console: Console, everything: bool) -> None:
    unsupported = report.prediction.unsupported
    if unsupported:
        shown = unsupported if everything else unsupported[:_UNSUPPORTED]
        heading(console, "Unsupported nodes", shown_of(len(shown), len(unsupported), "node"))
        for node in shown:
            line(console, f"{node.name} ({node.op}): {node.reason}", indent=2)
    if report.warnings:
        console.print()
    for warning in report.warnings:
        line(console, f"warning: {warning}", "yellow")
