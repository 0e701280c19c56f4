import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from ridgefuse.errors import ModelError
from tests.importer.harness import assert_same, build, check_text, noise, run

BOXES = np.array([[1, 2, 9, 7], [-3, -4, 20, 15], [5, 5, 5, 5], [8, 6, 3, 2], [0, 0, 13, 10]], "float32")


@pytest.mark.parametrize(
    ("attributes", "blocks"),
    [
        ("strides=[1,1]", 5 * 7),
        ("strides=[2,3]", 3 * 3),
        ("strides=[2,1], pads=[1,0,2,1]", 4 * 8),
        ("strides=[2,2], dilations=[2,3], pads=[1,1,0,0]", 2 * 3),
    ],
)
def test_col2im(attributes, blocks):
    constants = {"image": [7, 8], "block": [3, 2]}
    check_text(f"y = Col2Im<{attributes}>(x, image, block)", {"x": noise(2, 12, blocks)}, constants)


@pytest.mark.parametrize("extra", ["", ", b", ", b, m"])
def test_deform_conv(extra):
    feeds = {"x": noise(2, 4, 5, 6), "o": 2 * noise(2, 24, 3, 4), "m": noise(2, 12, 3, 4)}
    body = "y = DeformConv<group=2, offset_group=2, strides=[2,1], dilations=[1,2], pads=[1,0,1,0]>"
    model = build(f"{body}(x, w, o{extra})", feeds, {"w": noise(6, 2, 3, 2), "b": noise(6)})
    assert_same(run(model, feeds), ReferenceEvaluator(model).run(None, feeds))


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("opset", [10, 16])
@pytest.mark.parametrize("constant", [False, True])
def test_roi_align(mode, ratio, opset, constant):
    attributes = f'mode="{mode}", sampling_ratio={ratio}, output_height=2, output_width=3, spatial_scale=0.9'
    feeds, boxes = {"x": noise(2, 3, 10, 13), "n": np.array([0, 1, 1, 0, 1])}, {"r": BOXES}
    feeds, constants = (feeds, boxes) if constant else (feeds | boxes, {})
    check_text(f"y = RoiAlign<{attributes}>(x, r, n)", feeds, constants, opset=opset)


@pytest.mark.parametrize(("size", "image", "words"), [(30, 0, "twice its image"), (5, 1, "out of range")])
def test_a_region_that_cannot_be_pooled_is_an_error(size, image, words):
    feeds = {"x": noise(1, 1, 8, 8), "r": np.float32([[0, 0, size, size]]), "n": np.array([image])}
    with pytest.raises(ModelError, match=words):
        run(build("y = RoiAlign(x, r, n)", feeds), feeds)
