import numpy as np
import pytest

from ridgefuse.errors import ModelError
from tests.importer.harness import assert_same, build, check_text, noise, run


@pytest.mark.parametrize("opset", [7, 11, 13])
@pytest.mark.parametrize("attributes", ["", "<axis=0>", "<axis=1>"])
@pytest.mark.parametrize("name", ["Softmax", "LogSoftmax", "Hardmax"])
def test_the_softmax_family_flattens_before_opset_13(name, attributes, opset):
    check_text(f"y = {name}{attributes}(x)", {"x": noise(2, 3, 4)}, opset=opset)


def test_softmax_of_a_row_that_is_all_masked():
    feeds = {"x": np.full((1, 2), np.finfo("float32").min)}
    assert run(build("y = Softmax(x)", feeds), feeds)[0].tolist() == [[0.5, 0.5]]


def test_layer_norm_with_a_large_mean():
    feeds = {"x": np.float32([[40000, 40001, 40002, 40003]])}
    model = build("y = LayerNormalization(x, w)", feeds, {"w": np.ones(4, "float32")})
    assert_same(run(model, feeds), [np.float32([[-1.341635, -0.447212, 0.447212, 1.341635]])])


def test_float16_squares_do_not_overflow():
    feeds = {"x": np.float16([[-1000, 1000]]), "w": np.float16([1, 2])}
    for name in ("LayerNormalization", "RMSNormalization"):
        assert_same(run(build(f"y = {name}(x, w)", feeds, opset=23), feeds), [np.float16([[-1, 2]])])


def test_batch_norm_may_have_parameters_for_every_element_at_opset_7():
    constants = {name: np.abs(noise(3, 4, seed=seed)) for seed, name in enumerate("sbmv")}
    check_text("y = BatchNormalization<spatial=0>(x, s, b, m, v)", {"x": noise(2, 3, 4)}, constants, opset=7)


@pytest.mark.parametrize(("opset", "parameters"), [(18, 2), (21, 6)])
def test_group_norm_scales_groups_and_later_channels(opset, parameters):
    feeds = {"x": noise(2, 6, 5), "s": noise(parameters), "b": noise(parameters, seed=1)}
    groups = feeds["x"].reshape(2, 2, -1)
    unit = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    want = unit.reshape(2, parameters, -1) * feeds["s"][:, None] + feeds["b"][:, None]
    model = build("y = GroupNormalization<num_groups=2>(x, s, b)", feeds, opset=opset)
    assert_same(run(model, feeds), [want.reshape(2, 6, 5)])


def test_an_even_lrn_window_reaches_further_forwards():
    feeds = {"x": np.float32([[[1], [2], [3]]])}
    model = build("y = LRN<size=2, alpha=2.0, beta=1.0, bias=0.0>(x)", feeds)
    assert_same(run(model, feeds), [np.float32([[[1 / 5], [2 / 13], [3 / 9]]])])


def test_a_zero_vector_stays_zero():
    feeds = {"x": np.float32([[0, 0], [3, 4]])}
    assert_same(run(build("y = LpNormalization(x)", feeds), feeds), [np.float32([[0, 0], [0.6, 0.8]])])


@pytest.mark.parametrize(
    "node",
    [
        "LayerNormalization(x, p)",
        "InstanceNormalization(x, p, p)",
        "BatchNormalization(x, p, p, p, p)",
        "GroupNormalization<num_groups=2>(x, p, p)",
        "Softmax<axis=3>(x)",
    ],
)
def test_what_does_not_fit_is_refused(node):
    feeds = {"x": noise(2, 3, 4), "p": noise(5)}
    with pytest.raises(ModelError):
        run(build(f"y = {node}", feeds), feeds)
