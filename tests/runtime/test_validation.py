"""That the validation layers catch what they should, and have nothing else to say."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.device

ROOT = Path(__file__).parents[2]
VALIDATION = {"VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation"}
if "VK_LAYER_VALIDATE_SYNC" not in os.environ:  # recent layers warn of the older setting
    VALIDATION["VK_LAYER_ENABLES"] = "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT"
LOAD = """
from ridgefuse.runtime import open_device, take_validation_messages
from tests.runtime.images import X, chain

device = open_device()
print("validating" if device.validating else "no layers")
left_open = device.load(chain(key="w", barrier={barrier}), staging=True)
left_open.run(dict(x=X))
left_open.time()
print("messages:", take_validation_messages())
"""


def validated(barrier):
    command = [sys.executable, "-c", LOAD.format(barrier=barrier)]
    result = subprocess.run(command, env=os.environ | VALIDATION, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    if "no layers" in result.stdout:
        pytest.skip("the validation layers are not installed")
    return result.stdout + result.stderr


def test_a_missing_barrier_is_caught():
    assert re.search("READ.AFTER.WRITE", validated(False).split("messages:")[1].splitlines()[0])


def test_a_model_left_open_is_destroyed_at_exit_without_a_message():
    output = validated(True)
    assert "messages: []" in output
    assert "Validation" not in output


def test_layers_that_were_asked_for_are_active(device):
    # The loader ignores a layer that is not installed, and every test would then pass unchecked.
    assert device.validating or "validation" not in os.environ.get("VK_INSTANCE_LAYERS", "")
