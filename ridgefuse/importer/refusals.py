"""The importer's errors that a caller can act on."""

from __future__ import annotations

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ridgefuse.errors import InputError, ModelError, UnsupportedError

_MOST_NAMED = 5  # of the nodes that are refused for one reason


class OpenDimensions(InputError):
    """Some input's shape is not fully known."""


class NeedsValues(InputError):
    """The values of the inputs in `names` decide shapes: import again with them in `values`.

    That may uncover more such inputs, behind a function or a branch.
    """

    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = tuple(names)


class NeedsData(UnsupportedError):
    """A node's shape or mode depends on what a run computes."""


class MissingWeights(ModelError):
    """External data that is needed cannot be read."""


def refusal(blockers: Sequence[tuple[str, str, str]], unreached: int, before: Sequence[str]) -> str:
    """Each blocker is a node's name, its operator and why. `before` holds the last values ahead of them."""
    count = len(blockers)
    lines = [f"the model has {count} node{'s' * (count > 1)} that cannot be compiled:", *_grouped(blockers)]
    them = "them" if count > 1 else "it"
    if unreached:
        lines.append(f"The shapes of {unreached} later node{'s' * (unreached > 1)} are not known.")
    if before:
        options = " ".join(f"--keep {shlex.quote(name)}" for name in before)
        lines.append(
            f"Export the model without {them}, or cut it before {them} (outputs= in Python): {options}"
        )
    else:
        lines.append(f"Nothing is computed before {them}, so export the model without {them}.")
    return "\n".join(lines)


def _grouped(blockers: Iterable[tuple[str, str, str]]) -> Iterator[str]:
    """A line for each operator and reason. Reasons that differ only in the names they quote are one."""
    groups: dict[str, dict[str, list[tuple[str, str]]]] = defaultdict(lambda: defaultdict(list))
    for name, op, reason in blockers:
        groups[op][re.sub(r"'[^']*'", "", reason)].append((name, reason))
    for op, reasons in groups.items():
        for nodes in reasons.values():
            names = ", ".join(repr(name) for name, _ in nodes[:_MOST_NAMED])
            more = f" and {len(nodes) - _MOST_NAMED} more" if len(nodes) > _MOST_NAMED else ""
            alike = ", and so on" if len({reason for _, reason in nodes}) > 1 else ""
            yield f"  {names}{more} ({op}): {nodes[0][1]}{alike}"


def listed(words: Sequence[str]) -> str:
    """Words as in a sentence: a, b and c."""
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words)
