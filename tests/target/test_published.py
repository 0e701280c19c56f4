"""A kernel for each roof of each measured target is priced within 15% of the published figure.

The figures are from xuyanwen2012/igpu-roofline (Apache-2.0), without those that it marks as doubtful.
"""

import pytest

from ridgefuse.codegen.loops.builder import Builder
from ridgefuse.codegen.loops.nest import nest_of
from ridgefuse.codegen.skeletons.schedule import Forms, Schedule
from ridgefuse.costmodel.counts import count
from ridgefuse.costmodel.timing import demand_of, estimate, prices_of, times
from ridgefuse.ir.expr import Tensor, const, lookup, op, reduce
from ridgefuse.ir.index import Var, constant
from ridgefuse.ir.layout import plain
from ridgefuse.ir.stage import define
from ridgefuse.ir.statements import Assign, Barrier, For, MatrixAssign, Sums
from ridgefuse.ir.values import Component, Fragment, Load, Place, Register, Unrolled
from ridgefuse.passes.fusion.groups import group_of
from ridgefuse.passes.tiling.search import THOROUGH, Tiler
from ridgefuse.target.builtin import builtin_names, builtin_target

# GFLOP/s or GOP/s, GB/s, and ns.
ROOFS = "fp32 fp16 int8 matrix matrix8 read copy cache shared near_latency far_latency".split()  # noqa: SIM905
PUBLISHED = {
    "rtx4070ti-super": (44418, 44967, 78050, 92318, 369236, 0, 646.0, 7152, 21186, 100.4, 206.3),
    "orin-nano": (1201, 1766, 2090, 9731, 19512, 62.3, 64.0, 204, 617, 78.4, 0),
    "arc-b580": (12913, 27295, 32060, 115676, 231360, 465.2, 408.2, 6020, 7259, 79.6, 298.0),
    "arc-pro-b70": (20300, 42870, 50365, 179942, 359888, 604.4, 532.6, 9979, 10018, 86.9, 295.3),
    "radeon-780m": (5756, 8136, 11717, 14772, 14393, 86.7, 71.5, 3343, 2282, 0, 176.1),
    "mali-g710-mp7": (487, 994, 1517, 0, 0, 33.5, 0, 178, 93.7, 149.5, 0),
    "xclipse-940": (2084, 3044, 2314, 0, 0, 49.4, 47.0, 1331, 560, 0, 443.8),
}
TRIPS, INVOCATIONS = 1024, 256


def nest_for(stage):
    group = group_of(stage, ())
    return nest_of(group.kernel, tuple(plain(tensor.rank) for tensor in group.activations))


def looping_ms(target, body_of):
    """For one invocation's loop, on a full device. No skeleton has a loop that does only one thing."""
    workgroup, invocation = Var("workgroup", 64 * target.machine.units), Var("invocation", INVOCATIONS)
    x = Tensor("x", (workgroup.extent * INVOCATIONS,), "float32")
    builder = Builder(nest_for(define("y", x.shape, lambda i: x[i])), target.device, Forms())
    builder.across_invocations, builder.launch_order, builder.uses_subgroups = [invocation], [workgroup], True
    version, trip = Var("version", 1), Var("trip", TRIPS)
    before, inside = body_of(builder, invocation, version, trip)
    builder.body += [Barrier(version), *before, For(trip, tuple(inside))]
    counts = count(builder.finish("a roof", workgroup, invocation), target.machine)
    return estimate(counts, target).ms / (x.size * TRIPS)


def products(target, name, dtype, operations):
    def body(builder, invocation, version, trip):
        shared = builder.memory.shared("operands", 2 * INVOCATIONS, 1, dtype)
        left, right = (Load(shared, invocation.index * 2 + n, 2 * INVOCATIONS, version) for n in (0, 1))
        step, slot = Unrolled("step", 16), Unrolled("slot", 16)
        sums = Register("sums", slot.index, dtype, None)
        return [Assign((slot,), sums, const(0, dtype))], [
            Assign((step, slot), sums, op(name, left, right), "add")
        ]

    return 256 * operations / looping_ms(target, body) / 1e6


