"""The passes in their order: from a model's stages to kernels with layouts, tiles and memory."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import starmap

from ridgefuse.errors import InputError
from ridgefuse.ir.flow import flow_lines
from ridgefuse.ir.graph import StageGraph
from ridgefuse.passes.algorithms import Bar, Chooser, Way
from ridgefuse.passes.decisions import Fusion, LayoutChoice
from ridgefuse.passes.fusion.greedy import fuse
from ridgefuse.passes.fusion.groups import Group, group_of
from ridgefuse.passes.fusion.sequences import join_sequences
from ridgefuse.passes.layouts import feature_axes, first_layouts, refine_layouts, relayout, unpack_ragged
from ridgefuse.passes.memory.arenas import plan_arenas
from ridgefuse.passes.memory.limit import within_memory
from ridgefuse.passes.memory.state import append_in_place
from ridgefuse.passes.memory.usage import usage
from ridgefuse.passes.memory.weights import sharing
from ridgefuse.passes.options import Options
from ridgefuse.passes.ordering import in_steps
from ridgefuse.passes.overrides import Overrides, resolve
from ridgefuse.passes.plan import KernelPlan
from ridgefuse.passes.regions import plan_regions
from ridgefuse.passes.rewrite import precision, simplify, splitting
from ridgefuse.passes.rewrite.fold_affine import fold_affine
from ridgefuse.passes.rewrite.int8_products import byte_products, choose_dots
from ridgefuse.passes.rewrite.joined_products import join_products
from ridgefuse.passes.rewrite.packed_weights import choose_scaled_sums, unpack_in_products
from ridgefuse.passes.rewrite.padding import choose_padding
from ridgefuse.passes.rewrite.panels import in_panels
from ridgefuse.passes.rewrite.ports import pack_outputs
from ridgefuse.passes.rewrite.reciprocals import multiply_by_reciprocals
from ridgefuse.passes.rewrite.winograd import choose_winograd
from ridgefuse.passes.rewrite.within_limits import split_large
from ridgefuse.passes.sizing import with_sizes
from ridgefuse.passes.tiling.pricing import Pricer, total_ms
from ridgefuse.passes.tiling.search import THOROUGH, Tiler
from ridgefuse.passes.tiling.tuned import with_winners
from ridgefuse.target.schema import Target

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_TYPINGS = ("float16 products", "float32 products")  # where `typings` yields both
# Called after each pass with its name and what it made. Text is asked for only if it is wanted.
Observer = Callable[[str, Callable[[], str]], None]


@dataclass(frozen=True)
class Shared:
    """What a plan has in common with its model's other plans."""

    weights: frozenset[str] = frozenset()  # the keys of those that they have packed
    # By input, the length of a cache. With None, caches are copied instead of being appended to.
    rooms: Mapping[str, int] | None = field(default_factory=dict)
    in_panels: bool = False


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Planning keeps most of what it makes, so at the usual rate an eighth of its time goes on collecting."""
    usual = gc.get_threshold()
    if usual[0] not in range(1, _OBJECTS_BETWEEN_COLLECTIONS):
        yield
        return
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@_collecting_seldom()
def make_plan(
    source: StageGraph,
    target: Target,
    options: Options,
    observe: Observer = lambda name, text: None,
    shared: Shared | None = None,
) -> KernelPlan:
    shared = shared or Shared()
    overrides, texts = resolve(options, source), list[tuple[str, Callable[[], str]]]()
    if options.max_memory is None:
        return _whole(source, target, options, overrides, observe, shared)

    def planned(barred: frozenset[Bar]) -> KernelPlan:
        texts.clear()
        own = replace(overrides, barred=barred)
        return _whole(source, target, options, own, lambda *text: texts.append(text), shared)

    plan = within_memory(planned, options.max_memory)
    for name, text in texts:
        observe(name, text)
    return plan


def _whole(
    source: StageGraph,
    target: Target,
    options: Options,
    overrides: Overrides,
    observe: Observer,
    shared: Shared,
) -> KernelPlan:
    def part(graph: StageGraph, number: int, packed: frozenset[str]) -> KernelPlan:
        def observing(name: str, text: Callable[[], str]) -> None:
            observe(f"part{number}_{name}", text)

        plan = _straight(
            graph, target, options, overrides, observing, replace(shared, weights=shared.weights | packed)
        )
        nodes = tuple(dict.fromkeys(node for stage in graph.stages for node in stage.nodes))
        return replace(plan, algorithms=tuple(replace(c, nodes=c.nodes or nodes) for c in plan.algorithms))

    outputs, source = (
        dict(source.outputs),
        source if shared.rooms is None else append_in_place(source, shared.rooms),
    )
    if not source.flow:
        plan = _straight(source, target, options, overrides, observe, shared)
        return with_sizes(replace(plan, outputs=outputs), source.live)
    plan = plan_regions(_shown(observe, "imported", source), part)
    _check_forced(overrides, [kernel.group for kernel in plan.kernels], list(plan.fusions))
    nodes = [f"k{number}: {', '.join(kernel.group.nodes)}" for number, kernel in enumerate(plan.kernels)]
    observe("flow", lambda: "".join(f"{line}\n" for line in flow_lines(plan.flow, nodes.__getitem__)))
    observe("memory", plan.arenas.__str__)
    return with_sizes(replace(plan, outputs=outputs), source.live)


def _straight(
    source: StageGraph,
    target: Target,
    options: Options,
    overrides: Overrides,
    observe: Observer,
    shared: Shared,
) -> KernelPlan:
    graph = simplified(source, options, overrides, observe)

    def planned(typed: StageGraph, half_sums: bool) -> tuple[KernelPlan, dict[str, Callable[[], str]]]:
        """With its passes' texts, since only those of the plan that is kept are observed."""
        tiler, texts = Tiler(target, half_sums=half_sums), {"types": typed.__str__}
        return _planned(typed, tiler, options, overrides, texts.__setitem__, shared), texts

    rivals = list(starmap(planned, typings(graph, target, options)))
    plan, texts = rivals[0]
    if rivals[1:]:
        chooser, ways = Chooser(overrides.barred), list(map(_typing, _TYPINGS, (plan for plan, _ in rivals)))
        plan, texts = rivals[chooser.choose("types", next(iter(source.outputs), ""), (), ways)]
        plan = replace(plan, algorithms=(*chooser.made, *plan.algorithms))
    for name, text in texts.items():
        observe(name, text)
    return replace(plan, outputs=dict(source.outputs))


