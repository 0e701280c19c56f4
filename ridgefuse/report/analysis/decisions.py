"""The planner's decisions, with repeats of one pattern together and those that matter most first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from ridgefuse.engine.prediction import (
    AlgorithmDecision,
    Decision,
    LayoutDecision,
    NodePrediction,
    Prediction,
)
from ridgefuse.errors import InputError
from ridgefuse.measure.results import DecisionMeasurement
from ridgefuse.report.model import Report
from ridgefuse.report.text import duration, figure, scaled


@dataclass(frozen=True)
class Pattern:
    """Repeats of one decision. Its times are those of one repeat."""

    decisions: tuple[Decision, ...]
    title: str
    measured: tuple[DecisionMeasurement, ...]

    @property
    def first(self) -> Decision:
        return self.decisions[0]

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(node for decision in self.decisions for node in decision.nodes))

    @property
    def outcome(self) -> str:
        return outcome(self.first)

    @property
    def saved_ms(self) -> float:
        """Over all repeats, what the chosen side saves; negative where the slower one was forced."""
        gains = (d.apart_ms - d.fused_ms for d in self.decisions if d.fused_ms is not None)
        return sum(gains) * (1 if self.first.fused else -1)

    @property
    def flags(self) -> list[str]:
        flags = {"fragile": any(d.fragile for d in self.decisions), "forced": self.first.forced}
        return [name for name, holds in flags.items() if holds]

    @property
    def traffic(self) -> str:
        first = self.first
        if first.bytes_saved is None or first.intensity_fused is None:
            return ""
        return (
            f"{scaled(abs(first.bytes_saved), 'B')} {'less' if first.bytes_saved >= 0 else 'more'}, "
            f"{figure(first.intensity_apart)} → {figure(first.intensity_fused)} FLOP/B"
        )

    @property
    def finding(self) -> str:
        """What measuring both sides showed."""
        if not self.measured:
            return ""
        apart_ms = fmean(sides.apart_ms for sides in self.measured)
        fused_ms = fmean(sides.fused_ms for sides in self.measured)
        if not any(sides.distinct for sides in self.measured):
            word = "too close to call"
        else:
            word = "the choice was " + ("right" if (fused_ms < apart_ms) == self.first.fused else "wrong")
        return f"{duration(apart_ms)} apart, {duration(fused_ms)} fused: {word}"


@dataclass(frozen=True)
class LayoutPattern:
    """Tensors that were given one layout at the same prices."""

    layouts: tuple[LayoutDecision, ...]

    @property
    def first(self) -> LayoutDecision:
        return self.layouts[0]

    @property
    def saved_ms(self) -> float:
        """Over all repeats, against the best other layout."""
        options = {name: ms for name, ms in self.first.options_ms.items() if ms is not None}
        chosen_ms = options.pop(self.first.chosen, None)
        return (
            0.0
            if chosen_ms is None or not options
            else len(self.layouts) * (min(options.values()) - chosen_ms)
        )

    @property
    def options(self) -> str:
        return "; ".join(
            f"{'illegal' if ms is None else about + duration(ms)} as {name}"
            for about, times in (("", self.first.options_ms), ("roughly ", self.first.sketched_ms))
            for name, ms in sorted(times.items(), key=lambda pair: (pair[1] is None, pair[1]))
        )


@dataclass(frozen=True)
class AlgorithmPattern:
    """Layers that were given one algorithm, or one type, at the same prices."""

    decisions: tuple[AlgorithmDecision, ...]

    @property
    def first(self) -> AlgorithmDecision:
        return self.decisions[0]

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(node for decision in self.decisions for node in decision.nodes))

    @property
    def trade(self) -> tuple[float, int]:
        """Over all repeats, the time saved and the memory added, against the quickest other way."""
        ways = {name: way for name, way in self.first.options.items() if way}
        chosen = ways.pop(self.first.chosen, None)
        if not (chosen and ways):
            return 0, 0
        other, repeats = min(ways.values(), key=lambda way: way.ms), len(self.decisions)
        return repeats * (other.ms - chosen.ms), repeats * (chosen.bytes - other.bytes)

    @property
    def effect(self) -> str:
        saved_ms, added = self.trade
        time = f"{'saves' if saved_ms >= 0 else 'costs'} {duration(abs(saved_ms))}" * bool(saved_ms)
        memory = f"{scaled(abs(added), 'B')} {'more' if added > 0 else 'less'}" * bool(added)
        return ", ".join(filter(None, [time, memory]))

    @property
    def options(self) -> list[tuple[str, str]]:
        """Each way, the chosen one first, with the price of one repeat."""
        others = "other memory" if self.first.kind == "types" else "scratch"
        return [
            (
                name,
                f"{duration(way.ms)}, {scaled(way.weight_bytes, 'B')} of weights"
                + f", {scaled(way.scratch_bytes, 'B')} of {others}" * bool(way.scratch_bytes)
                if way
                else "cannot be built",
            )
            for name, way in sorted(self.first.options.items(), key=lambda pair: pair[0] != self.first.chosen)
        ]


def outcome(decision: Decision) -> str:
    return "fused" if decision.fused else "illegal" if decision.fused_ms is None else "kept apart"


def sides(decision: Decision, most: int | None = 3) -> tuple[str, str]:
    """Each group by its nodes, and by its part where a node is split over kernels."""
    parts = decision.parts
    if not any(parts) and not set(decision.first).isdisjoint(decision.second):
        parts = "one part", "another part"  # an early bundle does not say which

    def side(members: Sequence[str], part: str) -> str:
        nodes = [node for node in decision.nodes if node in members] or ["a copy"]
        shown = (
            nodes if most is None or len(nodes) <= most else [nodes[0], f"{len(nodes) - 2} more", nodes[-1]]
        )
        return " + ".join(shown) + f" ({part})" * bool(part)

    return side(decision.first, parts[0]), side(decision.second, parts[1])


def by_kernel(prediction: Prediction) -> list[list[Decision]]:
    """Those that made each kernel, and those that kept it from growing."""
    homes: defaultdict[str, set[int]] = defaultdict(set)
    for number, kernel in enumerate(prediction.kernels):
        for node in kernel.nodes:
            homes[node].add(number)
    found: list[list[Decision]] = [[] for _ in prediction.kernels]
    for decision in prediction.decisions:
        for number in decision.kernels or set[int]().union(*(homes[node] for node in decision.nodes)):
            found[number].append(decision)
    return found


def algorithm_patterns(report: Report, nodes: set[str] | None = None) -> list[AlgorithmPattern]:
    """Those for the whole model first."""
    repeats: defaultdict[object, list[AlgorithmDecision]] = defaultdict(list)
    for decision in report.prediction.algorithms:
        if nodes is None or not decision.nodes or nodes.intersection(decision.nodes):
            repeats[decision.kind, decision.chosen, tuple(decision.options.items())].append(decision)
    found = (AlgorithmPattern(tuple(same)) for same in repeats.values())
    return sorted(found, key=lambda each: (bool(each.nodes), not each.first.forced, -abs(each.trade[0])))


def matching_nodes(prediction: Prediction, wanted: str) -> set[str]:
    """The node of that name, or else those whose names contain it."""
    names = {node.name for node in prediction.nodes}
    found = {wanted} if wanted in names else {name for name in names if wanted in name}
    if not found:
        raise InputError(
            f"no node of {prediction.model} has {wanted!r} in its name. "
            "List the names: ridgefuse predict MODEL --json"
        )
    return found


def patterns(report: Report, nodes: set[str] | None = None) -> list[Pattern]:
    named = {node.name: node for node in report.prediction.nodes}
    repeats: defaultdict[object, list[Decision]] = defaultdict(list)
    for decision in report.prediction.decisions:
        if nodes is None or nodes.intersection(decision.nodes):
            illegal = decision.reason if decision.fused_ms is None else None
            repeats[decision.pattern, decision.fused, decision.forced, illegal].append(decision)
    measured = report.measured_decisions
    found = [
        Pattern(tuple(same), _title(same[0], named), tuple(measured[d.id] for d in same if d.id in measured))
        for same in repeats.values()
    ]
    return sorted(found, key=lambda pattern: (-abs(pattern.saved_ms), -len(pattern.decisions)))


def _title(decision: Decision, named: dict[str, NodePrediction]) -> str:
    def side(names: Sequence[str]) -> str:
        """Its kinds of operator, or of many only the two with most arithmetic."""
        nodes = [named[name] for name in decision.nodes if name in names]
        kinds = list(dict.fromkeys(node.op for node in nodes))
        main = list(dict.fromkeys(node.op for node in sorted(nodes, key=lambda node: -node.flops)))[:2]
        return "+".join(kinds if len(kinds) <= 3 else [*(k for k in kinds if k in main), "…"]) or "copy"

    return (
        f"{side(decision.first)} {'beside' if decision.kind == 'siblings' else '→'} {side(decision.second)}"
    )


def layout_patterns(report: Report, nodes: set[str] | None = None) -> list[LayoutPattern]:
    """Conversions first, since each costs a kernel."""
    read = {t for k in report.prediction.kernels if nodes and nodes.intersection(k.nodes) for t in k.inputs}
    repeats: defaultdict[object, list[LayoutDecision]] = defaultdict(list)
    for layout in report.prediction.layouts:
        if nodes is None or nodes.intersection(layout.nodes) or layout.tensor in read:
            repeats[layout.chosen, layout.conversion, tuple(layout.options_ms.items())].append(layout)
    found = (LayoutPattern(tuple(same)) for same in repeats.values())
    return sorted(found, key=lambda pattern: (not pattern.first.conversion, -pattern.saved_ms))
