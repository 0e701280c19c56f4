"""Where the time goes: by kind of operator, by module, and by kernel with identical layers together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from ridgefuse.engine.times import node_shares
from ridgefuse.report.analysis.gains import Gain
from ridgefuse.report.analysis.rows import KernelRow
from ridgefuse.report.model import Report
from ridgefuse.report.text import plural, share

Shares = list[tuple[str, float]]
_Path = tuple[str, ...]

NO_MODULE = "(top level)"
_NOTICEABLE = 0.02  # of the total time


@dataclass(frozen=True)
class Layer:
    """Kernels that run one shader."""

    rows: tuple[KernelRow, ...]

    @property
    def first(self) -> KernelRow:
        return self.rows[0]

    @cached_property
    def ms(self) -> float:
        return sum(row.ms for row in self.rows)

    @cached_property
    def predicted_ms(self) -> float:
        return sum(row.kernel.predicted_ms for row in self.rows)

    @property
    def nodes(self) -> list[str]:
        """Each kernel's main node first, since only the first few may be shown."""
        mains = (node for row in self.rows for node in row.by_flops[:1])
        return list(dict.fromkeys((*mains, *(node for row in self.rows for node in row.kernel.nodes))))

    @property
    def anchor(self) -> str:
        """Where on the page it is."""
        return f"{'repeats' if self.rows[1:] else 'kernel'}-{self.first.number}"

    @cached_property
    def dispatches(self) -> int:
        return sum(row.kernel.runs for row in self.rows)

    @property
    def title(self) -> str:
        trips = f", {plural(self.dispatches, 'run')}" * (self.dispatches != len(self.rows))
        if self.first.loop and all(row.loop == self.first.loop for row in self.rows):
            trips += f" in {self.first.loop}"
        return self.first.kernel.name + f" ×{len(self.rows)}" * (len(self.rows) > 1) + trips

    @cached_property
    def roof_percent(self) -> float | None:
        return 100 * sum(row.kernel.roofline_ms for row in self.rows) / self.ms if self.ms > 0 else None

    def gained(self, gain: Gain) -> float:
        """The change in its predicted time, as a fraction."""
        after_ms = sum(gain.kernel_ms[row.number] for row in self.rows)
        return share(after_ms - self.predicted_ms, self.predicted_ms)


def layers(report: Report) -> list[Layer]:
    """The slowest first."""
    by_shader: defaultdict[int, list[KernelRow]] = defaultdict(list)
    for row in report.rows:
        by_shader[row.kernel.shader].append(row)
    for rows in by_shader.values():
        rows.sort(
            key=lambda row: not row.kernel.runs
        )  # the first stands for all, so it should be one that runs
    return sorted((Layer(tuple(rows)) for rows in by_shader.values()), key=lambda layer: -layer.ms)


def hottest(report: Report, most: int) -> list[Layer]:
    """The fewest layers that hold nine tenths of the time, up to `most`."""
    chosen, left_ms = [], 0.9 * report.total_ms
    for layer in layers(report)[:most]:
        chosen.append(layer)
        left_ms -= layer.ms
        if left_ms <= 0:
            break
    return chosen


def node_times_ms(report: Report) -> dict[str, float]:
    """Each node's share. A measured kernel's time is divided among its nodes as the prediction's is."""
    return node_shares(report.prediction.kernels, report.prediction.nodes, [row.ms for row in report.rows])


def by_operator(report: Report) -> Shares:
    times = node_times_ms(report)
    return summed((node.op, times[node.name]) for node in report.prediction.nodes)


def by_module(report: Report, most: int) -> Shares:
    """Modules are opened, the slowest first, until there are `most`. Numbered repeats count together."""
    times = node_times_ms(report)
    modules = summed((node.module, times[node.name]) for node in report.prediction.nodes)
    merged = _opened(_summed_paths(modules, merge=True), most)
    # A plain Sequential has only numbers to tell its parts apart.
    return merged if len(merged) > 1 else _opened(_summed_paths(modules, merge=False), most)


def _summed_paths(modules: Shares, merge: bool) -> dict[_Path, float]:
    paths: defaultdict[_Path, float] = defaultdict(float)
    for module, ms in modules:
        paths[tuple("*" if merge and part.isdigit() else part for part in module.split("/") if part)] += ms
    return paths


def _opened(paths: dict[_Path, float], most: int) -> Shares:
    def ms(members: Sequence[_Path]) -> float:
        return sum(paths[path] for path in members)

    def parts(members: Sequence[_Path], depth: int) -> list[list[_Path]]:
        found: defaultdict[_Path, list[_Path]] = defaultdict(list)
        for path in members:
            found[path[:depth]].append(path)
        return list(found.values())

    total_ms, waiting = sum(paths.values()), parts(list(paths), 1)
    settled: list[list[_Path]] = []
    while waiting:
        waiting.sort(key=ms)
        group = waiting.pop()
        inner = parts(group, len(_shared_start(group)) + 1)
        rows = sum(ms(each) > _NOTICEABLE * total_ms for each in (*settled, *waiting, *inner))
        # A module that holds nearly all the time says nothing until it is opened, however many parts it has.
        if len(inner) > 1 and ms(group) > total_ms / most and (rows <= most or ms(group) > 0.75 * total_ms):
            waiting += inner
        else:
            settled.append(group)
    return summed((".".join(_shared_start(group)) or NO_MODULE, ms(group)) for group in settled)


def _shared_start(paths: Sequence[_Path]) -> _Path:
    return tuple(
        parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))
    )


def leading(shares: Shares, most: int) -> Shares:
    """At most `most` rows that still sum to the whole."""
    if len(shares) <= most:
        return shares
    rest = shares[most - 1 :]
    return [*shares[: most - 1], (f"{len(rest)} others", sum(ms for _, ms in rest))]


def summed(pairs: Iterable[tuple[str, float]]) -> Shares:
    totals: defaultdict[str, float] = defaultdict(float)
    for name, ms in pairs:
        totals[name] += ms
    return sorted(((name, ms) for name, ms in totals.items() if ms > 0), key=lambda pair: -pair[1])
