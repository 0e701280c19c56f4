"""One compile for many sizes: declared ranges, capacities that grow, pins, curves and bundles."""

import logging

import numpy as np
import pytest

import ridgefuse as rf
from ridgefuse.engine.bundle import read_bundle
from ridgefuse.engine.curves import interpolated, priced_on
from ridgefuse.target.store import resolve_target
from tests.api import tiny
from tests.harness import target_named

RANGE = {"batch": rf.Dim(min=1, max=64, typical=16)}
WIDE = np.random.default_rng(1).standard_normal((512, 512)).astype(np.float32)


def wide():
    """Its product wants other tiles for one row than for hundreds."""
    shape = ("float32", ["rows", 512])
    return tiny.model([tiny.node("MatMul", "x w", "y")], {"x": shape}, {"y": shape}, w=WIDE)


def images():
    nodes = [tiny.node("Conv", "x w", "y", pads=[1, 1, 1, 1])]
    inputs = {"x": ("float32", ["n", 4, "height", "width"])}
    return tiny.model(nodes, inputs, {"y": ("float32", None)}, w=WIDE[:8, :36].reshape(8, 4, 3, 3))


def added(first=("n",), second=("m",)):
    inputs = {"a": ("float32", first), "b": ("float32", second)}
    return tiny.model([tiny.node("Add", "a b", "y")], inputs, {"y": ("float32", None)})


def squeezed():
    """With no axes named, the result's rank depends on the sizes."""
    return tiny.model(
        [tiny.node("Squeeze", "x", "y")], {"x": ("float32", ["n", 3])}, {"y": ("float32", None)}
    )


def pinned():
    nodes = [tiny.node("Det", "x", "y", "volume")]
    return tiny.model(nodes, {"x": ("float32", ["n", "k", "k"])}, {"y": ("float32", None)})


def check(model, batch):
    x = tiny.rows(batch)
    np.testing.assert_allclose(model.run(x)["y"], tiny.dense_result(x), atol=1e-5)


def test_a_plan_is_priced_at_any_size_within_its_range():
    plan = rf.plan(wide(), "t4", dims={"rows": rf.Dim(max=4096, typical=1024)})
    assert plan.at(rows=1024).predicted_ms == plan.predicted_ms
    times = [plan.at({"rows": rows}).predicted_ms for rows in (1, 256, 1024, 4096)]
    assert times == sorted(times) and times[3] > 3 * times[2]
    assert plan.at(rows=300).kernels[-1].flops == 2 * 300 * 512 * 512
    assert plan.predicted_ms < 1.15 * rf.plan(wide(), "t4", dims={"rows": 1024}).predicted_ms
    (curve,) = plan.curves
    for point in curve.points:
        assert point.predicted_ms == pytest.approx(plan.at(rows=point.size).predicted_ms)
        assert point.transfer_ms == pytest.approx(plan.at(rows=point.size).transfer_ms)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"batch": 65}, "range 1..64"),
        ({"rows": 2}, "no range named 'rows'"),
        ({"batch": 2.5}, "whole number"),
    ],
)
def test_a_size_that_cannot_be_priced_is_refused(sizes, message):
    with pytest.raises(rf.InputError, match=message):
        rf.plan(tiny.dense("batch"), "t4", dims=RANGE).at(**sizes)


def test_a_range_is_split_where_one_plan_is_slow_and_the_weights_are_stored_once(tmp_path):
    dims = {"rows": rf.Dim(max=512)}
    plan, own = rf.plan(wide(), "mali-g710", dims=dims), rf.plan(wide(), "mali-g710", dims={"rows": 1})
    assert (
        plan.at(rows=1).predicted_ms < 1.6 * own.predicted_ms < plan._planned.at(one_row(plan)).predicted_ms
    )
    assert plan.curves[0].points[0].plan > 0 == plan.curves[0].points[-1].plan
    rf.compile(plan).save(tmp_path / "wide.rfz")
    plans = read_bundle(tmp_path / "wide.rfz")
    large = {b.key for plan in plans for b in plan.image.manifest.buffers if b.key and b.bytes >= WIDE.nbytes}
    assert len(plans) > 1 == len(large)


def one_row(plan):
    return dict.fromkeys(plan._planned.live.free, 1)


