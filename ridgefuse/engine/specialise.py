"""One model's variants: which of them a run gets, and when another is compiled."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from ridgefuse.engine.arrays import check_ports
from ridgefuse.engine.cache import compile_cached
from ridgefuse.engine.growth import Growth, covers
from ridgefuse.engine.prediction import Pinned
from ridgefuse.engine.source import Source
from ridgefuse.engine.variant import CLOSED, Variant
from ridgefuse.errors import InputError, RidgefuseError
from ridgefuse.importer import InputSpec, NeedsValues, OpenDimensions
from ridgefuse.importer.computed import Findings
from ridgefuse.importer.file import Cut
from ridgefuse.importer.ranges import Dim
from ridgefuse.ir.faults import MESSAGES
from ridgefuse.ir.types import Array, Shape
from ridgefuse.passes.options import Options
from ridgefuse.runtime import Device, RunFault, StateTable
from ridgefuse.runtime.ports import Tensors
from ridgefuse.target.schema import Target

# The latest few variants stay on the device, while their activations are small. The last two always do.
# Older ones keep their plans, which spares planning them again.
_ALWAYS_LOADED, _MOST_LOADED, _MOST_PLANNED = 2, 8, 64
_MOST_LOADED_BYTES = 512 << 20

Shapes = Mapping[str, Shape]
Found = tuple[Variant, Variant]  # and the one of its plans


class Variants:
    """Threads may share one. Variants on one device share the weights that they pack alike.

    Compiles take turns, so that each can use the weights of the last. Variants that exist never wait for one.
    """

    def __init__(
        self,
        source: Source | None,
        target: Target,
        options: Options,
        first: Variant | None = None,
        notify: Callable[[str], None] = lambda message: None,
    ) -> None:
        """`notify` is told why sizes are compiled one by one."""
        self.source, self.target, self.options = source, target, options
        self.specs = source.file.inputs if source else _specs(first)
        self.cut = source.file.cut if source else first.prediction.cut if first else Cut()
        self.last_shapes: Shapes = {}
        self._notify, self._said = notify, set[Hashable]()
        self._growth = Growth(source) if source else None
        self._latest = first
        self._state = first.state if first else StateTable()
        self._deciding: set[tuple[str, ...]] = {()}  # the sets of inputs whose values have decided shapes
        self._known: dict[Hashable, Variant] = {}  # the one used longest ago first
        self._outgrown: dict[Variant, list[Variant]] = {}  # those that go once it has run
        self._findings = Findings()
        self._closed = False
        self._lock = threading.Lock()  # for the fields above; it is never held for long
        self._compiling = threading.RLock()
        if first:
            self._add(first)

    def run(
        self, device: Device, tensors: Tensors, outputs: Collection[str] | None, on_device: Collection[str]
    ) -> dict[str, Any]:
        """A second set of shapes compiles a variant for all sizes up to a capacity, which can grow."""
        shapes, refused = {name: tensor.shape for name, tensor in tensors.items()}, list[Variant]()
        variant, plan = self._find(tensors, shapes, refused) or self._grown(tensors, refused, device)
        while True:
            variant.warm_up(device, plan)
            try:
                results = plan.on(device).run(tensors, outputs, on_device)
            except RunFault as fault:
                if variant.source and (fault.size or str(fault).startswith(MESSAGES["padded"])):
                    variant = self._refitted(variant, variant.source, fault)
                    plan = variant.plan_for(tensors) or variant
                elif fault.kind == "shapes" and self.source and plan.manifest.dimensions:
                    variant.check_conditions()
                    refused.append(plan)
                    variant, plan = self._find(tensors, shapes, refused) or self._grown(
                        tensors, refused, device
                    )
                else:
                    raise
            else:
                self.last_shapes = shapes
                self._make_latest(variant)
                return results

    def ready(self) -> Variant | None:
        """The latest variant, or None where there can be none before a run."""
        with suppress(OpenDimensions, NeedsValues):
            return None if self.source and self.source.file.switches else self.latest()
        return None

    def latest(self) -> Variant:
        """For the last run: at its very shapes, unless a range is declared."""
        with self._lock:
            self._check_open()
            latest, source = self._latest, self.source
        if latest and not (latest.source and latest.source.automatic):
            return latest
        assert source
        if latest and latest.source:
            source = replace(source.bound(None, self.last_shapes), values=latest.source.values)
        return self._make_latest(self._variant(source))

    def declared(self) -> Variant:
        """The one for the declared ranges. What they leave open is as in the last run."""
        if self.source and self.source.declares:
            with suppress(OpenDimensions, NeedsValues):
                return self._variant(self.source)
        return self.latest()

    def fitting(self, arrays: Mapping[str, Array]) -> Variant:
        """For these inputs, or some of them: at their very shapes, unless a range is declared."""
        shapes = {name: array.shape for name, array in arrays.items()}
        if not self.source or not arrays:
            variant = self.latest()
        elif self.source.declares:
            for known in list(self._known.values()):
                known.check_conditions()
            variant, _ = self._find(arrays, shapes, ()) or self._grown(arrays, (), None)
        else:
            variant = self._exact(arrays, shapes) or self.source.specialised(arrays, self._variant)
        check_ports(variant.manifest.inputs, arrays)
        return self._make_latest(variant)

    def retarget(self, target: Target) -> None:
        """Plan for another Target from now on. A variant lives on while a thread still runs it."""
        with self._compiling:
            with self._lock:
                source = self._latest.source if self._latest else None
                self.target, self._known, self._outgrown, self._latest = target, {}, {}, None
            if source:
                self._make_latest(self._variant(source))

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for variant in self._known.values():
                variant.close()
            self._known, self._outgrown, self._latest = {}, {}, None

    def _check_open(self) -> None:
        if self._closed:
            raise InputError(CLOSED)

    def _exact(self, tensors: Tensors, shapes: Shapes) -> Variant | None:
        with self._lock:
            self._check_open()
            for deciding in self._deciding:
                values = {name: tensors[name] for name in deciding if name in tensors}
                if variant := self._known.get(_key(shapes, values)):
                    return variant
        return None

    def _find(self, tensors: Tensors, shapes: Shapes, refused: Collection[Variant]) -> Found | None:
        if not self.source:
            only = self.latest()
            return only, (only.plan_for(tensors) if only.plans[1:] else None) or only
        if exact := self._exact(tensors, shapes):
            return exact, exact
        # One that has not yet run comes last, since its driver may still be compiling it for another thread.
        for variant in sorted(self._known.values(), key=self._outgrown.__contains__):
            source = variant.source
            is_general = (
                source and not source.findings.values and source.file.switches.issubset(source.values)
            )
            has_ranges = variant.prediction.dims or variant.prediction.pins
            if is_general and has_ranges and (plan := variant.plan_for(tensors, refused)):
                return variant, plan
        return None

    def _grown(self, tensors: Tensors, refused: Collection[Variant], device: Device | None) -> Found:
        shapes = {name: tensor.shape for name, tensor in tensors.items()}

        def build(fitted: Source) -> Found:
            assert self._growth
            variant = None
            try:
                source, pins = self._growth.covering(fitted, shapes)
                variant = self._variant(source, outgrowing=True) if source is not fitted else None
                if variant and (plan := variant.plan_for(tensors, refused)):
                    if device:
                        variant.warm_up(device, plan)
                    self._growth.note(fitted, shapes)
                    return variant, plan
            except RidgefuseError as error:
                self._forget(variant)
                static = self._variant(fitted)  # an error in the inputs themselves is raised here
                self._say(
                    error.__class__.__name__, f"each size is compiled on its own, since for a range: {error}"
                )
                return static, static
            static = self._variant(fitted)
            for pin in pins:
                self._say((pin.dimension, pin.node), str(Pinned(*pin)))
            return static, static

        assert self.source
        with self._compiling:
            return self._find(tensors, shapes, refused) or self.source.specialised(tensors, build)

    def _refitted(self, variant: Variant, source: Source, fault: RunFault) -> Variant:
        """For a computed size that this variant could not take: with more room, or for it alone."""
        size, sizes = fault.value - (fault.kind == "shapes"), variant.prediction.computed
        given, findings = source.dims.get(fault.size), source.findings
        if size < 0 or fault.size in dict(findings.values):
            raise fault
        if isinstance(given, Dim) and not given.min <= size <= given.max:
            raise InputError(f"{fault.size!r} has the range {given}, but this run computes {size}") from None
        if fault.kind == "shapes":
            return self._variant(replace(source, findings=findings.with_value(fault.size, size)))
        # Sizes of one capacity are mostly one length, which the model works out several times.
        rooms = {each.most for each in sizes if each.name == fault.size}
        names = [each.name for each in sizes if each.may_outgrow and each.most in rooms]
        with self._compiling:
            known = self._findings
            self._findings = known.with_room(names, size) if names else replace(known, padded=True)
            self._forget(variant)
            return self._variant(source)

    def _variant(self, source: Source, *, outgrowing: bool = False) -> Variant:
        """When `outgrowing`, it replaces those that it covers, and so need not share their weights."""
        key = _key_of(source)
        with self._compiling:
            if (findings := replace(self._findings, values=source.findings.values)) != source.findings:
                source = replace(source, findings=findings)
            with self._lock:
                self._check_open()
                if found := self._known.get(key):
                    return found
                known = list(self._known.values())
            covered = [v for v in known if outgrowing and v.source and covers(source, v.source)]
            resident = frozenset[str]().union(*(v.compiled.weights for v in known if v not in covered))
            variant = Variant(
                compile_cached(source, self.target, self.options, resident), source, self._state
            )
            if outgrowing:
                self._outgrown[variant] = [] if variant.prediction.pins != _pins(source) else covered
            return self._add(variant)

    def _add(self, variant: Variant) -> Variant:
        source = variant.source
        with self._lock:
            self._check_open()
            self._known = {**self._known, source and _key_of(source): variant}
            self._deciding.add(tuple(source.values) if source else ())
        if source and self._growth and not source.ranges:
            self._growth.note(source, source.input_shapes)
        for pin in variant.prediction.pins if source else ():
            self._say((pin.dimension, pin.node), str(pin))
        for size in variant.prediction.computed if source else ():
            if size.pinned_by:
                self._say(size.pinned_by, str(Pinned(size.name, size.size, size.pinned_by)))
        return variant

    def _forget(self, variant: Variant | None) -> None:
        with self._lock:
            self._known = {key: each for key, each in self._known.items() if each is not variant}

    def _say(self, about: Hashable, message: str) -> None:
        if about not in self._said:
            self._said.add(about)
            self._notify(message)

    def _make_latest(self, variant: Variant) -> Variant:
        with self._lock:
            self._check_open()
            if variant is self._latest or variant not in self._known.values():  # as after `retarget`
                return variant
            self._latest, outgrown = variant, self._outgrown.pop(variant, ())
            kept = ((key, each) for key, each in self._known.items() if each not in outgrown)
            ordered = sorted(kept, key=lambda entry: entry[1] is variant)
            self._known, total_bytes = dict(ordered[-_MOST_PLANNED:]), 0
            self._outgrown = {v: older for v, older in self._outgrown.items() if v in self._known.values()}
        for count, (_, each) in enumerate(reversed(ordered), start=1):
            total_bytes += sum(p.prediction.memory.arena + p.prediction.memory.ports for p in each.plans)
            if count > _MOST_LOADED or (count > _ALWAYS_LOADED and total_bytes > _MOST_LOADED_BYTES):
                each.unload()
        return variant


def _key(shapes: Mapping[str, Hashable], values: Mapping[str, Array]) -> Hashable:
    return frozenset(shapes.items()), frozenset(
        (name, np.asarray(array).tobytes()) for name, array in values.items()
    )


def _key_of(source: Source) -> Hashable:
    key = _key(source.ranged, source.values)
    return (key, source.findings.values) if source.findings.values else key


def _pins(source: Source) -> tuple[Pinned, ...]:
    """Those that importing finds. Planning may find more."""
    return tuple(Pinned(*pin) for pin in source.whole.graph.live.pins)


def _specs(variant: Variant | None) -> tuple[InputSpec, ...]:
    if variant is None:
        return ()
    names: dict[int | None, str] = {each.offset: each.name for each in variant.manifest.dimensions}
    return tuple(
        InputSpec(p.name, p.dtype, tuple(names.get(at, size) for size, at in zip_longest(p.shape, p.live)))
        for p in variant.manifest.inputs
    )
