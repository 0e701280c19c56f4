"""An attention with too few queries to fill the device, split over its keys.

One kernel attends to each part of the keys alone, and also writes that softmax's peak and total. A second
weights the parts' results by those.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from ridgefuse.codegen.loops.reductions import headroom, over_any
from ridgefuse.ir.expr import (
    Expr,
    Read,
    Reduce,
    Tensor,
    guard,
    op,
    read_replacer,
    reduce,
    rewriter,
    substitute,
)
from ridgefuse.ir.index import Index
from ridgefuse.ir.kernel import Write, anonymous
from ridgefuse.ir.size import capacities
from ridgefuse.ir.softmax import LOWEST, SoftmaxSum, softmax_sum
from ridgefuse.ir.stage import axes
from ridgefuse.passes.fusion.groups import Group

_PARTS = (4, 16, 64, 256)
_KEYS_IN_STEP = 32
_MOST_PARTIAL_RESULTS = 1 << 21


def in_key_parts(group: Group) -> Iterator[list[Group]]:
    """The group as two, for each number of parts that is worth pricing."""
    kernel = group.kernel
    found = [(node, weighted) for node in kernel.reductions if (weighted := softmax_sum(node))]
    if len(found) == 1 and len(kernel.writes) == 1 and len((node := found[0][0]).over) == 1:
        keys, results = node.over[0].typical, math.prod(capacities(kernel.shape))
        for parts in _PARTS:
            if (
                keys >= _KEYS_IN_STEP * parts
                and parts * results * node.length <= _MOST_PARTIAL_RESULTS * keys
            ):
                yield _split(group, *found[0], -(-keys // (parts * _KEYS_IN_STEP)) * _KEYS_IN_STEP)


def _split(group: Group, node: Reduce, weighted: SoftmaxSum, chunk: int) -> list[Group]:
    kernel, (key,) = group.kernel, node.over
    shape = (-(-key.live // chunk), *kernel.shape)
    part, *places = (var.index for var in axes(shape))

    def at(value: Expr, step: Index, hidden: float) -> Expr:
        indices = {**dict(zip(axes(kernel.shape), places, strict=True)), key: part * chunk + step}
        return guard(indices[key], key.live, substitute(value, indices), hidden)

    peak = reduce("max", [chunk], lambda k: at(weighted.score, k, -math.inf))

    def power(step: Index) -> Expr:
        return op("exp", at(weighted.score, step, -math.inf) - op("max", peak, LOWEST))

    total = reduce("add", [chunk], power)
    # A part that sees any key sums to at least 1, and one that sees none gives zeros.
    mixed = reduce(
        "add", [chunk], lambda k: power(k) * (1 / op("max", total, 0.5)) * at(weighted.value, k, 0)
    )
    names = "parts", "peaks", "totals"
    results, peaks, totals = (Tensor(f"{group.outputs[0].name}:{name}", shape, "float32") for name in names)
    own = [var.index for var in axes(kernel.shape)]
    highest = reduce("max", shape[:1], lambda p: peaks[(p, *own)])

    def share(p: Index) -> Expr:
        return totals[(p, *own)] * op("exp", peaks[(p, *own)] - highest)

    scale = headroom(key.extent)
    whole = reduce("add", shape[:1], lambda p: share(p) * scale * results[(p, *own)])
    whole = over_any(node, weighted.normalised(whole, reduce("add", shape[:1], share), 1 / scale))
    combined = rewriter(lambda each: whole if each is node else each)
    real = dict(zip(kernel.inputs, group.inputs, strict=True))
    named = read_replacer(lambda read: Read(real.get(read.tensor, read.tensor), read.indices))
    constants = {real[tensor] for tensor in kernel.constants}

    def grouped(shape: tuple[int, ...], writes: list[Write]) -> Group:
        made, inputs = anonymous(
            shape, [write._replace(value=named(write.value)) for write in writes], constants
        )
        return Group(made, inputs, tuple(write.tensor for write in writes), group.nodes, group.owners)

    origin, values = (0,) * len(shape), (mixed, op("max", peak, LOWEST), total)
    first = [
        Write(tensor, origin, value) for tensor, value in zip((results, peaks, totals), values, strict=True)
    ]
    pairs = zip(group.outputs, kernel.writes, strict=True)
    second = [Write(tensor, write.start, combined(write.value)) for tensor, write in pairs]
    return [grouped(shape, first), grouped(kernel.shape, second)]
