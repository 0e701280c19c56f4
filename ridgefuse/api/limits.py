"""Limits on a model's time, for a user's CI."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ridgefuse.errors import InputError

# A prediction repeats exactly until the Target is calibrated again; a measurement never does.
TOLERANCE_PERCENT = {"predicted_ms": 5.0, "measured_ms": 10.0}


@dataclass(frozen=True)
class Limits:
    key: str  # the total that is judged
    max_ms: float | None
    baseline_ms: float | None
    tolerance_percent: float

    @staticmethod
    def read(
        key: str, max_ms: float | None, baseline: Path | None, tolerance_percent: float | None
    ) -> Limits:
        for option, value in (("--max-ms", max_ms), ("--tolerance", tolerance_percent)):
            if value is not None and not 0 <= value < math.inf:
                raise InputError(f"{option} must be a number that is not negative, but is {value}")
        tolerance = TOLERANCE_PERCENT[key] if tolerance_percent is None else tolerance_percent
        return Limits(key, max_ms, _earlier_ms(baseline, key) if baseline else None, tolerance)

    def failures(self, document: dict[str, Any]) -> list[str]:
        """`document` is what `--json` prints."""
        ms, found = document[self.key], []
        said = f"the {self.key.removesuffix('_ms')} time of {ms:.4g} ms"
        if self.max_ms is not None and ms > self.max_ms:
            found.append(f"{said} is over the limit of {self.max_ms:g} ms")
        if self.baseline_ms is not None and ms > self.baseline_ms * (1 + self.tolerance_percent / 100):
            found.append(
                f"{said} is more than {self.tolerance_percent:g}% "
                f"over the baseline's {self.baseline_ms:.4g} ms"
            )
        if document["unsupported"] and not found and (self.max_ms, self.baseline_ms) != (None, None):
            found.append(f"{said} leaves out unsupported nodes, so it cannot show that the limit is met")
        return found


def _earlier_ms(path: Path, key: str) -> float:
    what = f"the baseline {str(path)!r}"
    again = f"Make one: ridgefuse {'profile' if key == 'measured_ms' else 'predict'} MODEL --json > FILE"
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {what}: {error.strerror}") from None
    except (ValueError, RecursionError):
        raise InputError(f"{what} is not JSON. {again}") from None
    ms = document.get(key) if isinstance(document, dict) else None
    if not isinstance(ms, int | float) or isinstance(ms, bool) or not 0 <= ms < 1e300:
        raise InputError(f"{what} has no valid {key}. {again}")
    return float(ms)
