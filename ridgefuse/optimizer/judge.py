"""A variant's error, by ONNX Runtime."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
from onnx import ModelProto

from ridgefuse.errors import InputError, UnsupportedError
from ridgefuse.measure.verify.distance import Arrays, Distance
from ridgefuse.measure.verify.reference import Session
from ridgefuse.measure.verify.samples import Samples, blaming
from ridgefuse.measure.verify.unsigned import with_unsigned_weights
from ridgefuse.optimizer.goal import Measure
from ridgefuse.optimizer.store import WeightStore

# A variant must be this many standard errors within the budget, so that other samples find it there too.
_MARGIN = 1.0


@dataclass(frozen=True)
class Score:
    error: float  # by the user's measure, if there is one
    doubt: float = 0.0  # its standard error
    l2: float = 0.0
    agreement: float | None = None

    @property
    def bound(self) -> float:
        return self.error + _MARGIN * self.doubt


class Judge:
    """Compares variants with one model, on some samples."""

    def __init__(
        self,
        store: WeightStore,
        model: ModelProto,
        samples: Samples,
        measure: Measure | None = None,
        *,
        rewriting: bool = False,
    ) -> None:
        """With `rewriting`, ONNX Runtime runs both with its default optimisations."""
        self._store, self._model, self._samples = store, model, samples
        self._measure, self._rewriting = measure, rewriting

    @cached_property
    def expected(self) -> list[Arrays]:
        session, results = self._session(self._model), list[Arrays]()
        for label, sample in self._samples.items():
            with blaming(label):
                results.append(outputs := session.run(sample))
                for name, array in outputs.items():
                    if array.dtype.kind == "f" and np.isnan(array).any():
                        raise InputError(f"it makes the output {name!r} NaN")
        return results

    def score(self, variant: ModelProto, most_samples: int | None = None) -> Score:
        """The error is infinite if it cannot be run."""
        distance, measured = Distance(), []
        pairs = list(islice(zip(self._samples.values(), self.expected, strict=True), most_samples))
        try:
            session = self._session(variant)
            for sample, expected in pairs:
                distance.add(expected, actual := session.run(sample))
                measured += [self._measured(expected, actual)] if self._measure else []
        except UnsupportedError:
            return Score(math.inf, l2=math.inf)
        if not measured:
            return Score(distance.error, distance.doubt, distance.error, distance.agreement)
        if not np.isfinite(measured).all():
            return Score(math.inf, 0, distance.error, distance.agreement)
        doubt = float(np.std(measured)) / math.sqrt(max(len(measured) - 1, 1))
        return Score(float(np.mean(measured)), doubt, distance.error, distance.agreement)

    def _measured(self, expected: Arrays, actual: Arrays) -> float:
        assert self._measure
        value = self._measure({name: array.copy() for name, array in expected.items()}, actual)
        if np.size(value) != 1 or np.asarray(value).dtype.kind not in "biuf":
            raise InputError(f"measure must return one number, but returned {value!r}")
        return float(np.asarray(value).item())

    def _session(self, model: ModelProto) -> Session:
        return Session(self._store.file(with_unsigned_weights(model)), rewriting=self._rewriting)
