"""Which of a bundle's plans a device gets. runner/src/choice.c makes the same choice."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ridgefuse.engine.compiled import Compiled
from ridgefuse.errors import DeviceError
from ridgefuse.runtime import unmet
from ridgefuse.target.device import DeviceInfo


def by_target(plans: Sequence[Compiled]) -> list[Compiled]:
    """A bundle's plans, with each Target's last as its main one, and the others as the parts of that."""
    groups = [
        [plan for plan in plans if plan.target == first.target]
        for place, first in enumerate(plans)
        if all(earlier.target != first.target for earlier in plans[:place])
    ]
    return [replace(main, parts=tuple(parts)) for *parts, main in groups]


def chosen_for(plans: Sequence[Compiled], device: DeviceInfo) -> Compiled:
    """That of the best Target whose plans the device all accepts. Of equals, the first."""
    causes = ""
    for own in sorted(by_target(plans), key=lambda own: _likeness(own.plans, device), reverse=True):
        reasons = dict.fromkeys(reason for plan in own.plans for reason in unmet(plan.image.manifest, device))
        if not reasons:
            return own
        causes += "".join(f"\n  for {own.target.name!r}, {reason}" for reason in reasons)
    raise DeviceError(
        f"this bundle cannot run on {device.identity.name}:{causes}\n"
        "Compile the model for this device (without --target), or add --target portable."
    )


def _likeness(group: Sequence[Compiled], device: DeviceInfo) -> tuple[int, ...]:
    planned, own = group[0].target.device, device.identity
    kind = planned.identity.kind
    return (
        planned.identity.name == own.name,
        kind == "other" or (kind == "software") == (own.kind == "software"),
        kind == own.kind,
        planned.features.subgroup_size == device.features.subgroup_size,
        max(len(plan.image.manifest.requires.features) for plan in group),
    )
