"""Cooperative matrices: chosen for float16 on GPUs that have them, and right where a device offers them."""

from dataclasses import replace

import numpy as np
import pytest
from msgspec.structs import replace as changed

import ridgefuse as rf
from ridgefuse.codegen import support
from ridgefuse.codegen.nest import nest_of
from ridgefuse.codegen.schedule import Forms
from ridgefuse.codegen.space import matrix_schedules
from ridgefuse.engine.assemble import assemble
from ridgefuse.passes.tiles import Tiler
from ridgefuse.runtime.requirements import unmet
from ridgefuse.target.builtin import builtin_target, generic_target
from ridgefuse.target.device import MatrixShape
from tests.harness import assert_close, plan_of, run_plan
from tests.importer.harness import build, noise, run


def halves(*shape, seed=0):
    return noise(*shape, dtype="float16", seed=seed)


CASES = {
    "ragged batch": ("y = MatMul(a, b)", {"a": halves(3, 70, 37), "b": halves(3, 37, 33)}, {}),
    "transposed": ("y = Gemm<transA=1, transB=1>(a, b)", {"a": halves(72, 20), "b": halves(44, 72)}, {}),
    "epilogue": (
        "p = Gemm(a, w, c) y = Relu(p)",
        {"a": halves(40, 96)},
        {"w": halves(96, 68), "c": halves(68)},
    ),
    "convolution": ("y = Conv<pads=[1,1,1,1]>(a, w)", {"a": halves(2, 5, 9, 9)}, {"w": halves(36, 5, 3, 3)}),
}


def skeletons(plan):
    return {kernel.choice.schedule.skeleton for kernel in plan.kernels}


def large(dtype):
    feeds = {"a": np.zeros((2048, 1024), dtype)}
    return build("y = MatMul(a, w)", feeds, {"w": np.zeros((1024, 2048), dtype)}), feeds


@pytest.mark.device
@pytest.mark.parametrize("case", CASES)
def test_every_block_gives_right_answers(device, case):
    target = support.compilable(generic_target(device.info))
    if not target.device.features.half_matrix:
        pytest.skip("the device or the shader compiler has no cooperative matrices")
    body, feeds, weights = CASES[case]
    model = build(body, feeds, weights)
    plan = plan_of(model, feeds, target, layout="plain")
    [kernel] = plan.kernels
    nest = nest_of(kernel.group.kernel, kernel.layouts)
    schedules = matrix_schedules(nest, device.info, Forms())
    assert len(schedules) >= 4
    for schedule in schedules[list(CASES).index(case) :: 4]:
        forced = replace(plan, kernels=(replace(kernel, choice=Tiler(target).price(nest, schedule)),))
        assert_close(run_plan(device, forced, feeds), run(model, feeds), 1e-3)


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
    assert "16x16x16 cooperative" in unmet(manifest, changed(target.device, features=other))[0]


def test_an_old_compiler_leaves_them_out(monkeypatch):
    monkeypatch.setattr(support, "find_compiler", lambda: "glslc")
    monkeypatch.setattr(support, "compiler_supports", lambda extension: "matrix" not in extension)
    target = support.compilable(builtin_target("a100"))
    assert skeletons(plan_of(*large("float16"), target)) == {"shared"}
    assert target.device.features.int8_dot
