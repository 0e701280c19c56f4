"""Results go to standard output; errors, notices and progress to standard error."""

from __future__ import annotations

import json
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

from ridgefuse.text import visible

if TYPE_CHECKING:
    from rich.console import Console

CHECK_FAILED = 1


def say(kind: str, message: str) -> None:
    lines = map(visible, message.split("\n"))
    print(f"{kind}: " + ("\n" + " " * (len(kind) + 2)).join(lines), file=sys.stderr)


def show(*lines: str) -> None:
    for line in lines:
        print(visible(line))


def show_json(document: object) -> None:
    print(json.dumps(document, indent=1, allow_nan=False))


def console() -> Console:
    from rich.console import Console

    return Console(markup=False, highlight=False, emoji=False)


def fail_on(failures: Sequence[str]) -> None:
    for failure in failures:
        say("failed", failure)
    if failures:
        raise typer.Exit(CHECK_FAILED)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say("note", record.getMessage())


@contextmanager
def notices() -> Iterator[None]:
    """Shows what the library logs."""
    logger, handler = logging.getLogger("ridgefuse"), _Notices(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """A bar on a terminal. In a log, one line for each step."""
    if not sys.stderr.isatty():
        seen: set[str] = set()

        def log(what: str, done: int, total: int) -> None:
            if what not in seen:
                seen.add(what)
                print(f"{visible(what)} ...", file=sys.stderr)

        yield log
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns: list[Any] = [TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()]
    # No thread redraws it: that would disturb what is being timed.
    settings: dict[str, Any] = {"transient": True, "auto_refresh": False, "redirect_stdout": False}
    with Progress(*columns, TimeElapsedColumn(), console=Console(stderr=True), **settings) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda what, done, total: bar.update(
            task, description=visible(what), completed=done, total=total, refresh=True
        )
