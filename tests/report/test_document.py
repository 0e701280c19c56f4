import json

import pytest
from msgspec.structs import replace

from ridgefuse.measure.results import DecisionMeasurement
from ridgefuse.report.analysis.rows import error_spread
from ridgefuse.report.model import Report
from tests.report.samples import (
    AWKWARD_NAMES,
    awkward,
    blocks,
    convolutions,
    kernel,
    measurement,
    planned,
    prediction,
)


def test_a_real_prediction_has_the_contract_keys_and_sums():
    document = Report(planned()).to_json(decisions=True)
    assert json.loads(json.dumps(document, allow_nan=False)) == document
    assert document["format"] == 1
    assert document.keys() >= {"target", "predicted_ms", "transfer_ms", "kernels", "nodes", "unsupported"}
    assert document["target"]["calibrated"] is False
    assert document["kernels"][0].keys() >= {"name", "nodes", "flops", "bytes", "intensity", "bound"}
    assert document["kernels"][0].keys() >= {"instructions", "occupancy", "coalescing"}
    assert document["nodes"][0].keys() >= {"name", "op", "kernels"}
    assert document["decisions"][0].keys() >= {"id", "nodes", "fused", "reason", "apart_ms", "fused_ms"}
    for part in ("kernels", "nodes"):
        assert sum(each["predicted_ms"] for each in document[part]) == pytest.approx(document["predicted_ms"])


def test_keys_appear_only_where_they_are_known():
    document = Report(blocks()).to_json()
    assert not document.keys() & {"measured_ms", "drift", "decisions", "baseline_ms"}
    assert "roof_percent" not in document["kernels"][0]


def test_a_profile_gives_errors_raw_and_corrected():
    document = Report(blocks(), measurement(blocks(), slower=1.25, drift=1.25)).to_json()
    assert (document["measured_ms"], document["wall_ms"], document["drift"]) == (30, 31, 1.25)
    assert (document["error"], document["corrected_error"]) == pytest.approx((-0.2, 0))
    first = document["kernels"][0]
    assert (first["measured_ms"], first["roof_percent"]) == (1.25, 40)
    assert (first["driver_registers"], first["driver_spills"]) == (40, 2)


def test_what_is_not_a_number_becomes_null():
    document = Report(blocks(), measurement(blocks(), slower=0, spread=float("nan"))).to_json()
    assert document["spread"] is document["error"] is document["kernels"][0]["roof_percent"] is None
    json.dumps(document, allow_nan=False)


def test_measured_sides_join_their_decision():
    report = Report(blocks(), measured_decisions={1: DecisionMeasurement(5.0, 3.5, True)})
    first, second, illegal = report.to_json(decisions=True)["decisions"][:3]
    assert "distinct" not in first
    assert (second["measured_apart_ms"], second["measured_fused_ms"], second["distinct"]) == (5, 3.5, True)
    assert illegal["fused_ms"] is None


def test_the_spread_is_weighted_by_time():
    predicted = prediction([kernel(n, [f"n{n}"], ms, n) for n, ms in enumerate((11.0, 2.0, 2.0))])
    timed = measurement(predicted)
    kernels = tuple(replace(k, measured_ms=ms) for k, ms in zip(timed.kernels, (10, 1, 1), strict=True))
    assert error_spread(Report(predicted, replace(timed, kernels=kernels)).rows, 1) == pytest.approx((0.1, 1))


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_names_are_exact(name):
    document = awkward(name).to_json()
    assert document["kernels"][0]["nodes"][0] == name
    assert document["partial"] is True


def test_kernels_give_their_algorithm_and_shapes():
    document = Report(convolutions()).to_json(decisions=True)
    named = "; ".join(kernel["algorithm"] for kernel in document["kernels"])
    steps = [step.removeprefix("Winograd F(2×2, 3×3), ") for step in named.split("; ")]
    assert steps == ["input transform", "products", "output transform"] * 2
    for each in document["kernels"]:
        assert each["filter"] == [128, 128, 3, 3] and each["shapes"].keys() >= {
            *each["inputs"],
            *each["outputs"],
        }
    assert document["kernels"][1]["layer"] == "1×128×16×16, filter 128×128×3×3 → 1×128×16×16"
    names = [way["name"] for way in document["algorithms"][0]["alternatives"]]
    assert names == ["direct convolution", document["algorithms"][0]["chosen"]]
