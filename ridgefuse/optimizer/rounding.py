"""Weights rounded to whole steps, so that their errors cancel on the inputs that they really get.

ONNX Runtime's quantiser rounds each weight to its nearest step, which leaves about twice the error.
"""

from __future__ import annotations

import numpy as np

from ridgefuse.ir.types import Array

BLOCK = 32  # input channels that share a step at 4 bits
_MOST_JOINT = 2304  # weights of an output that are rounded together; the work grows with its cube
_AT_ONCE = 48


def steps_by_output(weight: Array) -> Array:
    """For 8 bits. Weights are [groups, channels, taps, outputs]."""
    return _positive(np.abs(weight).max(axis=(1, 2), keepdims=True) / 127)


def steps_by_block(weight: Array) -> Array:
    """For 4 bits: one for each block of channels, at each tap."""
    return _positive(np.maximum.reduceat(np.abs(weight), range(0, weight.shape[1], BLOCK), axis=1) / 7.5)


def rounded(weight: Array, steps: Array, limits: tuple[int, int], rows: Array | None) -> Array:
    """How many steps each weight is. With no `rows` of [channels, taps], that is the nearest number."""
    if rows is None:
        return np.asarray(np.clip(np.rint(weight / steps), *limits))
    groups, outputs = len(weight), weight.shape[3]
    matrix, every = (np.broadcast_to(a, weight.shape).reshape(groups, -1, outputs) for a in (weight, steps))
    inputs, result = rows.reshape(len(rows), groups, -1).transpose(1, 0, 2), np.empty_like(matrix)
    for part in np.array_split(np.arange(matrix.shape[1]), -(-matrix.shape[1] // _MOST_JOINT)):
        order = part[np.argsort(np.square(inputs[..., part]).sum(axis=(0, 1)))]
        result[:, order] = _cancelling(matrix[:, order], every[:, order], limits, moments(inputs[..., order]))
    return result.reshape(weight.shape)


def moments(inputs: Array) -> Array:
    """The mean products of the columns of [..., rows, columns]. Few rows' correlations are doubted."""
    rows, columns = inputs.shape[-2:]
    inputs = np.ascontiguousarray(inputs)
    products = (inputs.swapaxes(-1, -2) @ inputs).astype(np.float64) / rows
    diagonal, doubt = np.einsum("...ii->...i", products), 0.01 + 0.5 * columns / (columns + rows)
    # A column that the samples never stirred may be stirred later.
    own = diagonal + 0.01 * diagonal.mean(axis=-1, keepdims=True) + 1e-30
    products *= 1 - doubt
    diagonal[...] = own
    return np.asarray(products)


def _cancelling(matrix: Array, steps: Array, limits: tuple[int, int], moments: Array) -> Array:
    """The loss is |Lᵀe|² for the Cholesky factor L, so each row can make up for those after it."""
    factor = np.linalg.cholesky(moments)
    pull = np.ascontiguousarray((factor / np.einsum("gii->gi", factor)[:, None]).swapaxes(1, 2), np.float32)
    result, errors = np.empty_like(matrix), np.zeros_like(matrix)
    for end in range(matrix.shape[1], 0, -_AT_ONCE):
        start = max(end - _AT_ONCE, 0)
        wanted = matrix[:, start:end] + pull[:, start:end, end:] @ errors[:, end:]
        for row in reversed(range(start, end)):
            near = pull[:, row, None, row + 1 : end] @ errors[:, row + 1 : end]
            result[:, row] = np.clip(np.rint((wanted[:, row - start] + near[:, 0]) / steps[:, row]), *limits)
            errors[:, row] = matrix[:, row] - result[:, row] * steps[:, row]
    return result


def _positive(steps: Array) -> Array:
    """A step of 0 cannot be divided by, and a runtime may divide a bias by a tiny one."""
    return np.maximum(steps, 1e-6 * steps.max() or 1).astype(np.float32)
