import shutil
import subprocess

import numpy as np
import pytest

from ridgefuse.codegen.glsl.compiler import compile_glsl
from ridgefuse.codegen.glsl.spirv import declare, float_controls
from ridgefuse.ir.manifest import Binding, Buffer, Dispatch, Image, Manifest, Port, Requirements, Shader
from ridgefuse.target.device import Features

ALL = Features(preserve_nan=True, float16_nan=True, float16_denormals=True, float16_rounding=True)
HALVES = "#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require\n"


def compiled(statement):
    top = "#version 450\n" + HALVES * ("float16" in statement)
    return compile_glsl(
        [f"{top}layout(binding = 0) buffer A {{ float a[]; }};\nvoid main() {{ {statement}; }}"]
    )[0]


def run(device, statement, values, used=()):
    controls = float_controls(used, device.info.features)
    ports = (Port("a", "float32", (2,), 0),)
    dispatch = Dispatch("k", 0, (Binding(0, 0, 8, written=True),), (1, 1, 1))
    requires = Requirements((*used, *controls))
    manifest = Manifest((Buffer("input", 8),), (Shader("k"),), (dispatch,), ports, ports, requires=requires)
    with device.load(
        Image(manifest, ("",), (declare(compiled(statement), controls),), {}.__getitem__)
    ) as executable:
        return executable.run({"a": np.float32(values)})["a"][0]


def test_only_what_the_device_offers_and_the_shader_uses_is_declared():
    assert float_controls(["int64"], ALL) == ["preserve_nan"]
    assert float_controls(["float16"], Features(float16_denormals=True)) == ["float16_denormals"]


@pytest.mark.device
def test_controls_are_declared_once_and_validly():
    controls = float_controls(["float16"], ALL)
    declared = declare(compiled("a[0] = float16_t(a[1])"), controls)
    assert declare(declared, controls) == declared
    validator = shutil.which("spirv-val") or pytest.skip("spirv-val is not installed")
    subprocess.run([validator, "--target-env", "vulkan1.1", "-"], input=declared, check=True)
    text = subprocess.run(["spirv-dis", "-"], input=declared, capture_output=True, check=True).stdout.decode()
    for mode in (
        "DenormPreserve 16",
        "RoundingModeRTE 16",
        "RoundingModeRTE 32",
        "NanPreserve 16",
        "NanPreserve 32",
    ):
        assert mode in text


@pytest.mark.device
def test_declared_shaders_keep_nan(device):
    if not device.info.features.preserve_nan:
        pytest.skip("the device cannot promise it")
    # Mesa 22.3 folds a product with a literal zero whatever it is told.
    assert np.isnan(run(device, "a[0] *= a[1]", [np.inf, 0]))


@pytest.mark.device
@pytest.mark.parametrize(
    ("feature", "values", "product"),
    [
        ("float16_nan", [np.inf, 0], np.nan),
        ("float16_rounding", [1 + 3 * 2**-11, 1], 1 + 2**-9),
        ("float16_denormals", [2**-20, 0.5], 2**-21),
    ],
)
def test_declared_halves_behave(device, feature, values, product):
    if not (device.info.features.float16 and getattr(device.info.features, feature)):
        pytest.skip("the device cannot promise it")
    got = run(device, "a[0] = float16_t(a[0]) * float16_t(a[1])", values, ["float16"])
    np.testing.assert_equal(got, product)
