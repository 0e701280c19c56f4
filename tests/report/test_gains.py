import pytest
from msgspec.structs import replace

from ridgefuse.errors import UnsupportedError
from ridgefuse.report.analysis.gains import price_gains
from tests.report.samples import blocks, kernel, planned, prediction


def names(gains):
    return [gain.name for gain in gains]


def test_gains_come_from_planning_again():
    gains = {
        g.name: g for g in price_gains(planned(), lambda precision=None, **c: planned(**c) if c else None)
    }
    assert "fp16" not in gains
    assert gains["4× the batch"].predicted_ms == pytest.approx(planned(batch_factor=4).predicted_ms / 4)
    assert gains["2× the bandwidth"].predicted_ms < planned().predicted_ms


def test_each_kernel_gains_as_its_nodes_do():
    present = prediction([kernel(0, ["a"], 2.0, 0), kernel(1, ["b"], 4.0, 1)])
    halved = prediction([kernel(0, ["a"], 2.0, 0), kernel(1, ["b"], 2.0, 1)])
    gain = price_gains(present, lambda precision=None, **_: halved if precision else None)[0]
    assert (gain.name, gain.predicted_ms, gain.kernel_ms) == ("fp16", 4, (2, 2))


def test_an_option_that_changes_nothing_or_is_refused_is_not_shown():
    def refuse(**_):
        raise UnsupportedError("not on this target")

    assert "fp16" not in names(price_gains(blocks(), lambda **_: blocks()))
    assert set(names(price_gains(blocks(), refuse))) <= {"int8 weights"}


def test_int8_weights_shorten_only_the_weights_traffic():
    # 20 MB of weights at 20 GB/s take 1 ms, beside 0.5 ms of arithmetic that they overlap wholly.
    bound = kernel(0, ["a"], 1.05, 0, issue_ms={"fma": 0.5}, memory_ms={"memory": 1.0})
    predicted = prediction([replace(bound, counts=replace(bound.counts, traffic=((2e7, -1),)))])
    (gain,) = price_gains(predicted, lambda **_: None)
    assert gain.predicted_ms == pytest.approx(0.55)
    quantised = replace(
        predicted, nodes=(*predicted.nodes, replace(predicted.nodes[0], op="DequantizeLinear"))
    )
    assert price_gains(quantised, lambda **_: None) == ()
