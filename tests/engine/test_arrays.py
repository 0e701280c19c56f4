import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ridgefuse.engine.arrays import named_arrays
from ridgefuse.errors import InputError
from ridgefuse.importer import InputSpec

PAIR = [InputSpec("a", "float32", (2,)), InputSpec("b", "int64", (2,))]


def converted(dtype, value):
    return named_arrays([InputSpec("x", dtype, (None,))], {"x": value})["x"]


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float32", np.array([0.5, np.inf])),
        ("float32", np.arange(6, dtype=">f4")[::-2]),
        ("float32", [1, 2]),
        ("int32", np.array([-5, 7])),
        ("int64", np.array([200], np.uint8)),
        ("int64", []),
        ("bool", [1, 0]),
    ],
)
def test_what_loses_nothing_is_converted(dtype, value):
    array = converted(dtype, value)
    assert array.dtype == dtype and np.array_equal(array, value)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float32", np.array([1e300])),
        ("float16", np.array([1e6], np.float32)),
        ("float32", np.array([1], np.uint8)),
        ("float32", np.array([1j])),
        ("float32", ["1"]),
        ("float32", None),
        ("float32", [[1], [1, 2]]),
        ("int64", np.array([1.0])),
        ("int64", [1 << 70]),
        ("int64", np.array([1 << 63], np.uint64)),
        ("bool", [2]),
    ],
)
def test_the_rest_is_refused_by_name(dtype, value):
    with pytest.raises(InputError, match="input 'x'"):
        converted(dtype, value)


@given(st.integers(-400, 400), st.sampled_from(["int8", "uint8"]))
def test_an_integer_is_kept_exactly_or_refused(value, dtype):
    if np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
        assert converted(dtype, np.array([value])).tolist() == [value]
    else:
        with pytest.raises(InputError, match=str(value)):
            converted(dtype, np.array([value]))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"a": [1]}, "input 'b'"),
        ({"a": [1], "b": [1], "c": [1]}, "no input named 'c'"),
        (np.ones(2), "by name"),
    ],
)
def test_names_must_match(inputs, message):
    with pytest.raises(InputError, match=message):
        named_arrays(PAIR, inputs)


def test_inputs_may_come_in_order_or_bare():
    assert named_arrays(PAIR, [[1, 2], [3, 4]])["b"].tolist() == [3, 4]
    row, specs = np.ones((1, 2), np.float32), [InputSpec("x", "float32", (1, 2))]
    for form in (row, [row], [row[0]], row.tolist()):
        assert named_arrays(specs, form)["x"].shape == (1, 2)
