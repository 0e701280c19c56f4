"""What `predict`, `profile`, `explain` and `compare` print."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from ridgefuse.engine.prediction import Prediction
from ridgefuse.report.analysis.advice import next_step, verdict
from ridgefuse.report.analysis.breakdown import NO_MODULE, Layer, by_module, by_operator, hottest, leading
from ridgefuse.report.analysis.compare import COLUMNS, comparison_cells, comparison_notes
from ridgefuse.report.analysis.decisions import Pattern, layout_patterns, matching_nodes, patterns
from ridgefuse.report.analysis.facts import facts
from ridgefuse.report.analysis.rows import error
from ridgefuse.report.model import Report
from ridgefuse.report.terminal.cells import fitting, heading, line, shortened, show, table, text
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
_PATTERNS = {"fused": 5, "kept apart": 3, "illegal": 3}
_LAYOUTS = 3
_UNSUPPORTED = 5


def print_prediction(report: Report, console: Console, *, all_kernels: bool = False) -> None:
    """With measured times beside the predicted ones, if the report has a measurement."""
    everything = all_kernels or len(report.rows) <= _SMALL_MODEL_KERNELS
    _print_head(report, console)
    if report.rows:
        _print_shares(report, console)
        _print_kernels(report, console, everything)
    if report.gains:
        total_ms = report.prediction.predicted_ms
        gains = (
            (g.name, duration(g.predicted_ms), change(error(g.predicted_ms, total_ms)), text(g.how, "dim"))
            for g in report.gains
        )
        heading(console, "What a change would gain", "predicted")
        show(console, table((), gains, "lrrl"))
    _print_warnings(report, console, all_kernels)


def _print_head(report: Report, console: Console, labels: Sequence[str] | None = None) -> None:
    prediction, measurement = report.prediction, report.measurement
    label = target_label(prediction.target)
    device = measurement.device if measurement and measurement.device != prediction.target.name else None
    line(console, f"{prediction.model} on {device or label}", "bold")
    line(console, (f"target {label}, " if device else "") + options_label(prediction), "dim")
    rows = (
        (name, text(value, "bold"), note)
        for name, value, note in facts(report)
        if not labels or name in labels
    )
    show(console, table((), rows, "lrl"))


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
            figures += [duration(layer.ms), change(error(layer.predicted_ms, layer.ms))]
        name = kernel.name + (f" ×{len(layer.rows)}" if len(layer.rows) > 1 else "")
        line(console, row(name, [*figures, percent(share(layer.ms, total_ms))]), "cyan")
        if layer.nodes:
            nodes = listed(layer.nodes) if everything else fitting(layer.nodes, console.width - 2)
            line(console, nodes, "dim", indent=2)
        line(
            console,
            f"{verdict(kernel, layer.roof_percent)}: {next_step(kernel, layer.roof_percent)}",
            indent=2,
        )
    if others := len(report.rows) - sum(len(layer.rows) for layer in shown):
        rest = percent(max(1 - share(sum(layer.ms for layer in shown), total_ms), 0))
        line(console, f"The other {rest} is in {plural(others, 'kernel')}; --all lists them.", "dim")


def _print_warnings(report: Report, console: Console, everything: bool) -> None:
    unsupported = report.prediction.unsupported
    if unsupported:
        shown = unsupported if everything else unsupported[:_UNSUPPORTED]
        heading(console, "Unsupported nodes", _shown_of(len(shown), len(unsupported), "node"))
        for node in shown:
            line(console, f"{node.name} ({node.op}): {node.reason}", indent=2)
    if report.warnings:
        console.print()
    for warning in report.warnings:
        line(console, f"warning: {warning}", "yellow")


def _shown_of(shown: int, total: int, noun: str) -> str:
    return f"{shown} of {plural(total, noun)}; --all lists the rest" if shown < total else ""


def print_explanation(
    report: Report, console: Console, *, node: str | None = None, everything: bool = False
) -> None:
    nodes = None if node is None else matching_nodes(report.prediction, node)
    found = patterns(report, nodes)
    detailed = everything or nodes is not None
    complete = detailed or len(found) <= sum(_PATTERNS.values())
    _print_head(report, console, ("Predicted", "What-if", "Measured", "Work"))
    counts = Counter(pattern.outcome for pattern in found for _ in pattern.decisions)
    fragile = sum(decision.fragile for pattern in found for decision in pattern.decisions)
    about = "" if node is None else f" about {node}"
    tally = ", ".join(f"{counts[outcome]} {outcome}" for outcome in _PATTERNS if counts[outcome])
    line(console, f"{plural(counts.total(), 'fusion decision')}{about}" + (f": {tally}" if tally else ""))
    if fragile:
        line(console, f"{fragile} fragile: the other side would win if a roof moved by 30%", "yellow")
    for outcome, most in _PATTERNS.items():
        same = [pattern for pattern in found if pattern.outcome == outcome]
        # What the user forced is what they came to see, however little it saves.
        asked = bool(report.prediction.options.get("fuse") or report.prediction.options.get("split"))
        shown = [p for n, p in enumerate(same) if complete or n < most or (asked and p.first.forced)]
        if shown:
            heading(console, outcome.capitalize(), _shown_of(len(shown), len(same), "pattern"))
        for pattern in shown:
            _print_pattern(pattern, console, detailed)
    _print_layouts(report, console, nodes, detailed)
    _print_warnings(report, console, everything)


def _print_pattern(pattern: Pattern, console: Console, everything: bool) -> None:
    first, repeats = pattern.first, len(pattern.decisions)
    title = text(f"{pattern.title} ({first.kind})" + (f" ×{repeats}" if repeats > 1 else ""), "cyan")
    if first.fused_ms is not None:
        title.append(
            f"  {'saves' if pattern.saved_ms >= 0 else 'costs'} {duration(abs(pattern.saved_ms))}", "bold"
        )
    for flag in pattern.flags:
        title.append(f"  {flag}", "yellow")
    line(console, title)
    if everything:
        for decision in pattern.decisions:
            line(console, f"#{decision.id} {listed(decision.nodes)}", "dim", indent=2)
    else:
        line(console, fitting(first.nodes, console.width - 2), "dim", indent=2)
    if first.fused_ms is not None:
        sides = f"{duration(first.apart_ms)} apart, {duration(first.fused_ms)} fused"
        line(console, f"{'each ' * (repeats > 1)}{sides}; {pattern.traffic}", indent=2)
    if everything or first.forced or first.fused_ms is None:
        line(console, first.reason, indent=2)
    if pattern.finding:
        line(console, f"measured {pattern.finding}", indent=2)


def _print_layouts(report: Report, console: Console, nodes: set[str] | None, everything: bool) -> None:
    found = layout_patterns(report, nodes)
    if not found:
        return
    shown = found if everything else found[:_LAYOUTS]
    heading(console, "Layouts", _shown_of(len(shown), len(found), "pattern"))
    layouts = [layout for pattern in found for layout in pattern.layouts]
    conversions = plural(sum(layout.conversion for layout in layouts), "conversion kernel")
    line(
        console, f"{plural(len(layouts), 'tensor')}, {conversions}. Times are of the kernels that touch each."
    )
    for pattern in shown:
        tensors = [layout.tensor for layout in pattern.layouts]
        start = f"{'converted to' if pattern.first.conversion else 'stored as'} {pattern.first.chosen}: "
        names = listed(tensors) if everything else fitting(tensors, console.width - len(start))
        line(console, Text.assemble(text(start, "cyan"), text(names, "dim")))
        if pattern.options:
            line(console, pattern.options, indent=2)


def print_comparison(rows: Sequence[tuple[str, Prediction]], console: Console) -> None:
    cells = comparison_cells(rows)
    show(console, table(("", *COLUMNS), cells, "l" + "r" * len(COLUMNS)))
    for note in comparison_notes(rows):
        line(console, note, "dim")
