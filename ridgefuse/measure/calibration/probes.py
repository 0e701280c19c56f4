"""The kernels that costs are fitted on: probes that each stress one class of work, and whole layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice

from ridgefuse.codegen.loops.builder import Builder, looped
from ridgefuse.codegen.loops.nest import Nest, nest_of
from ridgefuse.codegen.refusal import Refused
from ridgefuse.codegen.skeletons.block_candidates import block_schedules
from ridgefuse.codegen.skeletons.schedule import BlockSchedule, Forms, Schedule, in_strips, reordered
from ridgefuse.costmodel.counts import count as counted
from ridgefuse.costmodel.timing import estimate
from ridgefuse.ir.expr import Expr, Read, Tensor, cast, const, guard, lookup, op, reduce
from ridgefuse.ir.index import Index, Var
from ridgefuse.ir.layout import plain
from ridgefuse.ir.stage import Stage, define
from ridgefuse.ir.statements import Assign, Barrier, Store
from ridgefuse.ir.values import Load, Register
from ridgefuse.measure.calibration.trials import DISPATCHES, MOST_ELEMENTS, Chooser, layers, sized_trial
from ridgefuse.measure.harness.bench import Trial
from ridgefuse.passes.fusion.groups import group_of
from ridgefuse.passes.tiling.pricing import Priced
from ridgefuse.passes.tiling.search import Choice, Tiler


def probes(tiler: Tiler, quick: bool) -> Iterator[Trial]:
    """Each class of work alone, or nearly, so that the fit can tell the classes apart."""
    features = tiler.target.device.features
    yield from _operations(tiler)
    forms = {"storage": Forms(), "texel": Forms("texel", "texel")}
    forms |= {"wide": Forms(wide=True)} if features.int64 else {}
    forms |= {"address": Forms("storage", "address")} if features.device_address else {}
    for name, form in forms.items():
        for width in (8,) if name == "wide" else (1, 4):
            patterns = ["uniform"] if name == "address" else ["contiguous", "uniform"]
            patterns += [] if quick or name == "address" else ["strided", "gathered"]
            for pattern in patterns:
                yield from _loads(tiler, f"{pattern} {name} loads of {width}", pattern, form, width)
    for width in (1, 4, 8) if features.int64 else (1, 4):
        for ragged in (False, True):
            yield from _stores(tiler, width, ragged)
    for step in (1, 32) if quick else (1, 2, 8, 32):
        yield _banks(tiler, step)
    for tile in ((4, 4), (8, 16)) if quick else ((2, 4), (4, 4), (4, 8), (8, 8), (8, 16), (8, 32)):
        yield from _register_tile(tiler, tile)
    yield from _nested_loops(tiler)
    if tiler.target.has_latency:
        yield from _addresses(tiler)
        yield from _blocks(tiler)
    yield from _pairs(tiler) if features.float16 else ()
    yield from _dots(tiler) if features.int8_dot else ()
    for of_bytes in sorted({shape.of_bytes for shape in features.matrices}):
        yield from _matrices(tiler, of_bytes)


def batch_of(tiler: Tiler, number: int, size: int, explore: float, quick: bool) -> Iterator[Trial]:
    """One of a calibration's batches of layers. The second begins with the probes that need a first fit."""
    late = _orders(tiler, quick) if number == 1 else ()
    return islice(chain(late, layers(tiler, number, explore=explore)), size)


def _fixed(tiler: Tiler, tile: int, unroll: int, forms: Forms) -> Chooser:
    """A map with the last axis tiled and the last reduced variable unrolled."""

    def choose(nest: Nest) -> Choice:
        tiles = (*[1] * (len(nest.axes) - 1), tile)
        unrolls = tuple((*[1] * (len(sweep.over) - 1), unroll) for sweep in nest.sweeps)
        return tiler.price(nest, Schedule("map", tiles, unrolls, tuple(range(len(tiles))), (), 64, forms))

    return choose


