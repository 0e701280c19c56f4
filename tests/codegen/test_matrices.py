"""Cooperative matrices: chosen for float16 and int8 on GPUs, and right where a device offers them."""

from dataclasses import replace

import numpy as np
import pytest
from msgspec.structs import replace as changed

import ridgefuse as rf
from ridgefuse.codegen.glsl import support
from ridgefuse.codegen.loops.nest import nest_of
from ridgefuse.codegen.skeletons.candidates import matrix_schedules
from ridgefuse.codegen.skeletons.matrix_tile import matrix_operands
from ridgefuse.codegen.skeletons.schedule import Forms
from ridgefuse.engine.assemble import assemble
from ridgefuse.passes.tiling.search import Tiler
from ridgefuse.runtime.requirements import unmet
from ridgefuse.target.builtin import builtin_target
from ridgefuse.target.device import MatrixShape
from tests.harness import assert_close, favouring_dots, plan_of, run_plan
from tests.importer.harness import build, noise, run


def halves(*shape, seed=0):
    return noise(*shape, dtype="float16", seed=seed)


def whole(dtype, *shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, 256, shape, np.uint8).view(dtype)


CASES = {
    "ragged batch": ("y = MatMul(a, b)", {"a": halves(3, 70, 37), "b": halves(3, 37, 33)}, {}),
    "transposed": ("y = Gemm<transA=1, transB=1>(a, b)", {"a": halves(72, 20), "b": halves(44, 72)}, {}),
    "epilogue": (
        "p = Gemm(a, w, c) y = Relu(p)",
        {"a": halves(40, 96)},
        {"w": halves(96, 68), "c": halves(68)},
    ),
    "convolution": ("y = Conv<pads=[1,1,1,1]>(a, w)", {"a": halves(2, 5, 9, 9)}, {"w": halves(36, 5, 3, 3)}),
    "bytes": (
        "y = MatMulInteger(a, w, p)",
        {"a": whole("uint8", 2, 37, 76), "p": whole("uint8")},
        {"w": whole("int8", 76, 41)},
    ),
    "convolution of bytes": (
        "y = ConvInteger<pads=[1,0,2,1]>(a, w, p)",
        {"a": whole("int8", 1, 12, 9, 8)},
        {"w": whole("int8", 36, 12, 3, 2), "p": whole("int8", seed=1)},
    ),
}


def skeletons(plan):
    return {kernel.choice.schedule.skeleton for kernel in plan.kernels}


def large(dtype):
    feeds = {"a": np.zeros((2048, 1024), dtype)}
    return build("y = MatMul(a, w)", feeds, {"w": np.zeros((1024, 2048), dtype)}), feeds


@pytest.mark.device
@pytest.mark.parametrize("case", CASES)
def test_every_block_gives_right_answers(device, case):
    target = support.compilable(favouring_dots(device.info))
    operands = "int8" if "bytes" in case else "float16"
    if not any(shape.operands == operands for shape in target.device.features.matrices):
        pytest.skip(f"the device or the shader compiler has no {operands} cooperative matrices")
    body, feeds, weights = CASES[case]
    model = build(body, feeds, weights)
    plan = plan_of(model, feeds, target, layout="plain", fusion="rules" if "bytes" in case else "auto")
    nests = {kernel: nest_of(kernel.group.kernel, kernel.layouts) for kernel in plan.kernels}
    [product] = [kernel for kernel, nest in nests.items() if matrix_operands(nest) == operands]
    schedules = matrix_schedules(nests[product], device.info, Forms())
    assert len(schedules) >= 4
    for schedule in schedules[list(CASES).index(case) % 4 :: 4]:
        forced = replace(product, choice=Tiler(target).price(nests[product], schedule))
        kernels = tuple(forced if kernel is product else kernel for kernel in plan.kernels)
        found = run_plan(device, replace(plan, kernels=kernels), feeds)
        assert_close(found, run(model, feeds), 0 if operands == "int8" else 1e-3)


def test_a_large_product_of_bytes_uses_them():
    feeds = {"a": whole("uint8", 2048, 1024)}
    model = build("y = MatMulInteger(a, w)", feeds, {"w": whole("int8", 1024, 2048)})
    assert "matrix8" in {kernel.precision for kernel in rf.plan(model, target="a100").kernels}


def test_every_listed_shape_is_offered():
    target, (model, feeds) = builtin_target("a100"), large("float16")
    listed = tuple(MatrixShape(16, n, k, "float16", "float32") for n, k in ((16, 16), (8, 16), (8, 8)))
    features = changed(target.device.features, cooperative_matrix=listed)
    [kernel] = plan_of(model, feeds, target).kernels
    nest, device = nest_of(kernel.group.kernel, kernel.layouts), changed(target.device, features=features)
    tiler = Tiler(changed(target, device=device))
    choices = {each.shape: tiler.price(nest, each) for each in matrix_schedules(nest, device, Forms())}
    assert tuple(choices) == listed
    for choice in choices.values():
        subgroups = choice.counts.workgroups * choice.counts.invocations // 32
        assert choice.counts.instructions["matrix"] * subgroups * 16**3 == 2048 * 1024 * 2048


def test_only_float16_products_use_them():
    assert skeletons(plan_of(*large("float16"), builtin_target("a100"))) == {"matrix"}
    assert skeletons(plan_of(*large("float32"), builtin_target("a100"))) == {"shared"}
    assert skeletons(plan_of(*large("float16"), builtin_target("rx6800xt"))) == {"shared"}


def test_their_kernels_are_judged_by_their_own_roof():
    [kernel] = rf.plan(large("float16")[0], target="a100").to_json()["kernels"]
    assert kernel["precision"] == "matrix"
    assert kernel["flops"] / kernel["predicted_ms"] > 19.5e9  # above the fp32 peak


def test_a_device_with_other_shapes_is_refused():
    target = builtin_target("a100")
    manifest = assemble(plan_of(*large("float16"), target), ["product"]).assembler.manifest()
    other = changed(target.device.features, cooperative_matrix=(MatrixShape(8, 8, 8, "float16", "float32"),))
    assert unmet(manifest, target.device) == []
    assert "16x16x16" in unmet(manifest, changed(target.device, features=other))[0]


def test_an_old_compiler_leaves_them_out(monkeypatch):
    monkeypatch.setattr(support, "find_compiler", lambda: "glslc")
    monkeypatch.setattr(support, "compiler_supports", lambda extension: "matrix" not in extension)
    target = support.compilable(builtin_target("a100"))
    assert skeletons(plan_of(*large("float16"), target)) == {"shared"}
    assert target.device.features.int8_dot
