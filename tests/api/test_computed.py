"""Shapes that come from a run's data: their values, their growth, and what predictions assume of them."""

import numpy as np
import onnx
import pytest

import ridgefuse as rf
from tests.api import tiny
from tests.harness import assert_close, plan_of, poison, run_plan, target_named
from tests.importer.computed import COMPUTED, COUNT, MASK, K, ints, signs
from tests.importer.control import Case
from tests.importer.harness import check, reference

RANGE = Case(f"{COUNT} r = Range(none, k, one) y = Cast<to=1>(r)", signs(3000), K)


def positives(count):
    return {"x": np.where(np.arange(3000) < count, 1, -1).astype(np.float32)}


@pytest.mark.parametrize("name", COMPUTED)
def test_stages_compute_what_onnx_runtime_does(name):
    for feeds in COMPUTED[name].feeds:
        check(COMPUTED[name].model(), feeds)


@pytest.mark.device
@pytest.mark.parametrize("name", COMPUTED)
def test_one_bundle_takes_every_size_with_its_memory_full_of_nan(name, device, tmp_path):
    case = COMPUTED[name]
    rf.compile(case.model()).save(tmp_path / "m.rfz")
    with rf.open(tmp_path / "m.rfz") as model:
        for feeds in reversed(case.feeds):
            poison(model._variants.latest().on(device))
            assert_close(list(model.run(feeds).values()), reference(case.model(), feeds))


@pytest.mark.device
@pytest.mark.parametrize("name", ["suppression", "compress, then a product and a sum", "unique"])
def test_a_gpus_kernels_take_them_too(name, device):
    case, feeds = COMPUTED[name], COMPUTED[name].feeds[0]
    plan = plan_of(case.model(), feeds, target_named("gpu", device.info))
    assert_close(run_plan(device, plan, feeds), reference(case.model(), feeds))


@pytest.mark.device
def test_the_first_of_what_is_found_needs_no_plan_for_each_count(tmp_path):
    nodes = [
        tiny.node("Greater", "x zero", "mask"),
        tiny.node("Compress", "x mask", "found"),
        tiny.node("Slice", "found start end", "head"),
        tiny.node("Squeeze", "head start", "y"),
    ]
    constants = {"zero": np.array(0, np.float32), "start": np.array([0]), "end": np.array([1])}
    proto = tiny.model(nodes, {"x": ("float32", [8])}, {"y": ("float32", None)}, **constants)
    x = np.arange(8, dtype=np.float32)
    with rf.compile(proto) as model:
        model.save(tmp_path / "m.rfz")
        with pytest.raises(rf.RidgefuseError, match="not all of extent 1"):
            model.run(-x)
    with rf.open(tmp_path / "m.rfz") as model:
        assert [float(model.run(x - start)["y"]) for start in (0, 2.5, 6.75)] == [1, 0.5, 0.25]


def test_a_prediction_states_its_sizes_and_takes_others():
    usual = rf.plan(RANGE.model(), "t4")
    given = rf.plan(usual, dims={"Range_1": rf.Dim(max=10**7, typical=10**6)})
    assert [(c.name, c.size, c.most, c.basis) for c in (*usual.computed, *given.computed)] == [
        ("Range_1", 256, 1024, "assumed"),
        ("Range_1", 10**6, 10**7, "given"),
    ]
    assert usual.run_ms < given.run_ms < given.at(Range_1=10**7).run_ms
    with pytest.raises(rf.InputError, match=r"no computed size named 'Cast_1'\. It has 'Range_1'"):
        rf.plan(usual, dims={"Cast_1": 5})


@pytest.mark.device
def test_a_size_with_no_bound_grows_but_not_in_a_bundle(compiles, tmp_path):
    model = rf.compile(RANGE.model())
    model.save(tmp_path / "m.rfz")
    for count in (5, 1024, 1025, 2048, 0, 3000, 7):
        assert model.run(positives(count))["y"].tolist() == list(range(count))
    assert len(compiles) == 3
    with pytest.raises(rf.InputError, match=r"past its bound of 1024.*--dim Range_1=0\.\.2048"):
        rf.open(tmp_path / "m.rfz").run(positives(1025))


@pytest.mark.device
def test_a_declared_bound_is_kept():
    model = rf.compile(RANGE.model(), dims={"Range_1": rf.Dim(max=10)})
    with pytest.raises(rf.InputError, match=r"0\.\.10, but this run computes 11"):
        model.run(positives(11))
    assert len(model.run(positives(10))["y"]) == 10


@pytest.mark.device
def test_a_size_that_a_node_needs_fixed_is_compiled_value_by_value(caplog):
    case = Case(
        f"{COUNT} s = Concat<axis=0>(ks, ks) e = Expand(two, s) y = Det(e)",
        signs(20),
        {**K, "two": np.float32(2)},
    )
    model = rf.compile(case.model(), dims={"Expand_1": 2})
    for count, volume in ((2, 0), (1, 2), (3, 0), (1, 2)):
        assert model.run({"x": positives(count)["x"][:20]})["y"] == pytest.approx(volume, abs=1e-5)
    assert sum("pins 'Expand_1'" in message for message in caplog.messages) == 1


@pytest.mark.device
def test_a_computed_size_of_one_is_broadcast_and_a_negative_one_is_an_error():
    case = Case(f"{MASK} a = Compress(x, m) q = Not(m) b = Compress(x, q) y = Add(a, b)", signs(4), K)
    model = rf.compile(case.model())
    for x, y in (([1, 2, -4, -8], [-3, -6]), ([1, -2, -4, -8], [-1, -3, -7])):
        assert model.run(np.float32(x))["y"].tolist() == y
    short = Case(f"{COUNT} s = Sub(ks, i1) y = ConstantOfShape(s)", signs(30), K | {"i1": ints(1)})
    with pytest.raises(rf.InputError, match="'ConstantOfShape_1' computes a size outside"):
        rf.compile(short.model()).run(short.feeds[1])


@pytest.mark.device
def test_computed_sizes_follow_live_dimensions(compiles):
    proto = COMPUTED["masked assignment"].model()
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    model = rf.compile(proto, dims={"rows": rf.Dim(max=40)})
    for rows in (40, 1, 7, 0):
        feeds = signs(rows, 4)[0]
        assert_close(list(model.run(feeds).values()), reference(proto, feeds))
    assert len(compiles) == 1


@pytest.mark.device
def test_a_profile_and_verify_use_the_sizes_of_their_run(device, tmp_path):
    from ridgefuse.cli import main

    profile = rf.compile(RANGE.model(), tiny.calibrated(device)).profile(positives(2000), runs=1)
    assert profile.computed == [{"name": "Range_1", "most": 2048, "size": 2000, "basis": "observed"}]
    case = COMPUTED["suppression"]
    onnx.save(case.model(), tmp_path / "m.onnx")
    np.savez(tmp_path / "x.npz", **case.feeds[0])
    with pytest.raises(SystemExit, match="0"):
        main(["verify", str(tmp_path / "m.onnx"), "-i", str(tmp_path / "x.npz")])
