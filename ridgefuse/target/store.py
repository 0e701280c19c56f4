"""Targets as files: reading and writing them, and finding one by its name or its device."""

from __future__ import annotations

import json
import logging
import os
import re
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from ridgefuse.errors import InputError
from ridgefuse.files import cache_folder, replacing
from ridgefuse.target.builtin import builtin_names, builtin_target, generic_target
from ridgefuse.target.datasheet import Datasheet
from ridgefuse.target.derive import derive
from ridgefuse.target.device import DeviceInfo, Identity
from ridgefuse.target.schema import FORMAT, Target
from ridgefuse.target.stale import completed

__all__ = [
    "builtin_names",
    "generic_target",
    "inheriting",
    "load_target",
    "resolve_target",
    "save_target",
    "saved_target",
    "store_target",
    "stored_path",
    "stored_problems",
    "stored_target",
    "stored_targets",
    "target_file",
]

# A calibration with all its samples is a few MiB. Anything far larger is some other file.
_MOST_BYTES = 256 << 20
_WHOLE_TARGET_KEYS = {"device", "roofs", "machine", "costs_ns"}


def resolve_target(spec: str | os.PathLike[str] | Target) -> Target:
    """A built-in name, a stored Target's name, or a file, tried in that order. Names ignore case."""
    if isinstance(spec, Target):
        return spec
    if not isinstance(spec, str | os.PathLike):
        raise InputError(f"a target is a name, a file or a Target, not {type(spec).__name__}")
    if path := target_file(spec):
        return load_target(path)
    name = str(spec).lower()
    if name in builtin_names():
        return builtin_target(name)
    stored = stored_targets()
    if named := [target for target in stored if target.name.lower() == name]:
        return named[0]
    names = ", ".join(dict.fromkeys([*builtin_names(), *(target.name for target in stored)]))
    raise InputError(f"there is no target named {spec!r}. Give a target's JSON file, or one of: {names}")


def target_file(spec: str | os.PathLike[str] | Target | None) -> Path | None:
    """The file that `spec` names, unless it is a Target or a Target's name."""
    if isinstance(spec, str):
        is_path = spec and (os.path.lexists(spec) or spec.lower().endswith(".json") or os.sep in spec)
        if not is_path or spec.lower() in (*builtin_names(), *(t.name.lower() for t in stored_targets())):
            return None
    return Path(os.path.expanduser(spec)) if isinstance(spec, str | os.PathLike) else None  # noqa: PTH111


def load_target(path: Path) -> Target:
    """A whole Target, or one derived from a file of data-sheet figures."""
    fields = _read_object(path)
    version = fields.get("format", FORMAT)
    if isinstance(version, int) and version > FORMAT:
        raise InputError(
            f"the target {path} has format {version}, and this Ridgefuse reads up to {FORMAT}. "
            "Upgrade Ridgefuse, or make the file again: ridgefuse calibrate -o FILE"
        )
    if not _WHOLE_TARGET_KEYS.isdisjoint(fields):
        return _whole_target(fields, path)
    try:
        return derive(msgspec.convert({"name": path.stem, **fields}, Datasheet))
    except msgspec.ValidationError as error:
        keys = ", ".join(Datasheet.__struct_fields__)
        hint = f". A file of figures may have these keys: {keys}" if "field" in str(error) else ""
        raise InputError(f"the target {path} is not valid: {error}{hint}") from None


def save_target(target: Target, path: str | os.PathLike[str]) -> None:
    with replacing(Path(path)) as file:
        file.write(msgspec.json.format(msgspec.json.encode(target), indent=1) + b"\n")


def saved_target(path: Path | None) -> Target | None:
    """The Target in a file that is about to be replaced, if it holds one."""
    with suppress(InputError):
        return load_target(path) if path else None
    return None