def _typing(name: str, plan: KernelPlan) -> Way:
    used = usage(plan)
    return Way(name, total_ms(plan.kernels), used.weights, used.peak - used.weights)


def simplified(graph: StageGraph, options: Options, overrides: Overrides, observe: Observer) -> StageGraph:
    fusing, shown = options.fusion != "none", partial(_shown, observe)
    graph = shown("pruned", simplify.prune(shown("imported", graph)))
    graph = shown("views", simplify.fold_views(graph, overrides, reshapes_only=not fusing))
    graph = shown("deduplicated", simplify.copy_constant_outputs(simplify.deduplicate(graph)))
    graph = shown("unpacking", unpack_in_products(graph, overrides, fusing=fusing))
    graph = shown("reciprocals", multiply_by_reciprocals(graph, everywhere=options.fast_math))
    # A folded scale rounds and overflows in other places, and could take a weight out of float16's range.
    if fusing and options.fast_math and options.precision == "fp32":
        graph = shown("folded", fold_affine(graph, overrides))
    return graph


def typings(graph: StageGraph, target: Target, options: Options) -> Iterator[tuple[StageGraph, bool]]:
    """The graph in each choice of types that is planned, and whether its sums may be float16 in part."""
    (graph, declared), asked = precision.widen(graph), options.precision == "fp16"
    products = precision.all_products(graph) if asked else precision.half_products(graph, declared)
    if products and target.device.features.int8_dot:
        in_bytes = byte_products(graph)
        products = [stage for stage in products if stage not in in_bytes]
    if products:
        yield simplify.prune(precision.narrow(graph, products, weights=asked)), asked
    # A software driver is a test bed: it keeps float16 whatever that costs, to show what a GPU would compute.
    if not products or target.device.identity.kind != "software":
        yield simplify.prune(precision.widen_weights(graph)) if products else graph, False


