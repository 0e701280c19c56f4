import numpy as np
import onnx
import pytest

import ridgefuse as rf
from ridgefuse.engine.source import Source
from ridgefuse.optimizer.prices import ModelPricer
from ridgefuse.optimizer.store import WeightStore
from ridgefuse.target.store import resolve_target
from tests.api import tiny
from tests.optimizer import nets

TARGET = "adreno-740"
MODEL = nets.chain(nets.matrix(), nets.matrix(seed=1))
SAMPLES = nets.samples(MODEL)


@pytest.fixture(scope="module")
def steps():
    return []


@pytest.fixture(scope="module")
def result(steps):
    return rf.optimize(MODEL, TARGET, inputs=SAMPLES, max_error=0.03, progress=lambda *at: steps.append(at))


def test_the_file_is_standard_quicker_and_as_exact_as_is_said(result, tmp_path):
    result.save(tmp_path / "out.onnx")
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    saved = onnx.load(tmp_path / "out.onnx")
    assert {node.domain for node in saved.graph.node} == {""}
    assert (saved.graph.input, saved.graph.output) == (MODEL.graph.input, MODEL.graph.output)
    assert result.predicted_ms == pytest.approx(rf.plan(saved, TARGET).predicted_ms)
    assert result.predicted_ms < result.original_ms == pytest.approx(rf.plan(MODEL, TARGET).predicted_ms)
    assert 0 < result.error <= 0.03
    assert nets.error(saved, MODEL) == pytest.approx(result.error, rel=0.15)
    assert 0.9 < result.top1_agreement <= 1


def test_no_uniform_choice_within_the_budget_is_quicker(result):
    uniform = [trial for trial in result.trials if trial.uniform]
    assert {"all float16", "all int8", "all 8-bit weights", "all 4-bit weights"} == {t.name for t in uniform}
    assert result.predicted_ms <= min(trial.predicted_ms for trial in uniform if trial.error < 0.025)


def test_each_layer_has_a_choice_and_a_reason(result, steps):
    assert [layer.name for layer in result.layers] == ["fc0", "fc1"]
    assert all("of its time" in layer.why for layer in result.layers)
    assert sum(layer.predicted_ms for layer in result.layers) == pytest.approx(result.predicted_ms)
    assert len({what for what, _, _ in steps}) > 4 and all(done < total for _, done, total in steps)


def test_layers_share_the_time_of_a_node_that_serves_them_both(tmp_path):
    nodes = [tiny.node("Softmax", "x", "s"), *(tiny.node("MatMul", f"s w{n}", f"y{n}") for n in range(2))]
    shape, weights = ("float32", [256, 256]), {f"w{n}": nets.matrix(256, 256, seed=n) for n in range(2)}
    source = Source.read(tiny.model(nodes, {"x": shape}, {"y0": shape, "y1": shape}, **weights))
    store = WeightStore(tmp_path)
    model, owners = store.adopt(source.file), {"S": "Y0", "Y0": "Y0", "Y1": "Y1"}
    pricer = ModelPricer(store, resolve_target(TARGET), source, nets.samples(model, 1))
    alone, shared = (pricer.price(model, owners, sharers) for sharers in ({}, {"S": ["Y0", "Y1"]}))
    half_ms = alone.prediction.nodes[0].predicted_ms / 2
    assert half_ms > 0
    assert shared.layers_ms == pytest.approx(
        {"Y0": alone.layers_ms["Y0"] - half_ms, "Y1": alone.layers_ms["Y1"] + half_ms}
    )


def test_a_budget_of_nothing_changes_nothing():
    result = rf.optimize(MODEL, TARGET, inputs=SAMPLES, max_error=0)
    assert {layer.choice for layer in result.layers} == {"unchanged"}
    assert result.predicted_ms == result.original_ms and result.error == nets.error(result.model, MODEL) == 0


def test_a_time_is_met_with_less_error_than_the_quickest_has(result):
    limit_ms = result.run_ms + 0.7 * (result.original_ms - result.predicted_ms)
    timed = rf.optimize(MODEL, TARGET, inputs=SAMPLES, max_ms=limit_ms)
    assert timed.predicted_ms < result.original_ms and timed.run_ms <= limit_ms
    assert timed.error < result.error


