"""Every row of the scalar table, on the device beside numpy."""

import numpy as np
import pytest

from ridgefuse.codegen.glsl.scalars import comment
from ridgefuse.ir.expr import Tensor, cast, guard, op
from ridgefuse.ir.scalar import OPS
from ridgefuse.ir.stage import define
from tests.codegen.kernels import Bench
from tests.harness import target_named

_MAGNITUDES = np.concatenate([np.logspace(-30, 38, 300), np.linspace(0, 12, 193), np.linspace(80, 110, 31)])
REALS = np.float32([*_MAGNITUDES, *-_MAGNITUDES, np.inf, -np.inf, np.nan])
_FEW = np.float32([0, 1e-9, 0.3, 0.5, 1, 2, 2.5, 3, 7, 33, 1000.25, 3e12, np.inf])
FEW_REALS = np.float32([*_FEW, *-_FEW, np.nan])
INTEGERS = np.int32([0, 1, -1, 2, -2, 3, -3, 7, -7, 31, 100, -128, 127, 46341, 2**31 - 1, -(2**31)])
ON_WORDS = ("ushr", "udiv", "bits", "from_bits")  # these take only 32-bit types


def operand_count(template):
    return sum(f"{{{place}}}" in template for place in range(3))


def on_device(device, function, *arrays):
    tensors = [Tensor(f"x{place}", array.shape, array.dtype.name) for place, array in enumerate(arrays)]
    stage = define("y", arrays[0].shape, lambda i: function(*(tensor[i] for tensor in tensors)))
    return Bench(stage, dict(zip(tensors, arrays, strict=True)), target_named("software", device.info)).run(
        device
    )


def pairs(values, count):
    return [grid.ravel() for grid in np.meshgrid(*[values] * count)]


@pytest.mark.device
@pytest.mark.parametrize(
    "name", [name for name, row in OPS.items() if row.real and name not in ("where", *ON_WORDS)]
)
def test_an_operation_on_floats(device, name):
    arrays = [REALS] if operand_count(OPS[name].real) == 1 else pairs(FEW_REALS, 2)
    got = on_device(device, lambda *args: op(name, *args), *arrays)
    with np.errstate(all="ignore"):
        want = OPS[name].numpy(*(array.astype("float64") for array in arrays)).astype(got.dtype)
    # exp magnifies the rounding of its argument. Drivers may flush what is below the smallest normal float.
    rtol = 3e-5 if name in ("exp", "expm1", "pow", "sinh", "cosh", "sigmoid") else 4e-6
    np.testing.assert_allclose(got, want, rtol=rtol, atol=3e-38)


@pytest.mark.device
@pytest.mark.parametrize(
    "name", [name for name, row in OPS.items() if row.integer and name not in ("where", "pairs", *ON_WORDS)]
)
def test_an_operation_on_integers(device, name):
    """Each type has a third of the elements, so that one shader serves all three."""
    arrays = pairs(INTEGERS, operand_count(OPS[name].integer))
    if name in ("div", "mod", "fmod"):
        arrays = [array[arrays[1].astype("int8") != 0] for array in arrays]
    if name in ("shl", "shr"):
        arrays[1] = np.abs(arrays[1] % 8)
    size, types = arrays[0].size, ("int32", "int8", "uint8")
    tensors = [Tensor(f"x{place}", (size,), "int32") for place in range(len(arrays))]

    def element(kind, i):
        first, second, third = (cast(op(name, *(cast(x[i], t) for x in tensors)), "int32") for t in types)
        return guard(kind, 1, first, guard(kind, 2, second, third))

    target = target_named("software", device.info)
    got = Bench(define("y", (3, size), element), dict(zip(tensors, arrays, strict=True)), target).run(device)
    with np.errstate(all="ignore"):
        want = [OPS[name].numpy(*(array.astype(dtype) for array in arrays)) for dtype in types]
    np.testing.assert_array_equal(got, np.array(want, "int32"))


@pytest.mark.device
@pytest.mark.parametrize("name", ON_WORDS)
def test_an_operation_on_words(device, name):
    a, b = pairs(INTEGERS, 2)
    arrays = {"ushr": [a, b & 31], "udiv": [a, b | 1], "bits": [REALS], "from_bits": [REALS.view("int32")]}[
        name
    ]
    got = on_device(device, lambda *args: op(name, *args), *arrays)
    np.testing.assert_array_equal(got, OPS[name].numpy(*arrays), strict=True)


@pytest.mark.device
@pytest.mark.parametrize("name", [name for name, row in OPS.items() if row.boolean])
def test_an_operation_on_bools(device, name):
    arrays = pairs([False, True], operand_count(OPS[name].boolean))
    got = on_device(device, lambda *args: op(name, *args), *arrays)
    np.testing.assert_array_equal(got, OPS[name].numpy(*arrays), strict=True)


@pytest.mark.device
def test_a_cast_to_float16_rounds_every_tie_to_even(device):
    halves = np.arange(0x7C01, dtype=np.uint16).view(np.float16).astype("float32")
    ties = halves[:-2] / 2 + halves[1:-1] / 2
    values = np.concatenate([halves, ties, -np.nextafter(ties, 0), np.nextafter(ties, np.inf), REALS])
    got = on_device(device, lambda x: cast(cast(x, "float16"), "float32"), values)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(got, values.astype("float16").astype("float32"))


@pytest.mark.parametrize("name", ["a\nvoid main() {}", "ends in \\", "\r#error", "é\u2028\0", "\ud800"])
def test_no_name_breaks_out_of_a_comment(name):
    line = comment(name)
    assert line.startswith("// ")
    assert line.isascii() and line.isprintable() and "\\" not in line
