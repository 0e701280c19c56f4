"""`plan`, and the Plan that it returns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from msgspec import structs

from ridgefuse.api.amounts import byte_count
from ridgefuse.api.graph import Graph, ModelLike
from ridgefuse.api.targets import TargetLike, named_target, offline_target
from ridgefuse.engine.planned import Planned, plan_model
from ridgefuse.engine.prediction import (
    AlgorithmDecision,
    ComputedSize,
    Control,
    Curve,
    Decision,
    Generation,
    KernelPrediction,
    LayoutDecision,
    Memory,
    NodePrediction,
    Pinned,
    Prediction,
    Span,
    UnsupportedNode,
)
from ridgefuse.engine.source import Dims, Outputs, Shapes, Source, Values
from ridgefuse.errors import InputError
from ridgefuse.passes.options import Options
from ridgefuse.target.schema import Target

# A node's name, or several entries, each a name or a group of names.
Overrides = str | Iterable[str | Iterable[str]]


class Plan:
    """A model's kernels and their predicted times on a Target. Made by `plan`. Times are in milliseconds."""

    def __init__(self, planned: Planned, prediction: Prediction, *, chosen_target: bool) -> None:
        self._planned, self._prediction, self._chosen_target = planned, prediction, chosen_target
        self.target: Target = planned.plan.target
        self.predicted_ms: float = prediction.predicted_ms
        self.interval_ms: tuple[float, float] = prediction.interval_ms
        self.transfer_ms: float = prediction.transfer_ms
        self.run_ms: float = prediction.run_ms
        self.memory: Memory = prediction.memory
        self.kernels: tuple[KernelPrediction, ...] = prediction.kernels
        self.nodes: tuple[NodePrediction, ...] = prediction.nodes
        self.decisions: tuple[Decision, ...] = prediction.decisions
        self.layouts: tuple[LayoutDecision, ...] = prediction.layouts
        self.algorithms: tuple[AlgorithmDecision, ...] = prediction.algorithms
        self.control: tuple[Control, ...] = prediction.control
        # Where there are any, `predicted_ms` is only a part of the model's time.
        self.unsupported: tuple[UnsupportedNode, ...] = prediction.unsupported
        self.dims: tuple[Span, ...] = prediction.dims
        self.pins: tuple[Pinned, ...] = prediction.pins
        self.computed: tuple[ComputedSize, ...] = prediction.computed

    @property
    def generation(self) -> Generation | None:
        """For a model with a cache: the time to the first token, and of a step at several contexts."""
        return self._planned.with_curves.generation

    @property
    def curves(self) -> tuple[Curve, ...]:
        """Time against the size of each dimension that has a range."""
        return self._planned.with_curves.curves

    def at(self, sizes: Mapping[str, int] | None = None, /, **named: int) -> Plan:
        """The same plan priced at other sizes within its ranges, as in `plan.at(seq=64)`."""
        if sizes is not None and not isinstance(sizes, Mapping):
            raise InputError(f"name each size, as in plan.at(seq=64), but {sizes!r} was given")
        now = {span.name: span.size for span in self.dims if not span.formula}
        now |= {pin.dimension: pin.size for pin in self.pins}
        _, prediction = self._planned.running({**now, **(sizes or {}), **named})
        return Plan(self._planned, prediction, chosen_target=self._chosen_target)

    def to_json(self) -> dict[str, Any]:
        """What `ridgefuse explain --json` prints."""
        from ridgefuse.report.model import Report

        whole = self._planned.with_curves
        prediction = structs.replace(
            self._prediction, splits=whole.splits, curves=whole.curves, generation=whole.generation
        )
        return Report(prediction).to_json(decisions=True)

    def __repr__(self) -> str:
        partial = f", without {len(self.unsupported)} unsupported nodes" if self.unsupported else ""
        return (
            f"<Plan {self._planned.prediction.model!r} for {self.target.name!r}: "
            f"{len(self.kernels)} kernels, {self.predicted_ms:.4g} ms{partial}>"
        )


