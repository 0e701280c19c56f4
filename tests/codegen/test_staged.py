"""The shared-memory kernels that GPU targets choose, run on whatever device there is."""

from dataclasses import replace

import numpy as np
import pytest

from models.graph_builder import GraphBuilder
from ridgefuse.codegen.loops.nest import nest_of
from ridgefuse.codegen.refusal import Refused
from ridgefuse.codegen.skeletons.candidates import shared_schedules
from ridgefuse.codegen.skeletons.schedule import Forms, SharedSchedule
from ridgefuse.engine.assemble import assemble
from ridgefuse.importer import import_model, read_model
from ridgefuse.ir.graph import interpret
from ridgefuse.passes.options import Options
from ridgefuse.passes.pipeline import make_plan
from ridgefuse.passes.tiling.search import Tiler
from ridgefuse.target.builtin import builtin_target, generic_target


def product(left, right):
    net = GraphBuilder("product", 0)
    y = net.op("", "MatMul", net.input("a", left), net.input("b", right))
    return net.model({"y": (y, [*left[:-1], right[-1]])})


def gemm(m, n, k):
    net = GraphBuilder("gemm", 1)
    y = net.op("", "Gemm", net.input("a", [k, m]), net.input("b", [n, k]), transA=1, transB=1)
    return net.model({"y": (y, [m, n])})


def linear(m, n, k):
    net = GraphBuilder("linear", 2)
    return net.model({"y": (net.op("", "Relu", net.linear("fc", net.input("x", [m, k]), k, n)), [m, n])})


def convolution(inputs, outputs, size, stride, groups):
    net = GraphBuilder("convolution", 3)
    x, weights = net.input("x", [2, inputs, size, size]), net.weight("w", [outputs, inputs // groups, 3, 3])
    y = net.op("", "Conv", x, weights, pads=[1] * 4, strides=[stride] * 2, group=groups)
    return net.model({"y": (y, [2, outputs, -(-size // stride), -(-size // stride)])})


def planned(model, target):
    graph = import_model(read_model(model)).graph
    return graph, make_plan(graph, target, Options(layout="plain"))


@pytest.mark.device
@pytest.mark.parametrize(
    ("model", "schedule"),
    [
        (product([130, 24], [24, 132]), SharedSchedule((128, 128, 8), (8, 8))),
        (product([3, 70, 37], [3, 37, 33]), SharedSchedule((32, 32, 16), (4, 4))),
        (gemm(68, 40, 36), SharedSchedule((64, 32, 16), (4, 4), Forms("texel", "texel"))),
        (linear(65, 70, 40), SharedSchedule((64, 64, 16), (8, 4))),
        (linear(20, 130, 32), SharedSchedule((32, 128, 16), (4, 8))),
        (convolution(5, 36, 9, 1, 1), SharedSchedule((32, 64, 16), (4, 4))),
        (convolution(8, 12, 11, 2, 2), SharedSchedule((32, 32, 16), (4, 4))),
    ],
    ids=lambda value: str(value.block) if isinstance(value, SharedSchedule) else value.graph.name,
)
def test_staged_kernels_give_right_answers(device, model, schedule):
    target = generic_target(device.info)
    graph, plan = planned(model, target)
    [kernel] = plan.kernels
    choice = Tiler(target).price(nest_of(kernel.group.kernel, kernel.layouts), schedule)
    image = assemble(replace(plan, kernels=(replace(kernel, choice=choice),)), ["staged"]).image()
    assert "barrier();" in image.glsl[0]
    rng = np.random.default_rng(0)
    inputs = {tensor.name: rng.standard_normal(tensor.shape, np.float32) for tensor in graph.inputs}
    expected = interpret(graph, inputs)[graph.outputs["y"]]
    np.testing.assert_allclose(device.load(image).run(inputs)["y"], expected, rtol=1e-4, atol=1e-4)


def test_only_blocks_within_the_limits_are_offered_or_built():
    target = builtin_target("portable")
    [kernel] = planned(product([512, 64], [64, 512]), target)[1].kernels
    nest, tiler = nest_of(kernel.group.kernel, kernel.layouts), Tiler(target)
    offered = [tiler.price(nest, each).counts for each in shared_schedules(nest, target.device, Forms())]
    assert offered
    assert all(counts.invocations <= 128 and counts.shared_bytes <= 16 << 10 for counts in offered)
    with pytest.raises(Refused, match="larger than the target allows"):
        tiler.price(nest, SharedSchedule((128, 128, 16), (8, 8)))
