"""Charts as SVG. Built as elements, so that every name in one is escaped."""

from __future__ import annotations

import math
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

from ridgefuse.report.charts.chart import GREY, Chart, Dot, Line, Point, tick_label, ticks
from ridgefuse.report.text import visible

_WIDTH, _HEIGHT = 760, 440
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, _WIDTH - 14, 34, _HEIGHT - 44
_LEGEND_ROW = 20
_CHARACTER = 6.6  # the mean width of one, at the chart's font size


def inline_svg(chart: Chart) -> str:
    """For a page, whose text colour it takes."""
    return tostring(_drawn(chart, links=True)[0], encoding="unicode")


def svg_file(charts: Sequence[Chart]) -> bytes:
    """The charts one above another, on white."""
    root = Element("svg", xmlns="http://www.w3.org/2000/svg", color="#1d2330")
    _add(root, "rect", width="100%", height="100%", fill="white")
    top = 0
    for chart in charts:
        drawn, height = _drawn(chart, links=False)
        drawn.attrib |= {"y": str(top), "width": str(_WIDTH), "height": str(height)}
        root.append(drawn)
        top += height
    root.attrib |= {"width": str(_WIDTH), "height": str(top), "viewBox": f"0 0 {_WIDTH} {top}"}
    return tostring(root, encoding="unicode").encode()


def _add(parent: Element, tag: str, content: str = "", **attributes: str | float) -> Element:
    spelled = {
        name.replace("_", "-"): value if isinstance(value, str) else f"{round(value, 2):g}"
        for name, value in attributes.items()
    }
    element = SubElement(parent, tag, spelled)
    element.text = visible(content)
    return element


def _place(chart: Chart, point: Point) -> Point:
    def along(value: float, limits: Point) -> float:
        return math.log(value / limits[0]) / math.log(limits[1] / limits[0])

    return (
        _LEFT + (_RIGHT - _LEFT) * along(point[0], chart.x_range),
        _BOTTOM - (_BOTTOM - _TOP) * along(point[1], chart.y_range),
    )


def _drawn(chart: Chart, links: bool) -> tuple[Element, int]:
    root = Element("svg", {"font-family": "system-ui, sans-serif", "font-size": "12", "fill": "currentColor"})
    root.attrib |= {"class": "chart", "aria-label": visible(chart.title)}
    _draw_axes(root, chart)
    for line in chart.lines:
        _draw_line(root, chart, line)
    # The largest first, so that none hides a smaller one.
    for dot in sorted(chart.dots, key=lambda dot: -dot.radius):
        _draw_dot(root, chart, dot, links)
    for point, label in chart.marks:
        x, y = _place(chart, point)
        _add(root, "path", d=f"M{x:.1f} {y - 5:.1f}l5 5l-5 5l-5 -5z")
        _add(root, "text", label, x=x + 6, y=y + 16, font_size=11)
    height = _draw_legend(root, chart)
    root.set("viewBox", f"0 0 {_WIDTH} {height}")
    return root, height


def _draw_axes(root: Element, chart: Chart) -> None:
    _add(root, "text", chart.title, x=_LEFT, y=20, font_size=14, font_weight=600)
    grid = _add(root, "g", stroke="currentColor", stroke_opacity=0.12)
    labels = _add(root, "g", fill_opacity=0.75, text_anchor="middle")
    _add(grid, "rect", x=_LEFT, y=_TOP, width=_RIGHT - _LEFT, height=_BOTTOM - _TOP, fill="none")
    for value in ticks(*chart.x_range):
        x, _ = _place(chart, (value, chart.y_range[0]))
        _add(grid, "line", x1=x, x2=x, y1=_TOP, y2=_BOTTOM)
        _add(labels, "text", tick_label(value), x=x, y=_BOTTOM + 16)
    for value in ticks(*chart.y_range):
        _, y = _place(chart, (chart.x_range[0], value))
        _add(grid, "line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y)
        _add(labels, "text", tick_label(value), x=_LEFT - 6, y=y + 4, text_anchor="end")
    _add(labels, "text", chart.x_label, x=(_LEFT + _RIGHT) / 2, y=_BOTTOM + 35)
    _add(labels, "text", chart.y_label, transform=f"translate(14 {(_TOP + _BOTTOM) // 2}) rotate(-90)")


def _draw_line(root: Element, chart: Chart, line: Line) -> None:
    points = [_place(chart, point) for point in line.points]
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    drawn = _add(root, "polyline", points=path, fill="none", stroke=line.colour)
    drawn.attrib |= {"stroke-width": "1", "stroke-dasharray": "4 4"} if line.dashed else {"stroke-width": "2"}
    if line.label:
        (x0, y0), (x1, y1) = points[:2]
        (x, y), inset = ((x0, y0), 14) if line.label_at == "start" else ((x1, y1), -8)
        turn = f"translate({x:.1f} {y:.1f}) rotate({math.degrees(math.atan2(y1 - y0, x1 - x0)):.1f})"
        _add(root, "text", line.label, x=inset, y=-6, transform=turn, text_anchor=line.label_at, font_size=11)


def _draw_dot(root: Element, chart: Chart, dot: Dot, links: bool) -> None:
    group = _add(root, "a", href=dot.link) if links and dot.link else _add(root, "g")
    group.set("stroke", dot.colour)
    if dot.tip:
        _add(group, "title", dot.tip)
    x, y = _place(chart, dot.at)
    if dot.origin:
        x0, y0 = _place(chart, dot.origin)
        _add(group, "line", x1=x0, y1=y0, x2=x, y2=y, stroke_opacity=0.45)
        _add(group, "circle", cx=x0, cy=y0, r=2.5, fill="none")
    _add(group, "circle", cx=x, cy=y, r=dot.radius, fill=dot.colour, fill_opacity=0.55)


def _draw_legend(root: Element, chart: Chart) -> int:
    """Returns the height of the whole chart."""
    x, y = float(_LEFT), _HEIGHT + 8
    for name, colour in chart.legend:
        width = 38 + _CHARACTER * len(name)
        if x > _LEFT and x + width > _WIDTH:
            x, y = _LEFT, y + _LEGEND_ROW
        _add(
            root,
            "circle",
            cx=x + 5,
            cy=y - 4,
            r=5 if colour else 3,
            fill=colour or "none",
            stroke=colour or GREY,
        )
        _add(root, "text", name, x=x + 15, y=y)
        x += width
    return y + 10 if chart.legend else _HEIGHT
