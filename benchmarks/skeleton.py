"""The contraction skeleton beside hand-written kernels, in the same layouts, interleaved.

python -m benchmarks.skeleton
"""

from __future__ import annotations

import statistics
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.common import calibrated_target
from ridgefuse.codegen.glsl.compiler import compile_glsl
from ridgefuse.engine.assemble import Assembler
from ridgefuse.ir.constants import literal
from ridgefuse.ir.evaluate import evaluate
from ridgefuse.ir.expr import Tensor, guard, reduce
from ridgefuse.ir.kernel import operations
from ridgefuse.ir.layout import Layout, blocked, plain
from ridgefuse.ir.manifest import Binding, Buffer, Dispatch, Image, Manifest, Port, Requirements, Shader
from ridgefuse.ir.stage import Stage, define
from ridgefuse.ir.types import Array
from ridgefuse.passes.fusion.groups import group_of
from ridgefuse.passes.tiling.pricing import Pricer
from ridgefuse.passes.tiling.search import THOROUGH, Tiler
from ridgefuse.runtime import open_device
from ridgefuse.target.schema import Target

ROUNDS = 31
SOURCES = Path(__file__).with_name("handwritten")


@dataclass
class Problem:
    name: str
    stage: Stage  # reads the activation, then the weights
    layout: Layout
    stored: Array  # the activation in that layout
    packed: Array  # the weights in the order in which the hand-written kernel reads them
    expected: Array
    weights: Array
    workgroups: tuple[int, int, int]


def matmul(random: np.random.Generator) -> Problem:
    a, b = Tensor("a", (512, 512), "float32"), Tensor("b", (512, 512), "float32")
    stage = define("c", (512, 512), lambda m, n: reduce("add", [512], lambda k: a[m, k] * b[k, n]))
    x, w = (random.standard_normal(tensor.shape, np.float32) for tensor in (a, b))
    packed = w.reshape(64, 8, 16, 32).transpose(2, 0, 3, 1)
    return Problem("matmul", stage, plain(2), x, packed, evaluate(stage, {a: x, b: w}), w, (16, 16, 1))


def convolution(random: np.random.Generator) -> Problem:
    a, b = Tensor("a", (1, 64, 56, 56), "float32"), Tensor("b", (64, 64, 3, 3), "float32")

    def element(n, o, y, x):
        def term(c, i, j):
            return (
                guard(y + i - 1, 56, guard(x + j - 1, 56, a[n, c, y + i - 1, x + j - 1], 0), 0)
                * b[o, c, i, j]
            )

        return reduce("add", [64, 3, 3], term)

    stage = define("c", a.shape, element)
    x, w = (random.standard_normal(tensor.shape, np.float32) for tensor in (a, b))
    stored = x.reshape(8, 8, 56, 56).transpose(0, 2, 3, 1)
    packed = w.reshape(4, 16, 16, 4, 3, 3).transpose(0, 4, 2, 1, 5, 3)
    expected = evaluate(stage, {a: x, b: w})
    return Problem("conv3x3", stage, blocked(4, 1, 8), stored, packed, expected, w, (56, 4, 1))


def ports(problem: Problem) -> tuple[tuple[Port], tuple[Port]]:
    return (Port("x", "float32", (problem.stored.size,), 0),), (
        Port("y", "float32", (problem.expected.size,), 1),
    )


def generated(problem: Problem, target: Target) -> Image:
    (activation, weights), output = problem.stage.inputs, problem.stage.output
    pricer = Pricer(Tiler(target), {activation: problem.layout, output: problem.layout})
    assembler = Assembler(target)
    assembler.places[activation] = assembler.buffer(Buffer("input", problem.stored.nbytes)), 0
    assembler.places[output] = assembler.buffer(Buffer("output", problem.expected.nbytes)), 0
    kernel = pricer.price(group_of(problem.stage, {weights}), THOROUGH)
    assembler.add(problem.name, kernel, {weights: literal(problem.weights)})
    print(f"{problem.name}: {kernel.choice.schedule}")
    return assembler.image(*ports(problem))


def handwritten(problem: Problem, by_address: bool) -> Image:
    parts = (SOURCES / "common.glsl").read_text(), (SOURCES / f"{problem.name}.glsl").read_text()
    source = "\n".join(("#version 450", f"#define BY_ADDRESS {int(by_address)}", *parts))
    arrays = problem.stored, problem.expected, problem.packed
    buffers = tuple(
        Buffer(role, a.nbytes) for role, a in zip(("input", "output", "constant"), arrays, strict=True)
    )
    bindings = (
        Binding(0, 0, buffers[0].bytes, "rgba32f"),
        Binding(1, 0, buffers[1].bytes, written=True),
        Binding(2, 0, buffers[2].bytes, "address" if by_address else "rgba32f"),
    )
    dispatch = Dispatch(problem.name, 0, bindings, problem.workgroups)
    requires = Requirements(("subgroup_shuffle", "int64", "device_address"))
    manifest = Manifest(buffers, (Shader(problem.name, 8),), (dispatch,), *ports(problem), requires=requires)
    return Image(
        manifest, (source,), tuple(compile_glsl([source])), lambda _: np.ascontiguousarray(problem.packed)
    )


def main() -> None:
    device, target = open_device(), calibrated_target()
    print(device.info.identity.name, device.info.identity.driver_version)
    for problem in (make(np.random.default_rng(0)) for make in (matmul, convolution)):
        images = {
            "skeleton": generated(problem, target),
            "by hand, shuffled texels": handwritten(problem, by_address=False),
            "by hand, device address": handwritten(problem, by_address=True),
        }
        loaded = {name: device.load(image) for name, image in images.items()}
        for executable in loaded.values():
            stored = executable.run({"x": problem.stored.reshape(-1)})["y"].tobytes()
            result = problem.layout.decode(stored, problem.stage.output)
            np.testing.assert_allclose(result, problem.expected, atol=1e-3)
        rounds = [[each.time(None).kernel_ms[0] for each in loaded.values()] for _ in range(ROUNDS)]
        for name, times_ms in zip(loaded, zip(*rounds, strict=True), strict=True):
            flops_per_ms = operations([problem.stage.body]) / statistics.median(times_ms)
            print(f"  {name:<26}{flops_per_ms / 1e6:6.1f} GFLOP/s")


if __name__ == "__main__":
    main()
