"""A model with what the user has fixed of its inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from os import PathLike
from typing import TypeVar

import numpy as np
from onnx import ModelProto

from ridgefuse.errors import InputError, ModelError
from ridgefuse.importer import Imported, InputSpec, ModelFile, NeedsValues, import_model, read_model
from ridgefuse.importer.computed import Findings, is_computed_name
from ridgefuse.importer.context import DISPATCH_WORK
from ridgefuse.importer.cut import cut_model
from ridgefuse.importer.dimensions import Dims as Dims
from ridgefuse.importer.dimensions import Shapes as Shapes
from ridgefuse.importer.dimensions import named_sizes, ranged, stated
from ridgefuse.importer.ranges import Dim, Range, Ranged, ranges_of, usual
from ridgefuse.ir.constants import digest, literal
from ridgefuse.ir.manifest import Dimension
from ridgefuse.ir.types import Array, Shape
from ridgefuse.runtime.sizes import PastBound

Values = Mapping[str, object]  # arrays, numbers or lists of them, by input
Outputs = str | Iterable[str]
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Source:
    file: ModelFile
    on_disk: bool  # only then is its plan worth keeping for another process
    dims: Dims = field(default_factory=dict)
    shapes: Shapes = field(default_factory=dict)
    values: Mapping[str, Array] = field(default_factory=dict)  # a run's inputs that decide shapes
    pins: Mapping[str, str] = field(default_factory=dict)  # dimensions that planning could not keep live
    automatic: bool = False  # its ranges only cover the runs so far, and it is neither saved nor profiled
    dispatch_work: int = DISPATCH_WORK
    findings: Findings = field(default_factory=Findings)

    @staticmethod
    def read(model: str | PathLike[str] | ModelProto) -> Source:
        if isinstance(model, str | PathLike) and str(model).lower().endswith(".rfz"):
            raise InputError(
                f"{str(model)!r} is a bundle, and not an ONNX model. Load it with ridgefuse.open"
            )
        return Source(read_model(model), on_disk=not isinstance(model, ModelProto))

    def bound(self, dims: Dims | None, shapes: Shapes | None) -> Source:
        """With more dimensions fixed, or fixed anew."""
        for what, given, example in (
            ("dims", dims, '{"batch": 1}'),
            ("shapes", shapes, '{"x": (1, 3, 8, 8)}'),
        ):
            if given is not None and not isinstance(given, Mapping):
                raise InputError(f"{what} must be a dictionary, such as {example}, but is {given!r}")
        if not dims and not shapes:
            return self
        return replace(self, dims={**self.dims, **(dims or {})}, shapes={**self.shapes, **(shapes or {})})

    def cut(self, values: Values | None, outputs: Outputs | None) -> Source:
        """With more inputs fixed, or other outputs."""
        if values is not None and not isinstance(values, Mapping):
            raise InputError(f'values must be a dictionary, such as {{"sr": 16000}}, but is {values!r}')
        if not values and outputs is None:
            return self
        return replace(self, file=cut_model(self.file, values or {}, outputs))

    @property
    def declares(self) -> bool:
        """Whether the user has given any dimension a range."""
        shapes = (shape for shape in self.shapes.values() if isinstance(shape, list | tuple))
        dims = (dim for name, dim in self.dims.items() if not is_computed_name(self.file, name))
        return any(isinstance(extent, Dim) for extent in chain(dims, *shapes))

    def fitted(self, arrays: Mapping[str, Array]) -> Source:
        """With these arrays' shapes, which must agree with those that are fixed already, and with ranges."""
        for spec in self.file.inputs:
            if spec.name in arrays:
                self._check_fits(spec, arrays[spec.name].shape)
        return self.bound(None, {name: array.shape for name, array in arrays.items()})

    def _check_fits(self, spec: InputSpec, shape: Shape) -> None:
        wanted = self.shapes.get(spec.name, shape)
        pairs = zip(wanted, shape, strict=False)
        if len(wanted) != len(shape) or any(not isinstance(a, Dim) and a != b for a, b in pairs):
            raise InputError(
                f"input {spec.name!r} must have the shape [{', '.join(map(str, wanted))}], "
                f"but was given {list(shape)}"
            )
        for axis, size in enumerate(shape):
            own = stated(spec, axis, self.dims, self.shapes)
            if isinstance(own, Range) and not own.least <= size <= own.most:
                raise PastBound(spec.name, axis, size, Dimension(own.name, own.least, own.most, 0))

    def resized(self, sizes: Mapping[str, int], bounds: Mapping[str, tuple[int, int]]) -> Source:
        """With other typical sizes, and other bounds, for the ranges of these names."""

        def changed(own: Range) -> Range:
            least, most = bounds.get(own.name, (own.least, own.most))
            size = sizes.get(own.name, own.typical)
            return replace(own, least=min(least, size), most=max(most, size), typical=size)

        shapes = {
            name: tuple(changed(extent) if isinstance(extent, Range) else extent for extent in shape)
            for name, shape in self.ranged.items()
        }
        return replace(self, shapes=shapes)

    def specialised(self, arrays: Mapping[str, Array], build: Callable[[Source], T]) -> T:
        """What `build` makes of the model at these arrays' shapes, and at those values that decide shapes."""
        source, needed = self.fitted(arrays), self.file.switches.intersection(arrays)
        while True:
            if needed:
                # Copies, since the caller may change its arrays while what is folded from them is still lazy.
                source = replace(source, values={name: np.array(arrays[name]) for name in sorted(needed)})
            try:
                return build(source)
            except NeedsValues as error:
                needed = frozenset((*source.values, *error.names))
                if needed == source.values.keys() or not needed.issubset(arrays):
                    raise

    @cached_property
    def ranged(self) -> Ranged:
        """Each input's shape, with a Range for each axis that is to be live. Raises OpenDimensions."""
        return ranged(self.file, self.dims, self.shapes)[0]

    @cached_property
    def ranges(self) -> list[Range]:
        return ranges_of(self.ranged)

    @cached_property
    def input_shapes(self) -> dict[str, Shape]:
        """At their typical sizes. Raises OpenDimensions until all are known."""
        return {name: tuple(map(usual, shape)) for name, shape in self.ranged.items()}

    @property
    def key(self) -> str:
        values = sorted((name, literal(a).key) for name, a in {**self.file.values, **self.values}.items())
        computed = sorted(item for item in self.dims.items() if is_computed_name(self.file, item[0]))
        sizes = sorted(self.ranged.items()), computed, str(self.findings), self.automatic
        return digest(self.file.key, repr((self.file.name, sizes, values, self.file.cut.kept)))

    @cached_property
    def partial(self) -> Imported:
        """The model with its unsupported nodes left in, without stages. It can be priced, but not run."""
        return self._import(partial=True)

    @cached_property
    def whole(self) -> Imported:
        done: Imported | None = self.__dict__.get("partial")
        if done and not any(operator.unsupported for operator in done.operators):
            return done
        return self._import(partial=False)

    def checked(self) -> Source:
        """Itself, once it is known that all of it can be compiled."""
        _ = self.whole
        return self

    def _import(self, *, partial: bool) -> Imported:
        try:
            return import_model(
                self.file,
                dims=self.dims,
                shapes=self.shapes,
                values=self.values,
                pins=self.pins,
                findings=self.findings,
                partial=partial,
                dispatch_work=self.dispatch_work,
            )
        except ModelError as error:
            # Inputs that disagree are the likelier cause than a model that is inconsistent.
            for name, sizes in named_sizes(self.file.inputs, self.input_shapes).items():
                if len(sizes) > 1 and type(error) is ModelError:
                    given = ", ".join(f"{size} in input {where!r}" for size, where in sizes.items())
                    raise InputError(f"the dimension {name} is {given}, and so: {error}") from None
            raise
