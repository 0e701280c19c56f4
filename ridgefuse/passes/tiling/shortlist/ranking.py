"""Every skeleton's schedules for a kernel, in the order of their rough times."""

from __future__ import annotations

import heapq
from collections.abc import Iterator

from ridgefuse.codegen.loops.nest import Nest
from ridgefuse.codegen.skeletons.schedule import AnySchedule, Forms
from ridgefuse.passes.tiling.shortlist.blocks import ranked_blocks
from ridgefuse.passes.tiling.shortlist.tiles import ranked_tiles
from ridgefuse.target.schema import Target

Ranking = Iterator[tuple[float, AnySchedule]]


def rankings(nest: Nest, target: Target, forms: Forms, *, half_sums: bool = False) -> list[Ranking]:
    """One for each kind of kernel: schedules and their rough ms, less the dispatch, quickest first."""
    return [ranked_tiles(nest, target, forms), *ranked_blocks(nest, target, forms, half_sums=half_sums)]


def ranked(nest: Nest, target: Target, forms: Forms, *, half_sums: bool = False) -> Ranking:
    return heapq.merge(*rankings(nest, target, forms, half_sums=half_sums), key=lambda pair: pair[0])