def _operations(tiler: Tiler) -> Iterator[Trial]:
    steps: dict[str, Callable[[Expr, Expr], Expr]] = {
        "arithmetic": lambda x, first: op("max", x - first, -0.5) * first + 1,
        "exp": lambda x, _: op("sigmoid", x),
        "tanh": lambda x, first: op("tanh", x + first),
        "division": lambda x, first: first * op("reciprocal", op("sqrt", x) + 1),
        "integer division": lambda x, first: x / (first / 0x8000000) + first,
    }
    # A GPU needs a longer chain before its arithmetic outlasts its memory.
    links = 32 if tiler.target.has_latency else 8
    for name, step in steps.items():

        def layer(
            batch: int, step: Callable[[Expr, Expr], Expr] = step, whole: bool = "integer" in name
        ) -> Stage:
            x = Tensor("x", (batch * 4096,), "int32" if whole else "float32")

            def element(i: Index) -> Expr:
                value = x[i]
                for _ in range(links):
                    value = step(value, x[i])
                return value

            return define("y", x.shape, element)

        yield from sized_trial(name, layer, tiler, _fixed(tiler, 8, 1, tiler.forms[0]))


def _loads(tiler: Tiler, name: str, pattern: str, forms: Forms, width: int) -> Iterator[Trial]:
    """Sums of vectors from a small table, in a loop too long for a driver to unroll."""
    rows, trips = 1024, 200
    # On a GPU a load of one word costs little more than a trip of the loop.
    together = 20 if tiler.target.has_latency and width == 1 else 4

    def layer(batch: int) -> Stage:
        x, chosen = Tensor("x", (rows + 16 * trips, width), "float32"), Tensor("w_rows", (rows,), "int32")

        def element(i: Index) -> Expr:
            first = {
                "contiguous": i % rows,
                "strided": i * 17 % rows,
                "gathered": lookup(chosen[i % rows], rows),
            }
            start = first.get(pattern, 0)
            scale = x[i % rows, 0]
            return reduce("add", (trips, width), lambda k, c: x[k * 16 + start, c] * scale)

        return define("y", (batch * 500,), element)

    def choose(nest: Nest) -> Choice:
        (sweep,) = nest.sweeps
        unroll = tuple(together if var.extent == trips else var.extent for var in sweep.over)
        axes = tuple(range(len(nest.axes)))
        return tiler.price(nest, Schedule("map", (1,) * len(axes), (unroll,), axes, (), 64, forms))

    yield from sized_trial(name, layer, tiler, choose)


def _stores(tiler: Tiler, width: int, ragged: bool) -> Iterator[Trial]:
    """One value spread along each row. Ragged rows make invocations diverge."""

    def layer(batch: int) -> Stage:
        x = Tensor("x", (batch * 64,), "float32")
        return define("y", (x.size, 40 * width if ragged else 64 * width), lambda row, _: x[row])

    def choose(nest: Nest) -> Choice:
        schedule = Schedule("map", (8, width), (), (1,), (0,), 64, Forms(wide=width == 8))
        return tiler.price(nest, schedule)

    yield from sized_trial(f"{'diverging ' * ragged}stores of {width}", layer, tiler, choose)


def _product(tiler: Tiler, name: str, schedule: Schedule) -> Iterator[Trial]:
    def layer(batch: int) -> Stage:
        x, w = Tensor("x", (batch * 256, 176), "float32"), Tensor("w", (176, 160), "float32")
        return define("y", (x.shape[0], 160), lambda m, n: reduce("add", [176], lambda k: x[m, k] * w[k, n]))

    yield from sized_trial(name, layer, tiler, lambda nest: tiler.price(nest, schedule))


def _register_tile(tiler: Tiler, tile: tuple[int, int]) -> Iterator[Trial]:
    schedule = Schedule("contraction", tile, ((4,),), (0,), (1,), 64, tiler.forms[0])
    yield from _product(tiler, f"register tile {tile[0]}x{tile[1]}", schedule)


def _nested_loops(tiler: Tiler) -> Iterator[Trial]:
    """A tile small enough to be carried round two loops; a large one would have them joined."""

    def layer(batch: int) -> Stage:
        x, w = Tensor("x", (batch * 256 + 4, 176), "float32"), Tensor("w", (5, 176, 32), "float32")

        def element(m: Index, n: Index) -> Expr:
            return reduce("add", (5, 176), lambda tap, k: x[m + 4 - tap, k] * w[tap, k, n])

        return define("y", (batch * 256, 32), element)

    schedule = Schedule("contraction", (2, 8), ((1, 4),), (0,), (1,), 64, tiler.forms[0])
    yield from sized_trial("nested loops", layer, tiler, lambda nest: tiler.price(nest, schedule))


