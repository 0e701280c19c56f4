"""Einsum, as a chain of contractions of two operands each."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from ridgefuse.errors import ModelError
from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.ops.common import (
    widened,
)
from ridgefuse.importer.ops.reduce_rows import Indices, converted, need_one_type
from ridgefuse.ir.expr import Expr, Tensor, reduce
from ridgefuse.ir.index import ZERO, Index

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


@dataclass(frozen=True, eq=False)
class _Operand:
    tensor: Tensor
    labels: Sequence[str]

    def read(self, at: Mapping[str, Index]) -> Expr:
        pairs = zip(self.labels, self.tensor.shape, strict=True)
        return widened(self.tensor[[ZERO if extent == 1 else at[label] for label, extent in pairs]])


def _parts(term: str) -> tuple[str, bool, str]:
    match = _TERM.fullmatch(term)
    if match is None:
        raise ModelError(f"{term!r} in its equation is not letters with at most one ellipsis")
    return match[1], bool(match[2]), match[3]


def _ellipsis(rank: int) -> list[str]:
    """Labels counted from the right, as broadcasting aligns axes."""
    return [f"...{place}" for place in range(rank, 0, -1)]


def _operand(term: str, tensor: Tensor) -> _Operand:
    before, has_ellipsis, after = _parts(term)
    hidden = tensor.rank - len(before) - len(after)
    if hidden < 0 or (hidden and not has_ellipsis):
        raise ModelError(f"{term!r} in its equation does not fit the shape {list(tensor.shape)}")
    return _Operand(tensor, [*before, *_ellipsis(hidden), *after])


def _extents(operands: Sequence[_Operand]) -> dict[str, int]:
    extents: dict[str, int] = {}
    for operand in operands:
        own: dict[str, int] = {}
        for label, extent in zip(operand.labels, operand.tensor.shape, strict=True):
            known = extents.get(label, 1)
            if own.setdefault(label, extent) != extent or (known != extent and 1 not in (known, extent)):
                raise ModelError(f"the label {label!r} stands for axes of sizes {known} and {extent}")
            extents[label] = extent if known == 1 else known
    return extents


def _output_labels(term: str | None, operands: Sequence[_Operand]) -> list[str]:
    uses = Counter(label for operand in operands for label in operand.labels)
    hidden = _ellipsis(sum(not label.isalpha() for label in uses))
    if term is None:
        return [*hidden, *sorted(label for label in uses if label.isalpha() and uses[label] == 1)]
    before, has_ellipsis, after = _parts(term)
    labels = [*before, *(hidden if has_ellipsis else ()), *after]
    if len(set(labels)) < len(labels) or not set(labels) <= set(uses):
        raise ModelError(f"the output {term!r} repeats a label, or has one that no input has")
    return labels


def _labels_of(operands: Sequence[_Operand]) -> list[str]:
    return list(dict.fromkeys(label for operand in operands for label in operand.labels))


def _contract(
    context: Context, operands: Sequence[_Operand], kept: Sequence[str], extents: Mapping[str, int]
) -> _Operand:
    summed = [label for label in _labels_of(operands) if label not in kept]

    def term(indices: Indices) -> Expr:
        at = dict(zip([*kept, *summed], indices, strict=True))
        first, *rest = (operand.read(at) for operand in operands)
        return first * rest[0] if rest else first

    def element(*i: Index) -> Expr:
        return reduce("add", [extents[label] for label in summed], lambda *k: term([*i, *k]))

    return _Operand(context.stage([extents[label] for label in kept], element), kept)


@lowers("Einsum")
def einsum(context: Context, *inputs: Tensor, equation: str) -> Tensor:
    need_one_type(*inputs)
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(inputs):
        raise ModelError(f"the equation {equation!r} has {len(terms)} terms for {len(inputs)} inputs")
    operands = [_operand(term, tensor) for term, tensor in zip(terms, inputs, strict=True)]
    extents = _extents(operands)
    output = _output_labels(right if arrow else None, operands)
    while len(operands) > 2:
        # Greedy: the pair that takes the fewest multiplications goes first.
        pair = min(
            combinations(operands, 2), key=lambda two: math.prod(map(extents.__getitem__, _labels_of(two)))
        )
        rest = [operand for operand in operands if operand not in pair]
        needed = {*output, *_labels_of(rest)}
        kept = [label for label in _labels_of(pair) if label in needed]
        operands = [_contract(context, pair, kept, extents), *rest]
    return converted(context, _contract(context, operands, output, extents).tensor, inputs[0].dtype)
