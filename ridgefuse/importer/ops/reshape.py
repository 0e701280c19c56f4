"""Views that keep every element: reshapes, transposes and repeats. Each is one bare read."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from ridgefuse.errors import ModelError
from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.ops.common import (
    at,
    broadcast_shapes,
    choice,
    computed_extents,
    distinct_axes,
    elements,
    integer_elements,
    integers,
    normalize_axes,
    reshape,
    transpose,
)
from ridgefuse.ir.expr import Expr, Tensor
from ridgefuse.ir.index import Index
from ridgefuse.ir.size import NeedsStatic, alike, extent_at, is_computed, is_live, symbols_of


@lowers("Reshape")
def reshape_(context: Context, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    elements = integer_elements(context, shape)
    if -1 not in elements and sum(isinstance(each, Expr) for each in elements) == 1:  # the others decide it
        elements = [-1 if isinstance(each, Expr) else each for each in elements]
    wanted = computed_extents(context, elements)
    misfit = ModelError(f"the shape {list(x.shape)} cannot be reshaped to {list(wanted)}")
    if wanted.count(-1) > 1 or any(n < -1 for n in wanted) or (not allowzero and 0 in wanted[x.rank :]):
        raise misfit
    # A computed size of 0 is taken as it is. Where it was to copy another extent, the sizes then disagree.
    copies = [
        not allowzero and axis < x.rank and n != x.shape[axis] and not is_computed(n) and -1 < n < 1
        for axis, n in enumerate(wanted)
    ]
    extents = [
        x.shape[axis] if copied else n for axis, (n, copied) in enumerate(zip(wanted, copies, strict=True))
    ]
    if -1 in extents and is_live(*extents, *x.shape):
        extents[extents.index(-1)] = _quotient(x.shape, [n for n in extents if n != -1])
    elif -1 in extents:
        rest = -math.prod(extents)
        if rest == 0 and not allowzero and not x.size:
            # The empty axes are copied, so the others still say what is left.
            copied = {axis for axis, extent in enumerate(extents) if extent == 0}
            whole = math.prod(extent for axis, extent in enumerate(x.shape) if axis not in copied)
            rest = -math.prod(filter(None, extents))
        else:
            whole = x.size
        if rest == 0 or whole % rest:
            raise misfit
        extents[extents.index(-1)] = whole // rest
    return reshape(context, x, extents)


def _quotient(whole: Sequence[int], parts: Sequence[int]) -> int:
    """Equal factors cancel first, since a division by a live size shows nothing of its result."""
    above, below = Counter(whole), Counter(parts)
    return math.prod((above - below).elements()) // math.prod((below - above).elements())


@lowers("Flatten")
def flatten_(context: Context, x: Tensor, *, axis: int = 1) -> Tensor:
    if not -x.rank <= axis <= x.rank:
        raise ModelError(f"axis {axis} is outside a tensor of rank {x.rank}")
    return reshape(context, x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@lowers("Squeeze")
def squeeze(context: Context, x: Tensor, axes: Tensor | Sequence[int] | None = None) -> Tensor:
    gone = distinct_axes(integers(context, axes) if isinstance(axes, Tensor) else axes or (), x.rank)
    if not gone:
        if ones := symbols_of(extent for extent in x.shape if extent_at(extent, {}) == 1):
            raise NeedsStatic(ones)
        return reshape(context, x, [extent for extent in x.shape if extent > 1 or extent < 1])
    shape = tuple(1 if axis in gone else extent for axis, extent in enumerate(x.shape))
    if not alike(x.shape, shape):
        raise ModelError(f"the axes {list(gone)} of the shape {list(x.shape)} are not all of extent 1")
    fixed = x if shape == x.shape else context.stage(shape, elements(x))
    return reshape(context, fixed, [extent for axis, extent in enumerate(shape) if axis not in gone])


@lowers("Unsqueeze")
def unsqueeze(context: Context, x: Tensor, axes: Tensor | Sequence[int]) -> Tensor:
    places = integers(context, axes) if isinstance(axes, Tensor) else axes
    shape = list(x.shape)
    for axis in sorted(normalize_axes(places, x.rank + len(places))):
        shape.insert(axis, 1)
    return reshape(context, x, shape)


@lowers("Transpose")
def transpose_(context: Context, x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return transpose(context, x, range(x.rank)[::-1] if perm is None else perm)


@lowers("Expand")
def expand(context: Context, x: Tensor, shape: Tensor) -> Tensor:
    elements = integer_elements(context, shape)
    own = (1,) * len(elements) + x.shape
    # An extent that is not 1 stays, whatever a run computes for it.
    pairs = zip(elements, own[len(own) - len(elements) :], strict=True)
    wanted = computed_extents(context, [1 if isinstance(n, Expr) and has != 1 else n for n, has in pairs])
    return context.stage(broadcast_shapes(x.shape, wanted), lambda *i: at(x, i))


@lowers("Tile")
def tile(context: Context, x: Tensor, repeats: Tensor) -> Tensor:
    counts = computed_extents(context, integer_elements(context, repeats))
    if len(counts) != x.rank or any(count < 0 for count in counts):
        raise ModelError(f"the shape {list(x.shape)} cannot be repeated {list(counts)} times")
    return context.stage(
        [extent * count for extent, count in zip(x.shape, counts, strict=True)],
        lambda *i: x[[index % (extent or 1) for index, extent in zip(i, x.shape, strict=True)]],
    )


def _divides(step: int, extent: int) -> bool:
    return extent % step < 1


@lowers("DepthToSpace")
def depth_to_space(context: Context, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    depth_first = choice("mode", mode, "DCR", "CRD") == "DCR"
    if x.rank != 4 or blocksize < 1 or not _divides(blocksize**2, x.shape[1]):
        raise ModelError(f"the channels of the shape {list(x.shape)} do not make blocks of {blocksize}")
    batch, channels, height, width = x.shape
    channels //= blocksize**2

    def element(n: Index, c: Index, h: Index, w: Index) -> Expr:
        place = h % blocksize * blocksize + w % blocksize
        channel = place * channels + c if depth_first else c * blocksize**2 + place
        return x[n, channel, h // blocksize, w // blocksize]

    return context.stage((batch, channels, height * blocksize, width * blocksize), element)


@lowers("SpaceToDepth")
def space_to_depth(context: Context, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    depth_first = choice("mode", mode, "DCR", "CRD") == "DCR"
    if x.rank != 4 or blocksize < 1 or not all(_divides(blocksize, n) for n in x.shape[2:]):
        raise ModelError(f"the shape {list(x.shape)} does not divide into blocks of {blocksize}")
    batch, channels, height, width = x.shape
    area, step = blocksize**2, max(channels, 1)

    def element(n: Index, c: Index, h: Index, w: Index) -> Expr:
        place, channel = (c // step, c % step) if depth_first else (c % area, c // area)
        return x[n, channel, h * blocksize + place // blocksize, w * blocksize + place % blocksize]

    return context.stage((batch, channels * area, height // blocksize, width // blocksize), element)
