"""Several predictions side by side."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ridgefuse.engine.prediction import Prediction
from ridgefuse.report.analysis.changes import LayerChange, layer_changes
from ridgefuse.report.export.document import FORMAT, strict, totals_json
from ridgefuse.report.text import duration, figure, interval, scaled, share, target_label


def budget_verdict(low_ms: float, high_ms: float, budget_ms: float) -> str:
    if high_ms <= budget_ms:
        return "meets"
    return "misses" if low_ms > budget_ms else "too close"


@dataclass(frozen=True, eq=False)
class ComparedPlan:
    label: str  # all that sets it apart from the others
    prediction: Prediction
    name: str = ""  # the same without its target
    size: str = ""

    @property
    def title(self) -> str:
        """Under its target's heading."""
        return (self.name or self.prediction.model) + " (partial)" * bool(self.prediction.unsupported)

    @property
    def run_interval_ms(self) -> tuple[float, float]:
        low_ms, high_ms = self.prediction.interval_ms
        return low_ms + self.prediction.transfer_ms, high_ms + self.prediction.transfer_ms

    @cached_property
    def node_ms(self) -> dict[str, float]:
        return {node.name: node.predicted_ms for node in self.prediction.nodes}

    @cached_property
    def algorithms(self) -> dict[str, str]:
        """By node, that of its kernel with most arithmetic, unless it only rides along there."""
        found, flops = dict[str, str](), {node.name: node.flops for node in self.prediction.nodes}
        for kernel in sorted(self.prediction.kernels, key=lambda kernel: kernel.flops):
            main = max(kernel.nodes, key=flops.__getitem__, default="")
            found |= {
                node: kernel.algorithm if node == main else f"fused with {main}" for node in kernel.nodes
            }
        return found


@dataclass(frozen=True)
class Comparison:
    variants: Sequence[ComparedPlan]
    budget_ms: float | None = None

    @cached_property
    def groups(self) -> list[tuple[str, list[ComparedPlan]]]:
        """By target, and within one by size."""
        targets, sizes = [v.prediction.target for v in self.variants], [v.size for v in self.variants]
        ordered = sorted(self.variants, key=lambda variant: sizes.index(variant.size))
        return [
            (target_label(target), [variant for variant in ordered if variant.prediction.target == target])
            for place, target in enumerate(targets)
            if targets.index(target) == place
        ]

    def number(self, variant: ComparedPlan) -> int:
        return [each for _, group in self.groups for each in group].index(variant) + 1

    def rivals(self, variant: ComparedPlan) -> list[ComparedPlan]:
        """Those of its size on its target, or if it is the only one, on any."""
        alike = [other for other in self.variants if other.size == variant.size]
        beside = [other for other in alike if other.prediction.target == variant.prediction.target]
        return beside if beside[1:] else alike

    def reference(self, variant: ComparedPlan) -> ComparedPlan:
        rivals = self.rivals(variant)
        return rivals[0] if rivals[1:] else self.variants[0]

    def is_quickest(self, variant: ComparedPlan) -> bool:
        """A partial total is no time at all, unless all are."""
        rivals = self.rivals(variant)
        best = min(rivals, key=lambda each: (bool(each.prediction.unsupported), each.prediction.run_ms))
        return len(rivals) > 1 and variant is best

    def verdict(self, variant: ComparedPlan) -> str | None:
        if self.budget_ms is None:
            return None
        found = budget_verdict(*variant.run_interval_ms, self.budget_ms)
        return "unknown" if variant.prediction.unsupported and found != "misses" else found

    def changes(self, variant: ComparedPlan) -> list[LayerChange]:
        """From its reference."""
        return layer_changes(self.reference(variant).node_ms, variant.node_ms)

    def switch(self, variant: ComparedPlan, node: str) -> str:
        """The node's two algorithms, if they differ."""
        before, after = (each.algorithms.get(node, "") for each in (self.reference(variant), variant))
        return f"{before} → {after}" if before and after and before != after else ""

    def cells(self, variant: ComparedPlan) -> dict[str, str]:
        prediction, first_ms = variant.prediction, self.reference(variant).prediction.run_ms
        cells = {
            "kernels": duration(prediction.predicted_ms),
            "whole run": duration(prediction.run_ms),
            "likely": interval(variant.run_interval_ms),
            "ratio": f"{figure(share(prediction.run_ms, first_ms), 2)}×",
            "memory": scaled(prediction.memory.peak, "B"),
        }
        return cells | ({"budget": found} if (found := self.verdict(variant)) else {})

    @property
    def notes(self) -> list[str]:
        notes = ["All times are predicted. A ratio is of whole runs, over the first row of the same size."]
        if self.budget_ms is not None:
            notes.append(f"A row meets {self.budget_ms:g} ms if all of its likely range does.")
        if any(variant.prediction.unsupported for variant in self.variants):
            notes.append("A partial total leaves out unsupported nodes; `ridgefuse predict` names them.")
        return notes

    def to_json(self) -> dict[str, Any]:
        rows = [
            {
                "label": variant.label,
                **totals_json(variant.prediction),
                "kernel_count": len(variant.prediction.kernels),
                "size": variant.size,
                "run_interval_ms": variant.run_interval_ms,
                "quickest": self.is_quickest(variant),
                "verdict": self.verdict(variant),
                "reference": self.reference(variant).label,
                "layers": [vars(change) for change in self.changes(variant)],
            }
            for variant in self.variants
        ]
        return strict({"format": FORMAT, "budget_ms": self.budget_ms, "rows": rows})
