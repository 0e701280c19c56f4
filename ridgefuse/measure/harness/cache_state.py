"""Touching memory before a timed kernel, which leaves the caches as the rest of a model would."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from ridgefuse.codegen.glsl.compiler import compile_glsl
from ridgefuse.ir.manifest import Binding, Dispatch, Image, Shader
from ridgefuse.measure.harness.micro import shader_file

WORKGROUP_BYTES = 16 << 10  # as in touch.glsl
_MOST_BYTES = 64 << 20


def touching(image: Image, touched: Sequence[Sequence[tuple[int, int]]], binding_bytes: int) -> Image:
    """`touched` gives, for each dispatch, the buffers to touch first and how many bytes of each."""
    manifest, source = image.manifest, shader_file("touch.glsl").decode()
    dispatches = []
    for dispatch, buffers in zip(manifest.dispatches, touched, strict=True):
        for buffer, wanted in buffers:
            size = min(wanted, binding_bytes, _MOST_BYTES)
            bindings, grid = (Binding(buffer, 0, size, written=True),), (-(-size // WORKGROUP_BYTES), 1, 1)
            dispatches.append(Dispatch("touch", len(manifest.shaders), bindings, grid))
        dispatches.append(replace(dispatch, barrier=True))
    manifest = replace(manifest, shaders=(*manifest.shaders, Shader("touch")), dispatches=tuple(dispatches))
    return Image(manifest, (*image.glsl, source), (*image.spirv, *compile_glsl([source])), image.constant)
