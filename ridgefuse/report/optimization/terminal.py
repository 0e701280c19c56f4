"""What `optimize` and `verify --reference` print."""

from __future__ import annotations

from rich.console import Console

from ridgefuse.measure.verify.variants import VariantError
from ridgefuse.optimizer.result import Optimization
from ridgefuse.report.optimization.summary import error_text, facts, notes
from ridgefuse.report.terminal.cells import heading, line, shortened, show, table
from ridgefuse.report.text import duration, plural, target_label

_MOST_LAYERS = 25
_NAME_WIDTH = 44


def print_optimization(found: Optimization, console: Console) -> None:
    if found.layers:
        heading(console, "Layers", "each with the nodes that follow it")
    for layer in found.layers:
        times = f"{duration(layer.original_ms)} → {duration(layer.predicted_ms)}"
        line(console, f"{layer.name}: {layer.choice}  ({times})")
        line(console, layer.why, "dim", indent=4)
    if found.trials:
        heading(
            console,
            "Whole models tried",
            f"errors on the {found.samples.judging} samples that guided the search",
        )
        rows = ((t.name, duration(t.predicted_ms), error_text(t.error)) for t in found.trials)
        show(console, table(("", "predicted", "error"), rows, "lrr"))
    heading(console, f"{found.model} on {target_label(found.target)}")
    show(console, table((), facts(found), "lrl"))
    line(console, " ".join(notes(found)))


def print_variant_error(result: VariantError, console: Console, *, all_layers: bool) -> None:
    samples = plural(result.samples, "sample")
    line(console, f"Error against {result.reference}: {error_text(result.error)}", "bold")
    line(console, f"Relative L2 over {samples}, run by {result.engine}.")
    for output in result.outputs:
        line(console, f"output {output.name}: {error_text(output.error)}", indent=2)
    if result.top1_agreement is not None:
        line(console, f"top-1 agreement: {result.top1_agreement:.1%}", indent=2)
    chosen = set(
        sorted(result.layers, key=lambda layer: -layer.added)[: None if all_layers else _MOST_LAYERS]
    )
    part = f"the {len(chosen)} of {len(result.layers)} that add most; --all lists every one"
    heading(console, "By layer", part if len(chosen) < len(result.layers) else "")
    rows = (
        (shortened(layer.name, _NAME_WIDTH), layer.op, error_text(layer.error), f"{layer.added:+.2g}")
        for layer in result.layers
        if layer in chosen
    )
    show(console, table(("node", "op", "error", "added"), rows, "llrr"))
