"""How far results are from those expected: one array's, and a model's over many samples."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from ridgefuse.ir.types import Array

Arrays = Mapping[str, Array]

FLOAT16_MAX = float(np.finfo(np.float16).max)
_HUGE = 1e30  # masks fill with values near the type's limit, which would drown every other in a norm
_TINY = 1e-6  # errors in a tensor whose elements are smaller are taken relative to this


def relative_error(actual: Array, expected: Array) -> float:
    """The relative L2 error. It is infinite where shapes differ, or the places of NaNs and infinities."""
    if actual.shape != expected.shape:
        return math.inf
    gaps, scale = gaps_of(actual, expected)
    return float(np.linalg.norm(gaps)) / scale if gaps.size else 0.0


def gaps_of(actual: Array, expected: Array) -> tuple[Array, float]:
    """Each element's absolute error, and the norm that errors are relative to."""
    ours, theirs = (np.asarray(array, np.float64).reshape(-1) for array in (actual, expected))
    ordinary = np.abs(theirs) < _HUGE
    with np.errstate(invalid="ignore"):
        gaps = np.nan_to_num(np.abs(ours - theirs), nan=math.inf, posinf=math.inf)
        far = np.sign(theirs) * ours >= FLOAT16_MAX
    alike = ~ordinary & (far | (np.isnan(ours) & np.isnan(theirs)))
    scale = max(float(np.linalg.norm(theirs[ordinary])), _TINY * math.sqrt(theirs.size))
    return np.where(alike, 0.0, gaps), scale


class Distance:
    """Gathers samples. A tensor's error is relative L2, over all of its samples together."""

    def __init__(self) -> None:
        self._squares: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)  # of gap and norm
        self._agreeing: defaultdict[str, list[bool]] = defaultdict(list)

    def add(self, expected: Arrays, actual: Arrays) -> None:
        for name, wanted in expected.items():
            if actual[name].shape != wanted.shape:
                self._squares[name].append((math.inf, 1.0))
                continue
            gaps, scale = gaps_of(actual[name], wanted)
            with np.errstate(over="ignore"):
                self._squares[name].append((float(np.square(gaps).sum()), scale**2))
            if (axis := _class_axis(name, wanted)) is not None:
                self._agreeing[name] += np.ravel(wanted.argmax(axis) == actual[name].argmax(axis)).tolist()

    @property
    def errors(self) -> dict[str, float]:
        return {name: _pooled(np.array(squares)) for name, squares in self._squares.items()}

    @property
    def error(self) -> float:
        """That of the tensor that is furthest off."""
        return max(self.errors.values(), default=0.0)

    @property
    def doubt(self) -> float:
        """The standard error of `error`, by leaving out one sample at a time."""
        errors = self.errors
        squares = np.array(self._squares[max(errors, key=errors.__getitem__)])
        if self.error == math.inf:
            return 0.0
        others = [_pooled(np.delete(squares, left_out, axis=0)) for left_out in range(len(squares))]
        return float(np.std(others)) * math.sqrt(len(squares) - 1)

    @property
    def agreement(self) -> float | None:
        """The share of a classifier's answers whose best class is the same. None for other models."""
        return min((float(np.mean(each)) for each in self._agreeing.values()), default=None)


def _pooled(squares: Array) -> float:
    gap, norm = squares.reshape(-1, 2).sum(axis=0)
    return math.sqrt(gap / norm) if norm else 0.0


def _class_axis(name: str, array: Array) -> int | None:
    """Scores are a vector for each item, or the last axis of what is named as logits."""
    if array.dtype.kind != "f" or not array.size or not array.ndim:
        return None
    is_vector = array.ndim != 3 and all(extent == 1 for extent in array.shape[2:])
    axis = min(array.ndim - 1, 1) if is_vector else 2 if array.ndim == 3 and "logit" in name.lower() else None
    return axis if axis is not None and array.shape[axis] > 1 else None
