"""Finding the groups that make one attention. No chain of pairwise merges reaches it: the scores fit
inside the weighted sum only once the whole softmax is there too."""

from __future__ import annotations

from collections.abc import Iterable

from ridgefuse.codegen.refusal import Refused
from ridgefuse.ir.expr import Op, Reduce, Tensor
from ridgefuse.ir.node import Node, walk
from ridgefuse.ir.softmax import softmax_sum
from ridgefuse.ir.stage import tensors_read
from ridgefuse.passes.fusion.dataflow import Dataflow
from ridgefuse.passes.fusion.groups import Group, merge

_MOST_GROUPS = 16


def attention_before(consumer: Group, flow: Dataflow) -> tuple[Group, ...]:
    """The groups, in running order, that turn queries and keys into the weights of `consumer`'s sum."""
    for side in (0, 1) if _weights(consumer, 0) and _weights(consumer, 1) else ():
        members, whole = [consumer], consumer
        while len(members) < _MOST_GROUPS and (producer := _latest_feeding(whole, side, members, flow)):
            try:
                whole = merge(producer, whole, ())
            except Refused:
                break
            members.append(producer)
            if _products(producer.kernel.nodes):
                sums = filter(None, map(softmax_sum, whole.kernel.reductions))
                if any(_products(walk([found.score])) for found in sums):
                    return tuple(members[:0:-1])
                break
    return ()


def _latest_feeding(whole: Group, side: int, members: list[Group], flow: Dataflow) -> Group | None:
    """The last producer of that factor whose results nothing else needs."""

    def is_private(group: Group) -> bool:
        read_here = all(reader in members for reader in flow.consumers(group))
        return read_here and not group.is_partial and flow.outputs.isdisjoint(group.outputs)

    producers = (writer for tensor in _weights(whole, side) for writer in flow.writers[tensor])
    return max(filter(is_private, producers), key=flow.order.__getitem__, default=None)


def _weights(group: Group, side: int) -> list[Tensor]:
    """The activations in one factor of the group's outermost product."""
    kernel, products = group.kernel, _products(group.kernel.reductions)
    read = tensors_read([products[-1].body.children[side]]) if products else ()
    pairs = zip(kernel.inputs, group.inputs, strict=True)
    return [tensor for own, tensor in pairs if own in read and own not in kernel.constants]


def _products(nodes: Iterable[Node]) -> list[Reduce]:
    sums = (node for node in nodes if isinstance(node, Reduce) and node.reducer == "add")
    return [node for node in sums if isinstance(node.body, Op) and node.body.name == "mul"]
