"""Compiled models kept on disk, so that compiling one again plans nothing.

A plan's entry holds no weights. Each packed buffer is an entry of its own, named by its contents, so that
plans of other shapes, options and outputs share it. Any entry may be dropped at any time.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import msgspec
import numpy as np

from ridgefuse._version import __version__
from ridgefuse.engine.compiled import Compiled
from ridgefuse.engine.planned import plan_model
from ridgefuse.engine.prediction import Prediction
from ridgefuse.engine.source import Source
from ridgefuse.files import cache as shelves
from ridgefuse.ir.constants import digest
from ridgefuse.ir.manifest import WORTH_SHARING_BYTES, Buffer, Image, Manifest
from ridgefuse.ir.types import Array
from ridgefuse.passes.options import Options
from ridgefuse.target.schema import Target

Compiler = Callable[[frozenset[str]], Compiled]  # from the keys of the weights that a device holds


class _Plan(msgspec.Struct):
    manifest: Manifest
    glsl: tuple[str, ...]
    spirv: tuple[bytes, ...]
    prediction: Prediction


class _Entry(msgspec.Struct):
    plans: tuple[_Plan, ...]  # as `Compiled.plans`
    resident: frozenset[str]  # with these, planning gives these plans again
    metadata: dict[str, str]

    @property
    def weights(self) -> set[Buffer]:
        return {
            buffer for plan in self.plans for buffer in plan.manifest.buffers if buffer.role == "constant"
        }

    @property
    def large(self) -> set[str]:
        return {buffer.key for buffer in self.weights if buffer.bytes >= WORTH_SHARING_BYTES}


def compile_cached(
    source: Source, target: Target, options: Options, resident: frozenset[str] = frozenset()
) -> Compiled:
    """`resident` holds the keys of the weights that other shapes have put on the device.

    A shape has at most two entries: its own best plan, and one that gave up speed to read such weights.
    """

    def compiler(keys: frozenset[str]) -> Compiled:
        return plan_model(source, target, options, resident=keys).compile()

    if not source.on_disk:
        return compiler(resident)
    own = digest(source.key, repr(options), msgspec.json.encode(target, order="sorted"), compiler_digest())
    borrowing = digest(own, "borrowing")
    for key in (own, borrowing):
        if (entry := _stored(key)) and _suits(entry, resident) and all(map(_has, entry.weights)):
            return _compiled(entry, target, compiler)
    compiled = compiler(resident)
    if compiled.prediction.memory.weights > shelves.LIMIT_BYTES:
        return compiled
    plans = (_Plan(p.image.manifest, p.image.glsl, p.image.spirv, p.prediction) for p in compiled.plans)
    entry = _Entry(tuple(plans), resident, dict(compiled.metadata))
    missing = {buffer for buffer in entry.weights if not _has(buffer)}  # the others are marked, and stay
    for plan in compiled.plans:
        for number, buffer in enumerate(plan.image.manifest.buffers):
            if buffer in missing:
                shelves.write_cached("weights", _piece(buffer), plan.image.constant(number).tobytes())
                missing.remove(buffer)
    shelves.write_cached("plans", borrowing if entry.large & resident else own, msgspec.msgpack.encode(entry))
    # Reading the weights back is quicker than packing them a second time.
    return _compiled(entry, target, compiler) if all(map(_has, entry.weights)) else compiled


def _stored(key: str) -> _Entry | None:
    data = shelves.read_cached("plans", key)
    return None if data is None else msgspec.msgpack.decode(data, type=_Entry)


def _suits(entry: _Entry, resident: frozenset[str]) -> bool:
    """Whether it borrows only what is there, and had the chance to borrow if anything is."""
    large = entry.large
    if borrowed := large & entry.resident:
        return borrowed <= resident
    return large <= resident or resident <= entry.resident


def _compiled(entry: _Entry, target: Target, compiler: Compiler) -> Compiled:
    planned_again = cache(lambda: compiler(entry.resident).plans)

    def constant(place: int, number: int) -> Array:
        buffer = entry.plans[place].manifest.buffers[number]
        if (data := shelves.read_cached("weights", _piece(buffer))) is None:
            image = planned_again()[place].image
            data = image.constant(image.manifest.buffers.index(buffer)).tobytes()
            shelves.write_cached("weights", _piece(buffer), data)
        return np.frombuffer(data, np.uint8)

    *parts, main = (
        Compiled(Image(own.manifest, own.glsl, own.spirv, partial(constant, place)), own.prediction, target)
        for place, own in enumerate(entry.plans)
    )
    return replace(main, metadata=entry.metadata, parts=tuple(parts), resident=entry.resident)


def _piece(buffer: Buffer) -> str:
    return digest(buffer.key, str(buffer.bytes), compiler_digest())


def _has(buffer: Buffer) -> bool:
    return shelves.mark_used(shelves.cache_folder() / "weights" / _piece(buffer))


@cache
def compiler_digest() -> str:
    """An edited checkout plans differently under the same version number."""
    files = sorted(
        (folder, name)
        for folder, _, names in os.walk(Path(__file__).parent.parent)
        for name in names
        if name.endswith((".py", ".glsl"))
    )
    return digest(__version__, *(Path(*file).read_bytes() for file in files))
