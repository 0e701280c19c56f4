import gc
import sys

import numpy as np
import pytest

import ridgefuse as rf
from tests.importer.harness import build, noise

pytestmark = pytest.mark.device


def compile_and_run(seeds):
    for seed in seeds:
        x, w = noise(3, 5, seed=seed), noise(3, 5, seed=seed + 1000)
        model = build(f"t{seed} = Add(x, w{seed}) y = Relu(t{seed})", {"x": x}, {f"w{seed}": w})
        np.testing.assert_array_equal(rf.compile(model).run({"x": x})["y"], np.maximum(x + w, 0))
    gc.collect()


def test_200_models_leak_no_vulkan_objects_and_no_memory(device):
    compile_and_run(range(20))
    objects, blocks = device.live_objects, sys.getallocatedblocks()
    compile_and_run(range(20, 220))
    assert device.live_objects <= objects
    # One retained plan is thousands of blocks. Interned names and bounded caches are a few for each model.
    assert sys.getallocatedblocks() - blocks < 200 * 25
