"""Groups priced in the layouts that their tensors have at the moment."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace

from ridgefuse.codegen.refusal import Refused
from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.layout import Layout, plain
from ridgefuse.ir.size import NeedsStatic
from ridgefuse.ir.stage import Stage
from ridgefuse.ir.types import per_word
from ridgefuse.passes.algorithms import Chooser
from ridgefuse.passes.fusion.groups import Group, group_of
from ridgefuse.passes.tiling.search import QUICK, Choice, Layouts, Tiler


@dataclass(frozen=True, eq=False)
class Priced:
    group: Group
    layouts: Layouts  # those of the group's activations
    choice: Choice

    @property
    def ms(self) -> float:
        return self.choice.estimate.ms


def total_ms(kernels: Iterable[Priced]) -> float:
    return sum(kernel.ms for kernel in kernels)


class Pricer:
    def __init__(self, tiler: Tiler, layouts: Mapping[Tensor, Layout], ports: Iterable[Tensor] = ()) -> None:
        self.tiler, self.target = tiler, tiler.target
        self.layouts = dict(layouts)
        self.pinned: set[Tensor] = set()  # an algorithm's own tensors, whose order and type are part of it
        self.ports = set(ports)  # these lie in their own width
        # Of the others, float16 values are stored two to a word, except where a writer cannot fill words.
        self.unpacked: set[Tensor] = set()
        self.chooser = Chooser()

    def layout(self, tensor: Tensor) -> Layout:
        return self.stored(tensor, self.layouts.get(tensor) or plain(tensor.rank))

    def stored(self, tensor: Tensor, layout: Layout) -> Layout:
        halves = tensor.dtype == "float16" and tensor not in self.unpacked
        packed = halves or (tensor in self.ports and per_word(tensor.dtype) > 1)
        return layout if layout.packed == packed else replace(layout, packed=packed)

    def layouts_of(self, group: Group) -> Layouts:
        return tuple(map(self.layout, group.activations))

    def price(self, group: Group, effort: int = QUICK) -> Priced:
        """Raises Refused where the group cannot be one kernel."""
        layouts = self.layouts_of(group)
        try:
            return Priced(group, layouts, self.tiler.choose(group.kernel, layouts, effort))
        except NeedsStatic as need:
            raise NeedsStatic(need.symbols, next(reversed(group.nodes), "")) from None

    def ms(self, groups: Iterable[Group], effort: int = QUICK) -> float:
        """Infinite where one of them cannot be built."""
        try:
            return total_ms(self.price(group, effort) for group in groups)
        except Refused:
            return math.inf

    def rough_ms(self, groups: Iterable[Group]) -> float:
        dispatch_ms = self.target.roofs.dispatch_us / 1e3
        return sum(
            dispatch_ms + self.tiler.rough_ms(group.kernel, self.layouts_of(group)) for group in groups
        )

    def stages_ms(self, stages: Iterable[Stage], constants: Container[Tensor]) -> float:
        return self.ms(group_of(stage, constants) for stage in stages)
