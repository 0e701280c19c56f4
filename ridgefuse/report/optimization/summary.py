"""A search's result in the words that the terminal and the page share, and as JSON."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec import to_builtins

from ridgefuse.optimizer.reasons import UNCHANGED
from ridgefuse.optimizer.result import Optimization
from ridgefuse.report.export.document import FORMAT, strict
from ridgefuse.report.text import duration, listed, plural


def to_json(found: Optimization) -> dict[str, Any]:
    target = {"name": found.target.name, "calibrated": found.target.calibrated}
    return strict({"format": FORMAT, **to_builtins(found), "target": target, "speedup": found.speedup})


def error_text(error: float | None) -> str:
    return "-" if error is None else f"{error:.2g}" if math.isfinite(error) else "not finite"


def facts(found: Optimization) -> Iterator[tuple[str, str, str]]:
    """Each with its title and a remark."""
    remark = f"{found.speedup:.2f}× as fast as the original's {duration(found.original_ms)}"
    yield "Predicted", duration(found.predicted_ms), remark if found.changed else "as the original"
    if found.max_ms is not None:
        yield "A whole run", duration(found.run_ms), f"with transfers; the limit is {found.max_ms:g} ms"
    kind = "by your measure" if found.own_measure else "relative L2"
    budget = "" if found.max_error is None else f"; the budget is {found.max_error:g}"
    held_out = plural(found.samples.held_out, "held-out sample")
    yield "Error", error_text(found.error), f"{kind}, on {held_out}{budget}"
    if found.top1_agreement is not None:
        yield "Top-1 agreement", f"{found.top1_agreement:.1%}", "with the original, on the same samples"


def notes(found: Optimization) -> Iterator[str]:
    counts = Counter(layer.choice for layer in found.layers if layer.choice != UNCHANGED)
    if found.changed:
        changed = listed(
            [f"{count} {choice.replace(', ', ' + ')}" for choice, count in counts.most_common()], 4
        )
        yield f"Of {plural(len(found.layers), 'layer')}, {counts.total()} changed: {changed}."
    elif not found.layers:
        yield "Nothing is changed: it has no floating-point convolution or matrix product in its main graph."
    elif found.max_ms is not None:
        yield "Nothing is changed: the original is within the time."
    else:
        yield "Nothing is changed: no variant within the budget is predicted quicker on this target."
    shapes = ", ".join(f"{name} {list(shape)}" for name, shape in found.shapes.items())
    yield f"Times are for {shapes}."
    if found.unsupported:
        yield f"They leave out what is not supported, and what follows it: {listed(found.unsupported, 3)}."
