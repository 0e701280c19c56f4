"""SPIR-V 1.6, which only Vulkan 1.3 accepts, rewritten as the SPIR-V 1.3 of Vulkan 1.1.

It undoes what glslang writes differently for the later version.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, count

import numpy as np

# From the SPIR-V specification.
_HEADER_WORDS, _VERSION_AT, _BOUND_AT, _VERSION = 5, 1, 3, 0x00010300
_OP_EXTENSION, _OP_ENTRY_POINT, _OP_CAPABILITY, _OP_VARIABLE, _OP_DECORATE = 10, 15, 17, 59, 71
_OP_TYPE_BOOL, _OP_TYPE_INT, _OP_TYPE_FLOAT, _OP_TYPE_VECTOR, _OP_TYPE_POINTER = 20, 21, 22, 23, 32
_OP_TYPE_ARRAY, _OP_TYPE_STRUCT, _OP_CONSTANT = 28, 30, 43
_OP_COMPOSITE_CONSTRUCT, _OP_COMPOSITE_EXTRACT, _OP_IMAGE_FETCH, _OP_SELECT = 80, 81, 95, 169
_OP_EXECUTION_MODE_ID, _OP_COPY_LOGICAL = 331, 400
_INPUT, _PRIVATE, _FUNCTION = 1, 6, 7
_NON_WRITABLE, _SIGN_OR_ZERO_EXTEND = 24, 0x3000
# The extensions that later versions took in, by the capabilities that they gave.
_EXTENSIONS = {
    **dict.fromkeys((4448, 4449, 4450), "SPV_KHR_8bit_storage"),
    5345: "SPV_KHR_vulkan_memory_model",
    5347: "SPV_KHR_physical_storage_buffer",
    **dict.fromkeys((6016, 6017, 6018, 6019), "SPV_KHR_integer_dot_product"),
}

Instruction = list[int]  # its opcode, and then its operands


def downgraded(spirv: bytes) -> bytes:
    """Raises ValueError for what the older version cannot say."""
    words: list[int] = np.frombuffer(spirv, "<u4").tolist()
    header, code = words[:_HEADER_WORDS], list(_instructions(words))
    ids = count(header[_BOUND_AT])
    code = _with_vector_conditions(list(_copied_by_members(code, ids)), ids)
    header[_VERSION_AT], header[_BOUND_AT] = _VERSION, next(ids)
    body = ([len(each) << 16 | each[0], *each[1:]] for each in _trimmed(_with_extensions(code)))
    return np.fromiter(chain(header, *body), "<u4").tobytes()


def _instructions(words: list[int]) -> Iterator[Instruction]:
    at = _HEADER_WORDS
    while at < len(words):
        length, opcode = divmod(words[at], 1 << 16)
        if opcode == _OP_EXECUTION_MODE_ID:
            raise ValueError("Vulkan 1.1 needs a workgroup's size as numbers")
        yield [opcode, *words[at + 1 : at + length]]
        at += length


def _with_extensions(code: list[Instruction]) -> list[Instruction]:
    capabilities = [each[1] for each in code if each[0] == _OP_CAPABILITY]  # they open a module
    names = sorted({_EXTENSIONS[each] for each in capabilities if each in _EXTENSIONS})
    texts = (name.encode().ljust(len(name) // 4 * 4 + 4, b"\0") for name in names)
    needed = [[_OP_EXTENSION, *np.frombuffer(text, "<u4").tolist()] for text in texts]
    at = len(capabilities)
    return [*code[:at], *(each for each in needed if each not in code), *code[at:]]


def _trimmed(code: list[Instruction]) -> Iterator[Instruction]:
    """Without the hints that the older version forbids."""
    classes = {each[2]: each[3] for each in code if each[0] == _OP_VARIABLE}
    for each in code:
        if each[0] == _OP_ENTRY_POINT:  # after its name it listed only inputs, and now lists all globals
            end = next(at for at in range(3, len(each)) if not each[at] >> 24) + 1
            yield [*each[:end], *(variable for variable in each[end:] if classes[variable] == _INPUT)]
        elif each[0] == _OP_IMAGE_FETCH and len(each) > 5:
            mask = each[5] & ~_SIGN_OR_ZERO_EXTEND
            yield [*each[:5], mask, *each[6:]] if mask else each[:5]
        elif not (
            each[0] == _OP_DECORATE
            and each[2] == _NON_WRITABLE
            and classes.get(each[1]) in (_PRIVATE, _FUNCTION)
        ):
            yield each


def _copied_by_members(code: list[Instruction], ids: Iterator[int]) -> Iterator[Instruction]:
    """An array or a struct changes its type with its layout, as it goes into a buffer or out of one."""
    constants = {each[2]: each[3] for each in code if each[0] == _OP_CONSTANT}
    composites = {each[1]: each for each in code if each[0] in (_OP_TYPE_ARRAY, _OP_TYPE_STRUCT)}

    def members(kind: int) -> list[int]:
        opcode, _, *rest = composites[kind]
        if opcode == _OP_TYPE_ARRAY and rest[1] not in constants:
            raise ValueError("Vulkan 1.1 copies only arrays of a fixed length")
        return rest if opcode == _OP_TYPE_STRUCT else rest[:1] * constants[rest[1]]

    def copy(result: int, kind: int, source: int, source_kind: int) -> Iterator[Instruction]:
        parts = []
        for place, (wanted, found) in enumerate(zip(members(kind), members(source_kind), strict=True)):
            yield [_OP_COMPOSITE_EXTRACT, found, part := next(ids), source, place]
            parts.append(part if wanted == found else next(ids))
            if wanted != found:
                yield from copy(parts[-1], wanted, part, found)
        yield [_OP_COMPOSITE_CONSTRUCT, kind, result, *parts]

    kinds: dict[int, int] = {}  # by value; what else this collects, a value's own definition overwrites
    for each in code:
        if len(each) > 2 and each[1] in composites:
            kinds[each[2]] = each[1]
        if each[0] == _OP_COPY_LOGICAL:
            yield from copy(each[2], each[1], each[3], kinds[each[3]])
        else:
            yield each


def _with_vector_conditions(code: list[Instruction], ids: Iterator[int]) -> list[Instruction]:
    """A choice between vectors needs a condition for each lane."""
    at = next((at for at, each in enumerate(code) if each[0] == _OP_TYPE_BOOL), None)
    if at is None:
        return code
    boolean, rest = code[at][1], code[at + 1 :]
    scalars = {
        each[1] for each in code if each[0] in (_OP_TYPE_BOOL, _OP_TYPE_INT, _OP_TYPE_FLOAT, _OP_TYPE_POINTER)
    }
    lanes = {each[1]: each[3] for each in code if each[0] == _OP_TYPE_VECTOR}
    masks = {each[3]: each[1] for each in code if each[0] == _OP_TYPE_VECTOR and each[2] == boolean}
    conditions = {each[2] for each in rest if len(each) > 2 and each[1] == boolean}
    types, result = [], []
    for each in rest:
        if each[0] == _OP_SELECT and each[3] in conditions and each[1] not in scalars:
            if (width := lanes.get(each[1])) is None:
                raise ValueError("Vulkan 1.1 chooses only between scalars or vectors")
            if width not in masks:
                masks[width] = next(ids)
                types.append([_OP_TYPE_VECTOR, masks[width], boolean, width])
            condition, each[3] = each[3], next(ids)
            result.append([_OP_COMPOSITE_CONSTRUCT, masks[width], each[3], *[condition] * width])
        result.append(each)
    return [*code[: at + 1], *types, *result]
