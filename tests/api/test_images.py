"""Inputs that take a camera's frames, against the same steps done plainly in numpy."""

import numpy as np
import pytest
from onnx import helper

import ridgefuse as rf
from tests.api import tiny

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
# From YUV to RGB, as the standards' tables give it: brightness's gain and floor, and each colour by U and V.
MATRICES = {
    "bt601": (1.164384, 16, [[0, 1.596027], [-0.391762, -0.812968], [2.017232, 0]]),
    "bt709": (1.164384, 16, [[0, 1.792741], [-0.213249, -0.532909], [2.112402, 0]]),
    "jpeg": (1, 0, [[0, 1.402], [-0.344136, -0.714136], [1.772, 0]]),
}


def passing(shape, dtype="float32"):
    return tiny.model([tiny.node("Identity", "x", "y")], {"x": (dtype, shape)}, {"y": (dtype, None)})


def frames_for(image, count=1):
    return np.random.default_rng(0).integers(0, 256, (count, *image.shape), np.uint8)


def rgb_of(frame, image):
    height, width = image.height, image.width
    if not image.format.startswith("nv"):
        pixels = frame.reshape(height, -1)[:, : width * len(image.format)].reshape(height, width, -1)
        return pixels[..., [image.format.index(letter) for letter in "rgb"]].astype(float)
    gain, floor, matrix = MATRICES[image.colors]
    pairs = frame[height:, :width].reshape(height // 2, -1, 2).repeat(2, 0).repeat(2, 1) - 128.0
    pairs = pairs if image.format == "nv12" else pairs[..., ::-1]
    return (gain * (frame[:height, :width, None] - float(floor)) + pairs @ np.transpose(matrix)).clip(0, 255)


def resized(pixels, sides):
    for axis, new in enumerate(sides):
        old = pixels.shape[axis]
        positions = (np.arange(new) + 0.5) * old / new - 0.5
        pixels = np.apply_along_axis(
            lambda line, at=positions: np.interp(at, range(len(line)), line), axis, pixels
        )
    return pixels


def normalised(pixels, image):
    ordered = pixels if image.order == "rgb" else pixels[..., ::-1]
    return ((ordered * (image.scale or 1 / 255) - image.mean) / image.std).transpose(2, 0, 1)


@pytest.mark.device
@pytest.mark.parametrize(
    ("image", "sides"),
    [
        (rf.ImageInput("rgb", 37, 21, **IMAGENET), (8, 11)),
        (rf.ImageInput("BGR", 5, 3, mean=0.5, std=0.5), (9, 8)),
        (rf.ImageInput("rgba", 24, 18, order="bgr", scale=1, mean=(104, 117, 123)), (6, 8)),
        (rf.ImageInput("bgra", 7, 5, stride=33), (5, 7)),
        (rf.ImageInput("nv12", 22, 14, **IMAGENET), (9, 8)),
        (rf.ImageInput("nv21", 6, 4, colors="jpeg", order="bgr", stride=9), (7, 6)),
        (rf.ImageInput("nv12", 8, 6, colors="bt709"), (6, 8)),
    ],
)
def test_each_format_is_resized_and_normalised(image, sides):
    frames = frames_for(image, 2)
    with rf.compile(passing([2, 3, *sides]), images={"x": image}) as model:
        expected = [normalised(resized(rgb_of(frame, image), sides), image) for frame in frames]
        np.testing.assert_allclose(model.run(frames)["y"], expected, atol=1e-4)


@pytest.mark.device
@pytest.mark.parametrize("fit", ["pad", "crop"])
def test_the_aspect_ratio_is_kept(fit):
    (frame,) = frames = frames_for(image := rf.ImageInput("rgb", 32, 14, fit=fit))
    if fit == "pad":
        expected = np.pad(resized(frame / 1, (4, 9)), ((2, 3), (0, 0), (0, 0)), constant_values=114)
    else:
        expected = resized(frame / 1, (9, 21))[:, 6:15]
    with rf.compile(passing([1, 3, 9, 9]), images={"x": image}) as model:
        np.testing.assert_allclose(model.run(frames)["y"][0], normalised(expected, image), atol=1e-5)


@pytest.mark.device
def test_a_model_that_takes_bytes_with_its_channels_last():
    (frame,) = frames = frames_for(image := rf.ImageInput("bgr", 9, 9))
    with rf.compile(passing([1, 4, 6, 3], "uint8"), images={"x": image}) as model:
        y = model.run(frames)["y"]
    assert y.dtype == "uint8" and np.abs(y[0] - resized(rgb_of(frame, image), (4, 6))).max() <= 0.501


@pytest.mark.device
@pytest.mark.parametrize(
    ("options", "sides"),
    [({}, (4, 6)), ({"dims": {"h": 2, "w": 5}}, (2, 5)), ({"shapes": {"x": (2, 3, 3, 3)}}, (3, 3))],
)
def test_open_sides_are_those_given_or_the_frames_own(options, sides):
    frames = frames_for(image := rf.ImageInput("rgb", 6, 4), 2)
    with rf.compile(passing(["n", 3, "h", "w"]), images={"x": image}, **options) as model:
        assert model.run(frames)["y"].shape == (2, 3, *sides)
        with pytest.raises(rf.InputError, match="must be uint8"):
            model.run(frames.astype(np.float32))


@pytest.mark.device
def test_a_branch_of_a_model_that_is_cut_reads_the_pixels():
    branch = helper.make_graph(
        [tiny.node("Neg", "x", "n")], "branch", [], [helper.make_empty_tensor_value_info("n")]
    )
    nodes = [tiny.node("If", "c", "r", then_branch=branch, else_branch=branch), tiny.node("Exp", "r", "y")]
    proto = tiny.model(nodes, {"x": ("float32", [1, 3, 2, 2]), "c": ("bool", [])}, {"y": ("float32", None)})
    frames = frames_for(image := rf.ImageInput("rgb", 2, 2, scale=1))
    with rf.compile(proto, images={"x": image}, values={"c": True}, outputs=["r"]) as model:
        np.testing.assert_array_equal(model.run(frames)["r"], -frames.transpose(0, 3, 1, 2).astype(float))


@pytest.mark.parametrize(
    ("arguments", "settings", "complaint"),
    [
        (("yuyv", 2, 2), {}, "one of rgb, bgr"),
        (("rgb", 0, 2), {}, "width must be a whole number from 1"),
        (("rgb", 2, 2.5), {}, "height must be"),
        (("nv12", 3, 2), {}, "even sides"),
        (("rgba", 4, 2), {"stride": 15}, "from 16"),
        (("rgb", 2, 2), {"mean": (1, 2)}, "number or three"),
        (("rgb", 2, 2), {"std": (1, 0, 1)}, "other than 0"),
        (("rgb", 2, 2), {"scale": float("nan")}, "finite"),
    ],
)
def test_a_wrong_description_is_refused(arguments, settings, complaint):
    with pytest.raises(rf.InputError, match=complaint):
        rf.ImageInput(*arguments, **settings)


def test_an_input_that_is_no_image_is_refused():
    image = rf.ImageInput("rgb", 2, 2)
    for proto, options, complaint in [
        (tiny.dense(), {"images": {"x": image}}, r"is float32 \[2, 8\], and an image is"),
        (passing([1, 3, 2, 2]), {"images": {"z": image}}, "no input named 'z'"),
        (passing([1, 3, 2, 2]), {"images": image}, "must be a dictionary"),
        (
            passing([1, 3, 2, 2]),
            {"images": {"x": image}, "shapes": {"x": (1, 3, 4, 4)}},
            "must have the shape",
        ),
    ]:
        with pytest.raises(rf.InputError, match=complaint):
            rf.compile(proto, "portable", **options)
