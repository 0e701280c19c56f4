import json
import shlex

import pytest
from msgspec.structs import replace

from ridgefuse.cli import main
from ridgefuse.engine.prediction import Transfer
from ridgefuse.errors import UnsupportedError
from ridgefuse.report.analysis.advice import next_step, no_gain, steps
from ridgefuse.report.analysis.breakdown import layers
from ridgefuse.report.analysis.gains import Change, price_gains
from ridgefuse.report.model import Report
from tests.report.samples import blocks, kernel, prediction, two_heads


def timed(*times_ms):
    return prediction([kernel(n, [f"n{n}"], ms, n) for n, ms in enumerate(times_ms)])


def with_fp16(present, other):
    return Report(present, gains=price_gains(present, [Change("fp16", "", "command", lambda: other)]))


def test_each_gain_is_what_its_command_predicts(tmp_path, capsys):
    def run(*words):
        with pytest.raises(SystemExit):
            main([*words, "--json"])
        return json.loads(capsys.readouterr().out)

    path = tmp_path / "my model.onnx"
    path.write_bytes(two_heads().SerializeToString())
    gains = run(
        "predict", str(path), "--dim=n=64", "--value=scale=2", "--target=t4", "--fusion=none", "--gains"
    )["gains"]
    assert {gain["name"] for gain in gains} >= {
        "fp16",
        "4× the batch",
        "no output wide",
        "the planner's own choices",
    }
    for gain in gains:
        batches = 4 if "batch" in gain["name"] else 1
        assert run(*shlex.split(gain["command"])[1:])["run_ms"] == pytest.approx(batches * gain["run_ms"])


def test_each_kernel_gains_as_its_nodes_do():
    (gain,) = with_fp16(timed(2.0, 4.0), timed(2.0, 2.0)).gains
    assert (gain.predicted_ms, gain.kernel_ms, gain.change) == (4, (2, 2), pytest.approx(-2 / 6.25))


def test_an_option_that_changes_nothing_or_is_refused_is_not_shown():
    def refuse():
        raise UnsupportedError("not on this target")

    assert price_gains(blocks(), [Change("same", "", "", blocks), Change("refused", "", "", refuse)]) == ()


def test_a_lower_precision_is_advised_only_where_it_pays():
    report = with_fp16(timed(4.0, 2.0), timed(2.0, 2.5))
    quicker, slower = (next_step(report, layer) for layer in layers(report))
    assert quicker == "With fp16 it takes 50% less, and a run 24% less." and "fp16" not in slower
    assert next(steps(report)).command == "command"

    report = with_fp16(timed(4.0, 2.0), timed(2.0, 7.0))
    assert not any(
        "fp16" in words for words in (next_step(report, layers(report)[0]), *map(str, steps(report)))
    )
    assert "fp16 (48% slower)" in no_gain(report)


@pytest.mark.parametrize(
    ("bound", "dominant", "said"),
    [
        ("compute", "fma", "95% of it is multiply-adds"),
        ("memory", "memory bandwidth", "It reads 1.00 MB of weights"),
        (
            "latency",
            "dispatch",
            "Its dispatch is 5% of its time. `explain --node a` says",
        ),
        ("latency", "too little parallel work", "16 workgroups"),
    ],
)
def test_advice_has_a_number(bound, dominant, said):
    report = Report(prediction([kernel(0, ["a"], 1.0, 0, bound=bound, dominant=dominant)]))
    assert said in next_step(report, layers(report)[0])


def test_transfers_get_advice_where_they_matter():
    ports = Transfer("x", "x", True, "float32", 4), Transfer("logits", "y", False, "float32", 50_000_000)
    (finding, _), *_ = steps(Report(replace(timed(5.0), transfer_ms=5.0, ports=ports)))
    assert finding.startswith("Transfers take 50% of a run; reading back logits (50.0 MB)")
    assert not any("Transfers" in finding for finding, _ in steps(Report(timed(5.0))))
