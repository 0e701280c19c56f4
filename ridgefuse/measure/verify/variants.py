"""A variant against its original, on a user's samples: each output, and each tensor that both have."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

from msgspec import Struct

from ridgefuse.errors import InputError
from ridgefuse.importer import ModelFile
from ridgefuse.importer.structure import reads
from ridgefuse.measure.results import Progress
from ridgefuse.measure.verify.distance import Arrays, Distance
from ridgefuse.measure.verify.reference import reference_runner
from ridgefuse.measure.verify.samples import Samples, blaming

_QUANTISING = ("Quant", "QLinear", "QGemm", "QAttention", "Integer", "NBits", "Bnb4")


class Engine(Protocol):
    """What runs the variant."""

    name: str

    def run(self, sample: Arrays, expected: Arrays) -> tuple[Arrays, Arrays]:
        """Its outputs, and as many of the `expected` inner values as it has."""


class LayerError(Struct, frozen=True):
    name: str  # of the original's node
    op: str
    tensor: str
    error: float
    added: float  # over that of the furthest off among the compared tensors that it is computed from


class OutputError(Struct, frozen=True):
    name: str
    error: float


class VariantError(Struct, frozen=True):
    reference: str
    engine: str
    samples: int
    error: float  # of the output that is furthest off
    top1_agreement: float | None
    outputs: tuple[OutputError, ...]
    layers: tuple[LayerError, ...]


class InOnnxRuntime:
    name = "ONNX Runtime"

    def __init__(self, variant: ModelFile, original: ModelFile) -> None:
        self._outputs, computed = variant.output_names, _computed(variant)
        self._own = {name: _as_read(variant, name) for name in _computed(original) if name in computed}
        self._run = reference_runner(variant, self._own.values())

    def run(self, sample: Arrays, expected: Arrays) -> tuple[Arrays, Arrays]:
        values = self._run(sample)
        return {name: values[name] for name in self._outputs}, {
            n: values[own] for n, own in self._own.items()
        }


def is_quantised(file: ModelFile) -> bool:
    return any(word in node.op_type for node in file.nodes.values() for word in _QUANTISING)


def variant_error(engine: Engine, original: ModelFile, samples: Samples, progress: Progress) -> VariantError:
    run_original: Callable[[Arrays], Arrays] = reference_runner(original, _computed(original))
    outputs, inner = Distance(), Distance()
    for done, (label, sample) in enumerate(samples.items()):
        progress("comparing", done, len(samples))
        with blaming(label):
            expected = run_original(sample)
            floats = {
                n: a
                for n, a in expected.items()
                if getattr(a, "dtype", None) in ("float16", "float32", "float64")
            }
            results, values = engine.run(sample, floats)
        paired = _paired(results, expected, original)
        outputs.add({name: expected[name] for name in paired}, paired)
        values = {**paired, **values}
        alike = [
            name
            for name, a in values.items()
            if name in floats and getattr(a, "shape", None) == floats[name].shape
        ]
        inner.add({name: floats[name] for name in alike if values[name].dtype.kind == "f"}, values)
    return VariantError(
        reference=original.name,
        engine=engine.name,
        samples=len(samples),
        error=outputs.error,
        top1_agreement=outputs.agreement,
        outputs=tuple(OutputError(*each) for each in outputs.errors.items()),
        layers=tuple(_by_layer(original, inner.errors)),
    )


def _paired(results: Arrays, expected: Arrays, original: ModelFile) -> Arrays:
    """A variant's outputs under the original's names. Converters rename them, but keep their order."""
    if results.keys() <= expected.keys():
        return results
    if len(results) != len(original.output_names):
        raise InputError(
            f"the model gives {list(results)} and the reference {list(original.output_names)}, "
            "so it is no variant of that one"
        )
    return dict(zip(original.output_names, results.values(), strict=True))


def _computed(file: ModelFile) -> dict[str, None]:
    """The values that depend on its inputs, in order."""
    varying = dict.fromkeys(spec.name for spec in file.inputs)
    for node in file.nodes.values():
        if not varying.keys().isdisjoint(reads(node)):
            varying |= dict.fromkeys(filter(None, node.output))
    return dict.fromkeys(list(varying)[len(file.inputs) :])


def _as_read(file: ModelFile, name: str) -> str:
    """A value that is only ever quantised counts as it is afterwards, since that may stand in for a Relu."""
    rounded = name
    for op in ("QuantizeLinear", "DequantizeLinear"):
        readers = [node for node in file.nodes.values() if rounded in node.input]
        if not readers or name in file.output_names or any(node.op_type != op for node in readers):
            return name
        rounded = readers[0].output[0]
    return rounded


def _by_layer(original: ModelFile, errors: Mapping[str, float]) -> Iterator[LayerError]:
    reached: dict[str, float] = {}
    for name, node in original.nodes.items():
        before = max((reached.get(value, 0.0) for value in reads(node)), default=0.0)
        for value in node.output:
            reached[value] = error = errors.get(value, before)
            if value in errors:
                yield LayerError(name, node.op_type, value, error, 0.0 if error == before else error - before)
