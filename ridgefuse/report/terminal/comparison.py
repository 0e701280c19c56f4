"""What `compare` prints."""

from __future__ import annotations

from rich.console import Console
from rich.text import Text

from ridgefuse.report.analysis.compare import ComparedPlan, Comparison
from ridgefuse.report.terminal.cells import heading, line, shortened, show, shown_of, table, text
from ridgefuse.report.text import duration, plural

_LAYERS = 5


def print_comparison(comparison: Comparison, console: Console, *, everything: bool = False) -> None:
    for place, (target, variants) in enumerate(comparison.groups):
        if place:
            console.print()
        line(console, f"On {target}", "bold")
        rows: list[tuple[Text | str, ...]] = [
            (
                text(f"{'*' if quickest else ' '} {variant.title}", "bold" * quickest),
                *comparison.cells(variant).values(),
            )
            for variant, quickest in zip(variants, map(comparison.is_quickest, variants), strict=True)
        ]
        columns = comparison.cells(variants[0])
        show(console, table(("", *columns), rows, "l" + "r" * len(columns)))
    marked = any(map(comparison.is_quickest, comparison.variants))
    line(console, " ".join(["* is the quickest."] * marked + comparison.notes), "dim")
    for _, variants in comparison.groups:
        others = [variant for variant in variants if comparison.reference(variant) is not variant]
        others.sort(key=lambda variant: not comparison.is_quickest(variant))
        for variant in others if everything else others[:1]:
            _print_changes(comparison, variant, console, everything)


def _print_changes(comparison: Comparison, variant: ComparedPlan, console: Console, everything: bool) -> None:
    changes = comparison.changes(variant)
    shown = changes if everything else changes[:_LAYERS]
    note = shown_of(len(shown), len(changes), "layer") or f"{plural(len(changes), 'layer')} changed"
    heading(console, f"From {comparison.reference(variant).label} to {variant.label}", note)
    room = max(min(console.width, 100) - 34, 12)
    for change in shown:
        name = change.node if everything else shortened(change.node, room)
        more = "+" * (change.more_ms > 0) + duration(change.more_ms)
        line(console, f"{name:<{room}} {change.times:>20} {more:>10}", indent=2)
        if switch := comparison.switch(variant, change.node):
            line(console, switch, "dim", indent=4)