def _orders(tiler: Tiler, quick: bool) -> Iterator[Trial]:
    """Large tiles with their multiply-adds in each order, in the forms that a first fit found cheap."""
    forms = next(forms for forms in tiler.forms if not forms.shuffled)
    shapes = ((2, 32), 8), ((4, 16), 16), ((1, 32), 16), ((2, 32), 4), ((4, 32), 8), ((8, 16), 4)
    for number, (tile, steps) in enumerate(shapes[:3] if quick else shapes):
        schedule = in_strips(Schedule("contraction", tile, ((steps,),), (0,), (1,), 64, forms))
        for place, order in enumerate([schedule, *reordered(schedule)][: 1 if number else 3]):
            yield from _product(tiler, f"order {place} of tile {tile[0]}x{tile[1]} by {steps}", order)
    for tile in ((4, 16),) if quick else ((4, 16), (8, 32)):
        schedule = Schedule("contraction", tile, ((4,),), (0,), (1,), 64, tiler.forms[0], steps_outside=True)
        yield from _product(tiler, f"steps outside tile {tile[0]}x{tile[1]}", schedule)


def _addresses(tiler: Tiler) -> Iterator[Trial]:
    """Tests of computed positions, with no load among them. Every load comes with some of that work."""
    for name, tests, divided in (
        ("loop trips", 1, False),
        ("addresses", 8, False),
        ("divided addresses", 8, True),
    ):

        def layer(batch: int, tests: int = tests, divided: bool = divided) -> Stage:
            x = Tensor("x", (batch * 512,), "float32")

            def term(i: Index, k: Index) -> Expr:
                value = x[i]
                for n in range(1, tests + 1):
                    value = guard((i + k * n) % 251 // 3 if divided else i % 64 + k * n, 72, value, 0.5)
                return value

            return define("y", x.shape, lambda i: reduce("add", [100], lambda k: term(i, k)))

        yield from sized_trial(name, layer, tiler, _fixed(tiler, 1, 1, tiler.forms[0]))


def _block(
    tiler: Tiler, name: str, schedule: BlockSchedule, dtype: str, lone: bool = False
) -> Iterator[Trial]:
    def layer(batch: int) -> Stage:
        x, w = Tensor("x", (batch * 64, 352), dtype), Tensor("w", (352, 128), dtype)

        def element(m: Index, n: Index) -> Expr:
            return reduce("add", [352], lambda k: cast(x[m, k], "float32") * cast(w[k, n], "float32"))

        return define("y", (x.shape[0], 128), element)

    chosen = replace(schedule, forms=Forms(tiler.forms[0].varying, tiler.forms[0].varying))
    yield from sized_trial(
        name, layer, tiler, lambda nest: tiler.price(nest, chosen), length=0 if lone else None
    )


def _blocks(tiler: Tiler) -> Iterator[Trial]:
    """Products through shared memory, on a full device and on one with nothing to hide a load's latency."""
    for tile, ahead, lone in ((4, 0, False), (8, 0, False), (8, 1, False), (4, 0, True), (4, 1, True)):
        name = f"{'lone ' * lone}blocks in tiles of {tile}{', fetched ahead' * ahead}"
        yield from _block(
            tiler, name, BlockSchedule(8 * tile, 8 * tile, 8, tile, tile, 1, ahead), "float32", lone
        )


def _pairs(tiler: Tiler) -> Iterator[Trial]:
    yield from _block(tiler, "float16 pairs", BlockSchedule(32, 32, 16, 4, 4, half_sums=True), "float16")


def _dots(tiler: Tiler) -> Iterator[Trial]:
    def layer(batch: int) -> Stage:
        x, w = Tensor("x", (batch * 256, 44), "int32"), Tensor("w", (44, 80), "int32")
        return define(
            "y", (x.shape[0], 80), lambda m, n: reduce("add", [44], lambda k: op("dot", x[m, k], w[k, n]))
        )

    schedule = Schedule("contraction", (4, 8), ((4,),), (0,), (1,), 64, tiler.forms[0])
    yield from sized_trial("dot products", layer, tiler, lambda nest: tiler.price(nest, schedule))


def _matrices(tiler: Tiler, of_bytes: bool) -> Iterator[Trial]:
    """Blocks and depths that differ, which tells products, loads and stores apart."""
    dtype = "int32" if of_bytes else "float16"

    def term(left: Expr, right: Expr) -> Expr:
        return op("dot", left, right) if of_bytes else cast(left, "float32") * cast(right, "float32")

    # Emulated ones are slow to compile, and no plan will have them, so one is enough.
    flops = tiler.target.roofs.flops_per_second
    emulated = flops.get("matrix" + "8" * of_bytes, math.inf) < flops["fp32"] / 2
    for number, depth in enumerate(((88, 88, 12) if of_bytes else (176, 176, 24))[: 1 if emulated else 3]):

        def layer(batch: int, depth: int = depth) -> Stage:
            x, w = Tensor("x", (batch * 128, depth), dtype), Tensor("w", (depth, 160), dtype)

            def element(m: Index, n: Index) -> Expr:
                return reduce("add", [depth], lambda k: term(x[m, k], w[k, n]))

            return define("y", (x.shape[0], 160), element)

        def choose(nest: Nest, number: int = number) -> Choice:
            size = tiler.target.device.features.subgroup_size
            offered = [
                replace(each, forms=Forms(tiler.forms[0].varying, tiler.forms[0].varying))
                for each in block_schedules(nest, tiler.target.device)
                if each.shape
                and (each.subgroup_size, each.workers, each.slices, each.ahead) == (size, 4, 1, 0)
                and each.tile_rows * each.tile_columns == each.shape.m * each.shape.n * (1, 4, 1)[number]
                and each.rows * each.shape.n == each.columns * each.shape.m
            ]
            if not offered:
                raise Refused("no block of matrices is within the device's limits")
            return tiler.price(nest, offered[len(offered) // 2])

        yield from sized_trial(f"cooperative matrices of {dtype} {number}", layer, tiler, choose)


def _banks(tiler: Tiler, step: int) -> Trial:
    """Neighbouring invocations read shared memory `step` words apart. No skeleton would do that."""
    target, size, trips = tiler.target, 64, 64

    def at(workgroups: int) -> Trial:
        x = Tensor("x", (workgroups * size,), "float32")

        def element(i: Index) -> Expr:
            return reduce("add", [trips], lambda k: x[i // size * size + (i % size + k) % size])

        stage, copy = (
            define(f"y banks {step}", x.shape, element),
            define(f"y banks {step}", x.shape, lambda i: x[i]),
        )
        group, layouts = group_of(copy, ()), (plain(1), plain(1))
        nest = nest_of(group.kernel, layouts)
        builder = Builder(nest, target.device, Forms())
        workgroup, invocation, trip = (
            Var("workgroup", workgroups),
            Var("invocation", size),
            Var("trip", trips),
        )
        builder.across_invocations, builder.launch_order = [invocation], [workgroup]
        shared = builder.memory.shared("spread", size * step, 1, "float32")
        own, (output,) = workgroup.index * size + invocation.index, nest.outputs
        assert isinstance(output.value, Read)
        total = Register("total", invocation.index * 0, "float32", None)
        word = Load(shared, (invocation.index + trip.index) % size * step, size * step, None)
        builder.body += [
            Store((), shared, invocation.index * step, (), builder.lower(output.value.tensor[own], (), ())),
            Barrier(),
            Assign((), total, const(0, "float32")),
            *looped([trip], [Assign((), total, word, "add")]),
            *builder.memory.stores(output.memory, own, total, (), ()),
        ]
        program = builder.finish(f"shared memory read {step} words apart", workgroup, invocation)
        counts = counted(program, target.machine)
        schedule = Schedule("row", (1,), (), (0,), (), size)
        return Trial(
            f"banks {step}",
            stage,
            Priced(group, layouts, Choice(schedule, program, counts, estimate(counts, target))),
        )

    first = 64 * target.machine.units
    own = at(first).kernel.choice.estimate
    return at(min(math.ceil(first * DISPATCHES * own.dispatch_ms / own.issue_ms), MOST_ELEMENTS // size))
