import numpy as np
import pytest

from ridgefuse.errors import ModelError
from tests.importer.harness import build, check_text, lower, noise, run

X = noise(4, 5, 3)


def indices(shape, extents, seed=0):
    return np.random.default_rng(seed).integers(-np.array(extents), extents, shape)


def check_both_ways(body, feeds, index, **options):
    """With the indices as an input and as a constant, which are lowered differently."""
    for inputs, constants in (({**feeds, "i": index}, {}), (feeds, {"i": index})):
        check_text(body, inputs, constants, **options)
        assert all(len(stage.inputs) <= 3 for stage in lower(build(body, inputs, constants), {}).stages)


@pytest.mark.parametrize(
    ("node", "shape", "extents"),
    [
        ("Gather<axis=1>", (2, 6), 5),
        ("Gather<axis=-1>", (), 3),
        ("Gather", (0,), 4),
        ("GatherElements<axis=1>", (3, 7, 2), 5),
        ("GatherND", (2, 6, 3), (4, 5, 3)),
        ("GatherND", (2,), (4, 5)),
        ("GatherND<batch_dims=1>", (4, 6, 1), 5),
    ],
)
def test_gathers(node, shape, extents):
    check_both_ways(f"y = {node}(x, i)", {"x": X}, np.asarray(indices(shape, extents)))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_scatters_with_repeated_indices(reduction, dtype):
    def feeds(*shape):
        return {"x": (X * 3).astype(dtype), "u": (noise(*shape) * 3).astype(dtype)}

    node = f'y = ScatterElements<axis=1, reduction="{reduction}">(x, i, u)'
    check_both_ways(node, feeds(3, 7, 2), indices((3, 7, 2), 5))
    node = f'y = ScatterND<reduction="{reduction}">(x, i, u)'
    check_both_ways(node, feeds(2, 6, 3), indices((2, 6, 2), (4, 5)))
    check_both_ways(node, feeds(5, 3), np.array([-1]))


def test_an_integer_mean_rounds_down_and_does_not_wrap():
    feeds = {
        "x": np.array([100, -3, 9], "int8"),
        "i": np.array([0, 0, 1]),
        "u": np.array([100, 101, 0], "int8"),
    }
    model = build('y = ScatterElements<reduction="mean">(x, i, u)', feeds, opset=29)
    assert run(model, feeds)[0].tolist() == [100, -2, 9]


@pytest.mark.parametrize("extent", [1, 4])
@pytest.mark.parametrize(
    "node",
    ["Gather(x, i)", "GatherElements(x, i)", "GatherND(x, i)", "ScatterElements(x, i, u)", "Gather(f, i)"],
)
def test_an_index_out_of_range_is_reported(node, extent):
    for index in (extent, -extent - 1):
        feeds = {"x": noise(extent), "i": np.array([index]), "u": noise(1)}
        model = build(f"s = Shape(x) f = ConstantOfShape(s) [pick] y = {node}", feeds)
        with pytest.raises(ModelError, match=r"'pick'.*out of range"):
            run(model, feeds)


@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_one_hot_leaves_indices_out_of_range_cold(dtype):
    feeds = {"i": np.array([[0, -1], [3, -4]], dtype)}
    constants = {"d": np.array(3), "v": np.array([2, 7], "float32")}
    got = run(build("y = OneHot<axis=1>(i, d, v)", feeds, constants), feeds)[0]
    assert np.argwhere(got == 7).tolist() == [[0, 0, 0], [0, 2, 1]]
    assert np.count_nonzero(got == 2) == 10
