import numpy as np
import pytest
from onnx import TensorProto

from ridgefuse.engine.source import Source
from ridgefuse.errors import InputError, ModelError
from ridgefuse.ir.manifest import Port
from ridgefuse.measure.inputs import valid_inputs
from tests.api.tiny import WEIGHTS, model, node
from tests.interpreter import interpret

IDS = ("int64", [2, 32])


def made(nodes, inputs, output="float32", given=None, seed=0, **weights):
    graph = Source.read(model(nodes, inputs, {"y": (output, None)}, **weights)).whole.graph

    def run(arrays):
        try:
            interpret(graph, arrays)
        except ModelError as fault:
            raise InputError(str(fault)) from None

    ports = [Port(tensor.name, tensor.dtype, tensor.shape, 0) for tensor in graph.inputs]
    return valid_inputs(ports, graph, given or {}, run, seed)


def test_indices_cover_the_shortest_axis_that_they_reach_whatever_their_name():
    nodes = [
        node("Transpose", "mask", "t"),
        node("Cast", "t", "i", to=TensorProto.INT32),
        node("Gather", "long i", "a"),
        node("Gather", "short i", "b"),
        node("Add", "a b", "y"),
    ]
    arrays = made(nodes, {"mask": IDS}, long=WEIGHTS, short=WEIGHTS[:3])
    assert set(arrays["mask"].flat) == {0, 1, 2}


def test_a_scaled_index_stays_in_range():
    nodes = [node("Mul", "ids two", "i"), node("Gather", "table i", "y")]
    assert set(made(nodes, {"ids": IDS}, two=2, table=WEIGHTS)["ids"].flat) == {0, 1, 2, 3}


def test_a_mask_is_mostly_ones_even_where_positions_are_summed_from_it():
    nodes = [
        node("CumSum", "m one", "at"),
        node("Gather", "table at", "p"),
        node("Cast", "m", "f", to=TensorProto.FLOAT),
        node("Mul", "p f", "y"),
    ]
    mask = made(nodes, {"m": IDS}, one=1, table=WEIGHTS.reshape(-1))["m"]
    assert mask[:, :28].all() and not mask[:, 28:].any()


def test_no_divisor_is_zero():
    arrays = made([node("Div", "a b", "y")], {"a": IDS, "b": IDS}, "int64")
    assert arrays["b"].all() and len(set(arrays["b"].flat)) > 1


def test_inputs_are_seeded_and_given_ones_are_kept():
    floats, nodes = {"a": ("float32", [5]), "b": ("float32", [])}, [node("Add", "a b", "y")]
    first, again, other = (made(nodes, floats, seed=seed)["a"].tolist() for seed in (0, 0, 1))
    assert first == again != other
    assert made(nodes, floats, given={"b": np.float32(3)})["b"] == 3


def test_where_nothing_is_valid_inputs_are_asked_for():
    nodes = [node("Add", "ids far", "i"), node("Gather", "table i", "y")]
    with pytest.raises(InputError, match="--input ids="):
        made(nodes, {"ids": IDS}, far=100, table=WEIGHTS)
