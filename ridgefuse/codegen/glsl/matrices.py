"""GLSL for the types and arrangements of cooperative matrices."""

from __future__ import annotations

from ridgefuse.ir.values import Place, Use
from ridgefuse.target.device import MatrixShape


def fragment_type(shape: MatrixShape, use: Use) -> str:
    operand, accumulator = ("int8_t", "int") if shape.of_bytes else ("float16_t", "float")
    element, rows, columns, name = {
        "left": (operand, shape.m, shape.k, "A"),
        "right": (operand, shape.k, shape.n, "B"),
        "sums": (accumulator, shape.m, shape.n, "Accumulator"),
    }[use]
    return f"coopmat<{element}, gl_ScopeSubgroup, {rows}, {columns}, gl_MatrixUse{name}>"


def arrangement(place: Place) -> str:
    """The last two arguments of a load or a store."""
    return f"{place.pitch}, gl_CooperativeMatrixLayout{'Column' if place.by_columns else 'Row'}Major"
