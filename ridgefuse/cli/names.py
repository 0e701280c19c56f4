"""Which of a model's names the user meant."""

from __future__ import annotations

from collections.abc import Sequence

from ridgefuse.errors import InputError

Texts = list[str] | None


def spelled_as(names: Sequence[str], typed: str) -> str:
    """The model's name that was meant. Spaces around it count only where they tell two names apart."""
    if typed in names:
        return typed
    return next((name for name in names if name.strip() == typed.strip()), typed.strip())


def only_input(names: Sequence[str], example: str) -> str:
    if len(names) != 1:
        raise InputError(f"the model has the inputs {list(names)}, so say which is meant: {example}")
    return names[0]
