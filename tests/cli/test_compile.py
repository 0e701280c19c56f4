"""Bundles for applications: frames of bytes, and several targets."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import ridgefuse as rf
from ridgefuse.cli.images import read_images
from tests.api import tiny
from tests.api.test_images import passing


@pytest.mark.parametrize(
    "text",
    [
        "a=b:0=rgba:1920x1080:mean=0.5,0.25,1:scale=1/4:fit=pad",
        "rgba:1920x1080:fit=pad:scale=0.25:mean=(0.5, 0.25, 1):",
        " a=b:0 = RGBA : 1920 × 1080 : Mean = [.5 .25 1.0] : scale=2.5e-1 : fit=Pad ",
    ],
)
def test_an_image_as_people_type_it(text):
    image = rf.ImageInput("rgba", 1920, 1080, mean=(0.5, 0.25, 1), scale=0.25, fit="pad")
    assert read_images([text], ["a=b:0"]) == {"a=b:0": image}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("rgba", "takes a format and a size"),
        ("rgba:4x4:avg=1", "each of mean, std"),
        ("rgba:4x4:mean=1:mean=2", "once"),
        ("rgba:4x4:mean=0,5", "number or three"),
        ("rgba:4x4:scale=1/0", "finite number"),
        ("rgba:4x4:mean", "finite number"),
    ],
)
def test_a_wrong_image_is_refused(command, text, complaint):
    assert complaint in command(f"compile m.onnx -o m.rfz --target t4 --image {text}", 2).err


def test_a_frame_crosses_the_bus_as_its_bytes(command):
    tiny.saved(passing([1, 3, 8, 8]), Path(), "image.onnx")
    report = command("compile image.onnx -o m.rfz --target t4 --image rgba:1920x1080 --json").json
    with zipfile.ZipFile("m.rfz") as archive:
        manifest = json.loads(archive.read("plans/0/manifest.json"))
    (port,) = manifest["inputs"]
    assert (port["dtype"], port["shape"], len(report["kernels"])) == ("uint8", [1, 1080, 1920, 4], 1)
    assert manifest["buffers"][port["buffer"]]["bytes"] == 1920 * 1080 * 4


@pytest.mark.device
def test_several_targets_share_a_bundle_and_their_weights(command, device):
    weights = np.random.default_rng(0).standard_normal((64, 256), np.float32)
    ports = {"x": ("float32", [64, 256])}, {"y": ("float32", [64, 256])}
    tiny.saved(tiny.model([tiny.node("Mul", "x w", "y")], *ports, w=weights), Path(), "big.onnx")
    plans = command("compile big.onnx -o m.rfz --target t4,rx7900xtx --target portable --json").json["plans"]
    assert [plan["target"] for plan in plans] == ["t4", "rx7900xtx", "portable"]
    with zipfile.ZipFile("m.rfz") as archive:
        stored = [entry.file_size for entry in archive.infolist() if entry.filename.startswith("weights/")]
    assert stored == [weights.nbytes]
    np.save("x.npy", weights)
    said = command("run m.rfz -i x.npy -o y.npy").out
    np.testing.assert_array_equal(np.load("y.npy"), weights**2)
    assert "as planned for portable" in said or device.identity.kind != "software"
    assert "Keep one --target" in command("compile m.onnx -o m.rfz --target t4,portable --dump d", 2).err
