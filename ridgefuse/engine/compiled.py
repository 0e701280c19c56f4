"""The two things that a model becomes: a plan with its prediction, and code that a device can load."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ridgefuse.engine.dump import Dump
from ridgefuse.engine.prediction import Prediction
from ridgefuse.engine.source import Source
from ridgefuse.errors import UnsupportedError
from ridgefuse.importer import Imported
from ridgefuse.ir.manifest import Image
from ridgefuse.ir.size import NeedsStatic, Sizes
from ridgefuse.passes.options import Options
from ridgefuse.runtime import Device, Executable, StateTable
from ridgefuse.runtime.pipelines import Progress
from ridgefuse.target.schema import Target

# The planner is imported when it is first used: a bundle or a cached plan starts a tenth of a second sooner.
if TYPE_CHECKING:
    from ridgefuse.engine.assemble import Assembly
    from ridgefuse.passes.pipeline import Plan


@dataclass(frozen=True, eq=False)
class Compiled:
    """A plan as a bundle holds it."""

    image: Image
    prediction: Prediction
    target: Target
    metadata: Mapping[str, str] = field(default_factory=dict)  # the model's own

    def load(
        self, device: Device, progress: Progress | None = None, state: StateTable | None = None
    ) -> Executable:
        staging = not self.target.device.features.unified_memory
        return device.load(self.image, staging=staging, progress=progress, state=state)


@dataclass(frozen=True, eq=False)
class Planned:
    """Making one needs no device, no shader compiler and no weights."""

    source: Source
    imported: Imported
    plan: Plan

    @cached_property
    def prediction(self) -> Prediction:
        """At the typical sizes."""
        return self.at({})

    def at(self, sizes: Sizes) -> Prediction:
        from ridgefuse.engine.predict import memory_of, predict
        from ridgefuse.engine.resize import Resizer

        plan, imported, file = self.plan, self.imported, self.source.file
        if not plan.sizing.bytes:
            return replace(predict(plan, imported, file.name), cut=file.cut)
        resizer = Resizer(sizes, plan.target)
        prediction = predict(resizer.plan(plan), resizer.imported(imported), file.name)
        return replace(prediction, cut=file.cut, memory=memory_of(plan))

    @cached_property
    def assembly(self) -> Assembly:
        from ridgefuse.engine.assemble import assemble

        return assemble(self.plan, [kernel.name for kernel in self.prediction.kernels])

    def glsl(self) -> tuple[str, ...]:
        """Each shader's source, by `KernelPrediction.shader`."""
        return self.assembly.assembler.glsl()

    def compile(self) -> Compiled:
        self.source.checked()
        return Compiled(self.assembly.image(), self.prediction, self.plan.target, self.source.file.metadata)


def plan_model(
    source: Source,
    target: Target,
    options: Options,
    *,
    partial: bool = False,
    dump: Path | None = None,
    resident: frozenset[str] = frozenset(),
) -> Planned:
    """With `partial`, unsupported nodes are left out of the plan instead of being refused."""
    from ridgefuse.passes.pipeline import make_plan

    folder = None if dump is None else Dump(dump, source.file)
    while True:
        imported = source.partial if partial else source.whole
        try:
            observe = folder.observe if folder else lambda name, text: None
            plan = make_plan(imported.graph, target, options, observe, resident=resident)
            break
        except NeedsStatic as need:
            pins = {symbol.name: need.node for symbol in need.symbols if not symbol.computed}
            if not pins:
                raise UnsupportedError(f"a kernel needs a fixed size, where a run computes {need}") from None
            source = dataclasses.replace(source, pins={**source.pins, **pins})
    planned = Planned(source, imported, plan)
    if folder:
        glsl = planned.glsl()
        for kernel in planned.prediction.kernels:
            folder.write(kernel.name, ".glsl", glsl[kernel.shader])
    return planned
