"""A compiled model, which goes onto a device when it is first needed there."""

from __future__ import annotations

import threading
from collections.abc import Container, Mapping
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from ridgefuse.engine.compiled import Compiled
from ridgefuse.engine.source import Source
from ridgefuse.errors import InputError
from ridgefuse.ir.live import Live
from ridgefuse.ir.manifest import Port
from ridgefuse.ir.types import Shape
from ridgefuse.runtime import Device, Executable, RunFault, StateTable
from ridgefuse.runtime.pipelines import Progress
from ridgefuse.runtime.ports import Tensors
from ridgefuse.runtime.sizes import InputShapes

CLOSED = "this model has been closed. Compile or open it again."


class Variant:
    """At fixed shapes, or over ranges. Its `plans` are those for parts of the ranges, and last its own."""

    def __init__(self, compiled: Compiled, source: Source | None = None, state: StateTable | None = None):
        self.compiled, self.source = compiled, source  # a bundle has no source
        self.prediction, self.target = compiled.prediction, compiled.target
        self.manifest, self.glsl = compiled.image.manifest, compiled.image.glsl
        self.state = StateTable() if state is None else state
        self._parts = tuple(Variant(part, source, self.state) for part in compiled.parts)
        self._shapes = InputShapes(self.manifest)
        self._live: Live | None = None
        self._executable: Executable | None = None
        self._warm = self._closed = False
        self._lock = threading.Lock()

    @property
    def plans(self) -> tuple[Variant, ...]:
        return (*self._parts, self)

    def plan_for(self, tensors: Tensors, refused: Container[Variant] = ()) -> Variant | None:
        """The first whose bounds hold these inputs, or some of them. runner/src/choice.c does the same."""
        for name, value in self.source.values.items() if self.source else ():
            if name not in tensors or np.asarray(tensors[name]).tobytes() != value.tobytes():
                return None
        for plan in self.plans:
            try:
                plan._shapes.dimensions(tensors)
            except InputError:
                continue
            if plan not in refused:
                live = self._live
                takes = not live or live.takes(live.sizes_in({n: t.shape for n, t in tensors.items()}))
                return plan if takes else None
        return None

    def plan_at(self, sizes: Mapping[str, int]) -> Variant:
        return next((part for part in self._parts if part.prediction.holds(sizes)), self)

    def check_conditions(self) -> None:
        """From now on, find on the host the sizes that break them, which otherwise costs a run."""
        if self.source and self.manifest.dimensions:
            self._live = self.source.whole.graph.live

    def sizes_in(self, shapes: Mapping[str, Shape]) -> dict[str, int]:
        """Those of its dimensions that inputs of these shapes have."""
        names = {dimension.offset: dimension.name for dimension in self.manifest.dimensions}
        axes = (zip(p.live, shapes.get(p.name, ()), strict=False) for p in self.manifest.inputs)
        return {names[offset]: size for pairs in axes for offset, size in pairs if offset is not None}

    def inputs_at(self, sizes: Mapping[str, int]) -> list[Port]:
        """As if they were fixed at these sizes of its dimensions."""
        known = {dimension.offset: sizes[dimension.name] for dimension in self.manifest.dimensions}

        def shape(port: Port) -> Shape:
            return tuple(s if at is None else known[at] for s, at in zip(port.shape, port.live, strict=True))

        return [replace(p, shape=shape(p), live=()) if p.live else p for p in self.manifest.inputs]

    def on(self, device: Device, progress: Progress | None = None) -> Executable:
        with self._lock:
            if self._closed:
                raise InputError(CLOSED)
            if (executable := self._executable) is None:
                executable = self._executable = self.compiled.load(device, progress, self.state)
            return executable

    def warm_up(self, device: Device, next_up: Variant) -> None:
        """Run the other plans once, since a driver may compile a kernel only when it is first dispatched."""
        if self._warm:
            return
        self._warm = True
        for plan in self.plans:
            executable = plan.on(device)
            # On zeros, a loop that ends on a condition may go to its limit.
            if plan is not next_up and all(each.kind != "while" for each in plan.prediction.control):
                ports = plan.inputs_at(plan.prediction.sizes)
                with suppress(RunFault):
                    executable.run({port.name: np.zeros(port.shape, port.dtype) for port in ports}, ())

    def unload(self) -> None:
        """Its device memory is freed as soon as no thread is running it."""
        for plan in self.plans:
            plan._executable, plan._warm = None, False

    def close(self) -> None:
        for plan in self.plans:
            with plan._lock:
                plan._closed = True
                if executable := plan._executable:
                    executable.close()
