"""The arguments of a command that compiles, turned into a model and its inputs.

The model and the inputs are checked before a device is opened, and long before it is calibrated.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ridgefuse.api import model as api
from ridgefuse.api.targets import calibrated_target, device_target, named_target, notify
from ridgefuse.cli import options as o
from ridgefuse.cli.arrays import input_files, read_inputs
from ridgefuse.cli.images import read_images
from ridgefuse.cli.values import value_files
from ridgefuse.codegen.glsl.support import compilable
from ridgefuse.engine.arrays import named_arrays
from ridgefuse.engine.cache import compile_cached
from ridgefuse.engine.compiled import Compiled
from ridgefuse.engine.growth import first_source
from ridgefuse.engine.images import with_images
from ridgefuse.engine.planned import Planned, plan_model
from ridgefuse.engine.source import Source
from ridgefuse.engine.specialise import Variants
from ridgefuse.engine.variant import Variant
from ridgefuse.errors import InputError
from ridgefuse.ir.types import Array
from ridgefuse.measure.results import Progress
from ridgefuse.passes.options import Options
from ridgefuse.runtime import open_device
from ridgefuse.target.schema import Target

_PLANNING = (
    *("shape", "dim", "value", "keep"),
    *("target", "fusion", "layout", "precision", "fast_math", "fuse", "split", "max_memory", "dump"),
)


@dataclass(frozen=True)
class Request:
    model: Path
    shape: o.Texts = None
    dim: o.Texts = None
    value: o.Texts = None
    keep: o.Texts = None
    inputs: o.Texts = None
    image: o.Texts = None
    target: str | None = None
    fusion: str | None = None
    layout: str | None = None
    precision: str | None = None
    fast_math: bool = False
    fuse: o.Texts = None
    split: o.Texts = None
    max_memory: str | None = None
    device: str | None = None
    dump: Path | None = None

    @staticmethod
    def of(arguments: Mapping[str, Any]) -> Request:
        """From those of a command's arguments that have its fields' names."""
        return Request(
            **{each.name: arguments[each.name] for each in fields(Request) if each.name in arguments}
        )

    def files(self, *, with_target: bool = True) -> list[Path | None]:
        """Those that the command reads, and the folder that it dumps to."""
        sources = [] if o.is_bundle(self.model) else [self.declared]
        named = o.files_read(sources, self.target if with_target else None)
        inputs = [path for _, path in input_files(self.inputs)]
        return [self.model, self.dump, *named, *inputs, *value_files(self.value)]

    @cached_property
    def declared(self) -> Source:
        source = o.read_source(self.model, self.shape, self.dim, self.value, self.keep)
        return with_images(source, read_images(self.image, [spec.name for spec in source.file.inputs]))

    @property
    def options(self) -> Options:
        return o.planning_options(
            self.fusion,
            self.layout,
            self.precision,
            self.fast_math,
            self.fuse,
            self.split,
            None,
            self.max_memory,
        )

    def planned(self) -> tuple[Planned, dict[str, Array]]:
        options, (source, arrays) = self.options, self._source(complete=False)
        return plan_model(source, self._target(), options, dump=self.dump), arrays

    def compiled(self, names: Sequence[str | None]) -> list[Compiled]:
        """For each of these targets. A later one reads an earlier one's weights where that costs little."""
        options, (source, _) = self.options, self._source(complete=False)
        targets = [replace(self, target=name)._target() for name in names]
        if self.dump and len(targets) > 1:
            raise InputError("--dump shows how one target is planned for. Keep one --target.")
        plans: list[Compiled] = []
        for place, target in enumerate(targets):
            if target not in targets[:place]:
                stored = frozenset[str]().union(*(plan.weights for plan in plans))
                plans.append(self._compile(source, target, options, stored))
        for pin in plans[0].prediction.pins:
            notify(f"{pin}. The bundle takes no other.")
        return plans

    def open(self, progress: Progress, *, calibrating: bool) -> tuple[api.Model, dict[str, Array]]:
        """For a profile, which is `calibrating`, inputs may be left out."""
        if o.is_bundle(self.model):
            return self._open_bundle(complete=not calibrating)
        options, (source, arrays) = self.options, self._source(complete=not calibrating)
        if calibrating and self.target is None:
            target = compilable(calibrated_target(open_device(self.device), progress))
        else:
            target = self._target()
        device = open_device(self.device)
        progress("planning", 0, 1)
        variant = Variant(self._compile(source, target, options), source)
        variant.on(device, lambda done, total: progress("compiling", done, total))
        variants = Variants(self.declared, target, options, variant, notify)
        return api.Model(variants, self.device, chosen_target=True), arrays

    def fitter(self) -> Callable[[Mapping[str, Array]], Variant]:
        """For many samples, which may hold more inputs than it takes: what runs each."""
        if o.is_bundle(self.model):
            variants = self._bundle()._variants
        else:
            if self.dump:
                self.planned()
            variants = Variants(self.declared, self._target(), self.options, notify=notify)
        return lambda sample: variants.fitting(named_arrays(variants.specs, sample, cut=variants.cut))

    def arrays(self, names: Sequence[str]) -> dict[str, Array]:
        """The inputs that were given, for a model whose inputs have these names."""
        return read_inputs(input_files(self.inputs), names)

    def _bundle(self) -> api.Model:
        o.refuse_planning(**{name: getattr(self, name) for name in _PLANNING})
        return api.open(self.model, device=self.device)

    def _open_bundle(self, *, complete: bool) -> tuple[api.Model, dict[str, Array]]:
        model = self._bundle()
        specs = model._variants.specs
        arrays = self.arrays([spec.name for spec in specs])
        return model, named_arrays(specs, arrays, cut=model._variants.cut, complete=complete)

    def _source(self, *, complete: bool) -> tuple[Source, dict[str, Array]]:
        source = self.declared
        specs = source.file.inputs
        given = self.arrays([spec.name for spec in specs])
        if complete and (missing := [spec.name for spec in specs if spec.name not in given]) and not given:
            raise InputError(f"give the model's inputs: {' '.join(f'--input {n}=FILE.npy' for n in missing)}")
        arrays = named_arrays(specs, given, cut=source.file.cut, complete=complete)
        return first_source(source, arrays), arrays

    def _target(self) -> Target:
        return (
            device_target(open_device(self.device).info) if self.target is None else named_target(self.target)
        )

    def _compile(
        self, source: Source, target: Target, options: Options, resident: frozenset[str] = frozenset()
    ) -> Compiled:
        if self.dump:
            return plan_model(source, target, options, dump=self.dump).compile()
        return compile_cached(source, target, options, resident)