def test_a_bundle_prices_other_sizes_on_other_targets():
    dims = {"n": rf.Dim(max=16, typical=4), "height": rf.Dim(max=512, typical=256), "width": 256}
    plan = rf.plan(images(), "t4", dims=dims)
    compiled, sizes = plan._planned.compile(), {"n": 6, "height": 400}
    exact = plan._planned.at({symbol: sizes[symbol.name] for symbol in plan._planned.live.free})
    between = interpolated(compiled.prediction, sizes, plan.target)
    assert between.predicted_ms == pytest.approx(exact.predicted_ms, rel=0.1)
    assert between.transfer_ms == pytest.approx(exact.transfer_ms, rel=0.01)
    elsewhere = priced_on(compiled, resolve_target("h100"))
    assert elsewhere.curves[0].points[-1].predicted_ms < compiled.prediction.curves[0].points[-1].predicted_ms
    assert elsewhere.transfer_ms < 2 * compiled.prediction.transfer_ms


def test_a_plan_says_which_node_pinned_which_dimension():
    plan = rf.plan(pinned(), "t4", dims={"n": rf.Dim(max=8), "k": rf.Dim(max=4, typical=2)})
    assert [(pin.dimension, pin.size, pin.node) for pin in plan.pins] == [("k", 2, "volume")]
    assert [span.name for span in plan.dims] == ["n"]
    assert plan.at(k=3).pins[0].size == 3


