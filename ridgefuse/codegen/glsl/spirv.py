"""Declaring in SPIR-V how floats must behave, which GLSL has no words for."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ridgefuse.target.device import Features

# From the SPIR-V specification.
_HEADER_WORDS = 5
_OP_EXTENSION, _OP_ENTRY_POINT, _OP_EXECUTION_MODE, _OP_CAPABILITY = 10, 15, 16, 17
_OP_IMPORT, _OP_MEMORY_MODEL = 11, 14
_OPENING_OPS = {
    _OP_CAPABILITY,
    _OP_EXTENSION,
    _OP_IMPORT,
    _OP_MEMORY_MODEL,
    _OP_ENTRY_POINT,
    _OP_EXECUTION_MODE,
}


class _Control(NamedTuple):
    capability: int
    mode: int
    widths: tuple[int, ...]


# By the feature of a device that allows each.
_CONTROLS = {
    "preserve_nan": _Control(4466, 4461, (32,)),  # SignedZeroInfNanPreserve
    "float16_nan": _Control(4466, 4461, (16,)),
    "float16_denormals": _Control(4464, 4459, (16,)),  # DenormPreserve
    # RoundingModeRTE. Some devices have one rounding mode for all widths.
    "float16_rounding": _Control(4467, 4462, (16, 32)),
}


def float_controls(used: Collection[str], offered: Features) -> list[str]:
    """The controls to declare in a shader that uses these features. Its manifest must require them."""
    halves = "float16" in used
    return [
        name
        for name, each in _CONTROLS.items()
        if getattr(offered, name) and (halves or 16 not in each.widths)
    ]


def declare(spirv: bytes, controls: Collection[str]) -> bytes:
    words: list[int] = np.frombuffer(spirv, "<u4").tolist()
    # All that is added belongs among the declarations that open a module, each kind in its own section.
    declarations: list[list[int]] = []
    end = _HEADER_WORDS
    while end < len(words) and words[end] & 0xFFFF in _OPENING_OPS:
        declarations.append(words[end : end + (words[end] >> 16)])
        end += words[end] >> 16

    def insert(after: int, opcode: int, operands: list[int]) -> None:
        instruction = [(len(operands) + 1) << 16 | opcode, *operands]
        if instruction not in declarations:
            last = max(index for index, each in enumerate(declarations) if each[0] & 0xFFFF == after)
            declarations.insert(last + 1, instruction)

    (entry,) = (each[2] for each in declarations if each[0] & 0xFFFF == _OP_ENTRY_POINT)
    for capability, mode, widths in map(_CONTROLS.__getitem__, controls):
        insert(_OP_CAPABILITY, _OP_CAPABILITY, [capability])
        insert(_OP_CAPABILITY, _OP_EXTENSION, np.frombuffer(b"SPV_KHR_float_controls\0\0", "<u4").tolist())
        for width in widths:
            insert(_OP_ENTRY_POINT, _OP_EXECUTION_MODE, [entry, mode, width])
    opening = [*words[:_HEADER_WORDS], *(word for each in declarations for word in each)]
    return np.array(opening, "<u4").tobytes() + spirv[4 * end :]
