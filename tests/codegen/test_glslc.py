import shutil
import subprocess

import numpy as np
import pytest

from ridgefuse.codegen.glsl import compiler as glslc
from ridgefuse.codegen.glsl.compiler import (
    compile_glsl,
    compiler_supports,
    declare_nan_preserve,
    find_compiler,
)
from ridgefuse.errors import DeviceError
from ridgefuse.ir.manifest import Binding, Buffer, Dispatch, Image, Manifest, Port, Shader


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


@pytest.mark.device
def test_nan_preserve_is_declared_once_and_validly():
    (plain,) = compile_glsl(storing([1]))
    declared = declare_nan_preserve(plain)
    assert b"SPV_KHR_float_controls" in declared
    assert declare_nan_preserve(declared) == declared
    validator = shutil.which("spirv-val") or pytest.skip("spirv-val is not installed")
    subprocess.run([validator, "--target-env", "vulkan1.1", "-"], input=declared, check=True)


@pytest.mark.device
def test_declared_shaders_keep_nan(device):
    if not device.info.features.preserve_nan:
        pytest.skip("the device cannot promise it")
    source = shader("a[0] *= a[1]")  # Mesa 22.3 folds a product with a literal zero whatever it is told
    ports = (Port("a", "float32", (2,), 0),)
    dispatch = Dispatch("k", 0, (Binding(0, 0, 8, written=True),), (1, 1, 1))
    manifest = Manifest((Buffer("input", 8),), (Shader("k"),), (dispatch,), ports, ports)
    image = Image(manifest, (source,), (declare_nan_preserve(compile_glsl([source])[0]),), {}.__getitem__)
    with device.load(image) as executable:
        assert np.isnan(executable.run({"a": np.array([np.inf, 0], np.float32)})["a"][0])
