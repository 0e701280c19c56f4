"""Layouts for the whole graph: one scheme for all tensors first, then each tensor's own best."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ridgefuse.codegen.loops.nest import stride
from ridgefuse.ir.expr import Op, Read, Reduce, Tensor
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.kernel import operations
from ridgefuse.ir.layout import Layout, blocked, innermost, plain
from ridgefuse.ir.node import walk
from ridgefuse.ir.stage import Stage, axes, define
from ridgefuse.ir.types import bytes_of
from ridgefuse.passes.decisions import LayoutChoice
from ridgefuse.passes.fusion.dataflow import Dataflow
from ridgefuse.passes.fusion.groups import Group, group_of
from ridgefuse.passes.tiling.pricing import Pricer
from ridgefuse.passes.tiling.search import Tiler

Scheme = Callable[[Tensor, int], Layout]
# How many of the heaviest stages the schemes are compared on.
_SAMPLED_STAGES = 6
# A layout is built and counted only if the sketch gives it this share of the current time, or less.
_PROMISING = 0.97
_MOST_NEIGHBOURS = 8


def feature_axes(graph: StageGraph) -> dict[Tensor, int]:
    """For each tensor that weights give one, the axis along which they differ: its channels."""
    fixed = set(graph.constants)
    found: dict[Tensor, int] = {}
    for stage in graph.stages:
        if fixed.issuperset(stage.inputs) and not stage.box:
            fixed.add(stage.output)
        elif (axis := _feature_axis(stage, fixed, found)) is not None:
            found.setdefault(stage.output, axis)
        for tensor, axis in _summed_axes(stage):
            found.setdefault(tensor, axis)
    return found


def _summed_axes(stage: Stage) -> Iterator[tuple[Tensor, int]]:
    """A float16 operand that no weights made, such as a copy of an input, has its channels summed."""
    if isinstance(stage.body, Reduce) and len(stage.body.over) > 1:
        for read in walk([stage.body]):
            if isinstance(read, Read) and read.dtype == "float16":
                summed = [axis for axis, index in enumerate(read.indices) if index.factor(stage.body.over[0])]
                yield from ((read.tensor, axis) for axis in summed[:1])


def first_layouts(graph: StageGraph, tiler: Tiler) -> dict[Tensor, Layout]:
    """Every stored tensor in the scheme that suits the graph's heaviest stages best."""
    channels, ports = feature_axes(graph), {*graph.inputs, *graph.outputs.values()}
    limit = tiler.target.device.limits.binding_bytes
    tensors = [
        s.output
        for s in graph.stages
        if s.output not in ports and s.output.rank and bytes_of(s.output.room, s.output.dtype, False) <= limit
    ]
    reductions = (stage for stage in graph.stages if isinstance(stage.body, Reduce))
    heavy = sorted(reductions, key=lambda stage: -operations([stage.body]))
    groups = {
        group.kernel: group
        for stage in heavy[: 8 * _SAMPLED_STAGES]
        if (group := group_of(stage, graph.constants))
    }
    sampled = list(groups.values())[:_SAMPLED_STAGES]
    options = [{t: scheme(t, channels.get(t, t.rank - 1)) for t in tensors} for scheme in _SCHEMES]
    return min(options, key=lambda layouts: Pricer(tiler, layouts, ports).ms(sampled))


def unpack_ragged(graph: StageGraph, pricer: Pricer) -> None:
    """Give each float16 value a word of its own where a stage cannot be built otherwise."""
    for stage in graph.stages:
        packed = pricer.layout(stage.output).packed and stage.output not in pricer.ports
        if packed and pricer.stages_ms([stage], graph.constants) == math.inf:
            pricer.unpacked.add(stage.output)


def refine_layouts(
    groups: Sequence[Group], graph: StageGraph, pricer: Pricer
) -> tuple[list[Group], list[LayoutChoice]]:
    """Change each tensor's layout where its writers and readers gain together; convert inputs too."""
    flow = Dataflow(groups, graph.outputs.values())
    channels, choices = feature_axes(graph), []
    for tensor in graph.inputs:
        choices += _convert(tensor, flow, pricer)
    for tensor in dict.fromkeys(tensor for group in groups for tensor in group.outputs):
        touching = list(dict.fromkeys((*flow.writers[tensor], *flow.readers[tensor])))
        free = tensor not in flow.outputs and tensor not in pricer.pinned
        if free and tensor.room > 1 and len(touching) <= _MOST_NEIGHBOURS:
            weighed = _best_layout(tensor, alternatives(tensor, channels.get(tensor)), touching, pricer)
            choices.append(LayoutChoice(tensor, touching[0].nodes, pricer.layout(tensor), *weighed))
    return flow.groups(), choices


def relayout(tensor: Tensor, groups: Sequence[Group], pricer: Pricer, channels: Mapping[Tensor, int]) -> bool:
    """Give one tensor its best layout for these groups. Returns whether that is a new one."""
    before = pricer.layout(tensor)
    if tensor not in pricer.pinned:
        _best_layout(tensor, alternatives(tensor, channels.get(tensor)), groups, pricer)
    return pricer.layout(tensor) != before


