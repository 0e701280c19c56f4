"""What a search is asked for, and the samples that it is given."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

import numpy as np

from ridgefuse.errors import InputError
from ridgefuse.ir.constants import literal
from ridgefuse.measure.verify.distance import Arrays
from ridgefuse.measure.verify.samples import Samples

# From the original's outputs for one sample, and then a variant's, to how far apart they are.
Measure = Callable[[Arrays, Arrays], float]

FEWEST_SAMPLES = 6
_MOST_FITTING, _MOST_JUDGING = 64, 32
# Relative L2 errors, for where no budget is in those terms: what hardly counts, and what no one would take.
_SMALL, _HOPELESS = 0.003, 0.5


@dataclass(frozen=True)
class Goal:
    max_error: float | None
    max_ms: float | None  # of a whole run
    measure: Measure | None = None

    def __post_init__(self) -> None:
        if self.max_error is None and self.max_ms is None:
            raise InputError(
                "say what to aim for: an error, as in --max-error 0.02, or a time, as in --max-ms 5 "
                "(max_error= or max_ms= in Python)"
            )
        for what, value in (("error", self.max_error), ("time", self.max_ms)):
            is_number = isinstance(value, Real) and not isinstance(value, bool)
            if value is not None and not (is_number and 0 <= value < math.inf):
                raise InputError(f"the {what} to stay within must be a number from 0 up, but is {value!r}")
        if self.measure is not None and not callable(self.measure):
            raise InputError(f"measure must be a function of two sets of outputs, but is {self.measure!r}")

    @property
    def budget(self) -> float:
        return math.inf if self.max_error is None else self.max_error

    @property
    def most_l2(self) -> float:
        """A change whose relative L2 error is above this is of no use."""
        return _HOPELESS if self.measure or self.max_error is None else self.max_error

    @property
    def small_l2(self) -> float:
        """One whose error is below this needs no closer look."""
        return self.most_l2 / 4 if self.max_ms is None and not self.measure else min(_SMALL, self.most_l2 / 4)


@dataclass(frozen=True)
class Split:
    fitting: Samples  # set ranges, roundings and factors
    judging: Samples  # guide the search
    held_out: Samples  # give the error that is reported

    @staticmethod
    def of(samples: Samples) -> Split:
        """Shuffled, since folders are often sorted by kind. A repeat would be no test, and is left out."""
        distinct = {
            tuple(literal(a).key for a in sample.values()): label for label, sample in samples.items()
        }
        if (count := len(distinct)) < FEWEST_SAMPLES:
            differing = f", of which {count} differ" if count < len(samples) else ""
            raise InputError(
                f"too few samples: {len(samples)} given{differing}. At least {FEWEST_SAMPLES} different ones "
                "are needed, since the error is measured on some that the search did not use. "
                "32 or more are better."
            )
        labels = list(distinct.values())
        shuffled = [labels[place] for place in np.random.default_rng(0).permutation(count)]
        quarter = max(count // 4, 2)
        fitting = min(count - 2 * quarter, _MOST_FITTING)
        judging = fitting + min(quarter, _MOST_JUDGING)
        parts = shuffled[:fitting], shuffled[fitting:judging], shuffled[judging:]
        return Split(*({label: samples[label] for label in part} for part in parts))
