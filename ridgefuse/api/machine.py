"""What this machine has: devices, targets, and what is missing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from msgspec import to_builtins

from ridgefuse.codegen.glsl.compiler import compile_glsl
from ridgefuse.errors import DeviceError
from ridgefuse.report.export.document import FORMAT
from ridgefuse.runtime import list_devices, open_device
from ridgefuse.target.device import Identity
from ridgefuse.target.merging import samples_of, stale_winners
from ridgefuse.target.schema import Target
from ridgefuse.target.store import builtin_names, stored_problems, stored_targets

# Compiling it shows that a shader compiler is there, and works.
_EMPTY_SHADER = "#version 450\nlayout(local_size_x = 1) in;\nvoid main() {}\n"


@dataclass(frozen=True)
class Survey:
    devices: list[Identity]
    default: int | None
    targets: list[Target]
    builtin: list[str]
    problems: list[str]

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "devices": [
                {"index": index, **to_builtins(identity), "default": index == self.default}
                for index, identity in enumerate(self.devices)
            ],
            "targets": [target_json(target) for target in self.targets],
            "builtin": self.builtin,
            "problems": self.problems,
        }


def survey() -> Survey:
    devices, default, problems = [], None, []
    try:
        devices = list_devices()
        default = devices.index(open_device().identity)
    except DeviceError as error:
        problems.append(str(error))
    try:
        compile_glsl([_EMPTY_SHADER])
    except DeviceError as error:
        problems.append(str(error))
    return Survey(devices, default, stored_targets(), list(builtin_names()), problems + stored_problems())


def target_json(target: Target) -> dict[str, Any]:
    """A Target without its costs and samples."""
    return {
        "format": FORMAT,
        "name": target.name,
        "calibrated": target.calibrated,
        "basis": target.basis,
        "stale": target.staleness(),
        "winners": len(target.winners),
        "stale_winners": len(stale_winners(target)),
        "learned_samples": sum(sample.learned for sample in samples_of(target)),
        "stale_samples": sum(sample.stale for sample in samples_of(target)),
        "device": target.device.identity.name,
        "roofs": to_builtins(target.roofs),
        "error": to_builtins(target.error),
    }