def plan(
    model: ModelLike | Graph | Plan,
    target: TargetLike | None = None,
    *,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    values: Values | None = None,
    outputs: Outputs | None = None,
    fusion: str | None = None,
    layout: str | None = None,
    precision: str | None = None,
    fuse: Overrides | None = None,
    split: Overrides | None = None,
    fast_math: bool | None = None,
    max_memory: int | str | None = None,
    assume: Mapping[str, int | str] | None = None,
    dump: str | PathLike[str] | None = None,
) -> Plan:
    """Choose a model's kernels and predict their times. With a `target`, no device is touched.

    `fusion` is "auto" (the default), "rules" or "none"; `layout` "auto" or "plain"; `precision` "fp32"
    or "fp16". `fuse` and `split` force decisions by node name. `fast_math` allows rewrites whose rounding
    errors reach beyond an output's own inputs. Given a Plan, what is left out stays as it has it.
    `dims` gives each open dimension a size, or a range as a `Dim`; so do the entries of `shapes`.
    `values` fixes inputs, and `outputs` names the tensors to compute, which may be inner ones.
    `max_memory`, in bytes or as "200MB", takes slower algorithms until the peak fits.
    `assume` gives, by node, the trips of a loop or the branch ("then" or "else") that is predicted.
    `dump` is a folder for the text of every pass and kernel.
    """
    options = options_for(
        model, fusion, layout, precision, fuse, split, fast_math, _assumptions(assume), max_memory
    )
    source = source_of(model).bound(dims, shapes).cut(values, outputs)
    _ = source.partial  # a fault in the model is reported before any device is opened
    chosen = chosen_target(model, target)
    used = chosen or (model.target if isinstance(model, Plan) else offline_target())
    planned = plan_model(source, used, options, partial=True, dump=None if dump is None else as_path(dump))
    return Plan(planned, planned.prediction, chosen_target=chosen is not None)


def as_path(path: str | PathLike[str]) -> Path:
    if not isinstance(path, str | PathLike):
        raise InputError(f"a path was expected, not {type(path).__name__}")
    return Path(path)


def source_of(model: ModelLike | Graph | Plan) -> Source:
    if isinstance(model, Plan):
        return model._planned.source
    return model._source if isinstance(model, Graph) else Source.read(model)


def chosen_target(model: object, target: TargetLike | None) -> Target | None:
    """The Target that the user named, now or when the plan was made."""
    if target is not None:
        return named_target(target)
    return model.target if isinstance(model, Plan) and model._chosen_target else None


def options_for(
    model: object,
    fusion: str | None = None,
    layout: str | None = None,
    precision: str | None = None,
    fuse: Overrides | None = None,
    split: Overrides | None = None,
    fast_math: bool | None = None,
    assume: Iterable[str] | None = None,
    max_memory: int | str | None = None,
) -> Options:
    if fast_math not in (None, False, True):
        raise InputError(f"fast_math must be True or False, but is {fast_math!r}")
    given: dict[str, Any] = {"fusion": fusion, "layout": layout, "precision": precision}
    given |= {"fast_math": None if fast_math is None else bool(fast_math)}
    given |= {
        "fuse": _entries("fuse", fuse),
        "split": _entries("split", split),
        "assume": _entries("assume", assume),
    }
    given["max_memory"] = None if max_memory is None else byte_count(max_memory)
    base = model._planned.plan.options if isinstance(model, Plan) else Options()
    return replace(base, **{name: value for name, value in given.items() if value is not None})


def _assumptions(assume: Mapping[str, int | str] | None) -> list[str] | None:
    if assume is not None and not isinstance(assume, Mapping):
        raise InputError(f'assume must be a dictionary, such as {{"Loop_1": 20}}, but is {assume!r}')
    return None if assume is None else [f"{node}={taken}" for node, taken in assume.items()]


def _entries(what: str, overrides: Overrides | None) -> tuple[str, ...] | None:
    if overrides is None:
        return None
    try:
        entries = [overrides] if isinstance(overrides, str) else list(overrides)
        return tuple(entry if isinstance(entry, str) else ",".join(entry) for entry in entries)
    except TypeError:
        raise InputError(f"{what} takes a node's name or a list of names, but is {overrides!r}") from None
