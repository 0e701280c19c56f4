"""The passes in their order: from a model's stages to kernels with layouts, tiles and memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ridgefuse.errors import InputError
from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.graph import StageGraph
from ridgefuse.passes.decisions import Fusion, LayoutChoice
from ridgefuse.passes.fusion.greedy import fuse
from ridgefuse.passes.fusion.groups import Group, group_of
from ridgefuse.passes.layouts import feature_axes, first_layouts, refine_layouts, relayout
from ridgefuse.passes.memory.arenas import Arenas, plan_arenas
from ridgefuse.passes.memory.weights import sharing
from ridgefuse.passes.options import Options
from ridgefuse.passes.overrides import Overrides, resolve
from ridgefuse.passes.rewrite import simplify, splitting
from ridgefuse.passes.rewrite.fold_affine import fold_affine
from ridgefuse.passes.rewrite.int8_products import choose_dots
from ridgefuse.passes.rewrite.padding import choose_padding
from ridgefuse.passes.rewrite.precision import halve_weights, pack_halves
from ridgefuse.passes.rewrite.reciprocals import multiply_by_reciprocals
from ridgefuse.passes.rewrite.winograd import choose_winograd
from ridgefuse.passes.rewrite.within_limits import split_large
from ridgefuse.passes.tiling.pricing import Priced, Pricer
from ridgefuse.passes.tiling.search import THOROUGH, Tiler
from ridgefuse.passes.tiling.tuned import with_winners
from ridgefuse.target.schema import Target

# Called after each pass with its name and what it made. Text is asked for only if it is wanted.
Observer = Callable[[str, Callable[[], str]], None]


@dataclass(frozen=True, eq=False)
class Plan:
    target: Target
    options: Options
    graph: StageGraph  # as rewritten
    outputs: dict[str, Tensor]  # as the model declares them
    kernels: tuple[Priced, ...]
    arenas: Arenas
    fusions: tuple[Fusion, ...]
    layouts: tuple[LayoutChoice, ...]


def make_plan(
    source: StageGraph,
    target: Target,
    options: Options,
    observe: Observer = lambda name, text: None,
    resident: frozenset[str] = frozenset(),
) -> Plan:
    """`resident` holds the keys of packed weights that other shapes of the model have put on the device."""
    overrides, tiler = resolve(options, source), Tiler(target)
    graph, pricer = rewrite(source, tiler, options, overrides, observe)
    kept = (*graph.outputs.values(), *graph.external_reads)
    groups = [group_of(stage, graph.constants) for stage in graph.stages]
    channels, free = feature_axes(graph), options.layout == "auto"
    groups, fusions = fuse(
        groups,
        kept,
        pricer,
        options.fusion,
        overrides,
        lambda t, near: free and relayout(t, near, pricer, channels),
    )
    _check_forced(overrides, groups, fusions)
    observe("fusion", lambda: "".join(f"{group}\n" for group in groups))
    layouts: list[LayoutChoice] = []
    if free:
        groups, layouts = refine_layouts(groups, graph, pricer)
    groups = pack_halves(groups, graph, pricer, narrow=options.precision == "fp16")
    observe("layouts", lambda: "".join(f"{choice.tensor} in {choice.chosen}\n" for choice in layouts))
    kernels = with_winners([pricer.price(group, THOROUGH) for group in groups], tiler)
    if resident:
        kernels = tuple(sharing(kernel, graph.constants, resident, tiler) for kernel in kernels)
    observe("programs", lambda: "\n".join(f"{k.group}\n{k.choice.program}" for k in kernels))
    arenas = plan_arenas(
        kernels, {*graph.inputs, *graph.outputs.values()}, target.device.limits.allocation_bytes
    )
    observe("memory", lambda: "".join(f"{t} in arena {a} at {at}\n" for t, (a, at) in arenas.places.items()))
    return Plan(target, options, graph, dict(source.outputs), kernels, arenas, tuple(fusions), tuple(layouts))


def rewrite(
    graph: StageGraph, tiler: Tiler, options: Options, overrides: Overrides, observe: Observer
) -> tuple[StageGraph, Pricer]:
    """The stages that fusion starts from, and their first layouts."""

    def shown(name: str, result: StageGraph) -> StageGraph:
        observe(name, result.__str__)
        return result

    fusing = options.fusion != "none"
    graph = shown("pruned", simplify.prune(shown("imported", graph)))
    graph = shown("views", simplify.fold_views(graph, overrides, reshapes_only=not fusing))
    graph = shown("deduplicated", simplify.copy_constant_outputs(simplify.deduplicate(graph)))
    graph = shown("reciprocals", multiply_by_reciprocals(graph, everywhere=options.fast_math))
    # A folded scale rounds and overflows in other places, and could take a weight out of float16's range.
    if fusing and options.fast_math and options.precision == "fp32":
        graph = shown("folded", fold_affine(graph, overrides))
    pricer = Pricer(tiler, first_layouts(graph, tiler) if options.layout == "auto" else {})
    graph = shown("concats", splitting.split_concats(graph, pricer, fusing=options.fusion == "auto"))
    graph = shown("winograd", choose_winograd(graph, pricer))
    graph = shown("dots", choose_dots(graph, pricer, overrides, fusing=fusing))
    graph = shown("padded", choose_padding(graph, pricer))
    if options.precision == "fp16":
        graph = shown("halved", simplify.prune(halve_weights(graph)))
    graph = splitting.split_reductions(graph, pricer)
    return shown("split", split_large(graph, pricer)), pricer


def _check_forced(overrides: Overrides, groups: list[Group], fusions: list[Fusion]) -> None:
    running = {node for group in groups for node in group.nodes}
    for names in overrides.together:
        if not any((names & running).issubset(group.nodes) for group in groups):
            refused = (f.reason for f in fusions if not f.fused and overrides.forces(f.first, f.second))
            reason = next(refused, "no tensor joins them")
            raise InputError(f"{', '.join(map(repr, sorted(names)))} cannot be one kernel: {reason}")
