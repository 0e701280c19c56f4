"""What has live sizes, at one value of each: for prices, and for numpy's reference."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ridgefuse.ir.expr import Guard, Read, Reduce, Tensor, guard, reduce_over
from ridgefuse.ir.index import Var, constant
from ridgefuse.ir.kernel import Kernel, Write
from ridgefuse.ir.node import Node
from ridgefuse.ir.size import Sizes, Symbol, extent_at, is_live
from ridgefuse.ir.stage import Box, Stage
from ridgefuse.ir.types import Shape
from ridgefuse.ir.values import InRange, in_range


class Fixer:
    """Symbols that `sizes` leaves out take their typical values."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self._done: dict[Node, Any] = {}

    def __call__(self, node: Node) -> Any:
        if node not in self._done:
            self._done[node] = self._fixed(node)
        return self._done[node]

    def shape(self, shape: Shape) -> Shape:
        return tuple(extent_at(extent, self.sizes) for extent in shape)

    def var(self, var: Var, least: int = 0) -> Var:
        return Var(var.name, max(extent_at(var.live, self.sizes), least)) if is_live(var.live) else var

    def tensor(self, tensor: Tensor) -> Tensor:
        if tensor not in self._done:
            self._done[tensor] = type(tensor)(tensor.name, self.shape(tensor.shape), tensor.dtype)
        fixed: Tensor = self._done[tensor]
        return fixed

    def stage(self, stage: Stage) -> Stage:
        if not stage.is_live and not _any_live(stage.output, *stage.inputs):
            return stage
        box = stage.box and Box(self.shape(stage.box.start), self.shape(stage.box.shape))
        return replace(stage, output=self.tensor(stage.output), body=self(stage.body), box=box)

    def kernel(self, kernel: Kernel) -> Kernel:
        if not kernel.symbols and not _any_live(*kernel.activations):
            return kernel
        writes = (Write(self.tensor(w.tensor), self.shape(w.start), self(w.value)) for w in kernel.writes)
        inputs, earlier = map(self.tensor, kernel.inputs), map(self.kernel, kernel.earlier)
        return Kernel(
            self.shape(kernel.shape), tuple(writes), tuple(inputs), kernel.constants, tuple(earlier)
        )

    def _fixed(self, node: Node) -> Any:
        match node:
            case Symbol():
                return constant(self.sizes.get(node, node.typical))
            case Var():
                return self.var(node).index
            case Read():
                return self.tensor(node.tensor)[[self(index) for index in node.indices]]
            case Guard():
                extent = extent_at(node.extent, self.sizes)
                return guard(self(node.index), extent, self(node.inside), self(node.outside))
            case InRange():
                return in_range(self(node.index), extent_at(node.extent, self.sizes))
            case Reduce():
                return reduce_over(node.reducer, [self.var(var) for var in node.over], self(node.body))
        return node.map(self)


def _any_live(*tensors: Tensor) -> bool:
    return any(is_live(*tensor.shape) for tensor in tensors)
