"""What a Target gathers after calibration, winners and learnt samples, and how that outlives a calibration.

Nothing is dropped. What was measured on another driver, or with another version's kernels, is stale: it stays
in the Target, and is not used.
"""

from __future__ import annotations

from collections.abc import Mapping

from msgspec.json import encode
from msgspec.structs import replace

from ridgefuse.target.schema import KERNELS_VERSION, Sample, Target, Winner


def is_current(target: Target, key: str) -> bool:
    """Whether it has a winner for a kernel that was measured on its own driver, with today's kernels."""
    return key in target.winners and _tuned_on(target, key) == _setting(target, KERNELS_VERSION)


def stale_winners(target: Target) -> list[str]:
    return [key for key in target.winners if not is_current(target, key)]


def samples_of(target: Target) -> tuple[Sample, ...]:
    return target.calibration.samples if target.calibration else ()


def with_samples(target: Target, samples: tuple[Sample, ...]) -> Target:
    return replace(target, calibration=target.calibration and replace(target.calibration, samples=samples))


def with_results(target: Target, results: Mapping[str, Winner | None], measured: Target) -> Target:
    """With contests that were just held on `measured`'s driver. None means that the first choice won."""
    winners = {key: winner for key, winner in {**target.winners, **results}.items() if winner}
    now = _setting(measured, KERNELS_VERSION)
    return _with_winners(target, winners, {k: now if k in results else _tuned_on(target, k) for k in winners})


def merged(target: Target, earlier: Target | None) -> Target:
    """`target` with the winners and learnt samples of the one whose place it takes. Its costs stay."""
    if earlier is None:
        return target
    now = _setting(target, KERNELS_VERSION)
    owners = dict.fromkeys(earlier.winners, earlier)
    for key in target.winners:
        if key not in owners or is_current(target, key) or _tuned_on(earlier, key) != now:
            owners[key] = target
    winners = {key: owner.winners[key] for key, owner in owners.items()}
    target = _with_winners(target, winners, {key: _tuned_on(owner, key) for key, owner in owners.items()})
    own, moved = samples_of(target), _setting(earlier) != _setting(target)
    known = {encode(sample.counts, order="sorted") for sample in own if sample.learned}
    carried = (
        replace(sample, stale=sample.stale or moved)
        for sample in samples_of(earlier)
        if sample.learned and encode(sample.counts, order="sorted") not in known
    )
    return with_samples(target, (*own, *carried))


def _with_winners(target: Target, winners: dict[str, Winner], settings: Mapping[str, str]) -> Target:
    own = _setting(target)
    return replace(target, winners=winners, tuned_on={k: on for k, on in settings.items() if on != own})


def _tuned_on(target: Target, key: str) -> str:
    return target.tuned_on.get(key) or _setting(target)


def _setting(target: Target, kernels_version: int | None = None) -> str:
    """What a measurement holds for: a device, its driver, and kernels, by default the calibration's."""
    identity, calibration = target.device.identity, target.calibration
    version = kernels_version or (calibration.kernels_version if calibration else KERNELS_VERSION)
    return f"{identity.name}, {identity.driver} {identity.driver_version}, kernels {version}"
