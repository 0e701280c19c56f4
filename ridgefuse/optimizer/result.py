"""What a search found, as plain data. Times are predicted, in ms."""

from __future__ import annotations

from msgspec import Struct

from ridgefuse.engine.prediction import TargetSummary


class LayerOption(Struct, frozen=True):
    choice: str
    saved_ms: float  # negative where it is slower
    error: float | None  # relative L2 at the outputs, with only this layer changed; None if not measured


class LayerChoice(Struct, frozen=True):
    name: str
    op: str
    choice: str
    why: str
    original_ms: float  # with the nodes that follow it, up to the next layer
    predicted_ms: float
    error: float  # as an Alternative's
    alternatives: tuple[LayerOption, ...]


class TriedModel(Struct, frozen=True):
    """A whole model that was both planned and run. Its error is on the samples that guided the search."""

    name: str
    predicted_ms: float
    error: float
    uniform: bool  # every layer that can has one kind of numbers


class SampleCounts(Struct, frozen=True):
    fitting: int
    judging: int
    held_out: int


class Optimization(Struct, frozen=True):
    model: str
    target: TargetSummary
    shapes: dict[str, tuple[int, ...]]  # of the inputs, for which the times are
    max_error: float | None
    max_ms: float | None
    own_measure: bool
    samples: SampleCounts
    original_ms: float
    predicted_ms: float
    interval_ms: tuple[float, float]
    run_ms: float  # with transfers
    error: float  # on the held-out samples
    l2_error: float  # the same, unless the user gave a measure
    top1_agreement: float | None
    changed: bool
    layers: tuple[LayerChoice, ...]
    trials: tuple[TriedModel, ...]
    frontier: tuple[tuple[float, float], ...]  # times and L2 errors, estimated from those of single layers
    unsupported: tuple[str, ...]  # nodes whose time is not counted

    @property
    def speedup(self) -> float:
        return self.original_ms / self.predicted_ms if self.predicted_ms else 1.0
