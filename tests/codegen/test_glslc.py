import shutil
import sys

import numpy as np
import pytest

from ridgefuse.codegen.glsl import compiler as glslc
from ridgefuse.codegen.glsl.compiler import (
    compile_glsl,
    compiler_supports,
    find_compiler,
)
from ridgefuse.errors import DeviceError
from ridgefuse.ir.manifest import Binding
from tests.runtime.images import X
from tests.runtime.test_executable import one_kernel


def shader(statement):
    return f"#version 450\nlayout(binding = 0) buffer A {{ float a[]; }};\nvoid main() {{ {statement}; }}\n"


def storing(numbers):
    return [shader(f"a[0] = {number}.5") for number in numbers]


def holds(spirv, number):
    return np.float32(number + 0.5).tobytes() in spirv


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("RIDGEFUSE_CACHE", str(tmp_path / "cache"))


def test_a_missing_compiler_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, glslc.WHEEL, None)
    assert find_compiler() is None
    assert not compiler_supports("GL_KHR_shader_subgroup_basic")
    assert compile_glsl([]) == []
    with pytest.raises(DeviceError, match="Install one"):
        compile_glsl(storing([1]))


@pytest.mark.device
def test_batches_keep_their_order(monkeypatch):
    monkeypatch.setattr(glslc, "_BATCH", 2)
    numbers = [3, 1000, 3, 20, 7, 500]
    results = compile_glsl(storing(numbers))
    assert all(holds(spirv, number) for spirv, number in zip(results, numbers, strict=True))


@pytest.mark.device
def test_the_cache_is_used_unless_damaged_or_from_another_compiler(monkeypatch, tmp_path):
    compiled, real = [], glslc._compile_batch
    monkeypatch.setattr(glslc, "_compile_batch", lambda *given: compiled.append(given) or real(*given))
    first = compile_glsl(storing([1]))
    assert (compile_glsl(storing([1])), len(compiled)) == (first, 1)
    next((tmp_path / "cache" / "spirv").iterdir()).write_bytes(b"cut")
    assert (compile_glsl(storing([1])), len(compiled)) == (first, 2)
    monkeypatch.setattr(glslc, "_version", lambda compiler: "newer")
    assert (compile_glsl(storing([1])), len(compiled)) == (first, 3)


@pytest.mark.device
def test_an_error_quotes_its_line():
    with pytest.raises(DeviceError, match=r"a\[0\] = unheard_of"):
        compile_glsl([*storing([1, 2]), shader("a[0] = unheard_of")])


@pytest.mark.device
@pytest.mark.parametrize("name", ["glslc", "glslangValidator"])
def test_a_program_stands_in_for_the_wheel(monkeypatch, name):
    program = shutil.which(name) or pytest.skip(f"{name} is not installed")
    monkeypatch.setattr(glslc, "find_compiler", lambda: program)
    with pytest.raises(DeviceError, match=r"a\[0\] = unheard_of"):
        compile_glsl([*storing([4, 5]), shader("a[0] = unheard_of")])
    assert all(holds(spirv, number) for number, spirv in enumerate(compile_glsl(storing(range(3)))))
    assert not compiler_supports("GL_EXT_unheard_of")


@pytest.mark.device
def test_compiler_supports():
    assert compiler_supports("GL_KHR_shader_subgroup_basic")
    assert not compiler_supports("GL_EXT_unheard_of")


@pytest.fixture
def only_the_wheel(monkeypatch, tmp_path):
    pytest.importorskip(glslc.WHEEL, reason="it has no wheel for this platform")
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.mark.device
def test_the_wheel_is_enough_and_writes_for_vulkan_1_1(device, only_the_wheel):
    """The validation layers judge each shader by the version that it claims."""
    source = """layout(local_size_x = 2) in;
    struct Pair { float ends[2]; };
    layout(binding = 0) uniform isamplerBuffer w;
    layout(binding = 1) readonly buffer X { vec4 x[]; };
    layout(binding = 2) writeonly buffer Y { vec4 y[4]; Pair pairs[2]; };
    const int TABLE[2] = int[](0, 9);
    void main() {
        int i = int(gl_LocalInvocationIndex);
        vec4 a = x[0], b = x[1];
        bool first = TABLE[i] > texelFetch(w, i).x;
        vec2 c = a.xy, d = b.xy;
        y[i] = first ? a : b;
        y[i + 2] = vec4(first ? d : c, mix(c, d, lessThan(c, vec2(1.0))));
        Pair pair = Pair(float[](a[i], b[i]));
        pairs[i] = pair;
    }"""
    bindings = (Binding(2, 0, 8, "r32i"), Binding(0, 0, 32), Binding(1, 0, 80, written=True))
    image = one_kernel(source, bindings, np.int32([5, 5]))
    assert image.spirv[0][4:8] == bytes([0, 3, 1, 0])
    with device.load(image) as executable:
        y = executable.run({"x": X})["y"][:20].reshape(5, 4)
    assert y.tolist() == [[4, 5, 6, 7], [0, 1, 2, 3], [0, 1, 4, 1], [4, 5, 4, 1], [0, 4, 1, 5]]
    assert compiler_supports("GL_KHR_cooperative_matrix")


def test_what_vulkan_1_1_cannot_say_is_refused(only_the_wheel):
    with pytest.raises(DeviceError, match="only between scalars or vectors"):
        compile_glsl([shader("mat2 m = mat2(a[1]), n = mat2(a[2]); a[0] = (a[3] > 0.0 ? m : n)[0].x")])
