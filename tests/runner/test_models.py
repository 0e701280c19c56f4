"""The runner gives what Python gives."""

import hashlib
import json
import shutil
import zipfile
from pathlib import Path

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

import ridgefuse as rf
from models import builders
from models.catalog import image
from ridgefuse.ir.manifest import Binding, Buffer, Dispatch, Manifest, Port, Requirements, Shader
from ridgefuse.target.device import MatrixShape
from tests.api import tiny
from tests.api.test_sizes import WIDE, wide
from tests.importer.computed import COMPUTED
from tests.runner.calls import bundle_of, call, input_options, outputs_of, refusal
from tests.runtime.images import GRIDS, X, chain, image_of, numbered, numbered_result, spins

pytestmark = pytest.mark.device
both_paths = pytest.mark.parametrize("staging", [False, True])


def resnet18():
    return builders.resnet18(32, 8, classes=10), image(np.random.default_rng(0), 32)


def encoder():
    ids = np.random.default_rng(0).integers(0, 50, (1, 8))
    inputs = {"input_ids": ids, "attention_mask": (np.arange(8) < 6).astype(np.int64)[None]}
    return builders.encoder(8, 16, layers=1, heads=2, vocabulary=50), inputs


def described(device):
    return json.loads(msgspec.json.encode(device.info))


def test_the_description_is_pythons(sanitized, device, tmp_path):
    assert call(sanitized, "describe", "-o", tmp_path / "device.json").returncode == 0
    assert json.loads((tmp_path / "device.json").read_text()) == {"format": 1, "device": described(device)}


def test_a_device_is_chosen_by_index_or_name(runner, device):
    name = device.identity.name
    assert json.loads(call(runner, "describe", "--device", name[1:].upper()).stdout)["device"] == described(
        device
    )
    assert call(runner, "describe", "--device", 0).returncode == 0
    for choice in (99, "no such thing"):
        assert name in refusal(runner, "describe", "--device", choice, code=3)


@pytest.mark.parametrize(
    ("network", "options"),
    [(resnet18, {}), (encoder, {}), (encoder, {"precision": "fp16"}), (encoder, {"target": "portable"})],
)
def test_outputs_equal_pythons(sanitized, tmp_path, network, options):
    proto, inputs = network()
    with rf.compile(proto, **options) as model:
        expected = model.run(inputs)["output"]
        model.save(tmp_path / "model.rfz")
    assert expected.std() > 0.01
    actual = outputs_of(sanitized, tmp_path / "model.rfz", inputs)["output"]
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("name", ["suppression", "range, fill and expand", "rows of a loop that stops"])
def test_computed_shapes_equal_pythons(sanitized, tmp_path, name):
    with rf.compile(COMPUTED[name].model()) as model:
        model.save(tmp_path / "model.rfz")
        for feeds in COMPUTED[name].feeds:
            actual = outputs_of(sanitized, tmp_path / "model.rfz", feeds)["y"]
            np.testing.assert_array_equal(actual, model.run(feeds)["y"], strict=True)


def test_a_range_with_several_plans_equals_pythons(sanitized, tmp_path):
    with rf.compile(wide(), dims={"rows": rf.Dim(max=512)}) as model:
        model.save(tmp_path / "model.rfz")
        for rows in (512, 1, 0, 33):
            actual = outputs_of(sanitized, tmp_path / "model.rfz", {"x": WIDE[:rows]})["y"]
            np.testing.assert_array_equal(actual, model.run(WIDE[:rows])["y"], strict=True)
    options = input_options(tmp_path, {"x": np.zeros((513, 512), np.float32)})
    assert "512" in refusal(sanitized, "run", tmp_path / "model.rfz", *options, "-o", tmp_path / "y")


