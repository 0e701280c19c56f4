import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ridgefuse.errors import ModelError
from ridgefuse.ir.expr import Read
from tests.importer.harness import build, check_text, lower, noise, run

quick = settings(max_examples=60, deadline=None, derandomize=True)
X = noise(2, 8, 4, 6)
bounds = st.integers(-7, 7) | st.sampled_from([-(2**63), 2**63 - 1])


def result(body, feeds, constants=None, opset=21):
    return run(build(body, feeds, constants, opset=opset), feeds)[0]


@pytest.mark.parametrize(
    ("node", "numbers", "opset"),
    [
        ("Reshape(x, s)", [0, -1, 3, 4], 21),
        ("Flatten<axis=-1>(x)", [], 21),
        ("Transpose<perm=[2, 0, 3, 1]>(x)", [], 21),
        ("Unsqueeze(x, s)", [-1, 0], 21),
        ("Unsqueeze<axes=[4, 1]>(x)", [], 7),
        ("Expand(x, s)", [3, 1, 1, 4, 1], 21),
        ("Tile(x, s)", [1, 2, 3, 1], 21),
        ("Slice<starts=[1], ends=[-1], axes=[3]>(x)", [], 9),
        ("Gather<axis=1>(x, s)", [[7, 5, 3], [-2, 4, 2]], 21),
        ('DepthToSpace<blocksize=2, mode="CRD">(x)', [], 21),
        ("DepthToSpace<blocksize=2>(x)", [], 7),
        ("SpaceToDepth<blocksize=2>(x)", [], 21),
    ],
)
def test_a_view_is_one_bare_read(node, numbers, opset):
    constants = {"s": np.array(numbers, "int64")}
    check_text(f"y = {node}", {"x": X}, constants, opset=opset)
    (stage,) = lower(build(f"y = {node}", {"x": X}, constants, opset=opset), {}).stages
    assert isinstance(stage.body, Read)
    assert len(stage.inputs) == 1


@quick
@given(st.integers(0, 5), bounds, bounds, bounds.filter(bool))
def test_slice_clamps_as_the_specification_says(extent, start, end, step):
    x = noise(extent)
    got = result("y = Slice(x, a, b, , c)", {"x": x}, {"a": [start], "b": [end], "c": [step]})
    # Python lets a backward start fall off the front, where ONNX holds it at the first element.
    assert np.array_equal(got, x[max(start, -extent) : end : step])


@quick
@given(
    st.sampled_from(["constant", "edge", "reflect", "wrap"]),
    st.tuples(st.integers(3, 5), st.integers(3, 4)),
    st.lists(st.integers(-1, 9), min_size=4, max_size=4),
)
def test_pad_crops_and_then_continues(mode, shape, pads):
    x, amounts = noise(*shape), np.reshape(pads, (2, 2)).T
    kept = x[tuple(slice(max(-a, 0), n + min(b, 0)) for n, (a, b) in zip(shape, amounts, strict=True))]
    got = result(f'y = Pad<mode="{mode}">(x, p)', {"x": x}, {"p": pads})
    assert np.array_equal(got, np.pad(kept, np.maximum(amounts, 0), mode))


def test_pad_at_opset_7_and_of_an_empty_tensor():
    check_text("y = Pad<pads=[1, 0, 0, 2], value=1.5>(x)", {"x": noise(2, 3)}, opset=7)
    check_text("y = Pad(x, p, v)", {"x": noise(0, 3), "v": noise()}, {"p": [1, 0, 1, 1]})


@pytest.mark.parametrize("count", [1, 2, 9, 1500])
def test_concat_of_any_length(count):
    feeds = {f"x{n}": noise(2, (n + 1) % 3, seed=n) for n in range(count)}
    got = result(f"y = Concat<axis=-1>({', '.join(feeds)})", feeds)
    assert np.array_equal(got, np.concatenate(list(feeds.values()), axis=1))


def test_split_at_each_opset():
    check_text("a, b = Split<axis=1, split=[3, 5]>(x)", {"x": X}, outputs="a b", opset=7)
    check_text("a, b = Split<axis=1>(x, s)", {"x": X}, {"s": [0, 8]}, "a b", opset=13)
    check_text("a, b, c = Split<axis=1, num_outputs=3>(x)", {"x": X}, outputs="a b c")
    with pytest.raises(ModelError, match="cannot be split"):
        lower(build("a, b, y = Split<axis=1>(x)", {"x": X}, opset=13), {})


@pytest.mark.parametrize("upper", [0, 1])
@pytest.mark.parametrize("k", [-20, -4, -3, 0, 2, 5, 6, 20])
def test_trilu_with_a_constant_or_computed_diagonal(upper, k):
    check_text(f"y = Trilu<upper={upper}>(x, k)", {"x": X}, {"k": np.array(k)})
    check_text(f"y = Trilu<upper={upper}>(x, k)", {"x": X, "k": np.array(k)})


@pytest.mark.parametrize("numbers", [(10, 3, -3), (2, 1, 1), (0.5, 2.0, 0.4), (0, 5000, 3)])
def test_range(numbers):
    dtype = "float32" if isinstance(numbers[0], float) else "int64"
    check_text("y = Range(a, b, c)", {}, dict(zip("abc", np.array(numbers, dtype), strict=True)))


def test_reshape_of_an_empty_tensor():
    assert result("y = Reshape(x, s)", {"x": noise(0, 6)}, {"s": [0, -1, 2]}).shape == (0, 3, 2)
    assert result("y = Reshape(x, s)", {"x": noise(2, 0)}, {"s": [-1, 4]}).shape == (0, 4)
