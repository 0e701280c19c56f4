import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ridgefuse.errors import ModelError
from tests.importer.harness import build, check_text, lower, noise, run

seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)
transforms = st.sampled_from(
    ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
extents = st.tuples(st.integers(2, 9), st.integers(2, 9))


@seeded
@given(
    extents,
    st.tuples(*[st.sampled_from([0.5, 1, 2, 4])] * 2),
    transforms.filter(lambda name: name != "half_pixel_symmetric"),
    st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
)
def test_nearest_matches_onnx_runtime(shape, scales, transform, rounding):
    """The scales are powers of two, at which ONNX Runtime's float32 coordinates hit ties exactly."""
    node = f'y = Resize<coordinate_transformation_mode="{transform}", nearest_mode="{rounding}">(x, , s)'
    check_text(node, {"x": noise(1, 2, *shape)}, {"s": np.float32([1, 1, *scales])})


@seeded
@given(extents, extents, transforms, st.sampled_from(["linear", "cubic"]), st.integers(0, 1), st.booleans())
def test_interpolation_matches_onnx_runtime(shape, sizes, transform, mode, antialias, by_scale):
    exclude = int(antialias or (mode == "cubic" and by_scale))
    attributes = (
        f'mode="{mode}", coordinate_transformation_mode="{transform}", antialias={antialias}, '
        f"exclude_outside={exclude}, cubic_coeff_a=-0.5"
    )
    if by_scale and all(old != new for old, new in zip(shape, sizes, strict=True)):
        operands, size = "x, , s", np.float32([1, 1, *((np.array(sizes) + 0.3) / shape)])
    else:
        operands, size = "x, , , s", np.int64([1, 2, *sizes])
    check_text(f"y = Resize<{attributes}>({operands})", {"x": noise(1, 2, *shape)}, {"s": size}, atol=1e-4)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("node", "opset", "scales"),
    [("Upsample", 9, [1.5, 3]), ("Resize", 10, [2, 2.5]), ("Resize", 10, [0.6, 0.4])],
)
def test_old_opsets(node, opset, scales, mode):
    constants = {"s": np.float32([1, 1, *scales])}
    check_text(f'y = {node}<mode="{mode}">(x, s)', {"x": noise(1, 2, 5, 10)}, constants, opset=opset)


def test_upsample_takes_an_attribute_at_opset_7():
    check_text("y = Upsample<scales=[1.0, 1.0, 2.0, 3.0]>(x)", {"x": noise(1, 2, 3, 3)}, opset=7)


@pytest.mark.parametrize(("rounding", "middle"), [("round_prefer_floor", 6), ("round_prefer_ceil", 7)])
def test_a_tie_is_exact_where_the_scale_is_not(rounding, middle):
    """From 14 to 9, output 4 lies at 4.5 * 14 / 9 - 0.5 = 6.5."""
    feeds = {"x": np.arange(14, dtype="float32")}
    model = build(f'y = Resize<nearest_mode="{rounding}">(x, , , s)', feeds, {"s": np.int64([9])})
    assert run(model, feeds)[0][4] == middle


def test_nearest_clamps_before_the_first_element():
    feeds = {"x": np.float32([1, 2, 3])}
    model = build('y = Resize<nearest_mode="floor">(x, , s)', feeds, {"s": np.float32([2])})
    assert run(model, feeds)[0].tolist() == [1, 1, 1, 2, 2, 3]


def test_doubling_is_one_stage_without_tables():
    feeds = {"x": noise(1, 3, 5, 7)}
    (stage,) = lower(build("y = Resize(x, , s)", feeds, {"s": np.float32([1, 1, 2, 2])}), feeds).stages
    assert str(stage.body) == "x[0, i1, (i2 / 2), (i3 / 2)]"


@pytest.mark.parametrize("scales", [[0, 1], [np.nan, 1], [2], [1e30, 1]])
def test_bad_scales_are_refused(scales):
    feeds = {"x": noise(2, 2)}
    with pytest.raises(ModelError):
        lower(build("y = Resize(x, , s)", feeds, {"s": np.float32(scales)}), feeds)


@pytest.mark.parametrize("align", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample_far_outside_the_image(mode, padding, align):
    node = f'y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={align}>(x, g)'
    check_text(node, {"x": noise(2, 3, 4, 5), "g": 2 * noise(2, 6, 7, 2)}, atol=1e-4)
