"""Reductions in a row as one kernel, where what passes between them fits in shared memory.

That joins a norm to the product before or after it, the small products of a squeeze-and-excitation, and a
pair of products. It spares dispatches and trips to memory, but a workgroup must then do whole rows.
"""

from __future__ import annotations

from collections.abc import Iterable

from ridgefuse.codegen.loops.nest import is_gathered
from ridgefuse.codegen.refusal import Refused
from ridgefuse.ir.expr import Read, Tensor, read_replacer, substitute
from ridgefuse.ir.kernel import Kernel, Write
from ridgefuse.ir.size import is_live
from ridgefuse.ir.stage import axes
from ridgefuse.passes.decisions import Fusion
from ridgefuse.passes.fusion.dataflow import Dataflow
from ridgefuse.passes.fusion.groups import Group
from ridgefuse.passes.overrides import Overrides
from ridgefuse.passes.tiling.pricing import Pricer, total_ms
from ridgefuse.passes.tiling.search import THOROUGH

_MOST_STEPS = 4
# A pair that lasts longer than this many dispatches is not worth pricing: it has too little to gain.
_MOST_DISPATCHES = 10
# Nor is one whose rough time, which flatters a sequence, is this many times that of its parts.
_HOPELESS = 1.5


def join_sequences(
    groups: Iterable[Group], outputs: Iterable[Tensor], pricer: Pricer, overrides: Overrides
) -> tuple[list[Group], list[Fusion]]:
    flow, decisions = Dataflow(groups, outputs), []
    for second in flow.groups():
        private = [
            group
            for group in flow.producers(second)
            if len(group.outputs) == 1 and not group.is_partial and not flow.needed_besides(group, second)
        ]
        first = max(
            (group for group in private if group.kernel.reductions), key=flow.order.__getitem__, default=None
        )
        if not first or not second.kernel.reductions or overrides.forbids((*first.nodes, *second.nodes)):
            continue
        if decision := _weighed(first, second, pricer):
            decisions.append(decision)
            if decision.fused:
                flow.replace(first, [second], [decision.together[0].group], ())
    return flow.groups(), decisions


def _weighed(first: Group, second: Group, pricer: Pricer) -> Fusion | None:
    if pricer.ms((first, second)) > _MOST_DISPATCHES * pricer.target.roofs.dispatch_us / 1e3:
        return None
    try:
        whole = in_sequence(first, second)
        if pricer.rough_ms([whole]) > _HOPELESS * pricer.rough_ms((first, second)):
            return None
        together = (pricer.price(whole, THOROUGH),)
    except Refused:
        return None
    apart = tuple(pricer.price(group, THOROUGH) for group in (first, second))
    faster = total_ms(together) < total_ms(apart)
    reason = f"predicted {'faster' if faster else 'slower'} fused"
    return Fusion("sequence", first.nodes, second.nodes, faster, reason, apart, together)


def in_sequence(first: Group, second: Group) -> Group:
    """`second`, after a step that computes `first`'s one output with its rows outermost."""
    (middle,), steps = first.outputs, len(first.kernel.earlier)
    own = second.kernel.inputs[second.inputs.index(middle)]
    reads = [node for node in second.kernel.nodes if type(node) is Read and node.tensor is own]
    if steps + 2 > _MOST_STEPS or any(map(is_gathered, reads)):
        raise Refused("it would be too long, or read its rows by computed indices")
    if is_live(*middle.shape, *second.kernel.shape):
        raise Refused("the number of its rows is live")
    plain = {var.index for var in axes(second.kernel.shape)}
    alike = [
        len(at) == 1 and at <= plain for at in map(set, zip(*(read.indices for read in reads), strict=True))
    ]
    order = sorted(range(middle.rank), key=lambda axis: not alike[axis])
    kept = Tensor(f"m{steps}", tuple(middle.shape[axis] for axis in order), middle.dtype)

    inputs = tuple(
        dict.fromkeys(tensor for tensor in (*first.inputs, *second.inputs) if tensor is not middle)
    )
    constants = {
        t
        for group in (first, second)
        for t, name in zip(group.inputs, group.kernel.inputs, strict=True)
        if name in group.kernel.constants
    }
    names = {
        t: type(t)(f"{'w' if t in constants else 'x'}{place}", t.shape, t.dtype)
        for place, t in enumerate(inputs)
    }
    shared = tuple(names.values()), frozenset(names[tensor] for tensor in constants)

    def renamed(group: Group, writes: Iterable[Write]) -> tuple[Write, ...]:
        real = dict(zip(group.kernel.inputs, group.inputs, strict=True))

        def connected(read: Read) -> Read:
            if real.get(read.tensor) is middle:
                return Read(kept, tuple(read.indices[axis] for axis in order))
            return Read(names[real[read.tensor]], read.indices) if read.tensor in real else read

        return tuple(write._replace(value=read_replacer(connected)(write.value)) for write in writes)

    earlier = [Kernel(step.shape, renamed(first, step.writes), *shared) for step in first.kernel.earlier]
    turned = {axes(middle.shape)[axis]: var.index for axis, var in zip(order, axes(kept.shape), strict=True)}
    value = substitute(renamed(first, first.kernel.writes)[0].value, turned)
    earlier.append(Kernel(kept.shape, (Write(kept, (0,) * kept.rank, value),), *shared))
    kernel = Kernel(second.kernel.shape, renamed(second, second.kernel.writes), *shared, tuple(earlier))
    nodes = tuple(dict.fromkeys((*first.nodes, *second.nodes)))
    return Group(kernel, inputs, second.outputs, nodes, first.owners | second.owners)
