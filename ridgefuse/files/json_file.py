"""Reading a JSON object from a file that a person may have saved."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ridgefuse.errors import InputError

# A calibration with all its samples is a few MiB. Anything far larger is some other file.
_MOST_BYTES = 256 << 20


def read_object(path: Path, what: str) -> dict[str, Any]:
    """`what` names the file in errors."""
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(_MOST_BYTES)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot read {what}: {getattr(error, 'strerror', error)}") from None
    if not data.strip():
        raise InputError(f"{what} is not valid JSON: it is empty")
    try:
        # Given bytes, the standard parser tells UTF-8, UTF-16 and UTF-32 apart, and skips a byte-order mark.
        fields = json.loads(data, object_pairs_hook=_unique, parse_constant=_finite, parse_float=_finite)
    except UnicodeDecodeError:
        raise InputError(f"{what} is not JSON in UTF-8 or UTF-16. Save it as UTF-8") from None
    except json.JSONDecodeError as error:
        near = error.doc[error.pos : error.pos + 1]
        hint = ". JSON has no comments, and no comma before a closing bracket" * (near in tuple("/#,]}"))
        raise InputError(f"{what} is not valid JSON: {error}{hint}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{what} is not valid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise InputError(f"{what} must hold one JSON object, not a {type(fields).__name__}")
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
