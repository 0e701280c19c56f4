"""The page of a search: time against error, and each layer's choice."""

from __future__ import annotations

import math

from ridgefuse.optimizer.result import Optimization
from ridgefuse.report.charts.chart import COLOURS, GREY, INK, Chart, Dot, Key, Line, Shape, linear_axis
from ridgefuse.report.html.page import environment
from ridgefuse.report.optimization.summary import error_text, facts, notes
from ridgefuse.report.text import duration, target_label

_KEYS = _ORIGINAL, _UNIFORM, _MIX, _CHOSEN = (
    Key("original", INK, "square"),
    Key("one kind of numbers throughout", COLOURS[1], "up"),
    Key("a mix that was tried", COLOURS[0]),
    Key("chosen", COLOURS[3], "diamond"),
)
_FURTHEST = 4  # times the budget or the error; a point beyond that would squeeze the others into a corner


def optimization_page(found: Optimization) -> str:
    return (
        environment()
        .get_template("optimization.html")
        .render(
            title=f"{found.model}, optimised for {target_label(found.target)}",
            found=found,
            facts=facts(found),
            notes=notes(found),
            chart=time_against_error(found),
            error_text=error_text,
        )
    )


def time_against_error(found: Optimization) -> Chart:
    def dot(name: str, error: float, ms: float, key: Key, *, labelled: bool = True) -> Dot:
        shape: Shape = key.shape
        tip = f"{name}: {duration(ms)}, error {error_text(error)}"
        return Dot((error, ms), key.colour, 5 if labelled else 4, tip, shape=shape, label=name * labelled)

    furthest = _FURTHEST * max(found.max_error or 0, found.error) or math.inf
    dots = [dot("original", 0, found.original_ms, _ORIGINAL)]
    for trial in found.trials:
        if 0 <= trial.error < furthest:
            key = _UNIFORM if trial.uniform else _MIX
            dots.append(dot(trial.name, trial.error, trial.predicted_ms, key, labelled=trial.uniform))
    dots += [dot("chosen", max(found.error, 0), found.predicted_ms, _CHOSEN)] * found.changed
    kind = "by your measure" if found.own_measure else "relative L2"
    x = linear_axis(f"error, {kind}", [*(each.at[0] for each in dots), found.max_error or 0])
    y = linear_axis("predicted time, ms", (each.at[1] for each in dots))
    lines = []
    estimated = tuple((error, ms) for ms, error in found.frontier if error <= x.high and ms > 0)
    if len(estimated) > 1 and not found.own_measure:
        lines.append(Line(estimated, COLOURS[0]))
    if found.max_error is not None:
        lines.append(Line(((found.max_error, 0), (found.max_error, y.high)), GREY, "budget", dashed=True))
    if found.max_ms is not None and (most_ms := found.max_ms - found.run_ms + found.predicted_ms) <= y.high:
        lines.append(Line(((0, most_ms), (x.high, most_ms)), GREY, "limit, less transfers", True, "end"))
    return Chart("Time against error", x, y, tuple(lines), tuple(dots), _KEYS)
