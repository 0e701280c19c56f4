"""How a skeleton declines a kernel."""

from __future__ import annotations


class Refused(Exception):
    """A skeleton cannot build this kernel; the message says why."""

    @property
    def limit(self) -> str | None:
        """Which of the target's limits the reason names. Searches remember only the text of a refusal."""
        return next((word for word in ("bindings", "loops", "launch") if word in str(self).split()), None)
