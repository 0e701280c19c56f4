"""One model at the sets of shapes that it has lately been run with."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import partial

from ridgefuse.engine.arrays import check_ports
from ridgefuse.engine.cache import compile_cached
from ridgefuse.engine.compiled import Compiled
from ridgefuse.engine.source import Source
from ridgefuse.errors import InputError
from ridgefuse.importer import InputSpec, NeedsValues, OpenDimensions
from ridgefuse.ir.types import Array
from ridgefuse.passes.options import Options
from ridgefuse.runtime import Device, Executable
from ridgefuse.runtime.pipelines import Progress
from ridgefuse.target.schema import Target

_CLOSED = "this model has been closed. Compile or open it again."
# The latest few variants stay on the device, while their activations are small. The last two always do: that
# is a language model's prompt and its steps. Older ones keep their plans, which spares planning them again.
_ALWAYS_LOADED, _MOST_LOADED, _MOST_PLANNED = 2, 8, 64
_MOST_LOADED_BYTES = 512 << 20


class Variant:
    """A model at fixed shapes. It goes onto a device when it is first needed there."""

    def __init__(
        self, compiled: Compiled, source: Source | None = None, again: Callable[[], Compiled] | None = None
    ) -> None:
        """Given a quick way to get it `again`, it lets go of `compiled`, and its open file, once loaded."""
        self.source = source  # None for a bundle
        self.prediction, self.target = compiled.prediction, compiled.target
        self.manifest, self.glsl = compiled.image.manifest, compiled.image.glsl
        self._compiled: Callable[[], Compiled] = lambda: compiled
        self._again = again
        self._executable: Executable | None = None
        self._closed = False
        self._lock = threading.Lock()

    def compiled(self) -> Compiled:
        return self._compiled()

    def on(self, device: Device, progress: Progress | None = None) -> Executable:
        with self._lock:
            if self._closed:
                raise InputError(_CLOSED)
            if (executable := self._executable) is None:
                executable = self._executable = self._compiled().load(device, progress)
                self._compiled = self._again or self._compiled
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
    """Threads may share one. Variants on one device share the weights that they pack alike."""

    def __init__(self, source: Source | None, target: Target, options: Options, first: Variant | None = None):
        self.source, self.target, self.options = source, target, options
        self.specs = source.file.inputs if source else _specs(first)
        self._latest = first
        self._deciding: tuple[str, ...] = ()  # the inputs whose values decided the last variant's shapes
        self._known: dict[Hashable, Variant] = {}  # the one used longest ago first
        self._closed = False
        self._lock = threading.RLock()
        if first:
            key = _key(first.source.input_shapes, first.source.values) if first.source else None
            self._known[key] = first

    def ready(self) -> Variant | None:
        """The latest variant, or None where there can be none before a run."""
        with suppress(OpenDimensions, NeedsValues):
            return self.latest()
        return None

    def latest(self) -> Variant:
        """The one that ran last. Before any run, the model's shapes must be known."""
        with self._lock:
            self._check_open()
            if self._latest is None:
                assert self.source
                self._latest = self._variant(self.source)
            return self._latest

    def fitting(self, arrays: Mapping[str, Array]) -> Variant:
        """The variant for these inputs, or some of them. It is compiled now if they are new."""
        with self._lock:
            self._check_open()
            variant = self._find(arrays) if self.source and arrays else self.latest()
            check_ports(variant.manifest.inputs, arrays)
            if variant is not self._latest:
                self._make_latest(variant)
            return variant

    def retarget(self, target: Target) -> None:
        """Plan for another Target from now on. A variant lives on while a thread still runs it."""
        with self._lock:
            source = self._latest.source if self._latest else None
            self.target, self._known, self._latest = target, {}, None
            if source:
                self._latest = self._variant(source)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for variant in self._known.values():
                variant.close()
            self._known, self._latest = {}, None

    def _make_latest(self, variant: Variant) -> None:
        self._latest = variant
        ordered = sorted(self._known.items(), key=lambda entry: entry[1] is variant)
        self._known, total_bytes = dict(ordered[-_MOST_PLANNED:]), 0
        for count, (_, each) in enumerate(reversed(ordered), start=1):
            total_bytes += each.prediction.memory.arena + each.prediction.memory.ports
            if count > _MOST_LOADED or (count > _ALWAYS_LOADED and total_bytes > _MOST_LOADED_BYTES):
                each.unload()

    def _check_open(self) -> None:
        if self._closed:
            raise InputError(_CLOSED)

    def _find(self, arrays: Mapping[str, Array]) -> Variant:
        assert self.source
        shapes = {name: array.shape for name, array in arrays.items()}
        values = {name: arrays[name] for name in self._deciding if name in arrays}
        if variant := self._known.get(_key(shapes, values)):
            return variant
        variant = self.source.specialised(arrays, self._variant)
        assert variant.source
        self._deciding = tuple(variant.source.values)
        return variant

    def _variant(self, source: Source) -> Variant:
        key = _key(source.input_shapes, source.values)
        if key not in self._known:
            resident = frozenset(b.key for v in self._known.values() for b in v.manifest.buffers if b.key)
            build = partial(compile_cached, source, self.target, self.options, resident)
            self._known[key] = Variant(build(), source, build if source.on_disk else None)
        return self._known[key]


def _key(shapes: Mapping[str, tuple[int, ...]], values: Mapping[str, Array]) -> Hashable:
    return frozenset(shapes.items()), frozenset((name, array.tobytes()) for name, array in values.items())


def _specs(variant: Variant | None) -> tuple[InputSpec, ...]:
    ports = variant.manifest.inputs if variant else ()
    return tuple(InputSpec(port.name, port.dtype, port.shape) for port in ports)