@pytest.mark.device
class TestOnADevice:
    def test_a_declared_range_compiles_once(self, compiles):
        model = rf.compile(tiny.dense("batch"), dims=RANGE)
        for batch in (64, 1, 17, 16, 3):
            check(model, batch)
        assert len(compiles) == 1

    @pytest.mark.parametrize("how", [{"dims": RANGE}, {"shapes": {"x": (RANGE["batch"], 8)}}])
    def test_a_size_past_a_declared_bound_names_it(self, how, compiles):
        model = rf.compile(tiny.dense("batch"), **how)
        for batch, bound in ((65, "at most 64"), (0, "at least 1")):
            with pytest.raises(rf.InputError, match=f"'batch' of {bound}"):
                check(model, batch)
        check(model, 5)
        assert len(compiles) == 1

    def test_the_second_shape_compiles_for_a_capacity_which_doubles(self, compiles, device):
        model, counts, objects = rf.compile(tiny.dense("batch")), [], []
        for batch in (5, 5, 7, 8, 1, 0, 5, 9, 16, 3, 17, 32):
            check(model, batch)
            counts.append(len(compiles))
            objects.append(device.live_objects)
        assert counts == [1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4, 4]
        assert [source.ranges[0].most for source in compiles[1:]] == [8, 16, 32]
        assert len(model._variants._known) == 1 and objects[-1] <= objects[3]

    def test_a_plans_key_does_not_depend_on_the_order_of_sizes(self, compiles):
        for batches in ((5, 7), (8, 2)):
            model = rf.compile(tiny.dense("batch"))
            for batch in batches:
                check(model, batch)
        assert compiles[1].key == compiles[3].key

    def test_several_dimensions_are_live_at_once(self, compiles):
        from onnx.reference import ReferenceEvaluator

        model, reference, draw = rf.compile(images()), ReferenceEvaluator(images()), np.random.default_rng(0)
        for n, height, width in ((1, 9, 9), (2, 12, 5), (2, 16, 16), (1, 1, 13), (2, 7, 1)):
            x = draw.standard_normal((n, 4, height, width)).astype(np.float32)
            np.testing.assert_allclose(model.run(x)["y"], reference.run(None, {"x": x})[0], atol=1e-4)
        assert len(compiles) == 2

    @pytest.mark.parametrize("names", [("n", "m"), ("n", "n"), (None, None)])
    def test_a_run_that_broadcasts_gets_a_plan_of_its_own(self, names, compiles):
        model = rf.compile(added(names[:1], names[1:]))
        for n, m in ((5, 5), (7, 7), (6, 1), (1, 6), (3, 3), (4, 1), (1, 1), (1, 2)):
            a, b = np.arange(n, dtype=np.float32), np.arange(m, dtype=np.float32) + 10
            assert model.run([a, b])["y"].tolist() == (a + b).tolist()
        assert len(compiles) == 4
        with pytest.raises(rf.RidgefuseError):
            model.run([np.ones(3, np.float32), np.ones(4, np.float32)])
        assert model.run([[1, 2], [3, 4]])["y"].tolist() == [4, 6]

    def test_a_size_of_one_may_change_a_rank(self):
        model = rf.compile(squeezed())
        for n in (4, 6, 1, 5, 1):
            assert model.run(np.ones((n, 3), np.float32))["y"].shape == np.ones((n, 3)).squeeze().shape

    def test_sizes_that_break_a_condition_are_not_run_wrongly(self, compiles):
        nodes = [tiny.node("Reshape", "x shape", "y")]
        proto = tiny.model(nodes, {"x": ("float32", ["n"])}, {"y": ("float32", None)}, shape=[-1, 4])
        model = rf.compile(proto, dims={"n": rf.Dim(max=64)})
        with pytest.raises(rf.RidgefuseError, match="node 'Y'"):
            model.run(np.ones(10, np.float32))
        assert (
            model.run(np.arange(12, dtype=np.float32))["y"].tolist() == np.arange(12).reshape(3, 4).tolist()
        )
        assert len(model._variants._known) == 1

    def test_a_pinned_dimension_is_said_once_and_compiled_size_by_size(self, caplog):
        model = rf.compile(pinned())
        with caplog.at_level(logging.WARNING, "ridgefuse"):
            for k in (2, 3, 4, 3):
                x = np.random.default_rng(k).standard_normal((1, k, k)).astype(np.float32)
                np.testing.assert_allclose(model.run(x)["y"], np.linalg.det(x), atol=1e-4)
        assert sum("node 'volume' pins 'k'" in message for message in caplog.messages) == 1

    def test_with_no_declared_range_the_last_shapes_are_saved_and_profiled(self, device, tmp_path):
        model = rf.compile(tiny.dense("batch"), target=tiny.calibrated(device))
        for batch in (5, 7, 3):
            check(model, batch)
        model.save(tmp_path / "m.rfz")
        (plan,) = read_bundle(tmp_path / "m.rfz")
        assert plan.image.manifest.inputs[0].shape == (3, 8) and not plan.image.manifest.dimensions
        assert model.profile(runs=1).kernels[0].shapes["x"] == [3, 8]

    def test_a_bundle_keeps_its_ranges_and_its_parts(self, device, tmp_path):
        rf.compile(wide(), dims={"rows": rf.Dim(max=512)}).save(tmp_path / "m.rfz")
        model = rf.open(tmp_path / "m.rfz")
        assert len(model._variants.latest().plans) > 1
        for rows in (512, 1, 0, 2, 33, 200):
            x = WIDE[:rows].copy()
            np.testing.assert_allclose(model.run(x)["y"], x @ WIDE, atol=1e-3)
        with pytest.raises(rf.InputError, match="'rows' of at most 512"):
            model.run(np.ones((513, 512), np.float32))

    def test_a_profile_measures_points_on_the_curve(self, device, tmp_path):
        target = tiny.calibrated(device)
        model, plan = (f(tiny.dense("batch"), target, dims=RANGE) for f in (rf.compile, rf.plan))
        model.save(tmp_path / "m.rfz")
        profile = model.profile(tiny.rows(37), runs=1)
        assert profile.predicted_ms == plan.at(batch=37).predicted_ms
        points = profile._report.measurement.points
        assert {1, 64} < {point.size for point in points} and all(point.measured_ms > 0 for point in points)


def test_time_follows_a_size_below_the_typical_one():
    weights = np.ones((384, 1536), np.float32)
    ports = {"x": ("float32", ["n", 384])}, {"y": ("float32", ["n", 1536])}
    model = tiny.model([tiny.node("MatMul", "x w", "y")], *ports, w=weights)
    plan = rf.plan(model, target_named("software"), dims={"n": rf.Dim(min=48, max=256, typical=128)})
    assert plan.at(n=64).predicted_ms < 0.6 * plan.predicted_ms
    assert plan.at(n=144).predicted_ms < 1.3 * plan.predicted_ms
