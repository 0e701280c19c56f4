"""Charts as PNG, through matplotlib, which is optional."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any

from ridgefuse.errors import InputError
from ridgefuse.report.charts.chart import GREY, Chart, tick_label, ticks
from ridgefuse.report.text import visible


def png_file(charts: Sequence[Chart]) -> bytes:
    try:
        from matplotlib import rc_context
        from matplotlib.figure import Figure
    except ImportError:
        raise InputError(
            "writing a PNG needs matplotlib, which is not installed. "
            "Install it (pip install matplotlib), or name a file that ends in .svg"
        ) from None
    # A name with dollar signs must not be read as mathematics.
    with rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure(figsize=(8, 5 * len(charts)), dpi=150, layout="constrained")
        for number, chart in enumerate(charts):
            _draw(figure.add_subplot(len(charts), 1, number + 1), chart)
        data = io.BytesIO()
        figure.savefig(data, format="png")
    return data.getvalue()


def _draw(axes: Any, chart: Chart) -> None:
    axes.set(xscale="log", yscale="log", xlabel=visible(chart.x_label), ylabel=visible(chart.y_label))
    axes.set(xlim=chart.x_range, ylim=chart.y_range)
    axes.set_title(visible(chart.title), loc="left")
    for axis, limits in ((axes.xaxis, chart.x_range), (axes.yaxis, chart.y_range)):
        axis.set_ticks(ticks(*limits), [tick_label(value) for value in ticks(*limits)])
    axes.minorticks_off()
    axes.grid(alpha=0.25)
    for line in chart.lines:
        style = {"linestyle": "--", "linewidth": 0.8} if line.dashed else {"linewidth": 1.6}
        axes.plot(*zip(*line.points, strict=True), color=line.colour, **style)
        if line.label:
            at, side, shift = (0, "left", (4, -8)) if line.label_at == "start" else (1, "right", (-4, 4))
            text = visible(line.label)
            axes.annotate(text, line.points[at], shift, textcoords="offset points", ha=side, fontsize=8)
    for dot in sorted(chart.dots, key=lambda dot: -dot.radius):
        if dot.origin:
            path = zip(dot.origin, dot.at, strict=True)
            axes.plot(*path, "-o", color=dot.colour, alpha=0.5, lw=0.7, ms=3, mfc="none", markevery=[0])
        axes.plot(*dot.at, "o", color=dot.colour, alpha=0.6, ms=1.5 * dot.radius)
    for point, label in chart.marks:
        axes.plot(*point, "D", color="black", ms=4)
        axes.annotate(visible(label), point, (4, -12), textcoords="offset points", fontsize=8)
    if chart.legend:
        keys = [axes.plot([], [], "o", color=c or GREY, mfc=c or "none")[0] for _, c in chart.legend]
        axes.legend(keys, [visible(name) for name, _ in chart.legend], loc="lower right")
