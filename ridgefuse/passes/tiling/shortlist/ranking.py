"""Every skeleton's schedules for a kernel, in the order of their rough times."""

from __future__ import annotations

import heapq
from functools import partial

from ridgefuse.codegen.loops.nest import Nest
from ridgefuse.codegen.skeletons.schedule import Forms
from ridgefuse.passes.tiling.shortlist.attentions import attention_kinds
from ridgefuse.passes.tiling.shortlist.blocks import BlockSketch
from ridgefuse.passes.tiling.shortlist.products import product_kinds
from ridgefuse.passes.tiling.shortlist.rough import Ranking, SkeletonKind, products_ms
from ridgefuse.passes.tiling.shortlist.sequences import ranked_sequences
from ridgefuse.passes.tiling.shortlist.tiles import ranked_tiles
from ridgefuse.passes.tiling.shortlist.transposes import transpose_kinds
from ridgefuse.target.schema import Target


def kinds_of(nest: Nest, target: Target, forms: Forms, *, half_sums: bool = False) -> list[SkeletonKind]:
    """The one that could be quickest comes first."""
    if nest.earlier:
        return [SkeletonKind(0, partial(ranked_sequences, nest, target, forms))]
    in_registers = SkeletonKind(products_ms(nest, target), partial(ranked_tiles, nest, target, forms))
    sketch = BlockSketch(nest, target, forms)
    kinds = [in_registers, *product_kinds(sketch, half_sums=half_sums)]
    kinds += [*attention_kinds(sketch), *transpose_kinds(sketch)]
    return sorted(kinds, key=lambda kind: kind.floor_ms)


def ranked(nest: Nest, target: Target, forms: Forms, *, half_sums: bool = False) -> Ranking:
    rankings = (kind.ranked() for kind in kinds_of(nest, target, forms, half_sums=half_sums))
    return heapq.merge(*rankings, key=lambda pair: pair[0])
