"""Targets as files: reading and writing them, and finding one by its name or its device."""

from __future__ import annotations

import json
import logging
import os
import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from ridgefuse.errors import InputError
from ridgefuse.files import cache_folder, locked, replacing
from ridgefuse.files.json_file import read_object
from ridgefuse.files.outputs import Kind, check_outputs, writing
from ridgefuse.target.builtin import builtin_names, builtin_target, generic_target
from ridgefuse.target.datasheet import Datasheet
from ridgefuse.target.derive import derive
from ridgefuse.target.device import DeviceInfo, Identity
from ridgefuse.target.merging import merged
from ridgefuse.target.schema import FORMAT, Target
from ridgefuse.target.stale import completed

__all__ = [
    "TARGET",
    "builtin_names",
    "generic_target",
    "load_target",
    "resolve_target",
    "save_target",
    "store_target",
    "stored_path",
    "stored_problems",
    "stored_target",
    "stored_targets",
    "target_file",
    "update_target",
]

_WHOLE_TARGET_KEYS = {"device", "roofs", "machine", "costs_ns"}
TARGET = Kind("a whole Target that this Ridgefuse can read", lambda path: _saved(path) is not None)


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
    fields = read_object(path, f"the target {path}")
    version = fields.get("format", FORMAT)
    if isinstance(version, int) and version > FORMAT:
        raise InputError(
            f"the target {path} has format {version}, and this Ridgefuse reads up to {FORMAT}. "
            "Upgrade Ridgefuse, or make the file again: ridgefuse calibrate -o NEW.json"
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
    with writing(Path(path), TARGET) as file:
        file.write(_encoded(target))


def update_target(target: Target, path: Path | None, change: Callable[[Target | None], Target]) -> Target:
    """Write what `change` makes of a file's Target, with no other writer in between.

    With no `path`, the file is the stored one of `target`'s device and driver version. Where there is none
    yet, `change` is given that of another version.
    """
    if path:
        check_outputs([(path, TARGET)])
    place = path or _made_stored_path(target)
    with locked(place):
        earlier = _saved(place)
        changed = change(earlier or (None if path else stored_target(target.device)))
        if earlier is None and not path:
            _set_aside(place)
        with replacing(place) as file:
            file.write(_encoded(changed))
    return changed


def stored_path(target: Target) -> Path:
    identity = target.device.identity
    return _folder() / f"{_device_key(identity)}-{_digest(identity.driver_version)}.json"


def store_target(target: Target) -> Path:
    """Keep a Target as its device's own, with the winners and learnt samples of the one before."""
    update_target(target, None, lambda earlier: merged(target, earlier))
    return stored_path(target)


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


def _made_stored_path(target: Target) -> Path:
    try:
        _folder().mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot make {_folder()}: {error.strerror}. Set RIDGEFUSE_CACHE to a folder that you can write"
        ) from None
    return stored_path(target)


def _set_aside(path: Path) -> None:
    """A stored file that cannot be read may be a later version's, or have one slip of an editor in it."""
    with suppress(OSError):
        kept = path.rename(path.with_suffix(f".unread-{uuid.uuid4().hex[:8]}"))
        logging.getLogger("ridgefuse").warning("a stored target that cannot be read is now %s", kept)


def _encoded(target: Target) -> bytes:
    return msgspec.json.format(msgspec.json.encode(target), indent=1) + b"\n"


def _saved(path: Path) -> Target | None:
    """The whole Target in a file. A file of figures holds none."""
    with suppress(InputError):
        if not _WHOLE_TARGET_KEYS.isdisjoint(read_object(path, "")):
            return load_target(path)
    return None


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
    again = "Make it again: ridgefuse calibrate -o NEW.json"
    try:
        target = msgspec.convert(fields, Target)
    except msgspec.ValidationError as error:
        raise InputError(f"the target {path} is not valid: {error}. {again}") from None
    if "fp32" not in target.roofs.flops_per_second:
        raise InputError(f"the target {path} has no fp32 rate in `roofs.flops_per_second`. {again}")
    return completed(target)
