"""Which of a bundle's plans a device gets. runner/src/choice.c makes the same choice."""

from __future__ import annotations

from collections.abc import Sequence

from ridgefuse.engine.compiled import Compiled
from ridgefuse.errors import DeviceError
from ridgefuse.runtime import unmet
from ridgefuse.target.device import DeviceInfo


def plans_for(plans: Sequence[Compiled], device: DeviceInfo) -> tuple[Compiled, ...]:
    """Those of the best Target whose plans the device all accepts, in their order. Of equals, the first."""
    groups = [
        tuple(plan for plan in plans if plan.target == first.target)
        for place, first in enumerate(plans)
        if all(earlier.target != first.target for earlier in plans[:place])
    ]
    causes = ""
    for group in sorted(groups, key=lambda group: _likeness(group, device), reverse=True):
        reasons = dict.fromkeys(reason for plan in group for reason in unmet(plan.image.manifest, device))
        if not reasons:
            return group
        causes += "".join(f"\n  for {group[0].target.name!r}, {reason}" for reason in reasons)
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