def matrices(target, of_bytes):
    (shape,) = (each for each in target.device.features.matrices if each.of_bytes == of_bytes)

    def body(builder, invocation, version, trip):
        place = Place(builder.memory.shared("operands", 1024, 4, "int32"), constant(0), 4)
        slot = Unrolled("slot", 4)
        sums, operands = (
            Sums("sums", slot.index, shape),
            [Fragment(shape, use, place, version) for use in ("left", "right")],
        )
        return [MatrixAssign((slot,), sums)], [MatrixAssign((slot,), sums, tuple(operands))]

    return 4 * 2 * shape.m * shape.n * shape.k / target.machine.lanes / looping_ms(target, body) / 1e6


def shared(target):
    def body(builder, invocation, version, trip):
        step, lane, vectors = Unrolled("step", 8), Unrolled("lane", 4), INVOCATIONS + TRIPS // 4 + 8
        access = builder.memory.shared("table", 4 * vectors, 4, "float32")
        vector = Load(access, invocation.index + trip.index // 4 + step.index, vectors, version)
        sums = Register("sums", lane.index, "float32", None)
        adding = Assign((step, lane), sums, Component(vector, lane.index), "add")
        return [Assign((lane,), sums, const(0, "float32"))], [adding]

    return 8 * 16 / looping_ms(target, body) / 1e6


def cache(target):
    """Every workgroup adds up the same 16 KiB, over and over."""
    x, rows = Tensor("x", (1024 * 4,), "float32"), 64 * target.machine.units

    def element(row, i, lane):
        return reduce("add", (256, 8), lambda trip, step: x[(trip + row % 2 + step * 64 + i) * 4 + lane])

    nest = nest_for(define("y", (rows, 256), lambda row, at: element(row, at // 4, at % 4)))
    (sweep,) = nest.sweeps
    unroll = tuple(8 if var.extent == 8 else 1 for var in sweep.over)
    tile = (*[1] * (len(nest.axes) - 1), 4)
    schedule = Schedule("map", tile, (unroll,), tuple(range(len(tile))), (), 64, Forms())
    return 4 * rows * 256 * 256 * 8 / Tiler(target).price(nest, schedule).estimate.ms / 1e6


def planned(target, stage):
    nest = nest_for(stage)
    return Tiler(target).choose(nest.kernel, tuple(nest.layouts.values()), THOROUGH)


def streaming(target, copies):
    x = Tensor("x", (8192, 4096), "float32")
    copy = define("y", x.shape, lambda *at: x[at] + 1)
    stage = copy if copies else define("y", (8192,), lambda row: reduce("add", [4096], lambda k: x[row, k]))
    return 4 * x.size * (1 + copies) / planned(target, stage).estimate.ms / 1e6


def latency(target, warm):
    """What one more dependent load costs, from a cache that was left warm or from main memory."""
    table = Tensor("table", (4096,), "int32")

    def chain_ms(links):
        def element(i):
            for _ in range(links):
                i = lookup(table[i], 4096)
            return table[i]

        classes, demand = demand_of(planned(target, define("y", (1,), element)).counts, target, warm=warm)
        return times(demand, prices_of(target, classes)).ms

    return 1e6 * (chain_ms(12) - chain_ms(4)) / 8


KERNELS = {
    "fp32": lambda target: products(target, "mul", "float32", 2),
    "fp16": lambda target: products(target, "pairs", "int32", 4),
    "int8": lambda target: products(target, "dot", "int32", 8),
    "matrix": lambda target: matrices(target, False),
    "matrix8": lambda target: matrices(target, True),
    "read": lambda target: streaming(target, False),
    "copy": lambda target: streaming(target, True),
    "cache": cache,
    "shared": shared,
    "near_latency": lambda target: latency(target, True),
    "far_latency": lambda target: latency(target, False),
}
CASES = [
    (name, roof, figure)
    for name, row in PUBLISHED.items()
    for roof, figure in zip(ROOFS, row, strict=True)
    if figure
]


def test_every_measured_target_is_listed():
    assert set(PUBLISHED) == {name for name in builtin_names() if builtin_target(name).source}


@pytest.mark.parametrize(("name", "roof", "figure"), CASES)
def test_a_kernel_is_priced_at_the_published_roof(name, roof, figure):
    assert KERNELS[roof](builtin_target(name)) == pytest.approx(figure, rel=0.15)