def _planned(
    typed: StageGraph,
    tiler: Tiler,
    options: Options,
    overrides: Overrides,
    observe: Observer,
    shared: Shared,
) -> KernelPlan:
    target = tiler.target
    graph, pricer = rewrite(typed, tiler, options, overrides, observe, panels=shared.in_panels)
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
    observe("fusion", partial(_listed, groups))
    layouts: list[LayoutChoice] = []
    if free:
        groups, layouts = refine_layouts(groups, graph, pricer)
    if options.fusion == "auto":
        groups, joined = join_sequences(groups, kept, pricer, overrides)
        fusions = _superseded(fusions, joined)
    observe("layouts", lambda: "".join(f"{choice.tensor} in {choice.chosen}\n" for choice in layouts))
    kernels = with_winners([pricer.price(group, THOROUGH) for group in groups], tiler)
    if shared.weights:
        kernels = tuple(sharing(kernel, graph.constants, shared.weights, tiler) for kernel in kernels)
    # A device that runs one subgroup at a time on each unit has nothing to gain from sharing a barrier.
    steps = in_steps(kernels) if target.machine.resident_subgroups > 1 else [[kernel] for kernel in kernels]
    kernels = tuple(kernel for step in steps for kernel in step)
    observe("programs", lambda: "\n".join(f"{k.group}\n{k.choice.program}" for k in kernels))
    ports = {*graph.inputs, *graph.outputs.values()}
    arenas = plan_arenas(steps, ports, target.device.limits.allocation_bytes)
    observe("memory", arenas.__str__)
    decisions, made = (tuple(fusions), tuple(layouts)), tuple(pricer.chooser.made)
    return KernelPlan(
        target, options, graph, {}, kernels, tuple(map(len, steps)), arenas, *decisions, algorithms=made
    )


def rewrite(
    graph: StageGraph,
    tiler: Tiler,
    options: Options,
    overrides: Overrides,
    observe: Observer,
    *,
    panels: bool = False,
) -> tuple[StageGraph, Pricer]:
    """The stages that fusion starts from, and their first layouts."""
    shown, layouts = partial(_shown, observe), first_layouts(graph, tiler) if options.layout == "auto" else {}
    pricer = Pricer(tiler, layouts, (*graph.inputs, *graph.outputs.values()))
    pricer.chooser = Chooser(overrides.barred)
    if options.fusion == "auto":
        graph = shown("joined", join_products(graph, pricer, overrides, always=panels))
    graph = shown("panels", in_panels(graph)) if panels else graph
    graph = shown("concats", splitting.split_concats(graph, pricer, fusing=options.fusion == "auto"))
    graph = shown("winograd", choose_winograd(graph, pricer, options))
    graph = shown("dots", choose_dots(graph, pricer, overrides, fusing=options.fusion != "none"))
    graph = shown("scaled", choose_scaled_sums(graph, pricer))
    graph = shown("padded", choose_padding(graph, pricer))
    unpack_ragged(graph, pricer)
    graph = pack_outputs(graph, pricer)
    graph = splitting.split_reductions(graph, pricer, fusing=options.fusion == "auto")
    return shown("split", split_large(graph, pricer)), pricer


def _superseded(earlier: list[Fusion], later: list[Fusion]) -> list[Fusion]:
    """Kernels that a later decision joined are no longer said to be apart."""
    joined = {
        node: set(f.together[0].group.nodes) for f in later if f.fused for node in f.together[0].group.nodes
    }
    apart = (
        f for f in earlier if f.fused or not joined.get(f.second[0], set()).issuperset((*f.first, *f.second))
    )
    return [*apart, *later]


def _listed(groups: list[Group]) -> str:
    return "".join(f"{group}\n" for group in groups)


def _shown(observe: Observer, name: str, graph: StageGraph) -> StageGraph:
    observe(name, graph.__str__)
    return graph


def _check_forced(overrides: Overrides, groups: list[Group], fusions: list[Fusion]) -> None:
    running = {node for group in groups for node in group.nodes}
    for names in overrides.together:
        if groups and not any((names & running).issubset(group.nodes) for group in groups):
            refused = (f.reason for f in fusions if not f.fused and overrides.forces(f.first, f.second))
            reason = next(refused, "no tensor joins them")
            raise InputError(f"{', '.join(map(repr, sorted(names)))} cannot be one kernel: {reason}")
