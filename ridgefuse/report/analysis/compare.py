"""Several predictions side by side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ridgefuse.engine.prediction import Prediction
from ridgefuse.report.export.document import FORMAT, strict, totals_json
from ridgefuse.report.text import duration, figure, listed, scaled, target_label

Rows = Sequence[tuple[str, Prediction]]

COLUMNS = ("predicted", "ratio", "kernels", "moved", "FLOP/B", "memory")


def comparison_json(rows: Rows) -> dict[str, Any]:
    entries = [{"label": label, **totals_json(p), "kernel_count": len(p.kernels)} for label, p in rows]
    return strict({"format": FORMAT, "rows": entries})


def marked(label: str, prediction: Prediction) -> str:
    target = prediction.target
    doubts = {
        "uncalibrated": not target.calibrated,
        "from published measurements": target.basis == "published",
        "stale": target.stale,
        "partial": prediction.unsupported,
    }
    marks = [name for name, holds in doubts.items() if holds and name not in label]
    return f"{label} ({', '.join(marks)})" if marks else label


def comparison_cells(rows: Rows) -> list[tuple[str, ...]]:
    """Each row's label, and then its COLUMNS."""
    cells: list[tuple[str, ...]] = []
    for label, prediction in rows:
        totals, first_ms = totals_json(prediction), rows[0][1].predicted_ms
        cells.append(
            (
                marked(label, prediction),
                duration(prediction.predicted_ms),
                f"{figure(prediction.predicted_ms / first_ms)}×" if first_ms else "-",
                f"{len(prediction.kernels):,}",
                scaled(totals["bytes"], "B"),
                figure(totals["intensity"]),
                scaled(prediction.memory.peak, "B"),
            )
        )
    return cells


def comparison_notes(rows: Rows) -> list[str]:
    notes = ["Ratio is time over the first row's; memory is the peak; transfers are left out."]
    targets = list(dict.fromkeys(target_label(prediction.target) for _, prediction in rows))
    if len(targets) == 1:
        notes.append(f"Target: {listed(targets)}.")
    if any(prediction.unsupported for _, prediction in rows):
        notes.append("A partial total leaves out unsupported nodes; `ridgefuse predict` names them.")
    return notes
