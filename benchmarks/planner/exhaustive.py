"""Plans of small graphs beside the best that trying every fusion and layout finds. It needs no device.

python -m benchmarks exhaustive [TARGET ...]
"""

import sys
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from onnx import ModelProto, numpy_helper, parser

from benchmarks import common
from ridgefuse.importer import import_model, read_model
from ridgefuse.ir.graph import StageGraph
from ridgefuse.passes.fusion.dataflow import Dataflow
from ridgefuse.passes.fusion.greedy import Fuser
from ridgefuse.passes.fusion.groups import Group, group_of
from ridgefuse.passes.layouts import alternatives, feature_axes
from ridgefuse.passes.options import Options
from ridgefuse.passes.overrides import Overrides
from ridgefuse.passes.pipeline import make_plan, rewrite
from ridgefuse.passes.tiling.pricing import Pricer, total_ms
from ridgefuse.passes.tiling.search import THOROUGH, Tiler
from ridgefuse.target.schema import Target
from ridgefuse.target.store import resolve_target

# Inputs, and the body that makes y. Inputs named w... are weights.
GRAPHS = {
    "residual block": (
        "float[1,48,20,20] x, float[48,48,1,1] w0, float[48,48,1,1] w1",
        "a = Conv(x, w0) b = Relu(a) c = Conv(b, w1) d = Add(c, x) y = Relu(d)",
    ),
    "separable": (
        "float[1,32,80,80] x, float[32,1,3,3] w0, float[16,32,1,1] w1",
        "a = Conv<group=32, pads=[1,1,1,1]>(x, w0) b = Relu(a) y = Conv(b, w1)",
    ),
    "diamond": (
        "float[64,96] x, float[96,192] w0, float[192,96] w1",
        "a = MatMul(x, w0) b = Sigmoid(a) c = Mul(a, b) y = MatMul(c, w1)",
    ),
    "gate and up": (
        "float[32,128] x, float[128,256] w0, float[128,256] w1",
        "a = MatMul(x, w0) b = MatMul(x, w1) c = Relu(a) y = Mul(c, b)",
    ),
    "spelled softmax": (
        "float[200,160] x",
        "a = ReduceMax<axes=[1]>(x) b = Sub(x, a) c = Exp(b) d = ReduceMean<axes=[1]>(c) y = Div(c, d)",
    ),
    "squeeze and excite": (
        "float[1,64,24,24] x, float[64,64,1,1] w0",
        "a = Relu(x) b = GlobalAveragePool(a) c = Conv(b, w0) d = Sigmoid(c) y = Mul(a, d)",
    ),
    "shared producer": (
        "float[1,16,64,64] x",
        "a = Tanh(x) b = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a) "
        "c = AveragePool<kernel_shape=[2,2], strides=[2,2]>(a) y = Sub(b, c)",
    ),
}


def small_model(inputs: str, body: str) -> ModelProto:
    model = parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 17]> g ({inputs}) => (float[] y) {{ {body} }}'
    )
    for value in [value for value in model.graph.input if value.name.startswith("w")]:
        shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        weights = np.random.default_rng(len(model.graph.initializer)).standard_normal(shape, np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weights, value.name))
        model.graph.input.remove(value)
    return model


def groupings(groups: Sequence[Group], graph: StageGraph, pricer: Pricer) -> Iterator[Sequence[Group]]:
    """Every set of kernels that some sequence of legal merges reaches, whether or not each merge pays."""

    def fuser(state: Sequence[Group]) -> Fuser:
        return Fuser(Dataflow(state, graph.outputs.values()), pricer, Overrides())

    waiting, seen = [groups], set()
    while waiting:
        state = waiting.pop()
        key = frozenset((group.kernel, group.inputs, group.outputs) for group in state)
        if key in seen:
            continue
        seen.add(key)
        yield state
        for candidate in dict.fromkeys(c for group in state for c in fuser(state).candidates(group)):
            trial = fuser(state)
            if (decision := trial.weigh(candidate, by_rule=False)).together:
                trial.apply(candidate, decision)
                waiting.append(trial.flow.groups())


def best_ms(source: StageGraph, target: Target) -> float:
    graph, pricer = rewrite(source, Tiler(target), Options(), Overrides(), lambda name, text: None)
    first, channels, best = dict(pricer.layouts), feature_axes(graph), float("inf")
    for groups in list(
        groupings([group_of(stage, graph.constants) for stage in graph.stages], graph, pricer)
    ):
        stored = [
            t for g in groups for t in g.outputs if t not in graph.outputs.values() and t not in pricer.pinned
        ]
        for layouts in product(*({first[t], *alternatives(t, channels.get(t))} for t in stored)):
            pricer.layouts = dict(zip(stored, layouts, strict=True))
            best = min(best, pricer.ms(groups, THOROUGH))
    return best


def gap(name: str, target: Target) -> tuple[float, float, int]:
    """The plan's predicted time, the best that there is, and the plan's number of kernels."""
    graph = import_model(read_model(small_model(*GRAPHS[name]))).graph
    kernels = make_plan(graph, target, Options()).kernels
    return total_ms(kernels), best_ms(graph, target), len(kernels)


def main() -> None:
    for target in map(resolve_target, sys.argv[1:] or ["h100"]):
        results = {name: gap(name, target) for name in GRAPHS}
        rows = [
            [name, str(kernels), f"{ours:.4f}", f"{best:.4f}", f"{ours / best - 1:+.1%}"]
            for name, (ours, best, kernels) in results.items()
        ]
        common.print_table(target.name, ["Graph", "Kernels", "Planned ms", "Best ms", "Gap"], rows)


if __name__ == "__main__":
    main()
