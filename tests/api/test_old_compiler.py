"""What is predicted is what is compiled, whatever the shader compiler's age."""

from types import SimpleNamespace

import pytest
from onnx.parser import parse_model

import ridgefuse as rf
from ridgefuse.api import targets
from ridgefuse.codegen.glsl import support
from ridgefuse.target.builtin import builtin_target

PRODUCT = parse_model("""<ir_version: 8, opset_import: ["": 17]>
g (float16[1024, 1024] a, float16[1024, 1024] b) => (float16[1024, 1024] y) { y = MatMul(a, b) }""")
T4 = builtin_target("t4")


def install(monkeypatch, compiler):
    monkeypatch.setattr(support, "find_compiler", lambda: compiler)
    monkeypatch.setattr(support, "compiler_supports", lambda name: compiler == "new" or "matrix" not in name)


def uses_matrices(plan):
    return "cooperative_matrix" in plan._planned.assembly.assembler.manifest().requires.features


@pytest.mark.parametrize("stored", [None, T4])
@pytest.mark.parametrize("compiler", ["old", "new", None])
def test_this_machines_device_is_planned_for_as_it_compiles(monkeypatch, compiler, stored):
    install(monkeypatch, compiler)
    monkeypatch.setattr(targets, "open_device", lambda choice: SimpleNamespace(info=T4.device))
    monkeypatch.setattr(targets, "stored_target", lambda info: stored)
    assert uses_matrices(rf.plan(PRODUCT)) == (compiler != "old")


def test_a_named_target_is_planned_for_alike_everywhere_and_never_compiled_slower(monkeypatch):
    plans = []
    for compiler in ("new", None, "old"):
        install(monkeypatch, compiler)
        plans.append(rf.plan(PRODUCT, "t4"))
    assert all(map(uses_matrices, plans)) and len({plan.predicted_ms for plan in plans}) == 1
    for arguments in ((PRODUCT, "t4"), (plans[-1],)):
        with pytest.raises(rf.DeviceError, match="too old to know GL_KHR_cooperative_matrix"):
            rf.compile(*arguments)