def _best_layout(
    tensor: Tensor, layouts: Iterable[Layout], groups: Sequence[Group], pricer: Pricer
) -> tuple[dict[Layout, float], dict[Layout, float]]:
    """Give the tensor the layout in which the groups are quickest.

    Returns the times of the layouts that were priced, and the sketch's of the rest, on the same scale.
    """
    current = pricer.layout(tensor)
    times, rough = {current: pricer.ms(groups)}, {}
    for layout in dict.fromkeys((current, *(pricer.stored(tensor, layout) for layout in layouts))):
        pricer.layouts[tensor] = layout
        rough[layout] = pricer.rough_ms(groups)
    rival = min((layout for layout in rough if layout != current), key=rough.__getitem__, default=None)
    if rival and (rough[rival] < _PROMISING * rough[current] or times[current] == math.inf):
        pricer.layouts[tensor] = rival
        times[rival] = pricer.ms(groups)
    pricer.layouts[tensor] = min(times, key=times.__getitem__)
    scale = times[current] / rough[current] if times[current] < math.inf else 1
    return times, {layout: ms * scale for layout, ms in rough.items() if layout not in times}


def _convert(tensor: Tensor, flow: Dataflow, pricer: Pricer) -> list[LayoutChoice]:
    """Copy an input into another layout, if the kernels that reduce over it gain more than that costs."""
    readers = [group for group in flow.readers[tensor] if group.kernel.reductions]
    if not readers or len(readers) > _MOST_NEIGHBOURS or tensor.room <= 1:
        return []
    copy = group_of(define(f"{tensor.name}:converted", tensor.shape, lambda *at: tensor[at]), ())
    copy, converted = replace(copy, nodes=readers[0].nodes[:1]), copy.outputs[0]
    rewired = [replace(g, inputs=tuple(converted if t is tensor else t for t in g.inputs)) for g in readers]
    times, sketched = _best_layout(converted, alternatives(converted, None), [copy, *rewired], pricer)
    times[pricer.layout(tensor)] = pricer.ms(readers)
    best = min(times, key=times.__getitem__)
    if conversion := best != pricer.layout(tensor):
        flow.add(copy, (-1, len(flow.order)))
        for old, new in zip(readers, rewired, strict=True):
            flow.add(new, flow.remove(old))
    return [LayoutChoice(tensor, copy.nodes, best, times, sketched, conversion)]


def _feature_axis(stage: Stage, fixed: set[Tensor], found: Mapping[Tensor, int]) -> int | None:
    variables = axes(stage.shape)
    reads = [node for node in walk([stage.body]) if isinstance(node, Read)]
    if isinstance(stage.body, Reduce) and isinstance(stage.body.body, Op):
        weights = [read for read in reads if read.tensor in fixed and read.tensor.room > 1]
        own = [a for a, var in enumerate(variables) if any(var.index in read.indices for read in weights)]
        own = own or [a for a, var in enumerate(variables) if any(var in read.variables for read in weights)]
        if own:
            return max(own, key=lambda axis: variables[axis].extent)
    for read in sorted(reads, key=lambda read: -read.tensor.room):
        if read.tensor in found:
            index = read.indices[found[read.tensor]]
            for axis, var in enumerate(variables):
                if stride(index, var) == 1:
                    return axis
    return None


def _blocks(block: int) -> Scheme:
    def scheme(tensor: Tensor, axis: int) -> Layout:
        extent = tensor.capacity[axis]
        if (extent < 4 and tensor.dtype != "float16") or math.prod(tensor.capacity[axis + 1 :]) == 1:
            return _channels_last(tensor, tensor.rank - 1)
        return blocked(
            tensor.rank,
            axis,
            block
            if extent % block == 0 and block >= _vector(tensor)
            else _vector(tensor)
            if extent > 4
            else 4,
        )

    return scheme


def _channels_last(tensor: Tensor, axis: int) -> Layout:
    """Rows are padded to whole vectors. Of short ones, which waste much, only float16 channels are."""
    layout = innermost(tensor.rank, axis)
    extent, vector = tensor.capacity[axis], _vector(tensor) if tensor.capacity[axis] > 4 else 4
    pads = extent > 16 or (tensor.dtype == "float16" and axis < tensor.rank - 1)
    ragged = extent % vector and pads and tensor.room > extent
    return replace(layout, block_axis=axis, block=vector) if ragged else layout


def _vector(tensor: Tensor) -> int:
    """The values in 16 bytes."""
    return 8 if tensor.dtype == "float16" else 4


_SCHEMES: tuple[Scheme, ...] = (_blocks(8), _blocks(4), _channels_last)


def alternatives(tensor: Tensor, channels: int | None) -> list[Layout]:
    long = [axis for axis, extent in enumerate(tensor.capacity) if extent > 1]
    if len(long) < 2:
        return [plain(tensor.rank)]
    if channels is not None and channels != long[-1]:
        layouts = [scheme(tensor, channels) for scheme in _SCHEMES]
    else:
        others = dict.fromkeys((long[-2], long[0] if tensor.capacity[0] == 1 else long[1]))
        layouts = [
            blocked(
                tensor.rank,
                axis,
                8 if tensor.capacity[axis] % 8 == 0 else _vector(tensor) if tensor.capacity[axis] > 4 else 4,
            )
            for axis in others
            if axis != long[-1]
        ]
    return [plain(tensor.rank), *layouts, *[_channels_last(tensor, long[-1])] * (tensor.dtype == "float16")]
