import numpy as np
import pytest

from ridgefuse.errors import ModelError
from tests.importer.harness import assert_same, build, check_text, noise, run


@pytest.mark.parametrize(
    ("left", "right"),
    [((3,), (3,)), ((3,), (2, 3, 4)), ((2, 4, 3), (3,)), ((2, 1, 4, 3), (5, 3, 2)), ((4, 0), (0, 4))],
)
def test_matmul_is_numpy_s(left, right):
    feeds = {"a": noise(*left), "b": noise(*right, seed=1)}
    assert_same(run(build("y = MatMul(a, b)", feeds), feeds), [np.asarray(feeds["a"] @ feeds["b"])])


def test_float16_is_summed_in_float32():
    feeds = {"a": np.ones((1, 4096), "float16"), "b": np.ones((4096, 1), "float16")}
    assert_same(run(build("y = MatMul(a, b)", feeds), feeds), [np.float16([[4096]])])


@pytest.mark.parametrize("bias", [(), (5,), (3, 1), (3, 5)])
def test_gemm_with_every_attribute(bias):
    feeds = {"a": noise(4, 3), "b": noise(5, 4), "c": noise(*bias)}
    check_text("y = Gemm<alpha=0.5, beta=-2.0, transA=1, transB=1>(a, b, c)", feeds)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ii", [(3, 3)]),
        ("ba", [(2, 3)]),
        ("aB", [(2, 3)]),
        ("...ii->...i", [(2, 3, 3)]),
        ("i,j", [(2,), (3,)]),
        ("...ij, ...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ij,ij->i", [(2, 1), (2, 3)]),
        ("ab,bc,cd,a->d", [(2, 3), (3, 4), (4, 5), (2,)]),
        (",i->i", [(), (3,)]),
    ],
)
def test_einsum_is_numpy_s(equation, shapes):
    feeds = {f"x{n}": noise(*shape, seed=n) for n, shape in enumerate(shapes)}
    model = build(f'y = Einsum<equation="{equation}">({", ".join(feeds)})', feeds)
    assert_same(run(model, feeds), [np.asarray(np.einsum(equation, *feeds.values()))])


@pytest.mark.parametrize(
    "node",
    [
        "MatMul(a, a)",
        "Gemm(a, a)",
        "Gemm<transB=1>(a, a, a)",
        'Einsum<equation="ij,jk">(a, a)',
        'Einsum<equation="ii">(a)',
        'Einsum<equation="ij->k">(a)',
        'Einsum<equation="i1">(a)',
    ],
)
def test_what_does_not_fit_is_refused(node):
    feeds = {"a": noise(2, 3)}
    with pytest.raises(ModelError):
        run(build(f"y = {node}", feeds), feeds)
