"""The text of --image, such as x=rgba:1920x1080:mean=0.485,0.456,0.406:fit=pad."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import fields
from fractions import Fraction
from typing import Any

from ridgefuse.cli import options as o
from ridgefuse.cli.names import only_input, spelled_as
from ridgefuse.errors import InputError
from ridgefuse.importer.images import ImageInput

_EXAMPLE = "--image NAME=rgba:1920x1080:mean=0.5:std=0.5"
# A name may hold anything.
_IMAGE = re.compile(
    r"(?:(.*?)=)??\s*(\w+)\s*:\s*(\d{1,9})\s*[xX×*]\s*(\d{1,9})\s*((?::.*)?)", re.DOTALL | re.ASCII
)
_SETTINGS = [field.name for field in fields(ImageInput) if field.kw_only]


def read_images(texts: o.Texts, names: Sequence[str]) -> dict[str, ImageInput] | None:
    """`names` are the model's inputs."""
    images: dict[str, ImageInput] = {}
    for text in texts or ():
        if not (found := _IMAGE.fullmatch(text)):
            raise InputError(f"--image takes a format and a size, as in {_EXAMPLE}, but was given {text!r}")
        name = spelled_as(names, found[1] or "") or only_input(names, _EXAMPLE)
        image = ImageInput(found[2], int(found[3]), int(found[4]), **_settings(found[5]))
        if images.setdefault(name, image) != image:
            raise InputError(f"--image describes {name!r} twice, in different ways")
    return images or None


def _settings(text: str) -> dict[str, Any]:
    settings = {}
    for part in filter(str.strip, text.split(":")):
        key, _, value = (each.strip().lower() for each in part.partition("="))
        if key not in _SETTINGS or key in settings:
            raise InputError(f"--image takes each of {', '.join(_SETTINGS)} once, but was given {part!r}")
        settings[key] = _value(value)
    return settings


def _value(text: str) -> Any:
    """Numbers such as 1/255 or (0.5, 0.4, 0.3), or else the text itself."""
    try:
        words = text.strip("()[] ").replace(",", " ").split()
        numbers = [
            int(word) if word.isdigit() else float(Fraction(word) if "/" in word else word) for word in words
        ]
    except (ValueError, ArithmeticError):
        return text
    return numbers[0] if len(numbers) == 1 else numbers
