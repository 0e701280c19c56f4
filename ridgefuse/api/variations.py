"""A model planned again with one thing changed: for what-ifs, gains and comparisons."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

from ridgefuse.engine.planned import plan_model
from ridgefuse.engine.prediction import Prediction
from ridgefuse.engine.source import Source
from ridgefuse.importer.ranges import usual
from ridgefuse.measure.results import Progress
from ridgefuse.passes.options import Options
from ridgefuse.report.analysis.advice import largest_transfer
from ridgefuse.report.analysis.compare import ComparedPlan
from ridgefuse.report.analysis.gains import Change, price_gains
from ridgefuse.report.model import Report
from ridgefuse.target.schema import Target

_BATCHES = 4


def with_variations(
    report: Report, source: Source, target: Target, options: Options, where: Sequence[str], *, gains: bool
) -> Report:
    """With what only planning again can tell. `where` holds the words by which a command got the target."""
    prediction, forced = report.prediction, options.fuse or options.split
    changes = _changes(prediction, source, target, _as_observed(options, prediction), where) if gains else ()
    return replace(
        report,
        baseline=_predict(source, target, replace(options, fuse=(), split=())) if forced else None,
        gains=price_gains(prediction, changes),
        arguments=shlex.join([*_model_words(source), *where]),
    )


def _changes(
    present: Prediction, source: Source, target: Target, options: Options, where: Sequence[str]
) -> Iterator[Change]:
    if source.values:  # a profile's inputs, which a prediction is given with --value
        shapes = {name: shape for name, shape in source.shapes.items() if name not in source.values}
        source = replace(source.cut(source.values, None), values={}, shapes=shapes)

    def change(name: str, how: str, model: Source, chosen: Options, batches: int = 1) -> Change:
        words = [
            "ridgefuse",
            "predict",
            *_model_words(model),
            *_cut_words(model),
            *where,
            *_option_words(chosen),
        ]
        return Change(name, how, shlex.join(words), partial(_predict, model, target, chosen), batches)

    if options.precision == "fp32":
        yield change("fp16", "`ridgefuse verify` gives its error", source, replace(options, precision="fp16"))
    if not options.fast_math:
        yield change("fast math", "rounding errors reach further", source, replace(options, fast_math=True))
    if (own := replace(options, fusion="auto", layout="auto")) != options:
        yield change("the planner's own choices", "of fusion and layout", source, own)
    if larger := _batched(source):
        yield change(
            f"{_BATCHES}× the batch", "for each batch of the present size", larger, options, _BATCHES
        )
    if largest := largest_transfer(present):
        unwanted, outputs = largest[0].name, source.file.output_names
        if unwanted in outputs and (others := [name for name in outputs if name != unwanted]):
            yield change(f"no output {unwanted}", "if nothing needs it", source.cut(None, others), options)


def _as_observed(options: Options, prediction: Prediction) -> Options:
    """A profile's prediction is of the trips and branches that it saw, so its gains must be too."""
    seen = tuple(
        f"{each.node}={('else', 'then')[each.taken] if each.kind == 'if' else each.taken}"
        for each in prediction.control
        if each.basis == "observed"
    )
    return replace(options, assume=seen or options.assume)


def _batched(source: Source) -> Source | None:
    """The batch is the first axis, in those inputs where the model leaves that open."""
    specs = [spec for spec in source.file.declared_inputs if spec.name not in source.file.cut.unused]
    batched = {
        spec.name: spec.shape[0] for spec in specs if spec.shape and not isinstance(spec.shape[0], int)
    }
    if not batched or source.ranges or source.file.values.keys() & batched:
        return None
    if not source.shapes and source.dims.keys() >= set(batched.values()):
        return source.bound(
            {str(name): _BATCHES * usual(source.dims[str(name)]) for name in batched.values()}, None
        )
    shapes = source.input_shapes
    larger = {name: (_BATCHES * shapes[name][0], *shapes[name][1:]) for name in batched}
    return replace(source, dims={}, shapes={**shapes, **larger})


def _model_words(source: Source) -> list[str]:
    shapes = (f"{name}={'x'.join(map(str, shape))}" for name, shape in source.shapes.items() if shape)
    dims = (f"{name}={size}" for name, size in source.dims.items())
    return [
        str(source.file.path or "MODEL"),
        *_repeated("--dim", list(dims)),
        *_repeated("--shape", list(shapes)),
    ]


def _cut_words(source: Source) -> list[str]:
    """A large value is known only by its digest."""
    values = [
        f"{name}={'FILE.npy' if '#' in text else text}" for name, text in source.file.cut.values.items()
    ]
    return [*_repeated("--value", values), *_repeated("--keep", source.file.cut.kept)]


def _option_words(options: Options) -> Iterator[str]:
    for name, value in vars(options).items():
        if value != getattr(Options(), name):
            flag, values = f"--{name.replace('_', '-')}", value if isinstance(value, tuple) else [str(value)]
            yield from [flag] if value is True else _repeated(flag, values)


def _repeated(flag: str, values: Sequence[str]) -> list[str]:
    return [word for value in values for word in (flag, value)]


def comparison(
    models: Mapping[tuple[str, str], Source],
    targets: Sequence[Target],
    options: Sequence[Options],
    progress: Progress,
) -> Iterator[ComparedPlan]:
    """Every combination. `models` is by what sets each apart from the others: its name, and its size."""
    varied = [
        name for name in ("fusion", "layout", "precision") if len({getattr(o, name) for o in options}) > 1
    ]
    cases = list(product(models, targets, options))
    for done, ((model, size), target, chosen) in enumerate(cases):
        progress("planning", done, len(cases))
        choices = [f"{name}={getattr(chosen, name)}" for name in varied]
        label = " ".join(filter(None, [model, size, target.name * (len(targets) > 1), *choices]))
        name = " ".join(filter(None, [model, size, *choices]))
        yield ComparedPlan(label or target.name, _predict(models[model, size], target, chosen), name, size)


def _predict(source: Source, target: Target, options: Options) -> Prediction:
    return plan_model(source, target, options, partial=True).prediction
