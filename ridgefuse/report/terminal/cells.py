"""The pieces of terminal output. Everything goes out as Text, so that no name is read as markup."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ridgefuse.report.text import plural, visible


def text(content: str, style: str = "") -> Text:
    return Text(visible(content), style)


def line(console: Console, content: str | Text, style: str = "", indent: int = 0) -> None:
    shown = content if isinstance(content, Text) else text(content, style)
    show(console, Padding(shown, (0, 0, 0, indent)))


def show(console: Console, block: RenderableType) -> None:
    """Prints without the spaces that pad each line, which would wrap if the window were narrowed."""
    for segments in console.render_lines(block, pad=False):
        row = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        row.rstrip()
        console.print(row, soft_wrap=True)


def heading(console: Console, title: str, note: str = "") -> None:
    console.print()
    line(console, Text.assemble(text(title, "bold"), text(f"  {note}" if note else "", "dim")))


def table(headers: Sequence[str], rows: Iterable[Sequence[str | Text]], align: str) -> Table:
    """`align` has an `l` for each column of words, which may wrap, and an `r` for each of figures."""
    built = Table(box=None, pad_edge=False, padding=(0, 1), show_header=bool(headers), header_style="bold")
    for header, side in zip(headers or [""] * len(align), align, strict=True):
        if side == "r":
            built.add_column(text(header), justify="right", no_wrap=True)
        else:
            built.add_column(text(header), overflow="fold")
    for row in rows:
        built.add_row(*(cell if isinstance(cell, Text) else text(cell) for cell in row))
    return built


def shortened(name: str, width: int) -> str:
    """The end of a name says more than its start."""
    name = visible(name)
    return name if len(name) <= width else "…" + name[len(name) - max(width - 1, 1) :]


def fitting(names: Sequence[str], width: int) -> str:
    """As many names as fit on one line, and how many do not."""
    whole = visible(", ".join(names))
    if len(whole) <= width or len(names) == 1:
        return shortened(whole, width)
    room = width - len(f" and {len(names):,} more")
    shown = [shortened(names[0], room)]
    for name in map(visible, names[1:]):
        if len(", ".join([*shown, name])) > room:
            break
        shown.append(name)
    return f"{', '.join(shown)} and {len(names) - len(shown):,} more"


def shown_of(shown: int, total: int, noun: str) -> str:
    return f"{shown} of {plural(total, noun)}; --all lists the rest" if shown < total else ""
