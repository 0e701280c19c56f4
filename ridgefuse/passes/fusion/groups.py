"""Groups of stages that run as one kernel, and how two of them become one."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from operator import add

from ridgefuse.codegen.refusal import Refused
from ridgefuse.ir.expr import Expr, Lookup, Read, Tensor, read_replacer, substitute
from ridgefuse.ir.faults import faults
from ridgefuse.ir.index import index_size
from ridgefuse.ir.kernel import Kernel, Write, anonymous
from ridgefuse.ir.node import Node, walk
from ridgefuse.ir.size import is_live
from ridgefuse.ir.stage import Stage, axes
from ridgefuse.ir.types import Shape

# Bounds on one kernel's expression, which keep shaders, planning time and recursion in hand.
_MOST_NODES = 500
_MOST_DEPTH = 64
_LARGEST_INDEX = 128
# Siblings of different widths are cut into equal parts, each of which has its own sums in registers.
_NARROWEST_PART, _MOST_PARTS = 8, 6


@dataclass(frozen=True, eq=False)
class Group:
    kernel: Kernel
    inputs: tuple[Tensor, ...]  # what the kernel's inputs and outputs stand for
    outputs: tuple[Tensor, ...]
    nodes: tuple[str, ...]
    owners: frozenset[str]  # its nodes, without the views that were folded into them

    @property
    def activations(self) -> tuple[Tensor, ...]:
        pairs = zip(self.inputs, self.kernel.inputs, strict=True)
        return tuple(tensor for tensor, own in pairs if own not in self.kernel.constants) + self.outputs

    @property
    def is_partial(self) -> bool:
        """Whether it writes only a part of some tensor."""
        return any(tensor.shape != self.kernel.shape for tensor in self.outputs)

    def __str__(self) -> str:
        names = zip((*self.kernel.inputs, *self.kernel.outputs), (*self.inputs, *self.outputs), strict=True)
        return f"{', '.join(self.nodes)}\n  {self.kernel}\n  " + "; ".join(
            f"{a.name} = {b.name}" for a, b in names
        )


def group_of(stage: Stage, constants: Container[Tensor]) -> Group:
    start = stage.box.start if stage.box else (0,) * len(stage.shape)
    kernel, inputs = anonymous(stage.shape, [Write(stage.output, start, stage.body)], constants)
    return Group(kernel, inputs, (stage.output,), stage.nodes, frozenset(stage.nodes[-1:]))


def merge(first: Group, second: Group, kept: Iterable[Tensor]) -> Group:
    """`second`, computing what it reads of `first` itself, and also writing `first`'s `kept` outputs."""
    tensors = list(dict.fromkeys((*first.inputs, *first.outputs, *second.inputs, *second.outputs)))
    number = {tensor: place for place, tensor in enumerate(tensors)}
    wiring = [
        tuple(number[tensor] for tensor in (*group.inputs, *group.outputs)) for group in (first, second)
    ]
    result = _merged(first.kernel, second.kernel, *wiring, frozenset(number[tensor] for tensor in kept))
    if isinstance(result, str):
        raise Refused(result)
    kernel, inputs, outputs = result
    return Group(
        kernel,
        tuple(tensors[place] for place in inputs),
        tuple(tensors[place] for place in outputs),
        tuple(dict.fromkeys((*first.nodes, *second.nodes))),
        first.owners | second.owners,
    )


def common_shape(first: Group, second: Group) -> Shape | None:
    """The shape of which both kernels are a few parts side by side, if they differ along one axis at most."""
    ours, theirs = first.kernel.shape, second.kernel.shape
    if ours == theirs:
        return ours
    differing = [(a, b) for a, b in zip(ours, theirs, strict=False) if a != b]
    if (
        len(ours) != len(theirs)
        or len(differing) > 1
        or is_live(*differing[0])
        or not (first.kernel.reductions and second.kernel.reductions)
    ):
        return None
    (a, b), writes = differing[0], (len(first.outputs), len(second.outputs))
    part = math.gcd(a, b)
    fits = part % _NARROWEST_PART == 0 and (a * writes[0] + b * writes[1]) // part <= _MOST_PARTS
    return (
        tuple(own if own == other else part for own, other in zip(ours, theirs, strict=True))
        if fits
        else None
    )


