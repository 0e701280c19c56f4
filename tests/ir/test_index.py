"""Index algebra beside the same arithmetic on numpy's integers."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ridgefuse.ir.evaluate import evaluate_index
from ridgefuse.ir.expr import substitute
from ridgefuse.ir.index import Div, Mod, Var, constant, flatten, unflatten
from ridgefuse.ir.node import walk

VARIABLES = A, B, C = Var("a", 12), Var("b", 4), Var("c", 7)
GRID = dict(zip(VARIABLES, np.indices([var.extent for var in VARIABLES]), strict=True))
_DIVISORS = st.sampled_from([1, 2, 3, 4, 6, 8, 12, 28])

# Each is a function of the three variables, which works on indices and on arrays alike.
FORMULAS = st.recursive(
    st.integers(0, 2).map(lambda place: lambda *xs: xs[place]),
    lambda inner: st.one_of(
        st.builds(lambda f, g: lambda *xs: f(*xs) + g(*xs), inner, inner),
        st.builds(lambda f, n: lambda *xs: f(*xs) + n, inner, st.integers(-20, 20)),
        st.builds(lambda f, n: lambda *xs: f(*xs) * n, inner, st.integers(-8, 12)),
        st.builds(lambda f, n: lambda *xs: f(*xs) // n, inner, _DIVISORS),
        st.builds(lambda f, n: lambda *xs: f(*xs) % n, inner, _DIVISORS),
    ),
    max_leaves=12,
)


def index_of(formula):
    return formula(*(var.index for var in VARIABLES))


@given(FORMULAS)
def test_normal_form_keeps_the_value_within_its_bounds(formula):
    index, want = index_of(formula), formula(*GRID.values())
    assert np.all(evaluate_index(index, GRID) == want)
    assert index.low <= want.min() and want.max() <= index.high


@given(FORMULAS)
def test_no_numerator_can_be_negative(formula):
    assert all(node.numerator.low >= 0 for node in walk([index_of(formula)]) if isinstance(node, Div | Mod))


@given(FORMULAS, FORMULAS)
def test_substitution_is_composition(outer, inner):
    index = substitute(index_of(outer), {A: index_of(inner) % A.extent})
    want = outer(inner(*GRID.values()) % A.extent, GRID[B], GRID[C])
    assert np.all(evaluate_index(index, GRID) == want)


@given(st.lists(st.integers(1, 6), max_size=5))
def test_flattening_undoes_unflattening(shape):
    position = Var("p", math.prod(shape)).index
    assert flatten(unflatten(position, shape), shape) is position


def test_known_bounds_erase_divisions():
    position = 4 * A.index + B.index
    assert (position // 4, position % 4, B.index // 4) == (A.index, B.index, constant(0))


def test_text():
    assert str((3 * A.index - C.index + 6) // 5 - 2) == "((3*a - 1*c + 6) / 5) - 2"
