import shutil

import numpy as np
import pytest

from ridgefuse.codegen.glsl import compiler as glslc
from ridgefuse.codegen.glsl.compiler import (
    compile_glsl,
    compiler_supports,
    find_compiler,
)
from ridgefuse.errors import DeviceError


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
def test_glslang_stands_in(monkeypatch):
    glslang = shutil.which("glslangValidator") or pytest.skip("glslangValidator is not installed")
    monkeypatch.setattr(glslc, "find_compiler", lambda: glslang)
    assert all(holds(spirv, number) for number, spirv in enumerate(compile_glsl(storing(range(3)))))
    assert not compiler_supports("GL_EXT_unheard_of")


@pytest.mark.device
def test_compiler_supports():
    assert compiler_supports("GL_KHR_shader_subgroup_basic")
    assert not compiler_supports("GL_EXT_unheard_of")
