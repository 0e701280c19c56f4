"""Charts as SVG, and as PNG from that. Built as elements, so that every name in one is escaped."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from importlib.resources import files
from itertools import pairwise
from xml.etree.ElementTree import Element, SubElement, tostring

from resvg_py import svg_to_bytes

from ridgefuse.report.charts.chart import Chart, Dot, Line, Point, Shape, tick_label
from ridgefuse.report.charts.placing import CHARACTER, Labels, Spot, along, around, room, spread
from ridgefuse.report.text import visible

# A drawing that is scaled down to a phone cannot be read, so a page holds one for each width.
_WIDE, _NARROW = (760, 360), (340, 320)  # the whole width, and the height of the frame
_LEFT, _RIGHT, _ROW = 54, 10, 19
_FINGER = 11  # the radius that a dot answers within, where it has the room
_ARM = [(-1, -3), (1, -3), (1, -1), (3, -1), (3, 1), (1, 1)]
_CORNERS: dict[Shape, Sequence[Point]] = {  # each with about the area of a circle of radius 1
    "square": [(-0.89, -0.89), (0.89, -0.89), (0.89, 0.89), (-0.89, 0.89)],
    "diamond": [(0, -1.25), (1.25, 0), (0, 1.25), (-1.25, 0)],
    "up": [(0, -1.56), (1.35, 0.78), (-1.35, 0.78)],
    "down": [(0, 1.56), (1.35, -0.78), (-1.35, -0.78)],
    "cross": [(turn * x, turn * y) for turn in (0.4, -0.4) for x, y in _ARM],
}


def inline_svg(chart: Chart) -> str:
    """For a page, whose text colour it takes. page.css shows the drawing that fits."""
    figure = Element("figure", {"class": "chart"})
    for name, size in (("wide", _WIDE), ("narrow", _NARROW)):
        figure.append(_Drawing(chart, *size, links=True).root)
        figure[-1].set("class", f"drawn-{name}")
    for point in figure[0].iterfind(".//*[@data-point]"):
        point.set("id", point.attrib["data-point"])
    _add(figure, "figcaption", aria_live="polite")
    return tostring(figure, encoding="unicode", short_empty_elements=False)


def svg_file(charts: Sequence[Chart]) -> bytes:
    """The charts one above another, on white."""
    root = Element("svg", xmlns="http://www.w3.org/2000/svg", color="#1d2330")
    _add(root, "rect", width="100%", height="100%", fill="white")
    top, width = 0, _WIDE[0]
    for chart in charts:
        drawing = _Drawing(chart, *_WIDE, links=False)
        drawing.root.attrib |= {"y": str(top), "width": str(width), "height": str(drawing.height)}
        root.append(drawing.root)
        top += drawing.height
    root.attrib |= {"width": str(width), "height": str(top), "viewBox": f"0 0 {width} {top}"}
    return tostring(root, encoding="unicode").encode()


def png_file(charts: Sequence[Chart]) -> bytes:
    """With a font of its own, since a build machine may have none."""
    fonts = [str(files("font_roboto") / "files")]
    return svg_to_bytes(svg_file(charts).decode(), zoom=2, font_dirs=fonts, sans_serif_family="Roboto")


def _add(parent: Element, tag: str, content: str = "", **attributes: str | float) -> Element:
    spelled = {
        name.strip("_").replace("_", "-"): value if isinstance(value, str) else f"{round(value, 2):g}"
        for name, value in attributes.items()
        if value != ""
    }
    element = SubElement(parent, tag, spelled)
    element.text = visible(content)
    return element


def _path(points: Sequence[Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def _add_shape(parent: Element, shape: Shape, at: Point, radius: float, **style: str | float) -> None:
    if shape == "circle":
        _add(parent, "circle", "", cx=at[0], cy=at[1], r=radius, **style)
    else:
        corners = [(at[0] + radius * x, at[1] + radius * y) for x, y in _CORNERS[shape]]
        _add(parent, "polygon", "", points=_path(corners), **style)


class _Drawing:
    def __init__(self, chart: Chart, width: int, frame_height: int, *, links: bool) -> None:
        self.chart, self.width, self.links = chart, width, links
        self.root = Element("svg", {"font-family": "system-ui, sans-serif", "font-size": "12"})
        self.root.attrib |= {"fill": "currentColor", "role": "group", "aria-label": visible(chart.title)}
        title = textwrap.wrap(visible(chart.title), int((width - 8) / (1.25 * CHARACTER)))
        for row, words in enumerate(title, 1):
            _add(self.root, "text", words, x=4, y=_ROW * row, font_size=14, font_weight=600)
        self.top, self.right = _ROW * len(title) + 12, width - _RIGHT
        self.bottom = self.top + frame_height
        self._draw_axes()
        for line in chart.lines:
            self._draw_line(line)
        self._draw_labels(self._draw_dots())
        self.height = self._draw_legend()
        self.root.set("viewBox", f"0 0 {width} {self.height}")

    def _place(self, point: Point) -> Point:
        return (
            _LEFT + (self.right - _LEFT) * self.chart.x.along(point[0]),
            self.bottom - (self.bottom - self.top) * self.chart.y.along(point[1]),
        )

    def _draw_axes(self) -> None:
        across, up, top, bottom, right = self.chart.x, self.chart.y, self.top, self.bottom, self.right
        grid = _add(self.root, "g", stroke="currentColor", stroke_opacity=0.12)
        labels = _add(self.root, "g", fill_opacity=0.75, text_anchor="middle")
        _add(grid, "rect", x=_LEFT, y=top, width=right - _LEFT, height=bottom - top, fill="none")
        for value in across.ticks(min((right - _LEFT) // 45, 11)):
            x, _ = self._place((value, up.low))
            _add(grid, "line", x1=x, x2=x, y1=top, y2=bottom)
            anchor = "end" if x > right - 8 else ""
            _add(labels, "text", tick_label(value), x=x, y=bottom + 16, text_anchor=anchor)
        for value in up.ticks(8):
            _, y = self._place((across.low, value))
            _add(grid, "line", x1=_LEFT, x2=right, y1=y, y2=y)
            _add(labels, "text", tick_label(value), x=_LEFT - 4, y=y + 4, text_anchor="end")
        _add(labels, "text", across.label, x=(_LEFT + right) / 2, y=bottom + 35)
        _add(labels, "text", up.label, transform=f"translate(11 {(top + bottom) // 2}) rotate(-90)")

    def _draw_line(self, line: Line) -> None:
        path, style = _path([self._place(point) for point in line.points]), "4 4" * line.dashed
        drawn = _add(self.root, "polyline", points=path, fill="none", stroke_dasharray=style)
        drawn.attrib |= {"stroke": line.colour, "stroke-width": "1" if line.dashed else "2"}

    def _draw_dots(self) -> list[tuple[Dot, Point]]:
        """The largest first, so that none hides a smaller one. Over them all, a target for each centre."""
        shapes, targets, drawn = _add(self.root, "g"), _add(self.root, "g", fill="transparent"), []
        for series in sorted({dot.series for dot in self.chart.dots}, reverse=True):
            dots = sorted((d for d in self.chart.dots if d.series == series), key=lambda dot: -dot.radius)
            places = spread([self._place(dot.at) for dot in dots])
            for dot, at, reach in zip(dots, places, room(places), strict=True):
                self._draw_dot(self._holder(shapes, dot), dot, at)
                if self.links and dot.tip:
                    target = self._holder(targets, dot)
                    target.attrib |= {"class": "point"} | ({"data-point": dot.name} if dot.name else {})
                    _add(target, "circle", cx=at[0], cy=at[1], r=min(reach, _FINGER))
                    ring = {"fill": "none", "class_": "ring"}
                    _add_shape(target, "circle", at, 1.4 * self._radius(dot) + 4, **ring)
                drawn.append((dot, at))
        return drawn

    def _radius(self, dot: Dot) -> float:
        return max(dot.radius * math.sqrt(self.width / _WIDE[0]), min(dot.radius, 3))

    def _holder(self, parent: Element, dot: Dot) -> Element:
        linked = self.links and dot.link
        holder = _add(parent, "a", href=dot.link, tabindex=-1) if linked else _add(parent, "g")
        if dot.series:
            holder.set("data-series", dot.series)
        if dot.tip:
            _add(holder, "title", dot.tip)
        return holder

    def _draw_dot(self, holder: Element, dot: Dot, at: Point) -> None:
        holder.set("stroke", dot.colour)
        if dot.origin:
            x0, y0 = self._place(dot.origin)
            _add(holder, "line", x1=x0, y1=y0, x2=at[0], y2=at[1], stroke_opacity=0.35)
            _add(holder, "circle", cx=x0, cy=y0, r=2.5, fill="none")
        _add_shape(holder, dot.shape, at, self._radius(dot), fill=dot.colour, fill_opacity=0.55)

    def _draw_labels(self, dots: Sequence[tuple[Dot, Point]]) -> None:
        obstacles = [at for dot, at in dots if not dot.series]
        for line in self.chart.lines:
            for (x0, y0), (x1, y1) in pairwise(map(self._place, line.points)):
                steps = int(math.dist((x0, y0), (x1, y1)) / 8) + 1
                obstacles += [(x0 + (x1 - x0) * n / steps, y0 + (y1 - y0) * n / steps) for n in range(steps)]
        labels = Labels((_LEFT, self.top), (self.right, self.bottom), obstacles)
        layer = _add(self.root, "g", class_="labels", text_anchor="middle", pointer_events="none")

        def write(text: str, spot: Spot) -> None:
            turn = f"translate({spot.x:.1f} {spot.y:.1f}) rotate({math.degrees(spot.angle):.1f})"
            _add(layer, "text", text, y=4, transform=turn)

        for line in self.chart.lines:
            if line.label:
                start, end = map(self._place, line.points[:2][:: 1 if line.label_at == "start" else -1])
                write(line.label, labels.place(line.label, along(start, end, line.label)))
        for dot, at in dots:
            if dot.label:
                write(dot.label, labels.place(dot.label, around(at, self._radius(dot), dot.label)))

    def _draw_legend(self) -> int:
        """Returns the height of the whole chart."""
        x, y = 4.0, self.bottom + 58
        for key in self.chart.legend:
            rows = textwrap.wrap(visible(key.name), int((self.width - 24) / CHARACTER)) or [""]
            width = 42 + CHARACTER * max(map(len, rows))
            if x > 4 and x + width - 20 > self.width:
                x, y = 4, y + _ROW
            style = {"fill": "none" if key.hollow else key.colour, "stroke": key.colour}
            _add_shape(self.root, key.shape, (x + 6, y - 4), 3 if key.hollow else 4.5, **style)
            for row, words in enumerate(rows):
                _add(self.root, "text", words, x=x + 17, y=y + _ROW * row)
            x, y = x + width, y + _ROW * (len(rows) - 1)
        return y + 10 if self.chart.legend else self.bottom + 44