def test_a_bad_index_is_reported_in_pythons_words(sanitized, tmp_path):
    inputs = {"ids": np.arange(40)}
    with rf.compile(tiny.embedding()) as model, pytest.raises(rf.InputError) as caught:
        model.save(tmp_path / "model.rfz")
        model.run(inputs)
    run = ("run", tmp_path / "model.rfz", *input_options(tmp_path, inputs), "-o", tmp_path / "out")
    for timing in ((), ("--timings", tmp_path / "out" / "t.json")):
        assert str(caught.value) in refusal(sanitized, *run, *timing)
    assert not list((tmp_path / "out").iterdir())


@both_paths
def test_weights_larger_than_any_piece_arrive_whole_and_padded(sanitized, tmp_path, staging):
    counts = (3, 1_300_001, 70_000)
    weights = {number: np.arange(count, dtype=np.int32) + number for number, count in enumerate(counts)}
    buffers = tuple(Buffer("constant", 4 * (count + 100_000)) for count in counts)
    ports = tuple(
        Port(f"w{number}", "int32", (each.bytes // 4,), number) for number, each in enumerate(buffers)
    )
    bundle = bundle_of(tmp_path, image_of(Manifest(buffers, (), (), (), ports), [], weights), staging=staging)
    outputs = outputs_of(sanitized, bundle, {})
    for number, weight in weights.items():
        np.testing.assert_array_equal(outputs[f"w{number}"], np.pad(weight, (0, 100_000)))


def test_texel_and_address_bindings(sanitized, device, tmp_path):
    addressed = device.info.features.device_address
    source = """#version 450
    #extension GL_EXT_buffer_reference : require
    layout(local_size_x = 16) in;
    layout(binding = 0) uniform samplerBuffer a;
    layout(binding = 1) uniform isamplerBuffer b;
    layout(binding = 2) uniform samplerBuffer c;
    layout(binding = 3) uniform isamplerBuffer d;
    layout(binding = 4) writeonly buffer Y { vec4 y[]; };
    ADDRESSES
    void main() {
        int i = int(gl_LocalInvocationIndex);
        y[i] = vec4(texelFetch(a, i).x, texelFetch(b, i).x, texelFetch(c, i).y, texelFetch(d, i).w + EXTRA);
    }"""
    pointers = """layout(buffer_reference, buffer_reference_align = 4) readonly buffer Ints { int at[]; };
    layout(push_constant) uniform Addresses { Ints p; Ints q; };"""
    source = source.replace("ADDRESSES", pointers * addressed)
    source = source.replace("EXTRA", "p.at[i] - q.at[i]" if addressed else "128")
    bindings = (
        *[Binding(1, 512, 64, "address")] * addressed,
        *(Binding(view.endswith("i") * 1, 256, 260, view) for view in ("r32f", "r32i", "rgba32f", "rgba32i")),
        *[Binding(1, 0, 64, "address")] * addressed,
        Binding(2, 0, 256, written=True),
    )
    manifest = Manifest(
        (Buffer("constant", X.nbytes), Buffer("constant", X.nbytes), Buffer("output", 256)),
        (Shader("views"),),
        (Dispatch("views", 0, bindings, (1, 1, 1)),),
        outputs=(Port("y", "float32", (16, 4), 2),),
    )
    bundle = bundle_of(tmp_path, image_of(manifest, [source], {0: X, 1: X.astype(np.int32)}))
    expected = np.stack([X[64:80], X[64:80], X[65:128:4], X[67:128:4] + 128], 1)
    np.testing.assert_array_equal(outputs_of(sanitized, bundle, {})["y"], expected)


def test_barriers_are_the_manifests(runner, device, tmp_path):
    """It also shows that `call` hears the validation layers, where they are on."""
    run = (runner, "run", bundle_of(tmp_path, chain(barrier=False)), "--zeros")
    if not device.validating:
        pytest.skip("the validation layers are off")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(AssertionError, match="SYNC-HAZARD"):
        patch.setenv("VK_LAYER_ENABLES", "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT")
        call(*run)


@pytest.mark.parametrize(("grid", "pieces"), GRIDS)
def test_pieces_run_each_workgroup_once(sanitized, tmp_path, grid, pieces):
    outputs = outputs_of(sanitized, bundle_of(tmp_path, numbered(grid, pieces)), {"x": X})
    np.testing.assert_array_equal(outputs["x"], numbered_result(grid))


def test_the_released_bundle_runs(sanitized, tmp_path):
    bundle = Path(shutil.copy(Path(__file__).parents[1] / "compatibility/format1/portable.rfz", tmp_path))
    inputs = {"x": np.random.default_rng(0).standard_normal((3, 64), np.float32)}
    with rf.open(bundle) as model:
        np.testing.assert_array_equal(outputs_of(sanitized, bundle, inputs)["y"], model.run(inputs)["y"])


@pytest.mark.parametrize("pieces", [1, 3])
def test_timings(sanitized, device, tmp_path, pieces):
    bundle = bundle_of(tmp_path, chain(5, submit=True, pieces=pieces))
    outputs = outputs_of(sanitized, bundle, {"x": X}, "--timings", tmp_path / "t.json", "--runs", 3)
    np.testing.assert_array_equal(outputs["y"], X + 15)
    timings = json.loads((tmp_path / "t.json").read_text())
    runs, plain_ms = timings.pop("runs"), timings.pop("plain_wall_ms")
    assert timings.pop("clock") in ("timestamps", "submissions")
    assert timings.pop("load_ms") > 0
    with zipfile.ZipFile(bundle) as archive:
        checksum = hashlib.sha256(archive.read("manifest.json")).hexdigest()
    names = [f"add{step}" for step in range(5)]
    assert timings == {
        "format": 1,
        "device": described(device),
        "manifest_sha256": checksum,
        "dispatches": names,
        "plan": 0,
        "dimensions": {},
    }
    assert len(runs) == len(plain_ms) == 3 and min(plain_ms) > 0
    for run in runs:
        assert len(run["dispatch_ms"]) == 5 and min(run["upload_ms"], run["download_ms"]) > 0
        assert 0 < sum(run["dispatch_ms"]) <= 1.05 * run["wall_ms"] + 0.01


def test_a_bundle_with_no_kernel_can_be_timed(sanitized, tmp_path):
    bundle = bundle_of(tmp_path, image_of(Manifest((), (), ()), []))
    assert outputs_of(sanitized, bundle, {}, "--timings", tmp_path / "t.json", "--runs", 1) == {}
    timings = json.loads((tmp_path / "t.json").read_text())
    assert timings["dispatches"] == timings["runs"][0]["dispatch_ms"] == []


def test_what_a_device_lacks_is_refused_with_every_reason(sanitized, device, tmp_path):
    limits, spin = device.info.limits, spins([1])
    matrix = MatrixShape(3, 5, 7, "float16", "float32")
    manifest = replace(
        spin.manifest,
        buffers=(Buffer("arena", 1 << 50),),
        shaders=(Shader("spin", 2),),
        dispatches=(
            Dispatch("wide", 0, (Binding(0, 0, 1 << 40), Binding(0, 0, 1 << 40, "r32f")), (1, 1 << 32, 1)),
            Dispatch("many", 0, (Binding(0, 0, 4, "address"),) * 17, (1, 1, 1)),
        ),
        requires=Requirements(
            ("telepathy",), limits.invocations + 1, limits.shared_bytes + 1, 1 << 40, (matrix,)
        ),
    )
    said = refusal(sanitized, "run", bundle_of(tmp_path, image_of(manifest, spin.glsl)), code=3)
    for reason in (
        *("telepathy", "3x5x7", "subgroups of 2", "invocations", "shared memory", "one allocation"),
        *("workgroups on one axis", "17 device addresses", "bytes in one binding", "texels"),
    ):
        assert reason in said
    assert ("loop trips" in said) == (limits.loop_trips is not None)
