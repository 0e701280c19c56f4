"""One model at the sets of shapes that it has lately been run with."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Mapping
from contextlib import suppress

import numpy as np

from ridgefuse.engine.arrays import check_ports
from ridgefuse.engine.cache import compile_cached
from ridgefuse.engine.compiled import Compiled
from ridgefuse.engine.source import Source
from ridgefuse.errors import InputError
from ridgefuse.importer import InputSpec, NeedsValues, OpenDimensions
from ridgefuse.importer.file import Cut
from ridgefuse.ir.types import Array
from ridgefuse.passes.options import Options
from ridgefuse.runtime import Device, Executable, StateTable
from ridgefuse.runtime.pipelines import Progress
from ridgefuse.target.schema import Target

_CLOSED = "this model has been closed. Compile or open it again."
# The latest few variants stay on the device, while their activations are small. The last two always do: that
# is a language model's prompt and its steps. Older ones keep their plans, which spares planning them again.
_ALWAYS_LOADED, _MOST_LOADED, _MOST_PLANNED = 2, 8, 64
_MOST_LOADED_BYTES = 512 << 20


class Variant:
    """A model at fixed shapes. It goes onto a device when it is first needed there."""

    def __init__(self, compiled: Compiled, source: Source | None = None) -> None:
        self.source = source  # None for a bundle
        self.prediction, self.target = compiled.prediction, compiled.target
        self.manifest, self.glsl = compiled.image.manifest, compiled.image.glsl
        self.state = StateTable()  # its model's, once it belongs to one
        self._compiled = compiled
        self._executable: Executable | None = None
        self._closed = False
        self._lock = threading.Lock()

    def compiled(self) -> Compiled:
        return self._compiled

    def on(self, device: Device, progress: Progress | None = None) -> Executable:
        with self._lock:
            if self._closed:
                raise InputError(_CLOSED)
            if (executable := self._executable) is None:
                executable = self._executable = self._compiled.load(device, progress, self.state)
            return executable

    def unload(self) -> None:
        """Its device memory is freed as soon as no thread is running it."""
        self._executable = None

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if executable := self._executable:
                executable.close()


class Variants:
    """Threads may share one. Variants on one device share the weights that they pack alike.

    Compiles take turns, so that each can use the weights of the last. Variants that exist never wait for one.
    """

    def __init__(self, source: Source | None, target: Target, options: Options, first: Variant | None = None):
        self.source, self.target, self.options = source, target, options
        self.specs = source.file.inputs if source else _specs(first)
        self.cut = source.file.cut if source else first.prediction.cut if first else Cut()
        self._latest = first
        self._state = first.state if first else StateTable()
        self._deciding: set[tuple[str, ...]] = {()}  # the sets of inputs whose values have decided shapes
        self._known: dict[Hashable, Variant] = {}  # the one used longest ago first
        self._closed = False
        self._lock = threading.Lock()  # for the fields above; it is never held for long
        self._compiling = threading.RLock()
        if first:
            key = _key(first.source.input_shapes, first.source.values) if first.source else None
            self._known[key] = first
            self._deciding.add(tuple(first.source.values) if first.source else ())

    def ready(self) -> Variant | None:
        """The latest variant, or None where there can be none before a run."""
        with suppress(OpenDimensions, NeedsValues):
            return self.latest()
        return None

    def latest(self) -> Variant:
        """The one that ran last. Before any run, the model's shapes must be known."""
        with self._lock:
            self._check_open()
            if self._latest:
                return self._latest
        assert self.source
        return self._make_latest(self._variant(self.source))

    def fitting(self, arrays: Mapping[str, Array], *, check: bool = True) -> Variant:
        """The variant for these inputs, or some of them. It is compiled now if they are new.

        A run needs no `check`, since it makes its own.
        """
        variant = self._find(arrays) if self.source and arrays else self.latest()
        if check:
            check_ports(variant.manifest.inputs, arrays)
        return self._make_latest(variant)

    def retarget(self, target: Target) -> None:
        """Plan for another Target from now on. A variant lives on while a thread still runs it."""
        with self._compiling:
            with self._lock:
                source = self._latest.source if self._latest else None
                self.target, self._known, self._latest = target, {}, None
            if source:
                self._make_latest(self._variant(source))

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for variant in self._known.values():
                variant.close()
            self._known, self._latest = {}, None

    def _make_latest(self, variant: Variant) -> Variant:
        with self._lock:
            self._check_open()
            if variant is self._latest or variant not in self._known.values():  # as after `retarget`
                return variant
            self._latest = variant
            ordered = sorted(self._known.items(), key=lambda entry: entry[1] is variant)
            self._known, total_bytes = dict(ordered[-_MOST_PLANNED:]), 0
        for count, (_, each) in enumerate(reversed(ordered), start=1):
            total_bytes += each.prediction.memory.arena + each.prediction.memory.ports
            if count > _MOST_LOADED or (count > _ALWAYS_LOADED and total_bytes > _MOST_LOADED_BYTES):
                each.unload()
        return variant

    def _check_open(self) -> None:
        if self._closed:
            raise InputError(_CLOSED)

    def _find(self, arrays: Mapping[str, Array]) -> Variant:
        assert self.source
        shapes = {name: array.shape for name, array in arrays.items()}
        with self._lock:
            self._check_open()
            for deciding in self._deciding:
                values = {name: arrays[name] for name in deciding if name in arrays}
                if variant := self._known.get(_key(shapes, values)):
                    return variant
        return self.source.specialised(arrays, self._variant)

    def _variant(self, source: Source) -> Variant:
        key = _key(source.input_shapes, source.values)
        with self._compiling:
            with self._lock:
                self._check_open()
                if known := self._known.get(key):
                    return known
                resident = frozenset(b.key for v in self._known.values() for b in v.manifest.buffers if b.key)
            variant = Variant(compile_cached(source, self.target, self.options, resident), source)
            variant.state = self._state
            with self._lock:
                self._check_open()
                self._known[key] = variant
                self._deciding.add(tuple(source.values))
            return variant


def _key(shapes: Mapping[str, tuple[int, ...]], values: Mapping[str, Array]) -> Hashable:
    return frozenset(shapes.items()), frozenset(
        (name, np.asarray(array).tobytes()) for name, array in values.items()
    )


def _specs(variant: Variant | None) -> tuple[InputSpec, ...]:
    ports = variant.manifest.inputs if variant else ()
    return tuple(InputSpec(port.name, port.dtype, port.shape) for port in ports)
