"""Putting what was measured into a Target's file, or with no path into its device's stored calibration.

Each change is made to what the file holds at that moment, under a lock, so commands may run side by side.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path

from ridgefuse.target.merging import merged, samples_of, with_results, with_samples
from ridgefuse.target.schema import Target, Winner
from ridgefuse.target.store import update_target


def keep_calibration(target: Target, path: Path | None) -> Target:
    """It takes over the winners and learnt samples of the one that it replaces."""

    def change(earlier: Target | None) -> Target:
        whole = merged(target, earlier)
        if all(sample.stale for sample in samples_of(whole)[len(samples_of(target)) :]):
            return whole
        from ridgefuse.costmodel.fit import fit  # it needs scipy, which is slow to import

        return fitted_anew(whole, lambda current: fit(current, samples_of(current)))

    return update_target(target, path, change)


def keep_results(target: Target, results: Mapping[str, Winner | None], path: Path | None) -> Target:
    return update_target(target, path, lambda now: with_results(now or target, results, target))


def fitted_anew(target: Target, fit: Callable[[Target], Target]) -> Target:
    """What `fit` makes of it. Stale samples are hidden from the fit, and kept."""
    samples = samples_of(target)
    result = fit(with_samples(target, tuple(sample for sample in samples if not sample.stale)))
    return with_samples(result, (*samples_of(result), *(sample for sample in samples if sample.stale)))
