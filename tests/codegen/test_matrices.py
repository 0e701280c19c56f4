"""Cooperative matrices: chosen for float16 and int8 on GPUs, and right where a device offers them."""

import numpy as np
from msgspec.structs import replace as changed

import ridgefuse as rf
from ridgefuse.codegen.glsl import support
from ridgefuse.codegen.loops.nest import nest_of
from ridgefuse.codegen.skeletons.block_candidates import block_schedules
from ridgefuse.engine.assemble import assemble
from ridgefuse.passes.tiling.search import Tiler
from ridgefuse.runtime.requirements import unmet
from ridgefuse.target.builtin import builtin_target
from ridgefuse.target.device import MatrixShape
from tests.harness import plan_of
from tests.importer.harness import build


def whole(dtype, *shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, 256, shape, np.uint8).view(dtype)


def skeletons(plan):
    return {kernel.choice.schedule.skeleton for kernel in plan.kernels if kernel.group.kernel.reductions}


def large(dtype):
    feeds = {"a": np.zeros((2048, 1024), dtype)}
    return build("y = MatMul(a, w)", feeds, {"w": np.zeros((1024, 2048), dtype)}), feeds


def test_a_large_product_of_bytes_uses_them():
    feeds = {"a": whole("uint8", 2048, 1024)}
    model = build("y = MatMulInteger(a, w)", feeds, {"w": whole("int8", 1024, 2048)})
    assert "matrix8" in {kernel.precision for kernel in rf.plan(model, target="a100").kernels}


def test_every_listed_shape_is_offered():
    target, (model, feeds) = builtin_target("a100"), large("float16")
    listed = tuple(MatrixShape(16, n, k, "float16", "float32") for n, k in ((16, 16), (8, 16), (8, 8)))
    features = changed(target.device.features, cooperative_matrix=listed)
    kernel = plan_of(model, feeds, target).kernels[-1]
    nest, device = nest_of(kernel.group.kernel, kernel.layouts), changed(target.device, features=features)
    tiler = Tiler(changed(target, device=device))
    choices = {
        shape: tiler.price(nest, next(each for each in block_schedules(nest, device) if each.shape == shape))
        for shape in listed
    }
    for choice in choices.values():
        subgroups = choice.counts.workgroups * choice.counts.invocations // 32
        assert choice.counts.instructions["matrix"] * subgroups * 16**3 == 2048 * 1024 * 2048


def test_only_float16_products_use_them():
    assert skeletons(plan_of(*large("float16"), builtin_target("a100"))) == {"matrix"}
    assert skeletons(plan_of(*large("float32"), builtin_target("a100"))) == {"shared"}
    assert skeletons(plan_of(*large("float16"), builtin_target("rx6800xt"))) == {"shared"}


def test_their_kernels_are_judged_by_their_own_roof():
    kernel = rf.plan(large("float16")[0], target="a100").to_json()["kernels"][-1]
    assert kernel["precision"] == "matrix"
    assert kernel["flops"] / kernel["predicted_ms"] > 19.5e9  # above the fp32 peak


def test_a_device_with_other_shapes_is_refused():
    target = builtin_target("a100")
    plan = plan_of(*large("float16"), target)
    manifest = assemble(plan, ["kernel"] * len(plan.kernels)).assembler.manifest()
    other = changed(target.device.features, cooperative_matrix=(MatrixShape(8, 8, 8, "float16", "float32"),))
    assert unmet(manifest, target.device) == []
    assert "16x16x16" in unmet(manifest, changed(target.device, features=other))[0]


def test_an_old_compiler_leaves_them_out(monkeypatch):
    monkeypatch.setattr(support, "find_compiler", lambda: "glslc")
    monkeypatch.setattr(support, "compiler_supports", lambda extension: "matrix" not in extension)
    target = support.compilable(builtin_target("a100"))
    assert skeletons(plan_of(*large("float16"), target)) == {"shared"}
    assert target.device.features.int8_dot
