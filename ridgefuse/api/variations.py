"""A model planned again with one thing changed: for what-ifs, gains and comparisons."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product

from ridgefuse.engine.compiled import plan_model
from ridgefuse.engine.prediction import Prediction
from ridgefuse.engine.source import Source
from ridgefuse.measure.results import Progress
from ridgefuse.passes.options import Options
from ridgefuse.report.analysis.gains import Gain, price_gains
from ridgefuse.target.schema import Target


def unforced(source: Source, target: Target, options: Options) -> Prediction | None:
    """The prediction without the user's `fuse` and `split`, if there are any."""
    if not options.fuse and not options.split:
        return None
    return _predict(source, target, replace(options, fuse=(), split=()))


def gains(prediction: Prediction, source: Source, target: Target, options: Options) -> tuple[Gain, ...]:
    def replan(
        precision: str = options.precision,
        batch_factor: int = 1,
        target_change: Callable[[Target], Target] = lambda same: same,
    ) -> Prediction | None:
        larger = _batched(source, batch_factor) if batch_factor != 1 else source
        return (
            _predict(larger, target_change(target), replace(options, precision=precision)) if larger else None
        )

    return price_gains(prediction, replan)


def comparison(
    sources: Sequence[Source], targets: Sequence[Target], options: Sequence[Options], progress: Progress
) -> Iterator[tuple[str, Prediction]]:
    """Every combination, labelled with what sets it apart from the others."""
    varied = [
        name for name in ("fusion", "layout", "precision") if len({getattr(o, name) for o in options}) > 1
    ]
    cases = list(product(sources, targets, options))
    for done, (source, target, chosen) in enumerate(cases):
        progress("planning", done, len(cases))
        words = [source.file.name] if len(sources) > 1 else []
        words += [target.name] if len(targets) > 1 else []
        words += [f"{name}={getattr(chosen, name)}" for name in varied]
        yield " ".join(words) or target.name, _predict(source, target, chosen)


def _predict(source: Source, target: Target, options: Options) -> Prediction:
    return plan_model(source, target, options, partial=True).prediction


def _batched(source: Source, factor: int) -> Source | None:
    """The batch is the first axis, in those inputs where the model leaves that open."""
    shapes = source.input_shapes
    specs = [spec for spec in source.file.declared_inputs if spec.name not in source.file.cut.unused]
    batched = [spec.name for spec in specs if spec.shape and not isinstance(spec.shape[0], int)]
    if not batched or source.values or source.file.values.keys() & batched:
        return None
    larger = {name: (factor * shapes[name][0], *shapes[name][1:]) for name in batched}
    return replace(source, dims={}, shapes={**shapes, **larger})
