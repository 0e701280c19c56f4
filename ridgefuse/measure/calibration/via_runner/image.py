"""An image that grows by hand-written kernels, and whose repetitive constants the device unpacks itself."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from msgspec.structs import replace

from ridgefuse.codegen.glsl.compiler import compile_glsl
from ridgefuse.ir.manifest import Binding, Buffer, Dispatch, Image, Manifest, Shader
from ridgefuse.ir.types import Array
from ridgefuse.measure.harness.micro import shader_file

_BLOCK_BYTES, _BLOCKS_PER_WORKGROUP = 1024, 64  # as in expand.glsl
_PIECE_BYTES = 64 << 20  # within every device's bindings
_WORTH_PACKING_BYTES = 16 << 10


class Draft:
    """The buffers and shaders of an image, to add to. The caller orders the dispatches."""

    def __init__(self, image: Image) -> None:
        self.buffers = list(image.manifest.buffers)
        self.shaders = list(zip(image.manifest.shaders, image.glsl, image.spirv, strict=True))
        self.constants: dict[int, Callable[[], Array]] = {
            number: partial(image.constant, number)
            for number, buffer in enumerate(self.buffers)
            if buffer.role == "constant"
        }

    def buffer(self, buffer: Buffer) -> int:
        self.buffers.append(buffer)
        return len(self.buffers) - 1

    def constant(self, values: Array) -> Binding:
        number = self.buffer(Buffer("constant", values.nbytes))
        self.constants[number] = lambda: values
        return Binding(number, 0, values.nbytes)

    def shader(self, shader: Shader, glsl: str, spirv: bytes) -> int:
        """Its number. Equal code is one shader."""
        known = [(each.subgroup_size, code) for each, _, code in self.shaders]
        if (shader.subgroup_size, spirv) in known:
            return known.index((shader.subgroup_size, spirv))
        self.shaders.append((shader, glsl, spirv))
        return len(known)

    def dispatch(self, name: str, workgroups: int, *bindings: Binding) -> Dispatch:
        """Of the hand-written shader of that name."""
        return Dispatch(name, self.shader(Shader(name), *_compiled(name)), bindings, (workgroups, 1, 1))

    def large_constants(self) -> list[int]:
        return [number for number in self.constants if self.buffers[number].bytes >= _WORTH_PACKING_BYTES]

    def fill(self, number: int, values: Array) -> list[Dispatch]:
        """Make a buffer an arena, into which the returned dispatches put `values`.

        Only its distinct blocks are stored, so gigabytes of weights that repeat travel as megabytes.
        """
        size = -(-self.buffers[number].bytes // _BLOCK_BYTES) * _BLOCK_BYTES
        self.buffers[number] = Buffer("arena", size)
        self.constants.pop(number, None)
        data, dispatches = values.tobytes().ljust(size, b"\0"), []
        for first in range(0, size, _PIECE_BYTES):
            distinct: dict[bytes, int] = {}
            starts = range(first, min(first + _PIECE_BYTES, size), _BLOCK_BYTES)
            choices = [distinct.setdefault(data[at : at + _BLOCK_BYTES], len(distinct)) for at in starts]
            bindings = (
                self.constant(np.array(choices, np.uint32)),
                self.constant(np.frombuffer(b"".join(distinct), np.uint8)),
                Binding(self.buffer(Buffer("arena", 4 * len(starts))), 0, 4 * len(starts), written=True),
                Binding(number, first, len(starts) * _BLOCK_BYTES, written=True),
            )
            dispatches.append(self.dispatch("expand", -(-len(starts) // _BLOCKS_PER_WORKGROUP), *bindings))
        return dispatches

    def image(self, manifest: Manifest) -> Image:
        """`manifest`, with these buffers and shaders."""
        shaders, glsl, spirv = zip(*self.shaders, strict=True)
        whole = replace(manifest, buffers=tuple(self.buffers), shaders=shaders)
        return Image(whole, glsl, spirv, lambda number: self.constants[number]())


@cache
def _compiled(name: str) -> tuple[str, bytes]:
    source = shader_file(f"{name}.glsl").decode()
    return source, compile_glsl([source])[0]
