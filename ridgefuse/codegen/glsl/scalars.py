"""GLSL for scalar values: literals, operations, conversions, and the library that they call."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import numpy as np

from ridgefuse.errors import UnsupportedError
from ridgefuse.ir.expr import Const
from ridgefuse.ir.scalar import OPS
from ridgefuse.ir.types import INT_MIN, WIDE_TYPES, DType, arithmetic, per_word
from ridgefuse.ir.wide import OPERATIONS, conversion_steps, function_name

_WRAPS = {
    "int8": "bitfieldExtract({0}, 0, 8)",
    "int16": "bitfieldExtract({0}, 0, 16)",
    "uint8": "({0}) & 255",
    "uint16": "({0}) & 65535",
}
_ZEROS = ("0.0", "(-0.0)")
_CALL = re.compile(r"\brf_\w+")


def type_name(dtype: DType) -> str:
    return "uvec2" if dtype in WIDE_TYPES else arithmetic(dtype)


def literal(value: Const) -> str:
    kind = arithmetic(value.dtype)
    if kind == "bool":
        return "true" if value.value else "false"
    if value.dtype in WIDE_TYPES:
        return "uvec2({:#x}u, {:#x}u)".format(*np.array([value.value], value.dtype).view("<u4"))
    if kind == "float" and not math.isfinite(value.value):
        return f"uintBitsToFloat({struct.unpack('<I', struct.pack('<f', value.value))[0]:#x}u)"
    if kind == "int" and value.value == INT_MIN:
        return "int(0x80000000)"
    text = str(np.float32(value.value)) if kind == "float" else value.text
    return f"({text})" if text.startswith("-") else text


def operation(name: str, args: Sequence[str], dtype: DType) -> str:
    """`dtype` is that of the operands."""
    row, kind = OPS[name], arithmetic(dtype)
    if name in OPERATIONS.get(dtype, ()):
        return f"{function_name(name, dtype)}({', '.join(args)})"
    template = row.wide or {"float": row.real, "int": row.integer, "bool": row.boolean}[kind]
    if template is None or (dtype in WIDE_TYPES and not row.wide):
        raise UnsupportedError(f"{name} is not defined for {dtype}")
    if name == "mul" and kind == "float" and any(arg in _ZEROS for arg in args):
        template = "rf_times_zero({0}, {1})"
    text = template.format(*args)
    return _WRAPS[dtype].format(text) if row.overflows and dtype in _WRAPS else text


def conversion(value: str, source: DType, result: DType) -> str:
    kind = arithmetic(result)
    if source in WIDE_TYPES or result in WIDE_TYPES:
        for template, _ in conversion_steps(source, result):
            value = template.format(value)
        return conversion(value, f"{kind}32", result) if result in (*_WRAPS, "float16") else value
    if kind == "bool":
        return f"(floatBitsToInt({value}) << 1) != 0" if arithmetic(source) == "float" else f"{value} != 0"
    text = value if arithmetic(source) == kind else f"{kind}({value})"
    if result == "float16":
        return f"rf_half({text})"
    return _WRAPS[result].format(text) if result in _WRAPS else text


def unpacked(word: str, place: str, dtype: DType) -> str:
    """Value number `place` of a word."""
    if dtype == "float16":
        return f"unpackHalf2x16(uint({word}))[{place}]"
    bits = 32 // per_word(dtype)
    shift = str(int(place) * bits) if place.isdigit() else f"{place} * {bits}"
    if dtype.startswith("int"):
        return f"bitfieldExtract({word}, {shift}, {bits})"
    field = f"({word} >> {shift}) & {(1 << bits) - 1}"
    return f"({field}) != 0" if dtype == "bool" else field


def packed(values: Sequence[str], dtype: DType, *, converting: bool, has_float16: bool) -> str:
    """The word that holds these values. packHalf2x16 may truncate, so it gets only exact ones."""
    if converting:
        return f"int(packFloat2x16(f16vec2({', '.join(values)})))"
    if dtype == "float16" and len(values) == 2:
        return f"int({'packHalf2x16' if has_float16 else 'rf_pack_halves'}(vec2({', '.join(values)})))"
    if dtype == "bool":
        values = [f"int({value})" for value in values]
    if len(values) == 1:
        return values[0]
    bits = 32 // len(values)
    return " | ".join(
        f"({value} & {(1 << bits) - 1}) << {place * bits}" for place, value in enumerate(values)
    )


def comment(text: str) -> str:
    """A line comment that no name can break out of."""
    safe = text.encode("ascii", "backslashreplace").decode()
    return "// " + re.sub(r"[^ -\[\]-~]", "?", safe)


def library(code: str) -> list[str]:
    """The library's functions that `code` needs, in an order in which they can be declared."""
    needed, chosen = set(_CALL.findall(code)), []
    for name, text in reversed(_functions()):
        if name in needed:
            needed.update(_CALL.findall(text))
            chosen.append(text)
    return chosen[::-1]


@cache
def _functions() -> list[tuple[str, str]]:
    sources = [
        (files("ridgefuse") / "shaders" / name).read_text("utf-8") for name in ("math.glsl", "wide.glsl")
    ]
    texts = [re.sub(r"(?m)^//.*\n", "", text) for each in sources for text in each.strip().split("\n\n")[1:]]
    return [(_CALL.findall(text)[0], text) for text in texts]
