import numpy as np
import pytest

from ridgefuse.errors import ModelError
from ridgefuse.ir.constants import computed, literal
from ridgefuse.ir.evaluate import evaluate
from ridgefuse.ir.expr import Tensor, const, guard, op, reduce
from ridgefuse.ir.stage import define
from ridgefuse.ir.text import expression_text

X = Tensor("x", (4, 4), "float32")
VALUES = np.arange(16, dtype="float32").reshape(4, 4)


def test_equal_reductions_are_one_node():
    assert reduce("add", [4], lambda k: X[0, k]) is reduce("add", [4], lambda other: X[0, other])


def test_zeros_of_either_sign_are_different_constants():
    assert const(0.0, "float32") is not const(-0.0, "float32")


def test_inlining_a_reduction_into_another_captures_no_variable():
    square = define("s", (4, 4), lambda i, j: reduce("add", [4], lambda k: X[i, k] * X[k, j]))
    cube = define("c", (4, 4), lambda i, j: reduce("add", [4], lambda k: square.at([i, k]) * X[k, j]))
    np.testing.assert_array_equal(evaluate(cube, {X: VALUES}), VALUES @ VALUES @ VALUES)


def test_a_fault_counts_only_on_the_side_of_a_guard_that_is_taken():
    n = Tensor("n", (3,), "int32")
    divisors = {n: np.int32([1, 2, 0])}
    assert evaluate(define("y", (3,), lambda i: guard(i, 2, 6 / n[i], 9)), divisors).tolist() == [6, 3, 9]
    with pytest.raises(ModelError, match="divided by zero"):
        evaluate(define("y", (3,), lambda i: guard(i - 1, 2, 6 / n[i], 9)), divisors)


def test_a_shared_value_is_written_once():
    shared = op("exp", X[0, 1])
    assert expression_text([shared * shared]) == "mul(%0, %0) where %0 = exp(x[0, 1])"


def test_a_constant_is_keyed_by_its_recipe_and_not_by_its_names():
    def key(name, values, scale):
        tensor = Tensor(name, (4, 4), "float32")
        return computed(define(name, (4,), lambda i: tensor[i, i] * scale), {tensor: literal(values)}).key

    assert key("a", VALUES, 2) == key("b", VALUES, 2)
    assert len({key("a", VALUES, 2), key("a", VALUES, 3), key("a", VALUES + 1, 2)}) == 3
