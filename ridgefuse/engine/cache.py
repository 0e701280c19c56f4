"""Compiled models kept on disk, so that compiling one again plans nothing.

A plan's entry holds no weights. Each packed buffer is an entry of its own, named by its contents, so that
plans of other shapes, options and outputs share it. Any entry may be dropped at any time.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path

import msgspec
import numpy as np

from ridgefuse._version import __version__
from ridgefuse.engine.compiled import Compiled, plan_model
from ridgefuse.engine.prediction import Prediction
from ridgefuse.engine.source import Source
from ridgefuse.files import cache as shelves
from ridgefuse.ir.constants import digest
from ridgefuse.ir.manifest import WORTH_SHARING_BYTES, Buffer, Image, Manifest
from ridgefuse.ir.types import Array
from ridgefuse.passes.options import Options
from ridgefuse.target.schema import Target

Compiler = Callable[[frozenset[str]], Compiled]  # from the keys of the weights that a device holds


class _Entry(msgspec.Struct):
    manifest: Manifest
    glsl: tuple[str, ...]
    spirv: tuple[bytes, ...]
    prediction: Prediction
    resident: frozenset[str]  # with these, planning gives this plan again
    metadata: dict[str, str]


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
        if (entry := _stored(key)) and _suits(entry, resident) and all(map(_has, _weights(entry.manifest))):
            return _compiled(entry, target, compiler)
    compiled = compiler(resident)
    image = compiled.image
    if compiled.prediction.memory.weights > shelves.LIMIT_BYTES:
        return compiled
    present = {buffer for buffer in _weights(image.manifest) if _has(buffer)}  # marked, so that they stay
    for number, buffer in enumerate(image.manifest.buffers):
        if buffer.role == "constant" and buffer not in present:
            shelves.write_cached("weights", _piece(buffer), image.constant(number).tobytes())
    entry = _Entry(
        image.manifest, image.glsl, image.spirv, compiled.prediction, resident, dict(compiled.metadata)
    )
    key = borrowing if _large(image.manifest) & resident else own
    shelves.write_cached("plans", key, msgspec.msgpack.encode(entry))
    # Reading the weights back is quicker than packing them a second time.
    return _compiled(entry, target, compiler) if all(map(_has, _weights(image.manifest))) else compiled


def _stored(key: str) -> _Entry | None:
    data = shelves.read_cached("plans", key)
    return None if data is None else msgspec.msgpack.decode(data, type=_Entry)


def _suits(entry: _Entry, resident: frozenset[str]) -> bool:
    """Whether it borrows only what is there, and had the chance to borrow if anything is."""
    large = _large(entry.manifest)
    if borrowed := large & entry.resident:
        return borrowed <= resident
    return large <= resident or resident <= entry.resident


def _compiled(entry: _Entry, target: Target, compiler: Compiler) -> Compiled:
    planned_again = cache(lambda: compiler(entry.resident).image)

    def constant(number: int) -> Array:
        buffer = entry.manifest.buffers[number]
        if (data := shelves.read_cached("weights", _piece(buffer))) is None:
            image = planned_again()
            data = image.constant(image.manifest.buffers.index(buffer)).tobytes()
            shelves.write_cached("weights", _piece(buffer), data)
        return np.frombuffer(data, np.uint8)

    image = Image(entry.manifest, entry.glsl, entry.spirv, constant)
    return Compiled(image, entry.prediction, target, entry.metadata)


def _weights(manifest: Manifest) -> list[Buffer]:
    return [buffer for buffer in manifest.buffers if buffer.role == "constant"]


def _large(manifest: Manifest) -> set[str]:
    return {buffer.key for buffer in _weights(manifest) if buffer.bytes >= WORTH_SHARING_BYTES}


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
