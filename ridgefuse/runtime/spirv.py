"""The little that is read from a shader's code, or changed in it, at load."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

_MAGIC = 0x07230203
_HEADER_WORDS = 5
_OP_EXECUTION_MODE, _LOCAL_SIZE, _OP_SPEC_CONSTANT = 16, 17, 50


def is_spirv(code: bytes) -> bool:
    return len(code) % 4 == 0 and len(code) > 4 * _HEADER_WORDS and code[:4] == _MAGIC.to_bytes(4, "little")


def local_size(code: bytes) -> list[int]:
    """A workgroup's extents, or zeros where the shader does not give them as literals."""
    words: list[int] = np.frombuffer(code, "<u4").tolist()
    for at in _instructions(words, _OP_EXECUTION_MODE):
        if words[at + 2] == _LOCAL_SIZE:
            return words[at + 3 : at + 6]
    return [0, 0, 0]


def specialised(code: bytes, values: Mapping[int, int]) -> bytes:
    """With new values for the specialisation constants, by their old ones."""
    words: list[int] = np.frombuffer(code, "<u4").tolist()
    for at in _instructions(words, _OP_SPEC_CONSTANT):
        words[at + 3] = values[words[at + 3]]
    return np.array(words, "<u4").tobytes()


def _instructions(words: list[int], opcode: int) -> Iterator[int]:
    """Where each one starts."""
    at = _HEADER_WORDS
    while at + 3 < len(words):
        if words[at] & 0xFFFF == opcode:
            yield at
        at += max(1, words[at] >> 16)