def inheriting(target: Target, earlier: Target | None) -> Target:
    """A new calibration with an earlier Target's winners, if they are of the same driver and kernels."""
    if earlier is None or earlier.winners.keys() <= target.winners.keys():
        return target
    was, now = (each.calibration and each.calibration.kernels_version for each in (earlier, target))
    if (earlier.device.identity, was) == (target.device.identity, now):
        return replace(target, winners=earlier.winners | target.winners)
    logging.getLogger("ridgefuse").warning(
        "the tuning of %r is not carried over, since it was measured on another driver or with another "
        "version's kernels. Measure it again: ridgefuse tune MODEL",
        earlier.name,
    )
    return target


def stored_path(target: Target) -> Path:
    identity = target.device.identity
    return _folder() / f"{_device_key(identity)}-{_digest(identity.driver_version)}.json"


def store_target(target: Target, *, inherit: bool = True) -> Path:
    """Keep a Target as its device's own, in place of any earlier one for that device and driver version.

    With `inherit`, it takes over that one's winners.
    """
    path = stored_path(target)
    if inherit:
        target = inheriting(target, stored_target(target.device))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot make {path.parent}: {error.strerror}. Set RIDGEFUSE_CACHE to a folder that you can write"
        ) from None
    save_target(target, path)
    return path


def stored_target(info: DeviceInfo) -> Target | None:
    """The device's Target for this driver version, or else its newest for another, which is stale."""
    targets, _ = _read_stored(f"{_device_key(info.identity)}-*.json")
    exact = [target for target in targets if target.device.identity == info.identity]
    return next(iter(exact or targets), None)


def stored_targets() -> list[Target]:
    """Newest first."""
    return _read_stored("*.json")[0]


def stored_problems() -> list[str]:
    """Why each stored file that is being ignored cannot be used."""
    return _read_stored("*.json")[1]


def _folder() -> Path:
    return cache_folder() / "targets"


def _digest(*parts: object) -> str:
    return sha256(json.dumps(parts).encode()).hexdigest()[:8]


def _device_key(identity: Identity) -> str:
    readable = "-".join(re.findall("[a-z0-9]+", identity.name.lower()))[:40] or "device"
    return f"{readable}-{_digest(identity.name, identity.vendor_id, identity.device_id, identity.driver)}"


def _read_stored(pattern: str) -> tuple[list[Target], list[str]]:
    targets, problems = [], []
    for path in sorted(_folder().glob(pattern)):
        try:
            targets.append(load_target(path))
        except InputError as error:
            problems.append(str(error))
    targets.sort(key=lambda target: target.calibration.created if target.calibration else "", reverse=True)
    return targets, problems


def _whole_target(fields: dict[str, Any], path: Path) -> Target:
    again = "Make it again: ridgefuse calibrate -o FILE"
    try:
        target = msgspec.convert(fields, Target)
    except msgspec.ValidationError as error:
        raise InputError(f"the target {path} is not valid: {error}. {again}") from None
    if "fp32" not in target.roofs.flops_per_second:
        raise InputError(f"the target {path} has no fp32 rate in `roofs.flops_per_second`. {again}")
    return completed(target)


def _read_object(path: Path) -> dict[str, Any]:
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(_MOST_BYTES)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot read the target {path}: {getattr(error, 'strerror', error)}") from None
    try:
        # Given bytes, the standard parser tells UTF-8, UTF-16 and UTF-32 apart, and skips a byte-order mark.
        fields = json.loads(data, object_pairs_hook=_unique, parse_constant=_finite, parse_float=_finite)
    except UnicodeDecodeError:
        raise InputError(f"the target {path} is not UTF-8 or UTF-16 text. Save it as UTF-8 JSON") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"the target {path} is not valid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise InputError(f"the target {path} must hold one JSON object, not a {type(fields).__name__}")
    return fields


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"the key {key!r} appears twice")
        fields[key] = value
    return fields


def _finite(text: str) -> float | int:
    """Some writers spell every number with a point, so a whole one may stand for an integer."""
    value = float(text)
    if not abs(value) < float("inf"):
        raise ValueError(f"{text} is not a finite number")
    return int(value) if value.is_integer() and abs(value) < 2**53 else value
