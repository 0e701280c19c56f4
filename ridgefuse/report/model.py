"""A Report: a prediction and whatever else is known beside it. Every output is read from one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ridgefuse.engine.prediction import Prediction
from ridgefuse.measure.results import DecisionMeasurement, Measurement
from ridgefuse.report.analysis.gains import Gain
from ridgefuse.report.analysis.rows import KernelRow, kernel_rows
from ridgefuse.report.export.document import decisions_json, report_json, strict
from ridgefuse.report.text import duration, listed, plural, scaled, target_label


@dataclass(frozen=True, repr=False)
class Report:
    prediction: Prediction
    measurement: Measurement | None = None
    measured_decisions: Mapping[int, DecisionMeasurement] = field(default_factory=dict)
    glsl: Sequence[str] = ()  # by KernelPrediction.shader
    baseline: Prediction | None = None  # the plan without the user's --fuse and --split
    gains: Sequence[Gain] = ()
    arguments: str = ""  # the model, its sizes and its target, for advice's commands; none for a bundle

    @cached_property
    def rows(self) -> tuple[KernelRow, ...]:
        return kernel_rows(self.prediction, self.measurement)

    @cached_property
    def total_ms(self) -> float:
        """The measured total where there is one, and otherwise the predicted."""
        return sum(row.ms for row in self.rows)

    @property
    def warnings(self) -> list[str]:
        """Everything that makes the figures less than they seem."""
        target, unsupported = self.prediction.target, self.prediction.unsupported
        found = []
        if unsupported:
            kinds = list(dict.fromkeys(node.op for node in unsupported))
            found.append(
                f"The total is partial: it leaves out {plural(len(unsupported), 'unsupported node')} "
                f"({listed(kinds, 6)})."
            )
        if target.basis == "published":
            found.append(
                f"The target is uncalibrated: its roofs are published measurements ({target.source}), and "
                "its other costs are assumed. Run `ridgefuse calibrate` on the device."
            )
        elif not target.calibrated:
            found.append(
                "The target is uncalibrated: its costs are assumed, not measured. "
                "Run `ridgefuse calibrate` on the device."
            )
        if target.memory_bytes and (peak := self.prediction.peak_bytes) > target.memory_bytes:
            found.append(
                f"It will not fit: it needs {scaled(peak, 'B')}, and the target has "
                f"{scaled(target.memory_bytes, 'B')}. Narrow its ranges, or store its weights in fewer bits."
            )
        found += [f"{str(pin)[0].upper()}{str(pin)[1:]}." for pin in self.prediction.pins]
        if target.stale:
            found.append(f"The target is stale: {target.stale}. Run `ridgefuse calibrate` again.")
        return [*found, *(self.measurement.warnings if self.measurement else ())]

    def to_json(self, decisions: bool = False) -> dict[str, Any]:
        """The object that `--json` prints; docs/reports.md describes its keys."""
        document = report_json(self.prediction, self.measurement, self.rows, self.gains, self.baseline)
        document["warnings"] = self.warnings
        if decisions:
            document |= decisions_json(self.prediction, self.measured_decisions)
        return strict(document)

    def __repr__(self) -> str:
        prediction = self.prediction
        measured = f", measured {duration(self.measurement.measured_ms)}" if self.measurement else ""
        return (
            f"<Report of {prediction.model!r} on {target_label(prediction.target)!r}: "
            f"predicted {duration(prediction.predicted_ms)}{measured}>"
        )
