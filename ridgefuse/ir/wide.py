"""The operations on 64-bit types, which shaders/wide.glsl does on pairs of words.

Each has the number of its plain instructions, and of its float divisions and roots.
"""

from __future__ import annotations

from itertools import pairwise

from ridgefuse.ir.types import DType, arithmetic

Instructions = tuple[int, int]
_ROUNDING = dict.fromkeys(("floor", "ceil", "round"), (105, 0))
OPERATIONS: dict[DType, dict[str, Instructions]] = {
    "int64": {
        **dict.fromkeys(("where", "and", "or", "xor", "not"), (2, 0)),
        **dict.fromkeys(("eq", "add", "sub", "neg"), (3, 0)),
        **dict.fromkeys(("lt", "le", "mul", "sign"), (4, 0)),
        **dict.fromkeys(("abs", "max", "min"), (6, 0)),
        **dict.fromkeys(("shl", "shr", "ushr"), (14, 0)),
        **{"udiv": (100, 1), "div": (120, 1), "fmod": (127, 1), "mod": (137, 1), "pow": (75, 0)},
    },
    "float64": {
        **{"neg": (1, 0), "abs": (1, 0), "where": (2, 0), "isinf": (4, 0), "isnan": (5, 0), "sign": (13, 0)},
        **dict.fromkeys(("eq", "lt", "le"), (28, 0)),
        **dict.fromkeys(("max", "min"), (31, 0)),
        **dict.fromkeys(("add", "sub"), (150, 0)),
        **{"mul": (150, 0), "div": (250, 1), "sqrt": (220, 4), "fmod": (270, 1), "mod": (430, 1)},
        **_ROUNDING,
    },
}
# From a kind of value to another: the GLSL, and its instructions.
_CONVERSIONS = {
    ("int", "int64"): ("rf_i64_from_int({0})", 1),
    ("float", "int64"): ("rf_i64_from_float({0})", 16),
    ("float64", "int64"): ("rf_i64_from_f64({0})", 34),
    ("int", "float64"): ("rf_f64_from_int({0})", 75),
    ("float", "float64"): ("rf_f64_from_float({0})", 14),
    ("int64", "float64"): ("rf_f64_from_i64({0})", 75),
    ("int64", "int"): ("int({0}.x)", 0),
    ("int64", "float"): ("rf_i64_to_float({0})", 38),
    ("int64", "bool"): ("rf_i64_to_bool({0})", 2),
    ("float64", "float"): ("rf_f64_to_float({0})", 52),
    ("float64", "bool"): ("rf_f64_to_bool({0})", 3),
    ("bool", "int"): ("int({0})", 1),
}
_BETWEEN = {("bool", "int64"): "int", ("bool", "float64"): "int", ("float64", "int"): "int64"}


def function_name(operation: str, dtype: DType) -> str:
    return f"rf_{dtype[0]}64_{operation}"


def conversion_steps(source: DType, result: DType) -> list[tuple[str, int]]:
    """Between two types of which one has 64 bits. A small type is reached as far as its 32-bit arithmetic."""
    first, last = (dtype if dtype in OPERATIONS else arithmetic(dtype) for dtype in (source, result))
    kinds = filter(None, (first, _BETWEEN.get((first, last)), last))
    return [_CONVERSIONS[pair] for pair in pairwise(kinds)]