def in_shape(group: Group, shape: Shape) -> Group:
    """The same work as a kernel of a smaller shape, which writes every part of each output at once."""
    kernel = group.kernel
    if kernel.shape == shape:
        return group
    writes, outputs = list[Write](), list[Tensor]()
    starts = [[0] if whole == n else range(0, whole, n) for whole, n in zip(kernel.shape, shape, strict=True)]
    for (tensor, start, value), output in zip(kernel.writes, group.outputs, strict=True):
        for corner in product(*starts):
            places = zip(axes(kernel.shape), axes(shape), corner, strict=True)
            moved = substitute(value, {old: new.index + at for old, new, at in places if old is not new})
            own = Tensor(f"y{len(writes)}", tensor.shape, tensor.dtype)
            writes.append(Write(own, tuple(map(add, start, corner)), moved))
            outputs.append(output)
    smaller = Kernel(shape, tuple(writes), kernel.inputs, kernel.constants)
    return replace(group, kernel=smaller, outputs=tuple(outputs))


def _looks_up(node: Node, tensor: Tensor) -> bool:
    return type(node) is Read and node.tensor is tensor and Lookup in map(type, walk(node.indices))


@lru_cache(maxsize=2048)
def _merged(
    first: Kernel,
    second: Kernel,
    first_wires: tuple[int, ...],
    second_wires: tuple[int, ...],
    kept: frozenset[int],
) -> tuple[Kernel, tuple[int, ...], tuple[int, ...]] | str:
    """Tensors are numbers here, so that every repeat of a pattern finds the same answer."""
    if kept and first.shape != second.shape:
        return "a result that others need has another shape"
    constants: set[Tensor] = set()
    made: dict[Tensor, Expr] = {}

    def wired(kernel: Kernel, wires: tuple[int, ...]) -> list[Write]:
        pairs = zip((*kernel.inputs, *kernel.outputs), wires, strict=True)
        names = {tensor: type(tensor)(str(wire), tensor.shape, tensor.dtype) for tensor, wire in pairs}
        constants.update(names[tensor] for tensor in kernel.constants)

        def connect(read: Read) -> Expr:
            tensor = names[read.tensor]
            if tensor not in made:
                return Read(tensor, read.indices)
            places = zip(axes(tensor.shape), read.indices, strict=True)
            return substitute(made[tensor], {var: index for var, index in places if var.index is not index})

        rewrite = read_replacer(connect)
        return [Write(names[tensor], start, rewrite(value)) for tensor, start, value in kernel.writes]

    writes = wired(first, first_wires)
    made.update((write.tensor, write.value) for write in writes if write.tensor.shape == first.shape)
    if any(write.tensor not in made and int(write.tensor.name) in second_wires for write in writes):
        return "several kernels write the tensor between them"
    looked_up = {
        wire
        for tensor, wire in zip(second.inputs, second_wires, strict=False)
        if is_live(*tensor.shape) and any(_looks_up(node, tensor) for node in second.nodes)
    }
    if any(int(write.tensor.name) in looked_up and faults(write.value) for write in writes):
        return "a computed index could reach past a live extent, and raise a fault there"
    writes = [write for write in writes if int(write.tensor.name) in kept] + wired(second, second_wires)
    kernel, inputs = anonymous(second.shape, writes, constants)
    depths: dict[Node, int] = {}
    for node in kernel.nodes:
        depths[node] = 1 + max([depths[child] for child in node.children], default=0)
    if len(depths) > _MOST_NODES or max(depths.values()) > _MOST_DEPTH or index_size(depths) > _LARGEST_INDEX:
        return "the kernel would be too long"
    return (
        kernel,
        tuple(int(tensor.name) for tensor in inputs),
        tuple(int(write.tensor.name) for write in writes),
    )
