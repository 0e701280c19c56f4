import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ridgefuse.errors import ModelError
from ridgefuse.ir.expr import Reduce
from tests.importer.harness import build, check_text, lower, noise, run

seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def integers(data, low, high, count):
    return data.draw(st.lists(st.integers(low, high), min_size=count, max_size=count))


@seeded
@given(st.data(), st.integers(1, 3), st.sampled_from(["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
def test_conv_matches_onnx_runtime(data, rank, auto_pad):
    batch, group, inputs, outputs = integers(data, 1, 3, 4)
    kernel, strides = integers(data, 1, 3, rank), integers(data, 1, 2, rank)
    # ONNX Runtime takes no dilation beside automatic padding.
    dilations = integers(data, 1, 1 if "SAME" in auto_pad else 2, rank)
    padding = f"pads={integers(data, 0, 3, 2 * rank)}" if auto_pad == "NOTSET" else f'auto_pad="{auto_pad}"'
    check_text(
        f"y = Conv<group={group}, strides={strides}, dilations={dilations}, {padding}>(x, w, b)",
        {"x": noise(batch, group * inputs, *integers(data, 5, 8, rank))},
        {"w": noise(group * outputs, inputs, *kernel), "b": noise(group * outputs)},
    )


@seeded
@given(st.data(), st.integers(1, 3), st.sampled_from(["pads", "output_shape", "SAME_UPPER", "SAME_LOWER"]))
def test_conv_transpose_matches_onnx_runtime(data, rank, sizing):
    group, inputs, outputs = integers(data, 1, 3, 3)
    extents, kernel, strides, dilations = (integers(data, 1, 4, rank) for _ in range(4))
    extra = [data.draw(st.integers(0, stride - 1)) for stride in strides]
    full = (np.array(extents) - 1) * strides + (np.array(kernel) - 1) * dilations + 1 + extra
    pads = integers(data, 0, 2, 2 * rank)
    cut = full - pads[:rank] - pads[rank:]
    if sizing.startswith("SAME"):
        assume(all(full >= np.array(extents) * strides))
        size = f'auto_pad="{sizing}"'
    else:
        assume(cut.min() > 0)
        size = f"pads={pads}" if sizing == "pads" else f"output_shape={cut.tolist()}"
        assume(sizing == "pads" or all((cut + 2 * np.array(strides) - 1) // strides > extents))
    attributes = f"group={group}, strides={strides}, dilations={dilations}, output_padding={extra}, {size}"
    check_text(
        f"y = ConvTranspose<{attributes}>(x, w, b)",
        {"x": noise(2, group * inputs, *extents)},
        {"w": noise(group * inputs, outputs, *kernel), "b": noise(group * outputs)},
    )


def test_same_padding_counts_the_dilation():
    feeds = {"x": np.float32([[[1, 2, 3, 4]]]), "w": np.float32([[[1, 10]]])}
    model = build('y = Conv<auto_pad="SAME_UPPER", dilations=[3]>(x, w)', feeds)
    assert run(model, feeds)[0].tolist() == [[[30, 41, 2, 3]]]


def test_conv_transpose_reduces_only_over_the_taps_of_its_phase():
    feeds = {"x": noise(1, 5, 4, 4), "w": noise(5, 3, 4, 4)}
    (stage,) = lower(build("y = ConvTranspose<strides=[2,2]>(x, w)", feeds), feeds).stages
    assert isinstance(stage.body, Reduce)
    assert [var.extent for var in stage.body.over] == [5, 2, 2]


def test_an_infinite_input_reaches_only_its_own_outputs():
    feeds = {"x": np.float32([[[np.inf, 1]]]), "w": np.float32([[[1, 2, 3]]])}
    (y,) = run(build("y = ConvTranspose<strides=[2]>(x, w)", feeds), feeds)
    assert y.tolist() == [[[np.inf, np.inf, np.inf, 2, 3]]]


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Conv<group=2>(x, w)", "group=2"),
        ("Conv<strides=[0,1]>(x, w)", "strides"),
        ("Conv<pads=[1,1]>(x, w)", "pads"),
        ("Conv<kernel_shape=[2,2]>(x, w)", "kernel_shape"),
        ("Conv<dilations=[4,4]>(x, w)", "does not fit"),
        ("Conv(x, w, w)", "bias"),
        ("ConvTranspose<pads=[9,9,9,9]>(x, w)", "leave nothing"),
    ],
)
def test_what_does_not_fit_is_refused(node, message):
    feeds = {"x": noise(1, 4, 5, 5), "w": noise(4, 4, 3, 3)}
    with pytest.raises(ModelError, match=message):
        lower(build(f"y = {node}", feeds), feeds)
