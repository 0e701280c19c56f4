from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest
from msgspec.structs import replace
from onnx import helper

import ridgefuse as rf
from ridgefuse.engine import specialise
from ridgefuse.runtime import Device
from ridgefuse.target.store import generic_target, stored_target
from tests.api import tiny

pytestmark = pytest.mark.device


def check(model, batch=2):
    x = tiny.rows(batch)
    np.testing.assert_allclose(model.run({"x": x})["y"], tiny.dense_result(x), atol=1e-5)


@pytest.mark.parametrize("form", [lambda proto: proto, rf.load, rf.plan])
def test_a_model_a_graph_and_a_plan_all_compile(form):
    check(rf.compile(form(tiny.dense())))


def test_open_dimensions_wait_for_a_run_and_each_shape_is_kept(tmp_path, device):
    model = rf.compile(tiny.dense("batch"))
    for needs_shapes in (model.profile, lambda: model.save(tmp_path / "m.rfz")):
        with pytest.raises(rf.InputError, match="open dimension batch"):
            needs_shapes()
    check(model, 2)
    check(model, 3)
    objects = device.live_objects
    check(model, 2)
    assert device.live_objects <= objects
    model.save(tmp_path / "m.rfz")
    check(rf.open(tmp_path / "m.rfz"), 2)


def test_specialisations_share_their_weights(device):
    table = np.arange(4096, dtype=np.float32)
    nodes = [tiny.node("Gather", "table ids", "y")]
    proto = tiny.model(nodes, {"ids": ("int64", ["n"])}, {"y": ("float32", ["n"])}, table=table)
    with rf.compile(proto) as model:
        assert model.run([1, 2, 7])["y"].tolist() == [1, 2, 7]
        constants = set(device._constants)
        assert model.run([5, 4, 3, 2, 9])["y"].tolist() == [5, 4, 3, 2, 9]
        assert constants and set(device._constants) <= constants


def test_a_later_shape_takes_tiles_that_read_the_weights_already_packed(device):
    weights = np.random.default_rng(0).standard_normal((192, 384), np.float32)
    shapes = {"x": ("float32", ["n", 192])}, {"y": ("float32", ["n", 384])}
    before = set(device._constants)
    with rf.compile(tiny.model([tiny.node("MatMul", "x w", "y")], *shapes, w=weights)) as model:
        for rows in (128, 17, 40, 56, 101):
            x = np.random.default_rng(rows).standard_normal((rows, 192), np.float32)
            np.testing.assert_allclose(model.run(x)["y"], x @ weights, atol=1e-3)
        assert len(set(device._constants) - before) == 1


def test_a_value_that_decides_a_shape_is_specialised_on():
    inputs = {"x": ("float32", [2, 8]), "to": ("int64", [2])}
    model = rf.compile(tiny.model([tiny.node("Reshape", "x to", "y")], inputs, {"y": ("float32", None)}))
    to = np.array([4, 4])
    for shape in ((4, 4), (1, 16), (4, 4)):
        to[:] = shape
        np.testing.assert_array_equal(
            model.run({"x": tiny.rows(), "to": to})["y"], tiny.rows().reshape(shape)
        )


def test_shapes_must_agree_with_each_other_and_with_what_was_fixed():
    pair = {"a": ("float32", ["n"]), "b": ("float32", ["n"])}
    proto = tiny.model([tiny.node("Add", "a b", "y")], pair, {"y": ("float32", ["n"])})
    for fixed in ({}, {"dims": {"n": 2}}):
        assert rf.compile(proto, **fixed).run({"a": [1, 2], "b": [5]})["y"].tolist() == [6, 7]
    with pytest.raises(rf.InputError, match="n is 2 in input 'a', 3 in input 'b'"):
        rf.compile(proto).run({"a": [1, 2], "b": [1, 2, 3]})
    for fixed in ({"dims": {"n": 2}}, {"shapes": {"a": (2,)}}):
        with pytest.raises(rf.InputError, match="'a'"):
            rf.compile(proto, **fixed).run({"a": [1], "b": [1]})
    with pytest.raises(rf.InputError, match="must have the shape"):
        rf.compile(tiny.dense()).run(np.zeros(8, np.float32))


def test_one_name_may_stand_for_two_lengths():
    inputs = {"a": ("float32", ["n"]), "b": ("float32", ["n"]), "c": ("float32", ["n"])}
    proto = tiny.model([tiny.node("Concat", "a b c", "y", axis=0)], inputs, {"y": ("float32", None)})
    assert rf.compile(proto).run([[1, 2], [3, 4, 5], [6]])["y"].tolist() == [1, 2, 3, 4, 5, 6]
    assert rf.load(proto, shapes={"a": (1,), "b": (3,)}).outputs == {"y": (7,)}
    with pytest.raises(rf.InputError, match="--shape c="):
        rf.load(proto, shapes={"a": (2,), "b": (3,)})


def test_old_shapes_leave_the_device_and_come_back_without_planning(device, monkeypatch):
    for name, most in {"_MOST_LOADED": 3, "_MOST_PLANNED": 5}.items():
        monkeypatch.setattr(f"ridgefuse.engine.specialise.{name}", most)
    monkeypatch.setattr("ridgefuse.engine.growth.Growth.covering", lambda _, fitted, shapes: (fitted, ()))
    with rf.compile(tiny.dense("batch")) as model:  # as if a node pinned its batch
        before, objects = device.live_objects, []
        for batch in range(2, 10):
            check(model, batch)
            objects.append(device.live_objects - before)
        assert objects[-1] < 3.5 * objects[0] and len(model._variants._known) == 5
        monkeypatch.setattr("ridgefuse.passes.pipeline.make_plan", lambda *_, **__: pytest.fail("it planned"))
        monkeypatch.setattr("ridgefuse.engine.specialise._MOST_LOADED_BYTES", 0)
        check(model, 5)
        assert device.live_objects - before < 2.5 * objects[0]


