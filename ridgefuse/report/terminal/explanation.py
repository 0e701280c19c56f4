"""What `explain` prints."""

from __future__ import annotations

from collections import Counter

from rich.console import Console
from rich.text import Text

from ridgefuse.report.analysis.decisions import (
    Pattern,
    algorithm_patterns,
    layout_patterns,
    matching_nodes,
    patterns,
    sides,
)
from ridgefuse.report.model import Report
from ridgefuse.report.terminal.cells import fitting, heading, line, shown_of, text
from ridgefuse.report.terminal.reports import print_head, print_warnings
from ridgefuse.report.text import duration, listed, plural

# What fits on one screen.
_PATTERNS = {"fused": 5, "kept apart": 3, "illegal": 3}
_ALGORITHMS = 4
_LAYOUTS = 3


def print_explanation(
    report: Report, console: Console, *, node: str | None = None, everything: bool = False
) -> None:
    nodes = None if node is None else matching_nodes(report.prediction, node)
    found = patterns(report, nodes)
    detailed = everything or nodes is not None
    complete = detailed or len(found) <= sum(_PATTERNS.values())
    print_head(report, console, ("Predicted", "What-if", "Measured", "Control flow", "Peak memory", "Work"))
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
            heading(console, outcome.capitalize(), shown_of(len(shown), len(same), "pattern"))
        for pattern in shown:
            _print_pattern(pattern, console, detailed)
    _print_algorithms(report, console, nodes, detailed)
    _print_layouts(report, console, nodes, detailed)
    print_warnings(report, console, everything)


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
            line(console, f"#{decision.id} {' → '.join(sides(decision, most=None))}", "dim", indent=2)
    else:
        line(console, fitting(first.nodes, console.width - 2), "dim", indent=2)
    if first.fused_ms is not None:
        times = f"{duration(first.apart_ms)} apart, {duration(first.fused_ms)} fused"
        line(console, f"{'each ' * (repeats > 1)}{times}; {pattern.traffic}", indent=2)
    if everything or first.forced or first.fused_ms is None:
        line(console, first.reason, indent=2)
    if pattern.finding:
        line(console, f"measured {pattern.finding}", indent=2)


def _print_layouts(report: Report, console: Console, nodes: set[str] | None, everything: bool) -> None:
    found = layout_patterns(report, nodes)
    if not found:
        return
    shown = found if everything else found[:_LAYOUTS]
    heading(console, "Layouts", shown_of(len(shown), len(found), "pattern"))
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


def _print_algorithms(report: Report, console: Console, nodes: set[str] | None, everything: bool) -> None:
    found = algorithm_patterns(report, nodes)
    shown = found if everything else found[:_ALGORITHMS]
    if shown:
        heading(console, "Algorithms and types", shown_of(len(shown), len(found), "pattern"))
    for pattern in shown:
        first, repeats = pattern.first, len(pattern.decisions)
        title = text(f"{first.chosen} ({first.kind})" + f" ×{repeats}" * (repeats > 1), "cyan")
        title.append(f"  {pattern.effect}", "bold")
        title.append("  for --max-memory" * first.forced, "yellow")
        line(console, title)
        if pattern.nodes:
            names = listed(pattern.nodes) if everything else fitting(pattern.nodes, console.width - 2)
            line(console, names, "dim", indent=2)
        for name, price in pattern.options:
            line(console, f"{name}: {'each ' * (repeats > 1)}{price}", indent=2)
