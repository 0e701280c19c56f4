"""int64 and float64 as pairs of words, on the device beside numpy: equal to the last bit."""

import numpy as np
import pytest

from ridgefuse.ir.expr import cast, op
from ridgefuse.ir.scalar import OPS
from ridgefuse.ir.wide import OPERATIONS
from tests.codegen.test_scalar_ops import on_device, operand_count, pairs

pytestmark = pytest.mark.device
_RANDOM = np.random.default_rng(0)
_BITS = _RANDOM.integers(-(2**63), 2**63, 120)
_EDGES = [2**power + step for power in (0, 5, 6, 24, 31, 32, 53, 62) for step in (-1, 0, 1)]
INTEGERS = np.int64(
    [*_EDGES, *-np.int64(_EDGES), 2**63 - 1, -(2**63), *_BITS >> _RANDOM.integers(0, 63, 120)]
)
_SIZES = [0, 5e-324, 3e-310, 2.0**-1022, 1e-160, 1e-45, 0.5, 1.5, 2.5, 1 + 2.0**-24, 1 + 2.0**-52, 2.0**-53]
_SIZES += [
    1 - 2.0**-53,
    9,
    2.0**52 - 0.5,
    2.0**63,
    3.4028235677973366e38,
    1e160,
    1.7976931348623157e308,
    np.inf,
]
_NEAR = _RANDOM.standard_normal(80) * 10.0 ** _RANDOM.integers(-3, 10, 80)
DOUBLES = np.float64([*_SIZES, *-np.float64(_SIZES), np.nan, *_BITS[:50].view("float64"), *_NEAR])
VALUES = {"int64": INTEGERS, "float64": DOUBLES}


def assert_identical(got, want):
    np.testing.assert_array_equal(got, want, strict=True)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize(
    ("dtype", "name"),
    [(dtype, name) for dtype in OPERATIONS for name in OPERATIONS[dtype] if name != "where"],
)
def test_an_operation(device, dtype, name):
    arrays = pairs(VALUES[dtype], operand_count(OPS[name].real or OPS[name].integer))
    a, b = arrays[0], arrays[-1]
    with np.errstate(all="ignore"):
        if dtype == "int64" and name in ("div", "udiv", "mod", "fmod"):
            arrays = [array[b != 0] for array in arrays]
        elif name in ("shl", "shr", "ushr"):
            arrays[1] = b % (64 if name == "ushr" else 70)
        elif name == "pow":
            arrays[1] = np.where(abs(a >> 1) > 1, b % 70 - 6, b % 60 - 6)
        elif name in ("mod", "fmod"):
            arrays = [array[~(abs(a / b) >= 2.0**63) | (b == 0)] for array in arrays]
        elif dtype == "float64" and name in ("max", "min"):  # either zero will do
            arrays = [array[(a != 0) | (b != 0)] for array in arrays]
        want = OPS[name].numpy(*arrays)
    assert_identical(on_device(device, lambda *args: op(name, *args), *arrays), want)


@pytest.mark.parametrize("wide", VALUES)
@pytest.mark.parametrize("other", ["int64", "float64", "float32", "int32", "int8", "bool"])
def test_a_cast_there_and_back(device, wide, other):
    values = VALUES[wide]
    if wide == "float64" and "int" in other:
        values = values[abs(values) < np.iinfo(other).max]
    with np.errstate(all="ignore"):
        there = values.astype(other)
    assert_identical(on_device(device, lambda x: cast(x, other), values), there)
    there = there[abs(there) < 2.0**63] if wide == "int64" else there
    assert_identical(on_device(device, lambda x: cast(x, wide), there), there.astype(wide))
