import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from models import catalog, export
from models.catalog import ZOO, Entry
from models.recipes import RECIPES


def test_every_model_has_a_recipe():
    assert RECIPES.keys() == ZOO.keys()


@pytest.mark.parametrize("name", ZOO)
def test_inputs_follow_the_seed(name):
    first, again, other = (ZOO[name].inputs(seed) for seed in (0, 0, 1))
    assert all(np.array_equal(first[key], again[key]) for key in first)
    assert any(not np.array_equal(first[key], other[key]) for key in first)
    assert all(array.flags.c_contiguous for array in first.values())


@pytest.mark.parametrize(
    ("name", "vocabulary"), [("minilm", 30522), ("distilgpt2", 50257), ("smollm2-step", 49152)]
)
def test_token_ids_are_valid_and_some_are_masked(name, vocabulary):
    inputs = ZOO[name].inputs()
    assert 0 <= inputs["input_ids"].min() <= inputs["input_ids"].max() < vocabulary
    assert set(inputs["attention_mask"].flat) == {0, 1}


def add_model(monkeypatch, folder, op_type):
    """Registers a model that applies `op_type` to its input twice over."""

    def recipe(entry, path):
        x, y = (
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 3, 8, 8]) for name in ("input", "y")
        )
        graph = helper.make_graph([helper.make_node(op_type, ["input", "input"], ["y"])], "g", [x], [y])
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)

    monkeypatch.setattr(catalog, "ZOO_FOLDER", folder)
    monkeypatch.setattr(export, "ZOO_FOLDER", folder)
    monkeypatch.setitem(RECIPES, "tiny", recipe)
    return Entry("tiny", lambda rng: catalog.image(rng, 8))


def test_export_keeps_a_model_whose_output_follows_its_input(monkeypatch, tmp_path):
    export.export(add_model(monkeypatch, tmp_path, "Add"))
    assert [file.name for file in tmp_path.iterdir()] == ["tiny.onnx"]


def test_export_drops_a_model_whose_output_is_constant(monkeypatch, tmp_path):
    with pytest.raises(export.UselessModelError):
        export.export(add_model(monkeypatch, tmp_path, "Div"))
    assert not list(tmp_path.iterdir())
