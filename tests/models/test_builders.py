import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from models import builders
from models.catalog import image

SMALL_CNNS = {
    "resnet18": lambda **options: builders.resnet18(32, 8, classes=10, **options),
    "mobilenet_v2": lambda **options: builders.mobilenet_v2(32, 0.25, classes=10, **options),
}


def run(model, inputs):
    onnx.checker.check_model(model, full_check=True)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(["output"], inputs)[0]


def parameter_count(model):
    return sum(np.prod(weight.dims) for weight in model.graph.initializer if "running_" not in weight.name)


@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize("name", SMALL_CNNS)
def test_a_cnns_output_is_moderate_and_depends_on_its_input(name, batch_norm):
    model = SMALL_CNNS[name](batch_norm=batch_norm)
    first, second = (run(model, image(np.random.default_rng(seed), 32)) for seed in (0, 1))
    assert first.shape == (1, 10)
    assert 0.05 < first.std() < 20
    assert np.linalg.norm(first - second) > 0.02 * np.linalg.norm(first)
    assert any(node.op_type == "BatchNormalization" for node in model.graph.node) == batch_norm


@pytest.mark.parametrize(
    ("build", "published"), [(builders.resnet18, 11_689_512), (builders.mobilenet_v2, 3_504_872)]
)
def test_the_defaults_have_as_many_parameters_as_torchvisions_networks(build, published):
    assert parameter_count(build(batch_norm=True)) == published


@pytest.mark.parametrize("name", SMALL_CNNS)
def test_the_seed_decides_the_weights(name):
    build = SMALL_CNNS[name]
    assert build(seed=1) == build(seed=1) != build(seed=2)


def test_the_encoder_takes_open_dimensions_and_ignores_masked_tokens():
    model = builders.encoder("tokens", 16, layers=2, heads=2, vocabulary=50, batch="batch")
    ids = np.random.default_rng(0).integers(0, 50, (2, 7))
    mask = np.ones_like(ids)
    unmasked = run(model, {"input_ids": ids, "attention_mask": mask})
    mask[:, 5:] = 0
    masked = run(model, {"input_ids": ids, "attention_mask": mask})
    cut = run(model, {"input_ids": ids[:, :5], "attention_mask": mask[:, :5]})
    np.testing.assert_allclose(masked[:, :5], cut, atol=1e-5)
    assert not np.allclose(unmasked[:, :5], cut, atol=1e-2)


@pytest.mark.parametrize("options", [{"width": 10, "heads": 4}, {"tokens": 600}])
def test_the_encoder_refuses_sizes_that_do_not_fit(options):
    with pytest.raises(ValueError, match=r"heads|positions"):
        builders.encoder(**options)


def test_the_command_writes_the_model(tmp_path):
    file = tmp_path / "new folder" / "model.onnx"
    command = [sys.executable, "-m", "models.builders", "encoder", "-o", file]
    subprocess.run(command, check=True, cwd=Path(builders.__file__).parents[1])
    assert onnx.load(file) == builders.encoder()
