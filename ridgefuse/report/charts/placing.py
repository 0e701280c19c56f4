"""Where things go on a drawing, so that labels can be read and every dot can be pointed at. In pixels."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ridgefuse.report.charts.chart import Point

CHARACTER = 6.6  # the mean width of one, at a chart's font size
_LINE = 13
_LEAST_APART = 4
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


class Spot(NamedTuple):
    """The middle of a label, and its slope in radians."""

    x: float
    y: float
    angle: float = 0

    def covers(self, text: str) -> list[Point]:
        steps = (CHARACTER * (n - len(text) / 2) for n in range(len(text) + 1))
        return [(self.x + d * math.cos(self.angle), self.y + d * math.sin(self.angle)) for d in steps]


def spread(points: Sequence[Point]) -> list[Point]:
    """Each point where it is, or as near as it can be without lying on an earlier one."""
    placed, turns = np.empty((0, 2)), Counter[tuple[int, int]]()
    for x, y in points:
        # A crowd's spiral goes on from where it stopped, or each point would try all the taken places again.
        crowd, at = (int(x // _LEAST_APART), int(y // _LEAST_APART)), (x, y)
        while np.any(np.hypot(*(placed - at).T) < _LEAST_APART):
            turns[crowd] += 1
            reach, turn = math.sqrt(2 * turns[crowd]), turns[crowd] * _GOLDEN_ANGLE
            at = x + reach * math.cos(turn), y + reach * math.sin(turn)
        placed = np.vstack([placed, at])
    return [(x, y) for x, y in placed.tolist()]


def room(points: Sequence[Point]) -> list[float]:
    """How far each point may reach without meeting another that does the same."""
    every = np.reshape(points, (-1, 2))
    return [
        np.hypot(*(np.delete(every, n, 0) - at).T).min(initial=math.inf) / 2 for n, at in enumerate(every)
    ]


def along(start: Point, end: Point, text: str) -> Iterator[Spot]:
    """Beside a line, from its start on: above it, and then below."""
    length, half = math.dist(start, end), CHARACTER * len(text) / 2
    heading = math.atan2(end[1] - start[1], end[0] - start[0])
    angle = heading if end[0] >= start[0] else heading + math.pi
    for side in (-9, 10):
        for gap in range(8, max(int(length - 2 * half), 9), 12):
            x, y = start[0] + (gap + half) * math.cos(heading), start[1] + (gap + half) * math.sin(heading)
            yield Spot(x - side * math.sin(angle), y + side * math.cos(angle), angle)


def around(at: Point, radius: float, text: str) -> Iterator[Spot]:
    for gap in (radius + 4, radius + 14, radius + 26):
        across, down = gap + CHARACTER * len(text) / 2, gap + 5
        for right, below in ((1, 0), (-1, 0), (0, -1), (0, 1), (1, 1), (1, -1), (-1, -1), (-1, 1)):
            yield Spot(at[0] + right * across, at[1] + below * down)


class Labels:
    """Gives each label the first of its spots that is inside the frame and clear of most."""

    def __init__(self, corner: Point, opposite: Point, obstacles: Sequence[Point]) -> None:
        self._corners = np.add(corner, (2, 6)), np.subtract(opposite, (2, 6))
        self._obstacles, self._written = list(obstacles), list[Point]()

    def place(self, text: str, spots: Iterator[Spot]) -> Spot:
        obstacles, written = (np.reshape(each, (-1, 1, 2)) for each in (self._obstacles, self._written))

        def clashes(spot: Spot) -> int:
            covered = np.array(spot.covers(text))
            outside = np.sum((covered < self._corners[0]) | (covered > self._corners[1]))
            over_text = np.sum(np.linalg.norm(written - covered, axis=-1) < _LINE)
            return int(50 * (outside + over_text) + np.sum(np.linalg.norm(obstacles - covered, axis=-1) < 7))

        best = min(spots, key=clashes)
        self._written += best.covers(text)
        return best
