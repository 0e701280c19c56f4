import sys

import numpy as np
import onnx
import pytest
from onnx import helper

from ridgefuse.cli import verdict
from ridgefuse.engine.assemble import Assembler
from ridgefuse.engine.planned import plan_model
from ridgefuse.engine.source import Source
from ridgefuse.errors import InputError
from ridgefuse.measure.verify.kernels import agree, verify
from ridgefuse.measure.verify.reference import Session, require_runtime
from ridgefuse.passes.options import Options
from ridgefuse.target.store import generic_target
from tests.api.tiny import WEIGHTS, embedding, model, node

ROWS = ("float32", [16, 8])
LAYERS = {f"w{n}": np.roll(WEIGHTS, n, axis=0) for n in range(3)}


def layers():
    nodes = [node("MatMul", "x w0", "a"), node("Tanh", "a", "b"), node("MatMul", "b w1", "c")]
    return model(
        [*nodes, node("Tanh", "c", "d"), node("MatMul", "d w2", "y")], {"x": ROWS}, {"y": ROWS}, **LAYERS
    )


def quantised():
    nodes = [node("MatMul", "x w0", "a"), node("QuantizeLinear", "a scale zero", "q")]
    nodes += [node("DequantizeLinear", "q scale zero", "d"), node("MatMul", "d w1", "y")]
    return model(nodes, {"x": ROWS}, {"y": ROWS}, scale=np.float32(0.1), zero=np.int8(0), **LAYERS)


def joined():
    nodes = [node("MatMul", "x w0", "a"), node("MatMul", "x w1", "b"), node("Concat", "a b", "y", axis=0)]
    return model(nodes, {"x": ROWS}, {"y": ("float32", [32, 8])}, **LAYERS)


def branching():
    """As in a merged decoder, the branches' values have the name of the If's own."""
    branch = helper.make_graph([node("MatMul", "a w1", "y")], "branch", [], [onnx.ValueInfoProto(name="y")])
    nodes = [node("MatMul", "x w0", "a"), node("If", "on", "y", then_branch=branch, else_branch=branch)]
    return model(nodes, {"x": ROWS}, {"y": ROWS}, on=True, **LAYERS)


def planned(device, proto, **options):
    return plan_model(Source.read(proto), generic_target(device.info), Options(**options))


def spoil(monkeypatch, plan, node_name):
    """Make the weights of a node's kernel 5% too large, and return that kernel's name."""
    kernel = next(kernel for kernel in plan.prediction.kernels if node_name in kernel.nodes)
    assembler: Assembler = plan.assembly.assembler
    dispatch = next(dispatch for dispatch in assembler.dispatches if dispatch.name == kernel.name)
    number = next(binding.buffer for binding in dispatch.bindings if binding.buffer in assembler.packed)
    wrong = assembler.packed[number].value().view(np.float32) * np.float32(1.05)
    monkeypatch.setitem(assembler.packed, number, type("Wrong", (), {"value": staticmethod(lambda: wrong)}))
    assembler.buffers[number] = type(assembler.buffers[number])("constant", assembler.buffers[number].bytes)
    return kernel.name


@pytest.mark.device
@pytest.mark.parametrize("proto", [layers, quantised, joined, embedding, branching])
def test_a_right_plan_passes(device, proto):
    result = verify(device, planned(device, proto()), {})
    assert result.ok and result.first_difference is None and result.worst_error < 1e-4


@pytest.mark.device
@pytest.mark.parametrize(
    ("proto", "culprit"), [(layers, "C"), (quantised, "A"), (quantised, "Y"), (joined, "A"), (joined, "B")]
)
def test_a_wrong_kernel_is_named(device, monkeypatch, proto, culprit):
    plan = planned(device, proto())
    name = spoil(monkeypatch, plan, culprit)
    result = verify(device, plan, {})
    assert not result.ok
    assert result.first_difference.kernel == name and culprit in result.first_difference.nodes


@pytest.mark.device
def test_the_first_kernel_to_overflow_in_fp16_is_named(device):
    nodes = [node("MatMul", "x w", "a"), node("MatMul", "a w", "b"), node("MatMul", "b w", "y")]
    tall = ("float32", [512, 8])  # small tensors stay in float32
    proto = model(nodes, {"x": tall}, {"y": tall}, w=WEIGHTS * 300)
    result = verify(device, planned(device, proto, precision="fp16", fusion="none"), {})
    assert result.first_difference.overflow and result.first_difference.nodes == ("B",)
    assert not result.ok and "overflows the range of fp16" in verdict.failures(result)[0]
    assert verdict.to_json(result)["outputs"] == [
        {"name": "y", "error": None, "tolerance": 2e-2, "ok": False}
    ]


@pytest.mark.device
def test_external_weights_reach_the_reference(device, tmp_path):
    onnx.save(layers(), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert verify(device, planned(device, tmp_path / "m.onnx"), {}).ok


def test_a_few_flips_are_excused_only_where_a_kernel_rounds():
    levels = np.random.default_rng(0).integers(-100, 100, 1000)
    flipped, far, biased = levels.copy(), levels.copy(), levels + 1
    flipped[:3] += 1
    far[0] += 90
    for scale in (1, np.float32(0.1)):
        assert agree(flipped * scale, levels * scale, 1e-4, rounds=True)
        assert not agree(flipped * scale, levels * scale, 1e-4, rounds=False)
        assert not agree(far * scale, levels * scale, 1e-4, rounds=True)
        assert not agree(biased * scale, levels * scale, 1e-4, rounds=True)
        assert not agree(biased * scale, levels * scale, 1e-4, rounds=2)
    skipped = levels + 2 * (np.arange(levels.size) == 0).astype(levels.dtype)
    assert agree(skipped, levels, 1e-4, rounds=2) and not agree(skipped, levels, 1e-4, rounds=1)


def test_values_that_are_huge_or_not_finite_must_match_and_hide_nothing():
    expected = np.array([1, np.nan, -np.inf, -3e38])
    assert agree(expected, expected, 1e-4, rounds=False)
    for place, value in ((0, 1.1), (0, np.nan), (1, 0), (2, np.inf), (3, 0)):
        assert not agree(np.where(np.arange(4) == place, value, expected), expected, 1e-4, rounds=True)


def test_without_onnx_runtime_it_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match="pip install onnxruntime"):
        require_runtime()


def test_the_reference_keeps_every_update_of_a_large_scatter():
    ports = {"x": ("float32", [50, 32]), "i": ("int64", [50_000, 1]), "u": ("float32", [50_000, 32])}
    scatter = model([node("ScatterND", "x i u", "y", reduction="add")], ports, {"y": ports["x"]})
    feeds = {
        "x": np.zeros((50, 32), "f"),
        "i": np.arange(50_000)[:, None] % 50,
        "u": np.ones((50_000, 32), "f"),
    }
    assert (Session(scatter).run(feeds)["y"] == 1000).all()
