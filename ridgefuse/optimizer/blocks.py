"""One product without its negligible rows, columns and blocks, for the same input and the same result."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ridgefuse.ir.types import Array
from ridgefuse.optimizer.channels import MULTIPLE, input_energies, kept, negligible
from ridgefuse.optimizer.editing import Replacement
from ridgefuse.optimizer.products import LayerProduct

MOST_WORK = 0.875  # a smaller saving is not worth a plan
_PIECES = (1, 2, 3, 4, 6, 8, 12, 16)
_PIECE_COST = 0.03  # what a further kernel must save of the work


@dataclass(frozen=True)
class WeightBlock:
    channels: Array
    outputs: Array


def pieces_of(product: LayerProduct, value: Array, tolerance: float) -> list[WeightBlock]:
    """Ranges of outputs, each with the channels that it needs. None, if that would save little."""
    energies = input_energies(product, value)
    outputs = kept(negligible(energies.sum(axis=0), tolerance))

    def cut(count: int) -> list[WeightBlock]:
        ranges = [np.intersect1d(outputs, part) for part in np.array_split(np.arange(product.outputs), count)]
        ranges = [each for each in ranges if each.size]
        blocks = np.array([energies[:, each].sum(axis=1) for each in ranges])
        dropped = negligible(blocks.ravel(), tolerance).reshape(blocks.shape)
        return [WeightBlock(kept(gone), each) for gone, each in zip(dropped, ranges, strict=True)]

    counts = [count for count in _PIECES if count == 1 or product.outputs % (count * MULTIPLE) == 0]
    best = min(map(cut, counts), key=lambda pieces: work(product, pieces) + _PIECE_COST * len(pieces))
    return best if work(product, best) <= MOST_WORK else []


def work(product: LayerProduct, pieces: list[WeightBlock]) -> float:
    """Their share of the product's weights."""
    return (
        sum(piece.channels.size * piece.outputs.size for piece in pieces) / product.channels / product.outputs
    )


def write_pieces(
    fragment: Replacement, value: str, product: LayerProduct, pieces: list[WeightBlock], dtype: str, rank: int
) -> None:
    """`rank` is that of the input. Old opsets count axes only from the start."""
    axis, computed = rank + product.axis, np.concatenate([piece.outputs for piece in pieces])
    is_whole = computed.size == product.outputs
    results = []
    for piece in pieces:
        own = value
        if piece.channels.size < product.channels:
            own = fragment.node("Gather", value, fragment.constant(piece.channels.astype("int64")), axis=axis)
        part = product.part(piece.channels, piece.outputs)
        results.append((part if is_whole else replace(part, bias=None)).write(fragment, own, dtype=dtype))
    result = fragment.node("Concat", *results, axis=axis) if len(results) > 1 else results[0]
    if not is_whole:
        places, mask = np.zeros(product.outputs, "int64"), np.zeros(product.outputs, dtype)
        places[computed], mask[computed] = np.arange(computed.size), 1
        spread = fragment.node("Gather", result, fragment.constant(places), axis=axis)
        result = fragment.node("Mul", spread, fragment.constant(product.by_channel(mask)))
        if product.bias is not None:
            fragment.node("Add", result, fragment.constant(product.by_channel(product.bias).astype(dtype)))
