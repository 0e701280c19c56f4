"""A product as two thinner ones, through the directions in which its results really vary."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ridgefuse.ir.types import Array
from ridgefuse.optimizer.layers import Seen
from ridgefuse.optimizer.products import LayerProduct
from ridgefuse.optimizer.rounding import moments

_MOST_WORK = 0.75  # of the whole product's; a second kernel eats a smaller saving
_MOST_SIDE = 4096  # of the matrix whose eigenvectors are needed


def useful_ranks(product: LayerProduct) -> list[int]:
    """Multiples of what kernels' tiles like, in rising order."""
    inner, outputs = product.weight[..., 0].size, product.outputs
    if not product.is_plain or min(inner, outputs) > _MOST_SIDE:
        return []
    most = int(_MOST_WORK * inner * outputs / (inner + outputs))
    return [rank for rank in (4, 8, *range(16, most + 1, 16)) if rank <= most]


class Factoring:
    def __init__(self, product: LayerProduct, seen: Seen) -> None:
        self._product, self._seen, self.ranks = product, seen, useful_ranks(product)
        self._matrix = matrix = product.weight.reshape(-1, product.outputs)
        self._directions = _directions(matrix, seen.rows.reshape(len(seen.rows), -1), self.ranks[-1])
        results = (seen.other_rows.reshape(len(seen.other_rows), -1) @ matrix).astype(np.float64)
        whole = float(np.square(results).sum()) or 1.0
        kept = np.cumsum(np.square(results @ self._directions).sum(axis=0))
        # The relative error of the product's own results, at each rank.
        self.errors = {rank: max(1 - float(kept[rank - 1]) / whole, 1e-14) ** 0.5 for rank in self.ranks}

    def factors(self, rank: int) -> list[tuple[LayerProduct, Seen]]:
        """Each with what goes into it."""
        product, seen, directions = self._product, self._seen, self._directions[:, :rank].astype(np.float32)
        inward = self._matrix @ directions
        first = replace(product, weight=inward.reshape(*product.weight.shape[:3], rank), bias=None)
        between = [(rows.reshape(len(rows), -1) @ inward)[..., None] for rows in (seen.rows, seen.other_rows)]
        return [(first, seen), (product.pointwise(directions.T), Seen.of(*between))]


def _directions(matrix: Array, rows: Array, count: int) -> Array:
    """The results' leading principal axes, as orthonormal columns."""
    inner, outputs = matrix.shape
    if inner < outputs:
        spread = np.linalg.cholesky(moments(rows)).T @ matrix
        mixes = np.linalg.eigh(spread @ spread.T)[1][:, ::-1][:, :count]
        return np.asarray(np.linalg.qr(spread.T @ mixes)[0])
    # Inputs that are unlike the samples must find their directions kept too, where the rank allows.
    power = np.square(rows).mean(axis=0)
    unlike = matrix * np.sqrt(power + 0.01 * power.mean() + 1e-30)[:, None]
    results, doubt = (rows @ matrix).astype(np.float64), 0.01 + 0.5 * outputs / (outputs + len(rows))
    covariance = (1 - doubt) / len(rows) * results.T @ results + doubt * unlike.T.astype(np.float64) @ unlike
    return np.asarray(np.linalg.eigh(covariance)[1][:, ::-1][:, :count])
