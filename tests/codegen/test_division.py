"""Quotients are correctly rounded, also on a device that multiplies by an inexact reciprocal."""

from dataclasses import replace

import numpy as np
import pytest

from ridgefuse.codegen.glsl import scalars
from ridgefuse.ir.expr import op
from ridgefuse.ir.scalar import OPS
from tests.codegen.test_scalar_ops import on_device, pairs

pytestmark = pytest.mark.device
TINY = np.finfo(np.float32).tiny
# As a GPU divides: by a reciprocal that is some ULP off, and flushed to zero where it is subnormal.
SIMULATED = """float rf_rough_quotient(float a, float b) {
    int bits = floatBitsToInt(1.0 / b), size = bits & 0x7fffffff;
    if (size < 0x800000) bits ^= size;
    else if (size > 0x800002 && size < 0x7f7ffffd) bits += ULPS;
    return a * intBitsToFloat(bits ^ int(gl_NumWorkGroups.z - 1u));
}"""


def operands():
    random = np.random.default_rng(0)
    whole = pairs(np.arange(1, 257, dtype=np.float32), 2)
    anything = random.integers(0, 2**32, (2, 100_000), np.uint32).view(np.float32)
    ends = np.float32([TINY, 2 * TINY, 2.0**126, 2.0**127, 1, 2, 1e-30, 1e30])
    edges = [0, np.inf, np.nan, 3.4028235e38, *ends, *np.nextafter(ends, np.inf), *np.nextafter(ends, 0)]
    edges = np.float32([*edges, *np.negative(edges)])
    # The nearest that a quotient comes to a tie: dividend × 2^24 = odd × divisor ± 1.
    divisors = (2 * random.integers(2**22, 2**23, 5000) + 1).tolist()
    hard = [
        ((sign * pow(2**bits, -1, divisor)) % divisor + extra * divisor, divisor)
        for divisor in divisors
        for sign in (1, -1)
        for bits, extra in ((24, 1), (25, 0))
    ]
    a, b = np.concatenate([whole, anything, pairs(edges, 2), np.float32(hard).T], axis=1)
    subnormal = [(np.abs(each) < TINY) & (each != 0) for each in (a, b)]  # a device may take one for zero
    return a[~np.any(subnormal, 0)], b[~np.any(subnormal, 0)]


def simulate(monkeypatch, ulps):
    functions = dict(scalars._functions()) | {"rf_rough_quotient": SIMULATED.replace("ULPS", str(ulps))}
    monkeypatch.setattr(scalars, "_functions", lambda: list(functions.items()))


@pytest.mark.parametrize("ulps", [None, -2, 0, 2])
def test_quotients_are_correctly_rounded(device, monkeypatch, ulps):
    if ulps is not None:
        simulate(monkeypatch, ulps)
    with np.errstate(all="ignore"):
        a, b = operands()
        got, want, real = on_device(device, lambda x, y: x / y, a, b), a / b, np.abs(a.astype("float64") / b)
    # Just past overflow, and below the normal floats, the result is the device's own.
    low, high = (real > 0) & (real < TINY), (real >= 2.0**128) & (real < 2.0**128 * 1.000001)
    exact = ~(low | high | np.isnan(want))
    np.testing.assert_array_equal(got[exact].view(np.uint32), want[exact].view(np.uint32))
    np.testing.assert_array_equal(np.isnan(got), np.isnan(want))
    assert np.abs(got[low]).max() < 1.000001 * TINY and np.abs(got[high]).min() > 3.4028e38


def test_the_simulated_device_alone_gets_floors_wrong(device, monkeypatch):
    simulate(monkeypatch, 0)
    b = np.arange(1, 257, dtype=np.float32)
    assert (on_device(device, lambda x, y: op("floor", x / y), b, b) == 1).all()
    monkeypatch.setitem(OPS, "div", replace(OPS["div"], real="rf_rough_quotient({0}, {1})"))
    assert (on_device(device, lambda x, y: op("floor", x / y), b, b) == 0).any()