def test_a_time_out_of_reach_names_the_quickest_found():
    with pytest.raises(rf.InputError, match=r"within 1e-06 ms\.\nThe quickest takes 0\.\d+ ms"):
        rf.optimize(MODEL, TARGET, inputs=SAMPLES, max_ms=1e-6)


def test_a_layer_of_low_rank_is_factored():
    model = nets.chain(nets.matrix(512, 16) @ nets.matrix(16, 512), rows=1024)
    result = rf.optimize(model, TARGET, inputs=nets.samples(model, 6), max_error=1e-4)
    assert result.layers[0].choice == "rank 16"
    assert nets.error(result.model, model) < 1e-4


def test_a_users_own_measure_is_what_is_kept_to():
    def largest_gap(expected, actual):
        return np.abs(expected["y"] - actual["y"]).max()

    result = rf.optimize(MODEL, TARGET, inputs=SAMPLES, max_error=0.3, measure=largest_gap)
    fresh = nets.samples(MODEL, seed=900)
    gaps = np.abs(nets.outputs(result.model, fresh) - nets.outputs(MODEL, fresh)).max(axis=(1, 2))
    assert 0 < result.error <= 0.3 and gaps.mean() == pytest.approx(result.error, rel=0.3)


def test_held_out_samples_refuse_what_suits_only_the_others():
    """Whichever sample lies far outside the others' range, the budget holds for it if it is held out."""
    from ridgefuse.optimizer.goal import Split

    held_out = list(Split.of(dict(enumerate(SAMPLES))).held_out)
    given = [{"x": each["x"] * (20 if at in held_out else 1)} for at, each in enumerate(SAMPLES)]
    result = rf.optimize(MODEL, TARGET, inputs=given, max_error=0.03)
    assert nets.error(result.model, MODEL, [given[at] for at in held_out]) <= 0.03


def test_samples_may_differ_in_size_and_the_dimension_stays_open():
    model = nets.chain(nets.matrix(), rows="rows")
    given = [nets.samples(model, 1, seed, size)[0] for seed, size in enumerate((3, 9, 64, 64, 64, 70, 90))]
    result = rf.optimize(model, TARGET, inputs=given, max_error=0.03, dims={"rows": 2048})
    assert result.predicted_ms == pytest.approx(
        rf.plan(result.model, TARGET, dims={"rows": 2048}).predicted_ms
    )
    assert 0 < nets.error(result.model, model, nets.samples(model, size=33)) < 0.03


def test_a_model_with_no_product_comes_back_as_it_is():
    model = tiny.model([tiny.node("Relu", "x", "y")], {"x": ("float32", [4])}, {"y": ("float32", [4])})
    result = rf.optimize(model, TARGET, inputs=nets.samples(model), max_error=0.1)
    assert result.layers == () and result.model.graph == model.graph


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": SAMPLES[:3]}, "too few samples: 3 given. At least 6"),
        ({"inputs": SAMPLES[:2] * 5}, "10 given, of which 2 differ"),
        ({"inputs": SAMPLES[0]}, "a list of samples"),
        ({"inputs": [*SAMPLES, {"x": np.ones((512, 3), "f")}]}, "sample 8 does not fit.*256"),
        ({"inputs": [{"z": SAMPLES[0]["x"]}, *SAMPLES]}, "sample 0 does not fit.*z"),
        ({"inputs": [*SAMPLES, {"x": SAMPLES[0]["x"] * np.nan}]}, "sample 8 .* NaN"),
        ({"max_error": None}, "say what to aim for"),
        ({"max_error": -1}, "from 0 up"),
        ({"max_error": float("nan")}, "from 0 up"),
        ({"measure": lambda expected, actual: 1.0}, "the original itself"),
        ({"measure": lambda expected, actual: "near"}, "one number"),
    ],
)
def test_bad_requests(arguments, message):
    with pytest.raises(rf.InputError, match=message):
        rf.optimize(MODEL, TARGET, **{"inputs": SAMPLES, "max_error": 0.03, **arguments})


def test_weights_that_one_file_cannot_hold_go_beside_it(result, tmp_path, monkeypatch):
    monkeypatch.setattr("ridgefuse.optimizer.saving.MOST_INLINE_BYTES", 1000)
    for _ in range(2):
        result.save(tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").stat().st_size < (tmp_path / "out.onnx.data").stat().st_size
    assert nets.error(onnx.load(tmp_path / "out.onnx"), result.model) == 0
