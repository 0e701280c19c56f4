"""An option that takes one value refuses a second, where the parser would keep the last in silence."""

from __future__ import annotations

from copy import copy
from typing import Any

from typer.core import TyperCommand

from ridgefuse.errors import InputError


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        collecting = copy(self)
        collecting.params = [copy(parameter) for parameter in self.params]
        single = [p for p in collecting.params if not p.multiple and not getattr(p, "is_flag", True)]
        for option in single:
            option.multiple = True
        given = collecting.make_parser(ctx).parse_args(list(args))[0]
        for option in single:
            if len(values := list(dict.fromkeys(given.get(str(option.name), ())))) > 1:
                several = option.name in ("target", "fusion", "layout", "precision")
                raise InputError(
                    f"{option.opts[0]} takes one value, but was given both {values[0]!r} and {values[1]!r}. "
                    + ("Keep one, or set them side by side: ridgefuse compare" if several else "Keep one.")
                )
        return super().parse_args(ctx, args)
