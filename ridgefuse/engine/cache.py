"""Compiled models kept on disk as bundles, so that compiling one again plans nothing."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from ridgefuse._version import __version__
from ridgefuse.engine.bundle import SUFFIX, read_bundle, write_bundle
from ridgefuse.engine.compiled import Compiled, plan_model
from ridgefuse.engine.source import Source
from ridgefuse.errors import InputError, ModelError
from ridgefuse.files import cache as shelves
from ridgefuse.ir.constants import digest
from ridgefuse.passes.options import Options
from ridgefuse.target.schema import Target


def compile_cached(
    source: Source, target: Target, options: Options, resident: frozenset[str] = frozenset()
) -> Compiled:
    if not source.on_disk:
        return plan_model(source, target, options, resident=resident).compile()
    key = digest(
        source.key,
        repr((options, sorted(resident))),
        msgspec.json.encode(target, order="sorted"),
        compiler_digest(),
    )
    path = shelves.cache_folder() / "plans" / f"{key}{SUFFIX}"
    if found := _stored(path):
        return found
    compiled = plan_model(source, target, options, resident=resident).compile()
    weight_bytes = compiled.prediction.memory.weights
    if weight_bytes > shelves.LIMIT_BYTES:
        return compiled
    # A cache that cannot be written only costs time.
    with suppress(OSError, InputError):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not _stored(path):  # it is damaged, perhaps past being known as a bundle
            path.unlink()
        write_bundle(compiled, path)
        shelves.trim(path)
    # Reading the weights back is quicker than packing them a second time.
    return _stored(path) or compiled


def _stored(path: Path) -> Compiled | None:
    try:
        compiled = read_bundle(path)
    except (ModelError, OSError):
        return None
    shelves.mark_used(path)
    return compiled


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