def test_int64_beyond_32_bits_is_refused():
    with pytest.raises(rf.InputError, match="out of range"):
        rf.compile(tiny.embedding()).run(np.full(40, 1 << 32))


def test_threads_share_a_model_while_it_specialises():
    model = rf.compile(tiny.dense("batch"))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda batch: check(model, batch), [2, 3] * 8))


def test_a_compile_does_not_stall_shapes_that_are_ready(monkeypatch):
    model, begun, allowed = rf.compile(tiny.dense("batch")), Event(), Event()
    check(model, 2)
    real = specialise.compile_cached
    monkeypatch.setattr(specialise, "compile_cached", lambda *a: (begun.set(), allowed.wait(), real(*a))[2])
    with ThreadPoolExecutor(2) as pool:
        slow = pool.submit(check, model, 3)
        try:
            assert begun.wait(60)
            pool.submit(check, model, 2).result(60)
        finally:
            allowed.set()
        slow.result()


def test_a_session_copies_only_the_outputs_asked_for(device):
    info = replace(device.info, features=replace(device.info.features, unified_memory=False))
    target = replace(generic_target(device.info), device=info)
    session = rf.InferenceSession(tiny.dense(), target=target, outputs=["h", "y"])
    x = tiny.rows()
    session.run(None, {"x": x})
    before = device.copies.to_host_bytes
    (y,) = session.run(["y"], {"x": -x})
    np.testing.assert_allclose(y, tiny.dense_result(-x), atol=1e-5)
    assert device.copies.to_host_bytes - before == y.nbytes
    np.testing.assert_allclose(session.run(None, {"x": -x})[0], -x @ tiny.WEIGHTS, atol=1e-5)


def test_closing_frees_the_device_and_refuses_further_runs(device):
    before = device.live_objects
    with rf.compile(tiny.dense()) as model:
        check(model)
    assert device.live_objects <= before
    with pytest.raises(rf.InputError, match="closed"):
        check(model)


def test_a_plan_is_refused_where_the_device_lacks_what_it_requires(device):
    model = rf.compile(tiny.dense(), target=generic_target(device.info))
    variant = model._variants.latest()
    image = variant.compiled.image
    object.__setattr__(
        image,
        "manifest",
        replace(image.manifest, requires=replace(image.manifest.requires, invocations=1 << 20)),
    )
    with pytest.raises(rf.DeviceError, match="cannot run on"):
        check(model)


def test_a_target_without_unified_memory_forces_staging(device, monkeypatch):
    staged, load = [], Device.load
    monkeypatch.setattr(Device, "load", lambda *a, **k: staged.append(k["staging"]) or load(*a, **k))
    info = replace(device.info, features=replace(device.info.features, unified_memory=False))
    check(rf.compile(tiny.dense(), target=replace(generic_target(device.info), device=info)))
    assert staged == [True]


def test_a_generic_target_is_announced(own_cache, caplog):
    assert not rf.compile(tiny.dense()).target.calibrated
    assert "ridgefuse calibrate" in caplog.text


def test_the_first_profile_calibrates_and_plans_again(calibrations, device):
    model = rf.compile(tiny.dense())
    report = model.profile(runs=3)
    assert report.target.calibrated and model.target == stored_target(device.info)
    assert report.measured_ms == pytest.approx(sum(kernel.measured_ms for kernel in report.kernels))
    assert report.wall_ms > 0 and report.drift > 0 and report.kernels[0].roof_percent > 0
    assert set(report.to_json()) <= set(dir(report))
    assert report.kernels[0].name in str(report)
    check(model)
    rf.compile(tiny.embedding()).profile(runs=3)
    assert calibrations == [True]


def test_a_named_target_is_profiled_as_it_is(calibrations, device):
    report = rf.compile(tiny.dense(), target=generic_target(device.info)).profile(runs=3)
    assert not report.target.calibrated and not calibrations


def test_a_bundle_is_priced_on_the_devices_calibration(calibrations, tmp_path):
    rf.compile(tiny.embedding()).save(tmp_path / "m.rfz")
    report = rf.open(tmp_path / "m.rfz").profile(runs=3)
    assert report.target.name == "measured"
    assert sum(node.predicted_ms for node in report.nodes) == pytest.approx(report.predicted_ms)


def test_the_inference_session_is_like_onnx_runtimes():
    import onnxruntime

    data = tiny.dense("batch").SerializeToString()
    sessions = [
        kind(data, providers=["CPUExecutionProvider"])
        for kind in (rf.InferenceSession, onnxruntime.InferenceSession)
    ]
    ours, theirs = (
        [(a.name, a.type, a.shape) for a in (*s.get_inputs(), *s.get_outputs())] for s in sessions
    )
    assert ours == theirs
    for names in (None, ["y"]):
        np.testing.assert_allclose(*(s.run(names, {"x": tiny.rows()}) for s in sessions), atol=1e-5)
    with pytest.raises(rf.InputError, match="no output named 'z'"):
        sessions[0].run(["z"], {"x": tiny.rows()})


def test_the_onnx_backend_runs_models_and_nodes():
    x = tiny.rows()
    assert rf.backend.supports_device("CPU") and not rf.backend.supports_device("CUDA")
    np.testing.assert_allclose(
        rf.backend.prepare(tiny.dense()).run([x])["y"], tiny.dense_result(x), atol=1e-5
    )
    (total,) = rf.backend.run_node(helper.make_node("Add", ["a", "a"], ["b"]), [x, x])
    np.testing.assert_array_equal(total, x + x)
