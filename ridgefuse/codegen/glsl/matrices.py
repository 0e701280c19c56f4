"""GLSL for the statements on cooperative matrices. Places count their array's vectors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import product

from ridgefuse.ir.program import Matrices, MatrixProduct, MatrixStart, MatrixStore, Place

# The array and the position in it, some vectors on from a place.
Locate = Callable[[Place, int], str]


def matrix_lines(statement: MatrixStart | MatrixProduct | MatrixStore, locate: Locate) -> Iterator[str]:
    matrices = statement.matrices
    shape, (rows, columns) = matrices.shape, matrices.tile
    m, n, k = shape.m, shape.n, shape.k
    operand, accumulator = ("int8_t", "int") if shape.of_bytes else ("float16_t", "float")
    if isinstance(statement, MatrixStart):
        kind = f"coopmat<{accumulator}, gl_ScopeSubgroup, {m}, {n}, gl_MatrixUseAccumulator>"
        yield from (
            f"{kind} matrix_{row}_{column} = {kind}({accumulator}(0));" for row, column in _each(matrices)
        )
    elif isinstance(statement, MatrixStore):
        place = statement.place
        for row, column in _each(matrices):
            at = locate(place, row * m * place.pitch + column * n // 4)
            yield f"coopMatStore(matrix_{row}_{column}, {at}, {_stride(place, 'Row')});"
    else:
        lefts, rights = [f"left_{row}" for row in range(rows)], [f"right_{c}" for c in range(columns)]
        yield f"coopmat<{operand}, gl_ScopeSubgroup, {m}, {k}, gl_MatrixUseA> {', '.join(lefts)};"
        yield f"coopmat<{operand}, gl_ScopeSubgroup, {k}, {n}, gl_MatrixUseB> {', '.join(rights)};"
        sides = (lefts, statement.left, m, "Row"), (rights, statement.right, n, "Column")
        for names, place, size, major in sides:
            for number, name in enumerate(names):
                at = locate(place, number * size * place.pitch)
                yield f"coopMatLoad({name}, {at}, {_stride(place, major)});"
        for row, column in _each(matrices):
            total = f"matrix_{row}_{column}"
            yield f"{total} = coopMatMulAdd({lefts[row]}, {rights[column]}, {total});"


def _each(matrices: Matrices) -> Iterator[tuple[int, int]]:
    return product(range(matrices.tile[0]), range(matrices.tile[1]))


def _stride(place: Place, major: str) -> str:
    return f"{place.pitch}, gl_CooperativeMatrixLayout{major}Major"
