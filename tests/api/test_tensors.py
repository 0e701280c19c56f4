"""Inputs and outputs that are not numpy's arrays."""

import numpy as np
import pytest

import ridgefuse as rf
from tests.api import tiny

pytestmark = pytest.mark.device


class Foreign:
    """It has DLPack, and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_an_output_stays_on_the_device_for_another_model(device):
    x = tiny.rows()
    with rf.compile(tiny.dense(), outputs=["h", "y"]) as first:
        before = device.copies.to_host_bytes
        outputs = first.run(x, on_device="h")
        assert device.copies.to_host_bytes - before == x.nbytes
        with pytest.raises(rf.InputError, match="must name outputs"):
            first.run(x, on_device=True)
    assert [(name, type(each)) for name, each in outputs.items()] == [
        ("h", rf.DeviceTensor),
        ("y", np.ndarray),
    ]
    second, before = rf.compile(tiny.dense("batch")), device.copies
    for inputs in (outputs["h"], [outputs["h"]], {"x": outputs["h"]}):
        np.testing.assert_allclose(second.run(inputs)["y"], tiny.dense_result(x @ tiny.WEIGHTS), atol=1e-4)
    assert device.copies.on_device == before.on_device + 1


def test_a_device_tensor_may_decide_a_shape():
    shape = tiny.model([tiny.node("Neg", "n", "s")], {"n": ("int64", [2])}, {"s": ("int64", [2])})
    inputs = {"x": ("float32", [2, 8]), "s": ("int64", [2])}
    reshape = rf.compile(tiny.model([tiny.node("Reshape", "x s", "y")], inputs, {"y": ("float32", None)}))
    (s,) = rf.compile(shape).run([-4, -4], on_device=["s"]).values()
    for _ in range(2):
        np.testing.assert_array_equal(reshape.run([tiny.rows(), s])["y"], tiny.rows().reshape(4, 4))


def test_dlpack_is_enough_for_an_input_or_a_fixed_value():
    x, model = tiny.rows(8).T[:2], rf.compile(tiny.dense())
    np.testing.assert_allclose(model.run(Foreign(x))["y"], tiny.dense_result(x), atol=1e-5)
    fixed = rf.compile(tiny.dense(), values={"x": Foreign(x)})
    np.testing.assert_allclose(fixed.run()["y"], tiny.dense_result(x), atol=1e-5)
    with pytest.raises(rf.InputError, match="must be float32, but was given uint8"):
        model.run(Foreign(np.ones((2, 8), np.uint8)))
