"""The importer's errors that a caller can act on."""

from __future__ import annotations

from collections.abc import Sequence

from ridgefuse.errors import InputError, ModelError


class OpenDimensions(InputError):
    """Some input's shape is not fully known."""


class NeedsValues(InputError):
    """The values of the inputs in `names` decide shapes: import again with them in `values`.

    That may uncover more such inputs, behind a function or a branch.
    """

    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = tuple(names)


class MissingWeights(ModelError):
    """External data that is needed cannot be read."""


def listed(words: Sequence[str]) -> str:
    """Words as in a sentence: a, b and c."""
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words)
